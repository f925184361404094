//! Folds events and outcomes into what people and programs read.

pub mod diagnostics;
pub mod json;
mod print;
pub mod summary;
mod terminal;

pub use self::print::{Printer, Stream, clean};
pub use self::terminal::Terminal;
