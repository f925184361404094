//! Small estates whose states come out the same every time, and what stands in for a CI system's artifacts.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{HttpBackend, Project, Run};

/// `known` is known to a plan, and `late` only after an apply. A new `from` replaces the resource.
/// While `$GATE/LABEL.hold` exists its creation waits, and with `$GATE/LABEL.fail` it fails.
pub const NODE: &str = r#"
    variable "label" { type = string }
    variable "from" { default = "" }

    resource "terraform_data" "this" {
      input            = "${var.label}<${var.from}>"
      triggers_replace = var.from

      provisioner "local-exec" {
        command = <<-SH
          gate=$${GATE:-/nonexistent}/${var.label}
          while [ -e "$gate.hold" ]; do touch "$gate.held"; sleep 0.05; done
          [ ! -e "$gate.fail" ]
        SH
      }
    }

    output "known" { value = var.label }
    output "late" { value = terraform_data.this.output }
"#;

/// `b` reads `a`.
pub fn pair(output: &str) -> Project {
    let yaml = "
        stacks:
          a: {source: node, inputs: {label: a1}}
          b:
            source: node
            inputs:
              label: b
              from: ${{ output('a.OUTPUT', mock='MOCK') }}
    ";
    with_gate(Project::new(&yaml.replace("OUTPUT", output)).file("node/main.tf", NODE))
}

/// `b` reads `a`, and `c` shares the first wave with `a`.
pub fn trio(http: &HttpBackend) -> Project {
    pair("known").yaml("  c: {source: node, inputs: {label: c}}").yaml(&http.yaml())
}

/// Three waves: `a` and `b`; `c` and `d`; `e`.
pub fn diamond(http: &HttpBackend) -> Project {
    let yaml = "
        stacks:
          a: {source: node, inputs: {label: a1}}
          b: {source: node, inputs: {label: b1}}
          c:
            source: node
            inputs: {label: c, from: \"${{ output('b.late', mock='MOCK') }}\"}
          d:
            source: node
            inputs: {label: d, from: \"${{ output('a.known') }}\"}
          e:
            source: node
            inputs: {label: e, from: \"${{ output('c.late') }}+${{ output('d.late') }}\"}
    ";
    with_gate(Project::new(yaml).file("node/main.tf", NODE).yaml(&http.yaml()))
}

pub const DIAMOND: [&str; 5] = ["a", "b", "c", "d", "e"];

fn with_gate(project: Project) -> Project {
    let gate = project.outside("gate");
    fs::create_dir(&gate).unwrap();
    project.env("GATE", gate)
}

pub fn gate(project: &Project, name: &str, is_set: bool) {
    let path = project.outside("gate").join(name);
    if is_set { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
}

pub fn new_key() -> String {
    Project::empty().orch("ci key").ok().stdout.trim().to_owned()
}

/// Copies a directory into another checkout, over what is there, as downloading an artifact does.
pub fn hand_over(from: &Project, to: &Project, dir: &str) {
    for entry in walkdir::WalkDir::new(from.path(dir)).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let copy = to.path(dir).join(entry.relative_path());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(entry.path()).unwrap()).unwrap();
    }
}

/// A state without what differs from one apply to the next.
pub fn essence(http: &HttpBackend, path: &str) -> Value {
    let state = http.state(path).unwrap_or_else(|| panic!("{path} has no state"));
    let resources = state["resources"].as_array().unwrap().iter().map(|resource| {
        let mut resource = resource.clone();
        resource["instances"][0]["attributes"]["id"].take();
        resource
    });
    json!({"outputs": state["outputs"], "resources": resources.collect::<Vec<_>>()})
}

pub fn late(http: &HttpBackend, stack: &str) -> Value {
    essence(http, &format!("dev/{stack}"))["outputs"]["late"]["value"].take()
}

/// The stacks of a JSON report, without what differs from one run to the next.
pub fn told(run: &Run) -> Value {
    let mut stacks = run.json()["stacks"].take();
    for stack in stacks.as_array_mut().unwrap() {
        (stack["seconds"], stack["log"]) = (Value::Null, Value::Null);
    }
    stacks
}

/// Commits everything on `main`, and returns the commit.
pub fn commit(project: &Project) -> String {
    let git = |args: &str| project.program("git", args).run().ok();
    if !project.exists(".git") {
        git("init -q -b main");
        git("config user.name Test");
        git("config user.email test@example.com");
    }
    git("add -A");
    git("commit -q -m change");
    git("rev-parse HEAD").stdout.trim().to_owned()
}

pub fn put_orch_on_path(project: &Project) {
    symlink(env!("CARGO_BIN_EXE_orch"), project.outside("bin").join("orch")).unwrap();
}
