//! From files to a validated project. Nothing here starts a process or needs credentials.

mod backend;
mod comparison;
mod estate;
pub mod expr;
mod files;
mod inputs;
mod instances;
mod keys;
mod layers;
mod limits;
mod loose;
mod mistakes;
mod node;
mod project;
mod release;
mod settings;
mod shape;
mod source;
mod suspicions;
mod unit;
mod yaml;

pub use self::backend::{Address, Backend, locates, without_embedded_credentials};
pub use self::estate::{Estate, shared_state_error};
pub use self::files::{Checkout, Source};
pub use self::inputs::{Overrides, read_var_file};
pub use self::limits::read_bounded;
pub use self::loose::as_through_environment;
pub use self::mistakes::is_variable_name;
pub use self::node::{Data, Node};
pub use self::project::Project;
pub use self::release::Release;
pub use self::settings::{Retry, parse_duration};
pub use self::shape::json_schema;
pub use self::source::{ModuleSource, Remote};
pub use self::unit::{Unit, find_on_path};
pub use self::yaml::parse as parse_yaml;
