//! The one place that writes to stdout and stderr.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

use console::Style;
use indicatif::{MultiProgress, ProgressDrawTarget};

use super::ci::Service;
use crate::secret;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// Results. With `--json` they go to stderr too, so that stdout holds the document alone.
    Results,
    /// Progress, warnings and errors.
    Messages,
}

pub struct Printer {
    pub(super) live: MultiProgress,
    pub is_live: bool,
    pub is_json: bool,
    pub service: Option<Service>,
    folds: Cell<usize>,
    is_closed: Cell<bool>,
}

/// Whole lines, ready to be written.
pub struct Passage(Stream, String);

/// Masks secrets, and drops the control characters with which a resource's text could drive the terminal.
pub fn clean(text: &str) -> String {
    let mut text = secret::mask(&console::strip_ansi_codes(text));
    text.retain(|c| !c.is_control() || c == '\n' || c == '\t');
    text
}

impl Printer {
    pub fn new(is_json: bool) -> Printer {
        let is_live = io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let target = if is_live { ProgressDrawTarget::stderr_with_hz(12) } else { ProgressDrawTarget::hidden() };
        Printer {
            live: MultiProgress::with_draw_target(target),
            is_live,
            is_json,
            service: Service::detect(),
            folds: Cell::new(0),

            is_closed: Cell::new(false),
        }
    }

    fn is_stderr(&self, stream: Stream) -> bool {
        stream == Stream::Messages || self.is_json
    }

    /// A style that is plain unless the stream takes colour.
    pub fn style(&self, stream: Stream) -> Style {
        let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let is_taken =
            if self.is_stderr(stream) { console::colors_enabled_stderr() } else { console::colors_enabled() };
        Style::new().force_styling(is_wanted && is_taken)
    }

    pub fn has_colour(&self, stream: Stream) -> bool {
        self.style(stream).red().apply_to("x").to_string() != "x"
    }

    /// Prints text that the caller has cleaned, and a newline.
    pub fn line(&self, stream: Stream, text: &str) {
        self.show(&self.passage(stream, text));
    }

    pub fn passage(&self, stream: Stream, text: &str) -> Passage {
        Passage(stream, self.service.map_or_else(|| text.to_owned(), |service| service.defused(text)) + "\n")
    }

    /// A result under a heading, where a CI service folds it away.
    pub fn section(&self, heading: &str, body: &str) -> Passage {
        if let Some(service) = self.service {
            return Passage(Stream::Results, service.folded(self.folds.replace(self.folds.get() + 1), heading, body));
        }
        let rule = self.style(Stream::Results).bold().apply_to(format!("{:─<72}", format!("── {heading} ")));
        Passage(Stream::Results, format!("\n{rule}\n{body}\n"))
    }

    pub fn show(&self, Passage(stream, text): &Passage) {
        self.write(self.is_stderr(*stream), text);
    }

    /// Prints to stderr exactly this.
    pub fn raw_message(&self, text: &str) {
        self.write(true, text);
    }

    /// Prints to stdout exactly this, even with `--json`.
    pub fn raw(&self, text: &str) {
        self.write(false, text);
    }

    fn write(&self, to_stderr: bool, text: &str) {
        let write = |mut to: Box<dyn Write>| to.write_all(text.as_bytes()).and_then(|()| to.flush());
        let written =
            self.live.suspend(|| write(if to_stderr { Box::new(io::stderr()) } else { Box::new(io::stdout()) }));
        self.is_closed.set(self.is_closed.get() || written.is_err());
    }

    /// Whether whoever was reading has gone.
    pub fn is_closed(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let mut both = [PollFd::new(&stdout, PollFlags::OUT), PollFd::new(&stderr, PollFlags::OUT)];
        let is_broken = |stream: &PollFd| stream.revents().intersects(PollFlags::ERR | PollFlags::HUP);
        self.is_closed.get() || poll(&mut both, Some(&Timespec::default())).is_ok() && both.iter().any(is_broken)
    }
}
