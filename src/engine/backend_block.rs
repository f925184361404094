//! Hands a backend to the engine, and reads back the engine's record of one.

use std::path::Path;

use serde::Deserialize;

use crate::config::Backend;
use crate::files;
use crate::value::{Map, Value, hcl};

/// Overrides apply in the order of their names, and this one must come last.
pub const FILE: &str = "zz_orch_override.tf";
/// Where `init` records the backend.
pub const RECORD: &str = ".terraform/terraform.tfstate";

/// Settings that are blocks, not attributes.
const BLOCKS: [(&str, &str); 5] = [
    ("remote", "workspaces"),
    ("cloud", "workspaces"),
    ("kubernetes", "exec"),
    ("oss", "assume_role"),
    ("cos", "assume_role"),
];

/// Credentials that the engine also takes from its environment. Passed that way, they are in no
/// file, and a saved plan outlives the token that it was made with.
const FROM_ENVIRONMENT: [(&str, &str, &str); 5] = [
    ("http", "username", "TF_HTTP_USERNAME"),
    ("http", "password", "TF_HTTP_PASSWORD"),
    ("http", "client_private_key_pem", "TF_HTTP_CLIENT_PRIVATE_KEY_PEM"),
    ("pg", "conn_str", "PG_CONN_STR"),
    ("consul", "access_token", "CONSUL_HTTP_TOKEN"),
];

/// The variables that go with [`text`].
pub fn environment(backend: &Backend) -> impl Iterator<Item = (&'static str, String)> {
    let passed = FROM_ENVIRONMENT.iter().filter(|(kind, ..)| *kind == backend.kind);
    let passed = passed.filter_map(|(_, key, variable)| Some((*variable, backend.text(key)?)));
    // `init` selects the workspace that a `cloud` block names, but orch often skips `init`.
    let named = || backend.settings.get("workspaces")?.get("name")?.as_text().filter(|_| backend.kind == "cloud");
    let workspace = backend.has_workspace().then(|| backend.workspace.clone()).or_else(named);
    passed.chain(workspace.map(|name| ("TF_WORKSPACE", name)))
}

/// The `terraform` block for a module in `dir`. Local paths are written relative to that, so a
/// saved plan finds the state of whichever checkout applies it.
pub fn text(backend: &Backend, root: &Path, dir: Option<&Path>) -> String {
    let mut backend = backend.clone();
    backend
        .settings
        .retain(|key, _| !FROM_ENVIRONMENT.iter().any(|(kind, name, _)| *kind == backend.kind && name == key));
    block(&backend, root, dir)
}

/// The block with every setting in it, for an engine that orch does not start.
pub fn standalone_text(backend: &Backend, root: &Path) -> String {
    block(backend, root, None)
}

fn block(backend: &Backend, root: &Path, dir: Option<&Path>) -> String {
    let line = |(key, value): (&String, &Value)| format!("    {key} = {}\n", hcl::write(value));
    let mut body = String::new();
    for (key, value) in &backend.settings {
        let is = |kind: &str, name: &str| kind == backend.kind && name == key;
        match value {
            _ if !hcl::is_identifier(key) => {}
            Value::Map(inner) if BLOCKS.iter().any(|(kind, name)| is(kind, name)) => {
                body += &format!("    {key} {{\n{}    }}\n", inner.iter().map(line).collect::<String>());
            }
            Value::String(path) if backend.kind == "local" => {
                let path = root.join(path);
                let real_dir = dir.and_then(|dir| dir.canonicalize().ok());
                body += &line((
                    key,
                    &real_dir.map_or_else(|| path.display().to_string(), |dir| files::relative(&path, &dir)).into(),
                ));
            }
            _ => body += &line((key, value)),
        }
    }
    let header =
        if backend.kind == "cloud" { "cloud".to_owned() } else { format!("backend {}", hcl::quote(&backend.kind)) };
    format!("terraform {{\n  {header} {{\n{body}  }}\n}}\n")
}

/// The type and settings in a backend record.
pub fn recorded(record: &Path) -> Option<(String, Map)> {
    #[derive(Deserialize)]
    struct Record {
        backend: Recorded,
    }
    #[derive(Deserialize)]
    struct Recorded {
        #[serde(rename = "type")]
        kind: String,
        config: Map,
    }
    let Recorded { kind, mut config } = files::read_cached::<Record>(record)?.backend;
    config.retain(|_, value| *value != Value::Null);
    Some((kind, config))
}
