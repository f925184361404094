//! A headless Firefox, driven over its own Marionette protocol.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Project, Running, tool, wait_until};

pub struct Browser {
    connection: BufReader<TcpStream>,
    firefox: Running,
    /// Whatever Firefox would ask of the network comes here, and gets no answer.
    _proxy: TcpListener,
}

impl Browser {
    pub fn start(project: &Project) -> Self {
        let (profile, proxy) = (project.outside("profile"), TcpListener::bind("127.0.0.1:0").unwrap());
        let proxy_port = proxy.local_addr().unwrap().port();
        let preferences = json!({
            "marionette.port": 0,
            "network.proxy.type": 1,
            "network.proxy.http": "127.0.0.1",
            "network.proxy.http_port": proxy_port,
            "network.proxy.ssl": "127.0.0.1",
            "network.proxy.ssl_port": proxy_port,
            "network.proxy.allow_bypass": false,
            "network.proxy.failover_direct": false,
            "network.dns.disabled": true,
            "network.connectivity-service.enabled": false,
            "dom.ipc.processPrelaunch.enabled": false,
        });
        let lines =
            preferences.as_object().unwrap().iter().map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
        fs::create_dir(&profile).unwrap();
        fs::write(profile.join("user.js"), lines.collect::<String>()).unwrap();

        let arguments =
            ["--headless", "--marionette", "--remote-allow-system-access", "--profile", profile.to_str().unwrap()];
        let mut firefox = project.program(tool("firefox/firefox"), arguments).spawn();
        let port = || fs::read_to_string(profile.join("MarionetteActivePort")).ok()?.trim().parse::<u16>().ok();
        wait_until("Firefox listens", || port().is_some() || !firefox.is_running());
        let Some(port) = port() else { panic!("Firefox ended at once\n{}", firefox.text()) };
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let mut browser = Self { connection: BufReader::new(stream), firefox, _proxy: proxy };
        browser.receive();
        browser.call("WebDriver:NewSession", &json!({}));
        browser
    }

    /// Each message is its length, a colon, and JSON.
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.connection.read_until(b':', &mut length).unwrap();
        let mut message = vec![0; String::from_utf8(length).unwrap().trim_end_matches(':').parse().unwrap()];
        self.connection.read_exact(&mut message).unwrap();
        serde_json::from_slice(&message).unwrap()
    }

    fn send(&mut self, command: &str, parameters: &Value) -> std::io::Result<()> {
        let message = json!([0, 1, command, parameters]).to_string();
        self.connection.get_mut().write_all(format!("{}:{message}", message.len()).as_bytes())
    }

    #[track_caller]
    fn call(&mut self, command: &str, parameters: &Value) -> Value {
        self.send(command, parameters).unwrap();
        let answer = self.receive();
        assert!(answer[2].is_null(), "{command} {parameters}: {}", answer[2]);
        answer[3]["value"].clone()
    }

    pub fn open(&mut self, file: &Path) {
        self.call("WebDriver:Navigate", &json!({"url": format!("file://{}", file.display())}));
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.call("WebDriver:ExecuteScript", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The texts of the elements that match and can be seen.
    pub fn visible(&mut self, selector: &str) -> Vec<String> {
        let matching = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.evaluate(&format!("{matching}.filter(it => it.checkVisibility()).map(it => it.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    fn find(&mut self, selector: &str) -> Value {
        let element = self.call("WebDriver:FindElement", &json!({"using": "css selector", "value": selector}));
        element.as_object().unwrap().values().next().unwrap().clone()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let id = self.find(selector);
        self.call("WebDriver:ElementClick", &json!({"id": id}));
    }

    #[track_caller]
    pub fn type_into(&mut self, selector: &str, text: &str) {
        let id = self.find(selector);
        self.call("WebDriver:ElementSendKeys", &json!({"id": id, "text": text}));
    }

    /// As if the user had switched the system's theme.
    pub fn prefer_dark(&mut self) {
        self.call("Marionette:SetContext", &json!({"value": "chrome"}));
        self.evaluate("Services.prefs.setIntPref('layout.css.prefers-color-scheme.content-override', 0)");
        self.call("Marionette:SetContext", &json!({"value": "content"}));
        wait_until("the page is dark", || self.evaluate("matchMedia('(prefers-color-scheme: dark)').matches") == true);
    }
}

impl Drop for Browser {
    /// An orderly end takes its helper processes with it.
    fn drop(&mut self) {
        if self.send("Marionette:Quit", &json!({})).is_ok() && !std::thread::panicking() {
            self.firefox.wait();
        }
    }
}
