//! What orch needs from a state. The rest of it is skipped, not held in memory.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::secret::Output;
use crate::value::Value;

/// Which state this is, and how far on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateMark {
    /// Empty for a state that was never written.
    pub lineage: String,
    pub serial: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "File")]
pub struct State {
    pub mark: StateMark,
    /// The engine leaves out those that are null.
    pub outputs: BTreeMap<String, Output>,
    pub output_types: BTreeMap<String, Value>,
    /// Instances of managed resources.
    pub resources: usize,
}

impl State {
    /// Whether the stack was never applied, or has been destroyed.
    pub fn is_empty(&self) -> bool {
        self.resources == 0 && self.outputs.is_empty()
    }
}

#[derive(Deserialize)]
struct File {
    // These are required, so that no other JSON, and no encrypted state, passes for an empty one.
    #[serde(rename = "version")]
    _version: u32,
    serial: u64,
    lineage: String,
    #[serde(default)]
    outputs: Option<BTreeMap<String, StoredOutput>>,
    #[serde(default)]
    resources: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct StoredOutput {
    value: Value,
    #[serde(rename = "type", default)]
    of_type: Value,
    #[serde(default)]
    sensitive: bool,
}

#[derive(Deserialize)]
struct Resource {
    mode: String,
    #[serde(default)]
    instances: Vec<IgnoredAny>,
}

impl From<File> for State {
    fn from(file: File) -> State {
        let managed = file.resources.iter().flatten().filter(|resource| resource.mode == "managed");
        let mut state = State { resources: managed.map(|resource| resource.instances.len()).sum(), ..State::default() };
        for (name, stored) in file.outputs.into_iter().flatten() {
            state.output_types.insert(name.clone(), stored.of_type);
            state.outputs.insert(name, Output::new(stored.value, stored.sensitive));
        }
        // Some backends make up a lineage for a state that does not exist.
        if file.serial > 0 || !state.is_empty() {
            state.mark = StateMark { lineage: file.lineage, serial: file.serial };
        }
        state
    }
}
