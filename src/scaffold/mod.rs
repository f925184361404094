//! `orch new`: projects, stacks and modules to start from.

mod entry;
mod insertion;

use std::path::{Path, PathBuf};

pub use self::entry::Entry;
pub use self::insertion::ProjectFile;
use crate::diagnostic::{Kind, Result};
use crate::files;

/// Paths and their texts, in which `__NAME__` stands for the name.
pub struct Template(&'static [(&'static str, &'static str)]);

macro_rules! template {
    ($dir:literal: $($path:literal),+) => {
        Template(&[$(($path, include_str!(concat!("../../templates/new/", $dir, "/", $path)))),+])
    };
}

pub const PROJECT: Template = template!("project":
    "stacks.yaml", "README.md", "gitignore", "modules/labels/main.tf", "stacks/network/main.tf",
    "stacks/app/main.tf", "stacks/app/tfvars/base.tfvars", "stacks/app/tfvars/prod.tfvars"
);
pub const STACK: Template = template!("stack": "main.tf", "variables.tf", "outputs.tf");
pub const MODULE: Template = template!("module": "main.tf", "variables.tf", "outputs.tf");

/// A repository often has these already, and its own are kept.
const DISPENSABLE: [&str; 2] = ["README.md", ".gitignore"];

impl Template {
    /// Writes all of the files or none, and replaces none. Returns their paths.
    pub fn write(&self, dir: &Path, name: &str) -> Result<Vec<PathBuf>> {
        let mut fresh = Vec::new();
        for (path, text) in self.0 {
            // Under its own name, the template would hide files from git and cargo.
            let path = dir.join(path.replace("gitignore", ".gitignore"));
            if path.symlink_metadata().is_err() {
                fresh.push((path, text.replace("__NAME__", name)));
            } else if !DISPENSABLE.contains(&files::name(&path)) {
                let error = Kind::Usage.error(format!("{} exists already", path.display()));
                return Err(error.remedy("nothing was written; choose another name"));
            }
        }
        let paths: Vec<PathBuf> = fresh.iter().map(|(path, _)| path.clone()).collect();
        let written = fresh.iter().try_for_each(|(path, text)| files::write_shared(path, text));
        written.inspect_err(|_| take_back(&paths)).map(|()| paths)
    }
}

/// Removes files that were just written, and the directories that this leaves empty.
pub fn take_back(paths: &[PathBuf]) {
    for path in paths {
        let _ = std::fs::remove_file(path);
        let _ = path.ancestors().skip(1).try_for_each(std::fs::remove_dir);
    }
}
