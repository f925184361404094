//! A finished command, and assertions that show all its output when they fail.

use std::fmt;
use std::process::ExitStatus;

use serde_json::Value;

pub struct Run {
    pub command: String,
    pub status: ExitStatus,
    /// On a terminal, both streams, without escape sequences.
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit {code}\n{self}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "did not expect {text:?}\n{self}");
        self
    }

    /// Stdout, then stderr.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Rounds numbers beyond 64 bits; check those with `says`.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(json) => json,
            Err(error) => panic!("stdout is not one JSON document: {error}\n{self}"),
        }
    }

    /// One entry of `stacks` in the JSON report.
    #[track_caller]
    pub fn stack(&self, name: &str) -> Value {
        let json = self.json();
        let mut stacks = json["stacks"].as_array().into_iter().flatten();
        match stacks.find(|stack| stack["name"] == name) {
            Some(stack) => stack.clone(),
            None => panic!("the report has no stack {name:?}\n{self}"),
        }
    }

    /// Asserts on a stack's `status` in the JSON report.
    #[track_caller]
    pub fn reports(self, stack: &str, status: &str) -> Self {
        assert!(self.stack(stack)["status"] == status, "expected {stack} to be {status}\n{self}");
        self
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "$ {command}\n--- stdout\n{stdout}--- stderr\n{stderr}--- {status}")
    }
}
