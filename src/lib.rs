//! orch plans and applies many OpenTofu or Terraform stacks as one.

mod change;
mod config;
mod diagnostic;
mod digest;
mod engine;
mod event;
mod files;
mod graph;
mod id;
mod layout;
mod module;
mod outcome;
mod process;
mod resolve;
mod run;
mod schedule;
mod secret;
mod value;
