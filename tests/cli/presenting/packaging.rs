//! What is shipped: the crate's files, the man pages, and the workflows that build them.

use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::{Project, tool};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_under(dir: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(repository().join(dir)).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

#[test]
fn the_crate_holds_every_file_that_is_built_in() {
    let listing =
        Command::new(env!("CARGO")).args(["package", "--list", "--allow-dirty", "--offline"]).output().unwrap();
    assert!(listing.status.success(), "{}", String::from_utf8_lossy(&listing.stderr));
    let listing = String::from_utf8(listing.stdout).unwrap();
    let packaged: Vec<PathBuf> = listing.lines().map(|path| repository().join(path)).collect();
    for path in [files_under("src"), files_under("templates")].concat() {
        assert!(packaged.contains(&path), "{} is not packaged", path.display());
    }
    let elsewhere = Regex::new(r#"include_(str|bytes)!\((concat!\()?"(\.\./)+(docs|examples|tests|scripts)/"#).unwrap();
    for path in files_under("src") {
        assert!(!elsewhere.is_match(&std::fs::read_to_string(&path).unwrap()), "{}", path.display());
    }
}

#[test]
fn the_projects_own_workflows_pass_actionlint() {
    let workflows = files_under(".github/workflows");
    assert!(workflows.len() >= 2);
    let mut lint = Command::new(tool("actionlint/actionlint"));
    let output = lint.arg("-shellcheck").arg(tool("shellcheck/shellcheck")).args(workflows).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn every_command_has_a_man_page() {
    let project = Project::empty();
    project.orch("man").ok().says(".TH orch 1").says(".SH EXAMPLES").says("\n.SH \"EXIT STATUS\"\n.nf\n  0  Done");
    project.orch("man pages/man1").ok();
    assert!(project.read("pages/man1/orch-all-up.1").contains(r"\-\-keep\-going"));
    assert!(project.exists("pages/man1/orch.1") && project.exists("pages/man1/orch-new-stack.1"));
}
