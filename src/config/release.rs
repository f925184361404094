//! An `engine` setting that names a version, such as `tofu@1.11.5`.

use std::sync::LazyLock;

use regex::Regex;

use crate::diagnostic::{Kind, Result};
use crate::module::Dialect;

#[derive(Clone)]
pub struct Release {
    pub dialect: Dialect,
    /// `tofu` or `terraform`.
    pub program: &'static str,
    /// Safe as part of a path or a URL.
    pub version: String,
}

impl Release {
    /// `None` for a plain name or a path.
    pub fn of(setting: &str) -> Result<Option<Release>> {
        static EXACT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^v?([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}(-[a-z0-9]{1,24})?)$").unwrap());
        let Some((name, version)) = setting.split_once('@').filter(|_| !setting.contains('/')) else { return Ok(None) };
        let (dialect, program) = match name.trim() {
            "tofu" | "opentofu" => (Dialect::OpenTofu, "tofu"),
            "terraform" => (Dialect::Terraform, "terraform"),
            _ => {
                let error = Kind::Config.error(format!("`{name}` is not an engine that orch can download"));
                return Err(error.suggest(name, ["tofu", "terraform"]));
            }
        };
        let Some(found) = EXACT.captures(version.trim()) else {
            let error = Kind::Config.error(format!("`{version}` is not an exact version of the engine"));
            return Err(error.remedy("write all three numbers, as in `tofu@1.11.5`"));
        };
        Ok(Some(Release { dialect, program, version: found[1].to_owned() }))
    }
}
