//! A stack's backend, and the address of its state.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Kind, Result, nearest};
use crate::files;
use crate::id::StackId;
use crate::layout::Layout;
use crate::secret::{self, names_credential};
use crate::value::{Map, Value};

pub const DEFAULT_WORKSPACE: &str = "default";

/// For each type, the settings that say where a state is, as opposed to how to get there.
const PLACES: [(&str, &[&str]); 13] = [
    ("local", &["path"]),
    ("http", &["address"]),
    ("s3", &["bucket", "key", "workspace_key_prefix"]),
    ("gcs", &["bucket", "prefix"]),
    ("azurerm", &["storage_account_name", "container_name", "key"]),
    ("pg", &["conn_str", "schema_name", "table_name"]),
    ("consul", &["address", "datacenter", "path"]),
    ("kubernetes", &["host", "config_context", "namespace", "secret_suffix"]),
    ("oss", &["bucket", "prefix", "key"]),
    ("cos", &["bucket", "prefix", "key"]),
    ("oci", &["namespace", "bucket", "key", "workspace_key_prefix"]),
    ("remote", &["hostname", "organization", "workspaces"]),
    ("cloud", &["hostname", "organization", "workspaces"]),
];

/// Settings that a backend can get from nowhere else.
const REQUIRED: [(&str, &[&str]); 6] = [
    ("s3", &["bucket", "key"]),
    ("gcs", &["bucket"]),
    ("azurerm", &["container_name", "key"]),
    ("consul", &["path"]),
    ("kubernetes", &["secret_suffix"]),
    ("oci", &["namespace", "bucket"]),
];

/// Where a backend looks when a setting that locates the state is left out.
const FALLBACKS: [(&str, &str, &str); 7] = [
    ("http", "address", "TF_HTTP_ADDRESS"),
    ("pg", "conn_str", "PG_CONN_STR"),
    ("pg", "schema_name", "PG_SCHEMA_NAME"),
    ("consul", "address", "CONSUL_HTTP_ADDR"),
    ("kubernetes", "namespace", "KUBE_NAMESPACE"),
    ("cloud", "hostname", "TF_CLOUD_HOSTNAME"),
    ("cloud", "organization", "TF_CLOUD_ORGANIZATION"),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    #[serde(rename = "type")]
    pub kind: String,
    /// Local paths are relative to the project root.
    pub settings: Map,
    pub workspace: String,
}

/// Equal for two backends that hold the same state. It has no credentials in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address(String);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn known_types() -> impl Iterator<Item = &'static str> {
    PLACES.iter().map(|(kind, _)| *kind)
}

/// Whether a setting says where the state is.
pub fn locates(kind: &str, key: &str) -> bool {
    match PLACES.iter().find(|(known, _)| *known == kind) {
        Some((_, keys)) => keys.contains(&key) || key == "workspace_dir",
        None => !names_credential(key),
    }
}

/// The password in a URL or a connection string.
static EMBEDDED: LazyLock<Regex> = LazyLock::new(|| {
    let userinfo = r"(?<scheme>://)(?:[^/:@\s]*:)?(?<userinfo>[^/\s]*)@";
    let parameter = r"[?&\s]?\b[\w-]*(?:password|token|secret|sig|signature|key)=(?<parameter>'[^']*'|[^&\s]*)";
    Regex::new(&format!("(?i){userinfo}|{parameter}")).unwrap()
});

pub fn without_embedded_credentials(text: &str) -> String {
    EMBEDDED.replace_all(text, "$scheme").trim().to_owned()
}

impl Backend {
    /// Completes a backend. Relative local paths are taken from `base`.
    pub fn new(
        kind: &str,
        mut settings: Map,
        workspace: String,
        base: &Path,
        id: &StackId,
        layout: &Layout,
    ) -> Result<Backend> {
        settings.retain(|_, value| *value != Value::Null);
        let required = REQUIRED.iter().filter(|(known, _)| *known == kind).flat_map(|(_, keys)| *keys);
        if let Some(missing) = required.into_iter().find(|key| !settings.contains_key(**key)) {
            let error = Kind::Config.error(format!("the {kind} backend needs `{missing}`"));
            return Err(error.remedy(match nearest(missing, settings.keys().map(String::as_str)) {
                Some(near) => format!("`{near}` is set; did you mean `{missing}`?"),
                None => "set it under `backend` in stacks.yaml, which replaces a module's own block whole".into(),
            }));
        }
        if kind == "local" {
            let place = |key: &str| Some(files::normalize(&base.join(settings.get(key)?.as_text()?)));
            let path = place("path").unwrap_or_else(|| layout.local_state(id));
            let workspaces = place("workspace_dir").unwrap_or_else(|| PathBuf::from(format!("{}.d", path.display())));
            for (key, path) in [("path", path), ("workspace_dir", workspaces)] {
                if path.starts_with(layout.disposable()) {
                    let error = Kind::Config
                        .error(format!("state cannot live in {}, which is disposable", layout.shown(&path)));
                    return Err(error.remedy("choose a path outside .orch"));
                }
                settings.insert(key.into(), layout.shown(&path).into());
            }
        }
        if kind == "http" && workspace != DEFAULT_WORKSPACE {
            return Err(Kind::Config
                .error("the http backend has no workspaces")
                .remedy("put the name into its `address` instead"));
        }
        let backend = Backend { kind: kind.to_owned(), settings, workspace };
        backend.settings.iter().for_each(|(key, value)| mask_credentials(key, value));
        Ok(backend)
    }

    /// Takes in what the environment says about where the state is. Returns whether it said anything.
    pub fn complete_from(&mut self, environment: impl Fn(&str) -> Option<String>) -> bool {
        let mut completed = false;
        for (_, key, variable) in FALLBACKS.iter().filter(|(kind, ..)| *kind == self.kind) {
            if let Some(value) = environment(variable).filter(|_| !self.settings.contains_key(*key)).map(Value::String)
            {
                mask_credentials(key, &value);
                self.settings.insert((*key).to_owned(), value);
                completed = true;
            }
        }
        completed
    }

    /// Whether the settings alone say where the state is.
    pub fn is_located(&self) -> bool {
        let needs = |key: &str| matches!(key, "address" | "conn_str" | "organization") && self.kind != "consul";
        FALLBACKS.iter().all(|(kind, key, _)| *kind != self.kind || !needs(key) || self.settings.contains_key(*key))
    }

    pub fn has_workspace(&self) -> bool {
        self.workspace != DEFAULT_WORKSPACE
    }

    /// Whether HCP Terraform or a service like it keeps the state.
    pub fn is_hosted(&self) -> bool {
        matches!(self.kind.as_str(), "cloud" | "remote")
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.settings.get(key)?.as_text()
    }

    pub fn local_file(&self, root: &Path) -> Option<PathBuf> {
        if self.kind != "local" {
            return None;
        }
        Some(if self.has_workspace() {
            root.join(self.text("workspace_dir")?).join(&self.workspace).join("terraform.tfstate")
        } else {
            root.join(self.text("path")?)
        })
    }

    pub fn locates(&self, key: &str) -> bool {
        locates(&self.kind, key)
    }

    pub fn address(&self) -> Address {
        let text = |key: &str| self.text(key).unwrap_or_default();
        if let Some(file) = self.local_file(Path::new("")) {
            return Address(file.display().to_string());
        }
        Address(match self.kind.as_str() {
            "http" => without_embedded_credentials(&text("address")),
            "s3" if self.has_workspace() => {
                let prefix = self.text("workspace_key_prefix").unwrap_or_else(|| "env:".into());
                format!("s3://{}/{prefix}/{}/{}", text("bucket"), self.workspace, text("key"))
            }
            "s3" => format!("s3://{}/{}", text("bucket"), text("key")),
            kind => {
                let places = self.public().settings.into_iter().filter(|(key, _)| self.locates(key));
                let places =
                    places.map(|(key, value)| format!(" {key}={}", value.as_text().unwrap_or_else(|| value.to_json())));
                format!("{kind}:{} workspace={}", places.collect::<String>(), self.workspace)
            }
        })
    }

    /// The same backend without credentials, fit to be committed.
    pub fn public(&self) -> Backend {
        fn scrub(map: &Map) -> Map {
            let public = map.iter().filter(|(key, value)| !is_credential(key, value) && *key != "headers");
            let scrubbed = public.map(|(key, value)| match value {
                Value::String(text) => (key.clone(), without_embedded_credentials(text).into()),
                Value::Map(inner) => (key.clone(), Value::Map(scrub(inner))),
                other => (key.clone(), other.clone()),
            });
            scrubbed.collect()
        }
        Backend { settings: scrub(&self.settings), ..self.clone() }
    }

    /// A recorded backend, with the credentials and the way in of the one in use today.
    pub fn reached_like(mut self, current: &Backend) -> Backend {
        if self.kind == current.kind {
            let public = current.public().settings;
            for (key, value) in &current.settings {
                let differs_by_credentials_alone = self.settings.get(key) == public.get(key);
                let is_way_in =
                    !self.locates(key) && !key.ends_with("lock_address") && !self.settings.contains_key(key);
                if differs_by_credentials_alone || is_way_in {
                    self.settings.insert(key.clone(), value.clone());
                }
            }
        }
        self
    }
}

/// Switches such as `skip_credentials_validation` are not credentials, whatever their name.
fn is_credential(key: &str, value: &Value) -> bool {
    names_credential(key) && !key.starts_with("skip_") && !matches!(value, Value::Bool(_))
}

fn mask_credentials(key: &str, value: &Value) {
    match value {
        _ if is_credential(key, value) || key == "headers" => secret::register(value),
        Value::Map(inner) => inner.iter().for_each(|(key, value)| mask_credentials(key, value)),
        Value::String(text) => mask_embedded_credentials(text),
        _ => {}
    }
}

/// A name with no password is a credential only over HTTP, where it may be a token.
pub(super) fn mask_embedded_credentials(text: &str) {
    if !text.contains(['@', '=']) {
        return;
    }
    for found in EMBEDDED.captures_iter(text) {
        let is_secret = found[0].matches(':').count() > 1 || text[..found.get_match().start()].ends_with("https");
        let credential = found.name("userinfo").filter(|_| is_secret).or(found.name("parameter"));
        credential.into_iter().for_each(|credential| secret::register_text(credential.as_str().trim_matches('\'')));
    }
}
