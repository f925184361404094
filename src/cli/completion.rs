//! Shell completion, which asks orch itself and so knows the project's names.

use std::collections::BTreeSet;
use std::rc::Rc;

use clap_complete::CompletionCandidate;
use clap_complete::env::Shells;

use crate::config::{Estate, Project};
use crate::diagnostic::{IoContext, Kind, Result};
use crate::files;
use crate::layout::Layout;

/// Set by the shell when it wants completions.
pub const VARIABLE: &str = "ORCH_COMPLETE";

fn project() -> Option<Rc<Project>> {
    // The shell passes on the words typed so far.
    let typed = std::env::args_os().skip_while(|word| word != "-C" && word != "--chdir").nth(1);
    let dir = files::normalize(&std::env::current_dir().ok()?.join(typed.unwrap_or_default()));
    Project::load(Layout::find(&dir).ok()?).ok().map(Rc::new)
}

pub fn env_names() -> Vec<CompletionCandidate> {
    project().iter().flat_map(|project| project.fixed_envs()).map(CompletionCandidate::new).collect()
}

pub fn stack_names() -> Vec<CompletionCandidate> {
    let Some(project) = project() else { return Vec::new() };
    let names: BTreeSet<String> = match Estate::load(&project, &project.fixed_envs(), &[]) {
        Ok(estate) if !estate.units.is_empty() => estate.units.iter().map(|unit| unit.id.name.to_string()).collect(),
        _ => project.stack_names().map(str::to_owned).collect(),
    };
    names.into_iter().map(CompletionCandidate::new).collect()
}

pub fn script(shell: &str) -> Result<String> {
    let shells = Shells::builtins();
    let completer =
        shells.completer(shell).ok_or_else(|| Kind::Usage.error(format!("orch cannot complete for `{shell}`")))?;
    let mut script = Vec::new();
    completer
        .write_registration(VARIABLE, "orch", "orch", "orch", &mut script)
        .cannot("write", "the script".as_ref())?;
    Ok(String::from_utf8_lossy(&script).into_owned())
}
