//! What a plan depends on besides its inputs and state.

use std::collections::BTreeMap;

use super::job::Job;
use crate::diagnostic::{IoContext, Result};
use crate::{digest, files, secret};

impl Job<'_> {
    /// A digest of each part, under the name by which a stale review tells of it.
    pub fn fingerprint(&self) -> Result<BTreeMap<String, String>> {
        let (unit, layout) = (&self.site.unit, self.session.layout());
        let mut parts = self.work.digests();
        for (position, path) in self.var_files.iter().enumerate() {
            parts.insert(layout.shown(path), format!("{position} {}", digest::of_file(path).cannot("read", path)?));
        }
        parts.insert("the provider lock file".into(), digest::of_parts(files::read_if_present(&unit.lock_file)?));
        parts.insert("the engine".into(), self.site.engine.binary.title());
        for key in ["args", "hooks"] {
            let written = unit.settings.get(key).map(|node| node.to_literal().to_json());
            parts.insert(format!("`{key}`"), digest::of_parts(written));
        }
        let lasting = self.code.tree.root.variables.iter().filter(|(_, variable)| !variable.ephemeral);
        for name in lasting.map(|(name, _)| format!("TF_VAR_{name}")) {
            parts.extend(self.environment().get(&name).map(|value| (name, digest::of_parts([value]))));
        }
        // Only as written, since credentials are not bound.
        let settings = unit
            .settings
            .entries_of("environment")
            .filter(|(name, _)| !secret::names_credential(name) && !name.ends_with("PROFILE"));
        for (name, entry) in settings {
            let is_expression = entry
                .node
                .as_text()
                .is_some_and(|text| ["getenv", "cmd", "secret", "output"].iter().any(|call| text.contains(call)));
            let value = if is_expression { entry.node.to_literal().as_text() } else { self.environment().get(name) };
            parts.insert(format!("the environment variable {name}"), digest::of_parts(value));
        }
        Ok(parts)
    }
}
