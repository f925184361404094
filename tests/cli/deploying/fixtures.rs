//! Small modules and projects that many tests start from.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{HttpBackend, Project, Run, wait_until};

/// A new `generation` replaces the key.
pub const KEY: &str = r#"
    variable "generation" { default = 1 }
    resource "terraform_data" "key" { triggers_replace = var.generation }
    output "id" { value = "key-${terraform_data.key.id}" }
"#;

/// Another key means a new, empty database.
pub const DATABASE: &str = r#"
    variable "key" { type = string }
    resource "terraform_data" "db" {
      input            = var.key
      triggers_replace = var.key
    }
    output "id" { value = terraform_data.db.id }
    output "key" { value = var.key }
"#;

pub const PLAIN: &str = r#"
    resource "terraform_data" "it" {}
    output "id" { value = terraform_data.it.id }
"#;

pub const RANDOM: &str = r#"
    resource "random_id" "it" { byte_length = 8 }
    output "id" { value = random_id.it.hex }
"#;

/// Plans, and fails when it is applied.
pub const FAILING: &str = r#"
    resource "terraform_data" "it" {
      provisioner "local-exec" { command = "echo out of cheese; exit 1" }
    }
    output "id" { value = terraform_data.it.id }
"#;

pub const MOCK: &str = "mock-key";

/// `kms`, and `db`, which reads its key with a mock.
pub fn pair() -> Project {
    let yaml = r"
        stacks:
          kms:
            inputs: {generation: 1}
          db:
            inputs:
              key: ${{ output('kms.id', mock='mock-key') }}
    ";
    Project::new(yaml).stack("kms", KEY).stack("db", DATABASE)
}

pub fn deployed(project: Project) -> Project {
    project.orch("all up --yes").ok();
    project
}

pub fn pair_on_http() -> (Project, HttpBackend) {
    let http = HttpBackend::start();
    (pair().yaml(&http.yaml()).yaml("output_retries: 2"), http)
}

pub fn rotate_key(project: &Project) {
    project.edit("stacks.yaml", "generation: 1", "generation: 2");
}

/// `count` stacks of one module, named `s0` and so on, with no edges.
pub fn many(count: usize, module: &str) -> Project {
    let stacks: String = (0..count).map(|number| format!("  s{number}: {{source: module}}\n")).collect();
    Project::new(&format!("stacks:\n{stacks}")).file("module/main.tf", module)
}

/// A stack's changes in a JSON report, each as `ACTION ADDRESS`.
#[track_caller]
pub fn changes(run: &Run, stack: &str) -> Vec<String> {
    let worded =
        |change: &Value| format!("{} {}", change["action"].as_str().unwrap(), change["address"].as_str().unwrap());
    let sorted: BTreeSet<String> = run.stack(stack)["changes"].as_array().unwrap().iter().map(worded).collect();
    sorted.into_iter().collect()
}

/// The names of a state's managed resources.
pub fn resources(state: &Value) -> Vec<String> {
    let managed = state["resources"].as_array().unwrap().iter().filter(|resource| resource["mode"] == "managed");
    managed.map(|resource| resource["name"].as_str().unwrap().to_owned()).collect()
}

/// Holds an apply in the middle, with one resource finished and another under way.
pub struct Gate<'a>(pub &'a Project);

impl Gate<'_> {
    /// `first` notes each time that it is created.
    pub const MODULE: &'static str = r#"
        resource "terraform_data" "first" {
          provisioner "local-exec" { command = "echo created >>$HOME/creations" }
        }
        resource "terraform_data" "second" {
          depends_on = [terraform_data.first]
          provisioner "local-exec" {
            command = "touch $HOME/reached; until [ -e $HOME/open ] || [ ! -d $HOME ]; do sleep 0.05; done"
          }
        }
        output "id" { value = terraform_data.second.id }
    "#;

    pub fn await_arrival(&self) {
        wait_until("the apply reaches the gate", || self.0.outside("home/reached").exists());
    }

    pub fn open(&self) {
        std::fs::write(self.0.outside("home/open"), "").unwrap();
    }

    pub fn creations(&self) -> usize {
        std::fs::read_to_string(self.0.outside("home/creations")).unwrap_or_default().lines().count()
    }
}

/// A process that has ended and waits to be reaped is not alive.
pub fn is_alive(pid: i32) -> bool {
    let pid = sysinfo::Pid::from_u32(pid.try_into().unwrap());
    let mut system = sysinfo::System::new().unwrap();
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).is_some_and(|process| process.status() != sysinfo::ProcessStatus::Zombie)
}

/// How many rounds a seeded test runs: `usual`, or the value of `ORCH_TEST_ROUNDS`.
pub fn rounds(usual: u64) -> u64 {
    std::env::var("ORCH_TEST_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}
