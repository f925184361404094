//! `import`.

use super::context::Context;
use crate::diagnostic::{Kind, Result};

#[derive(clap::Subcommand)]
pub enum Import {
    Terragrunt,
}

impl Context {
    pub fn import(&self, _: &Import) -> Result<u8> {
        Err(Kind::Usage.error("this command is not built yet"))
    }
}
