//! Starts a command, on pipes or on a terminal, and talks to it while it runs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use regex::Regex;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{PATIENCE, Run, poll};

/// A command line: one string, split as a shell would, or a list of arguments.
pub trait Args {
    fn words(self) -> Vec<String>;
}

impl Args for &str {
    fn words(self) -> Vec<String> {
        shlex::split(self).expect("balanced quotes")
    }
}

impl Args for &String {
    fn words(self) -> Vec<String> {
        self.as_str().words()
    }
}

impl Args for &[&str] {
    fn words(self) -> Vec<String> {
        self.iter().map(ToString::to_string).collect()
    }
}

impl<const N: usize> Args for [&str; N] {
    fn words(self) -> Vec<String> {
        self.as_slice().words()
    }
}

#[must_use]
pub struct Command {
    line: String,
    inner: process::Command,
}

impl Command {
    /// Starts from an empty environment.
    pub(super) fn new(program: &Path, args: impl Args) -> Self {
        let args = args.words();
        let line = format!("{} {}", program.file_name().unwrap().display(), args.join(" "));
        let mut inner = process::Command::new(program);
        inner.args(args).env_clear();
        inner.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { line, inner }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.inner.env_remove(name);
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.inner.current_dir(dir);
        self
    }

    /// Sends stdout elsewhere, such as to a pipe that the test will close.
    pub fn stdout(mut self, to: impl Into<Stdio>) -> Self {
        self.inner.stdout(to);
        self
    }

    #[track_caller]
    pub fn run(self) -> Run {
        self.spawn().wait()
    }

    pub fn spawn(mut self) -> Running {
        self.detach();
        self.start()
    }

    /// Alone, this leaves it in the tests' session, so that their Ctrl-C ends a server too.
    pub(super) fn start(mut self) -> Running {
        let mut child = self.inner.spawn().unwrap_or_else(|error| panic!("{}: {error}", self.line));
        Running {
            line: self.line,
            stdout: child.stdout.take().map(Capture::start).unwrap_or_default(),
            stderr: child.stderr.take().map(Capture::start).unwrap_or_default(),
            child,
            keyboard: None,
            seen: 0,
        }
    }

    /// Runs in the foreground of a terminal of 120 columns and 40 rows.
    pub fn spawn_on_terminal(mut self) -> Running {
        let master = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap();
        let terminal = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOCTTY)
            .open(OsStr::from_bytes(name.as_bytes()))
            .unwrap();
        let size = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&terminal, size).unwrap();

        let stream = || terminal.try_clone().unwrap();
        self.inner.stdin(stream()).stdout(stream()).stderr(stream());
        self.detach();
        // SAFETY: one ioctl, which is async-signal-safe.
        unsafe {
            self.inner.pre_exec(move || Ok(ioctl_tiocsctty(&terminal)?));
        }
        let mut running = self.env("TERM", "xterm-256color").start();
        running.stdout = Capture::start(master.try_clone().unwrap());
        running.keyboard = Some(master);
        running
    }

    fn detach(&mut self) {
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            self.inner.pre_exec(|| {
                // Tests that run in the background inherit these as ignored.
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                // Out of reach of the terminal that the tests were started on.
                setsid()?;
                Ok(())
            });
        }
    }
}

/// Killed if it is dropped before it has exited.
#[must_use]
pub struct Running {
    line: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    keyboard: Option<File>,
    /// How much of a terminal's text `expect` has gone past.
    seen: usize,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        // Once reaped, its id may be another process's.
        assert!(self.is_running(), "exited before {signal:?}\n{}", self.finish());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// For a moment at which it may or may not have exited.
    pub fn signal_if_running(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Types at the terminal: `"yes\n"`, or `"\x03"` for Ctrl-C.
    pub fn send(&mut self, keys: &str) -> &mut Self {
        let keyboard = self.keyboard.as_mut().expect("a command on a terminal");
        keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text` on either stream. On a terminal, where order is known,
    /// it must come after the last match, so that a repeated prompt can be awaited.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let mut found = None;
        poll(PATIENCE, || {
            let closed = self.is_closed();
            found = self.text().get(self.seen..).and_then(|rest| rest.find(text));
            found.is_some() || closed
        });
        let Some(at) = found else { panic!("expected {text:?}\n{}", self.finish()) };
        if self.keyboard.is_some() {
            self.seen += at + text.len();
        }
        self
    }

    /// What it has printed so far.
    pub fn text(&self) -> String {
        self.stdout_text() + &self.stderr.text()
    }

    /// The same, with a terminal's escape sequences left in.
    pub fn raw_text(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    /// Allows ten minutes, which a run over several AWS stacks can need.
    #[track_caller]
    pub fn wait(&mut self) -> Run {
        self.wait_at_most(PATIENCE * 5)
    }

    #[track_caller]
    pub fn wait_at_most(&mut self, limit: Duration) -> Run {
        let exited = poll(limit, || !self.is_running());
        let run = self.finish();
        assert!(exited, "still running after {limit:?}\n{run}");
        run
    }

    fn finish(&mut self) -> Run {
        self.child.kill().unwrap();
        let status = self.child.wait().unwrap();
        // Bounded, because a process that it left behind may hold the streams open.
        poll(Duration::from_secs(5), || self.is_closed());
        Run { command: self.line.clone(), status, stdout: self.stdout_text(), stderr: self.stderr.text() }
    }

    fn is_closed(&self) -> bool {
        self.stdout.is_closed() && self.stderr.is_closed()
    }

    fn stdout_text(&self) -> String {
        static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]|\r").unwrap());
        match self.keyboard {
            Some(_) => ESCAPES.replace_all(&self.stdout.text(), "").into_owned(),
            None => self.stdout.text(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Drains a stream on a thread, so that the writer never blocks.
#[derive(Default)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn start(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut chunk = [0; 8192];
            // A terminal ends with an error, not with an empty read.
            while let Ok(length @ 1..) = stream.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { bytes, reader: Some(reader) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn is_closed(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}
