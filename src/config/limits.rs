//! Limits that turn a runaway project into a quick error. `docs/configuration.md` lists them.

use std::path::Path;

use crate::diagnostic::{Error, IoContext, Kind, Result};
use crate::files;

pub const MAX_FILE_BYTES: u64 = 32 << 20;
pub const MAX_FILES: usize = 20_000;
pub const MAX_NODES: usize = 2_000_000;
pub const MAX_NESTING: usize = 64;
pub const MAX_STACKS: usize = 100_000;
pub const MAX_EXPRESSION_BYTES: usize = 64 << 10;
pub const MAX_EXPRESSION_DEPTH: usize = 200;
/// The bytes of values that one stack's expressions may produce, counting every step.
pub const MAX_WORK: usize = 256 << 20;
/// What a step costs at least, so that a million of them use up [`MAX_WORK`].
pub const STEP_WORK: usize = 256;

pub fn exceeded(what: &str) -> Error {
    Kind::Limit.error(format!("over a limit: {what}")).remedy("make it smaller; docs/configuration.md lists the limits")
}

/// Reads a file of the project, which errors call `shown`.
pub fn read_bounded(path: &Path, shown: &str) -> Result<String> {
    let found = path.metadata().cannot("read", Path::new(shown))?;
    if found.len() > MAX_FILE_BYTES {
        return Err(exceeded(&format!("{shown} is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    files::read_text(path).cannot("read", Path::new(shown))
}
