//! Hooks, which the other tools run in the directory where the engine runs.

use super::fold;
use super::term::Term;

pub const ENTER_WORK_DIR: &str = r#"cd "$ORCH_WORK_DIR" && "#;

/// orch's hook for `before` or `after` an engine command.
pub fn key(when: &str, command: &str) -> Option<String> {
    let verb = match command {
        "plan" => "plan",
        "apply" => "up",
        "destroy" => "down",
        _ => return None,
    };
    Some(format!("{when}_{verb}"))
}

/// One word of a shell command. orch itself keeps the value of an expression from the shell.
pub fn quoted(word: &Term) -> Term {
    let pieces = fold::text([word.clone()]).pieces();
    let is_plain =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+".contains(c));
    fold::text(pieces.into_iter().map(|piece| match piece.as_str() {
        Some(text) if !is_plain(text) => format!("'{}'", text.replace('\'', r"'\''")).into(),
        _ => piece,
    }))
}
