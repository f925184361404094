//! Keeps the `errored.tfstate` that an engine leaves when it cannot write to its backend.
//!
//! That file is the only record of what the apply did, and the engine itself ignores it afterwards.

use std::path::{Path, PathBuf};

use crate::diagnostic::{IoContext, Result};
use crate::files;
use crate::id::StackId;
use crate::layout::Layout;

const ERRORED: &str = "errored.tfstate";
pub(super) const PID_FILE: &str = "engine.pid";

pub fn rescued_path(layout: &Layout, id: &StackId) -> PathBuf {
    layout.beside_state(id, ERRORED)
}

fn markers(layout: &Layout) -> PathBuf {
    layout.disposable().join("applying")
}

fn marker(layout: &Layout, id: &StackId) -> PathBuf {
    markers(layout).join(format!("{}@{}", id.flat_name(), id.env))
}

/// Notes where an apply is about to run, so that a later run can look there if this one is killed.
pub(super) fn mark(layout: &Layout, id: &StackId, dir: &Path) -> Result<()> {
    files::write_private(&marker(layout, id), files::relative(dir, &layout.root))
}

/// Moves what a finished apply left out of the work directory. Returns whether there was a state.
pub(super) fn sweep(layout: &Layout, id: &StackId) -> Result<bool> {
    let Some(dir) = files::read_if_present(&marker(layout, id))? else { return Ok(false) };
    let found = rescue(layout, id, &layout.root.join(dir).join(ERRORED))?;
    files::remove(&marker(layout, id)).map(|()| found)
}

pub(super) fn rescue_from(layout: &Layout, id: &StackId, dir: &Path) -> Result<bool> {
    rescue(layout, id, &dir.join(ERRORED))
}

fn rescue(layout: &Layout, id: &StackId, errored: &Path) -> Result<bool> {
    if !errored.is_file() {
        return Ok(false);
    }
    files::create_ignored_dir(&layout.durable())?;
    let target = rescued_path(layout, id);
    if target.exists() {
        let older = (1..).map(|number| target.with_added_extension(number.to_string())).find(|path| !path.exists());
        std::fs::rename(&target, older.unwrap_or_default()).cannot("move", &target)?;
    }
    files::write_durable(&target, std::fs::read(errored).cannot("read", errored)?)?;
    files::remove(errored).map(|()| true)
}

/// Sweeps after every run that was killed. Returns the stacks whose state was rescued.
pub fn sweep_all(layout: &Layout) -> Result<Vec<StackId>> {
    let mut rescued = Vec::new();
    for marker in files::list(&markers(layout)) {
        let Some((name, env)) = files::name(&marker).split_once('@') else { continue };
        let id = StackId::from_flat_name(name, env);
        if let Some(_claim) = super::try_claim(layout, &id)?
            && sweep(layout, &id)?
        {
            rescued.push(id);
        }
    }
    Ok(rescued)
}

/// Searches all of a directory that is about to be deleted.
pub fn search_in(layout: &Layout, id: &StackId, dir: &Path) -> Result<bool> {
    let entries = walkdir::WalkDir::new(dir).into_iter().flatten();
    let errored: Vec<_> = entries.filter(|entry| entry.file_type().is_file() && entry.file_name() == ERRORED).collect();
    errored.iter().try_for_each(|entry| rescue(layout, id, entry.path()).map(drop))?;
    Ok(!errored.is_empty())
}
