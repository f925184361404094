//! A loopback web server whose answers a test supplies.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::{Message, Project};

pub struct Reply {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Reply {
        Reply { status, headers: Vec::new(), body: body.into() }
    }

    pub fn header(mut self, header: impl Into<String>) -> Reply {
        self.headers.push(header.into());
        self
    }
}

pub struct Server {
    pub host: String,
    /// Each as `METHOD /path`.
    requests: Arc<Mutex<Vec<String>>>,
    is_stopped: Arc<AtomicBool>,
}

impl Server {
    /// `answer` gets `METHOD /path`, without any query, and the whole request.
    pub fn start(mut answer: impl FnMut(&str, &Message) -> Reply + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let server = Server { host, requests: Arc::default(), is_stopped: Arc::default() };
        let (requests, is_stopped) = (Arc::clone(&server.requests), Arc::clone(&server.is_stopped));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let Ok(request) = Message::receive(&stream) else { continue };
                let line = format!("{} {}", request.word(0), request.word(1).split('?').next().unwrap());
                let Reply { status, headers, body } = answer(&line, &request);
                requests.lock().unwrap().push(line);
                let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
                let length = body.len();
                let head =
                    format!("HTTP/1.1 {status} -\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n");
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    pub fn count(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(text)).count()
    }

    /// Tells the engine that this host offers `service` at `path`, which spares the test a certificate.
    pub fn announce(&self, project: &Project, service: &str, path: &str) {
        let host = &self.host;
        let block = format!("host \"{host}\" {{\n  services = {{ \"{service}\" = \"http://{host}{path}\" }}\n}}\n");
        let config = std::fs::read_to_string(project.cli_config()).unwrap();
        let token = format!("credentials \"{host}\" {{\n  token = \"users-token\"\n}}\n");
        std::fs::write(project.cli_config(), config + &block + &token).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.host);
    }
}
