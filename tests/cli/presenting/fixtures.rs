//! Projects that several kinds of report are tested on.

use crate::support::Project;

pub const PLAIN: &str = r#"resource "terraform_data" "it" {}"#;

/// Fails on its third line.
pub const BROKEN: &str = r#"
    # A comment.
    resource "terraform_data" "it" {
      input = var.undeclared
    }
"#;

pub const SECRET: &str = "canary<&>\"pass`word";

/// Text that would act as markup or as a command in one report or another.
pub const MARKUP: &str = "</pre></details><img src=x onerror=\"document.title='ran'\"> ``` | @everyone [a](http://127.0.0.1/) ##[error]x ]]>";

const KEY: &str = r#"
    variable "generation" {}
    variable "password" { sensitive = true }
    resource "terraform_data" "key" { triggers_replace = var.generation }
    output "id" { value = terraform_data.key.id }
    output "password" {
      value     = var.password
      sensitive = true
    }
"#;

const DATABASE: &str = r#"
    variable "key" { type = string }
    variable "password" { type = string }
    resource "terraform_data" "db" {
      input            = { password = var.password, size = "small" }
      triggers_replace = var.key
    }
"#;

const SITE: &str = r#"
    variable "markup" {}
    variable "size" {}
    resource "terraform_data" "page" { input = "${var.markup}\n/merge\n::error::x\n- item\nsize ${var.size}\n" }
    resource "terraform_data" "old" { for_each = toset(var.size == "small" ? [var.markup] : []) }
    resource "terraform_data" "new" { count = var.size == "small" ? 0 : 1 }
"#;

/// Deployed and then edited: `kms` is replaced and so is `db`, `site` has a change of each other kind, and
/// `dns` has none. `db` holds `SECRET` unmarked, and `site` holds `MARKUP`.
pub fn edited() -> Project {
    let yaml = r"
        stacks:
          dns: {}
          site:
            after: [dns]
            inputs:
              markup: ${{ getenv('MARKUP') }}
              size: small
          kms:
            inputs:
              generation: 1
              password: ${{ secret(getenv('PASSWORD')) }}
          db:
            inputs:
              key: ${{ output('kms.id') }}
              password: ${{ output('kms.password') }}
    ";
    let project = Project::new(yaml).env("MARKUP", MARKUP).env("PASSWORD", SECRET);
    let project = project.stack("dns", PLAIN).stack("site", SITE).stack("kms", KEY).stack("db", DATABASE);
    project.orch("all up --yes").ok();
    project.edit("stacks.yaml", "generation: 1", "generation: 2");
    project.edit("stacks.yaml", "size: small", "size: large");
    project
}

/// `good`; `broken`, which cannot be planned; and `later`, which waits for that.
pub fn failing() -> Project {
    let yaml = "stacks: {good: {}, broken: {}, later: {source: stacks/good, after: [broken]}}";
    Project::new(yaml).stack("good", PLAIN).stack("broken", BROKEN)
}
