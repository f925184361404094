//! What the other tools ask of a cloud themselves, and orch asks of its command line.

use super::term::Term;

pub fn command(words: &[&str]) -> Term {
    Term::call("cmd", [Term::list(words.iter().copied())])
}

/// A field of the caller's AWS identity, such as `Account`.
pub fn aws_identity(field: &str) -> Term {
    command(&["aws", "sts", "get-caller-identity", "--query", field, "--output", "text"])
}

/// An environment variable, or else what a script prints.
pub fn variable_or(name: &str, script: &str) -> Term {
    Term::call("getenv", [name.into(), command(&["sh", "-c", script])])
}
