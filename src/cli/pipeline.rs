//! `ci`.

use super::context::Context;
use crate::diagnostic::{Kind, Result};

#[derive(clap::Subcommand)]
pub enum Ci {
    Github,
}

impl Context {
    pub fn ci(&self, _: &Ci) -> Result<u8> {
        Err(Kind::Usage.error("this command is not built yet"))
    }
}
