//! Writes `--report` files.

use std::path::PathBuf;

use super::context::Context;
use crate::diagnostic::{Kind, Result};
use crate::files;
use crate::outcome::Report;
use crate::report::summary;
use crate::run::Session;

/// Checked before the run, which may take an hour.
pub fn check_names(paths: &[PathBuf]) -> Result<()> {
    match paths.iter().find(|path| !path.extension().is_some_and(|extension| extension == "md" || extension == "html"))
    {
        Some(path) => Err(Kind::Usage
            .error(format!("cannot tell the format of {}", path.display()))
            .remedy("end its name with .md or .html")),
        None => Ok(()),
    }
}

impl Context {
    pub fn write_reports(&self, _session: &Session, report: &Report, _command: &str, paths: &[PathBuf]) -> Result<()> {
        paths.iter().try_for_each(|path| files::write_shared(path, summary::totals(&report.stacks)))
    }
}
