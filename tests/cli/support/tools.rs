//! Finds what `scripts/install-tools` installed.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    #[default]
    Tofu1_11,
    Tofu1_9,
    Terraform1_15,
    Terraform1_5,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Tofu1_11, Self::Tofu1_9, Self::Terraform1_15, Self::Terraform1_5];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tofu1_11 | Self::Tofu1_9 => "tofu",
            Self::Terraform1_15 | Self::Terraform1_5 => "terraform",
        }
    }

    pub fn path(self) -> PathBuf {
        tool(match self {
            Self::Tofu1_11 => "opentofu-1.11.5/tofu",
            Self::Tofu1_9 => "opentofu-1.9.1/tofu",
            Self::Terraform1_15 => "terraform-1.15.5/terraform",
            Self::Terraform1_5 => "terraform-1.5.7/terraform",
        })
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A missing tool fails the test, because a skipped one would pass unseen.
pub fn tool(path: &str) -> PathBuf {
    let tools = env::var_os("ORCH_TOOLS").filter(|dir| !dir.is_empty());
    let path = repository().join(tools.unwrap_or(".tools".into())).join(path);
    assert!(path.exists(), "{} is missing: run scripts/install-tools", path.display());
    path
}

/// The system's programs, less any engine that is installed among them.
pub fn system_path() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| ["/usr/bin", "/bin"].map(without_engines).join(":"));
    &PATH
}

fn without_engines(dir: &str) -> String {
    let engines = ["tofu", "terraform"];
    if !engines.iter().any(|name| Path::new(dir).join(name).exists()) {
        return dir.to_owned();
    }
    let links = format!("{}/system{dir}", env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(&links).unwrap();
    for program in fs::read_dir(dir).unwrap().flatten() {
        if !engines.iter().any(|name| program.file_name() == *name) {
            // An earlier run may have made the link.
            let _ = symlink(program.path(), Path::new(&links).join(program.file_name()));
        }
    }
    links
}
