//! Reads the engine's JSON description of a plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::PlannedOutput;
use crate::change::{self, Action, Change, Side};
use crate::secret::Output;
use crate::value::Value;

#[derive(Deserialize)]
pub struct Document {
    #[serde(rename = "format_version")]
    _format_version: String,
    #[serde(default, deserialize_with = "real_changes")]
    pub resource_changes: Vec<Change>,
    #[serde(default, deserialize_with = "real_changes")]
    pub resource_drift: Vec<Change>,
    #[serde(default)]
    output_changes: BTreeMap<String, Delta>,
}

#[derive(Deserialize)]
struct Resource {
    address: String,
    previous_address: Option<String>,
    mode: String,
    deposed: Option<String>,
    action_reason: Option<String>,
    change: Delta,
}

/// The values stay raw until it is clear that something changes.
#[derive(Deserialize)]
struct Delta {
    actions: Vec<String>,
    before: Option<Box<RawValue>>,
    after: Option<Box<RawValue>>,
    after_unknown: Option<Box<RawValue>>,
    before_sensitive: Option<Box<RawValue>>,
    after_sensitive: Option<Box<RawValue>>,
    #[serde(default)]
    replace_paths: Vec<Vec<Value>>,
    importing: Option<Value>,
}

fn parsed(raw: &Option<Box<RawValue>>) -> Value {
    raw.as_ref().map_or(Value::Null, |raw| Value::from_json(raw.get()).unwrap_or(Value::UNKNOWN))
}

impl Delta {
    fn does(&self, action: &str) -> bool {
        self.actions.iter().any(|done| done == action)
    }

    fn planned(&self) -> Value {
        parsed(&self.after).with_unknowns(&parsed(&self.after_unknown))
    }
}

impl Resource {
    fn into_change(self) -> Option<Change> {
        let delta = &self.change;
        let moved_from = self.previous_address.filter(|previous| *previous != self.address);
        let action = match (delta.does("create"), delta.does("delete"), delta.does("forget")) {
            _ if self.mode != "managed" => return None,
            (true, false, false) => Action::Create,
            (true, ..) => Action::Replace,
            (_, true, _) => Action::Delete,
            (.., true) => Action::Forget,
            // An action that a later engine adds is shown, not dropped.
            _ if !delta.does("no-op") => Action::Update,
            _ if delta.importing.is_some() => Action::Import,
            _ if moved_from.is_some() => Action::Move,
            _ => return None,
        };
        let (before, after) = (parsed(&delta.before), delta.planned());
        let replace_paths: Vec<Vec<String>> =
            delta.replace_paths.iter().map(|path| path.iter().filter_map(Value::as_text).collect()).collect();
        let attributes = change::differences(
            Side { value: &before, sensitive: &parsed(&delta.before_sensitive) },
            Side { value: &after, sensitive: &parsed(&delta.after_sensitive) },
            &replace_paths,
        );
        Some(Change {
            address: self.address,
            action,
            destroys: delta.does("delete"),
            importing: delta.importing.is_some(),
            moved_from,
            is_leftover: self.deposed.is_some() || self.action_reason.as_deref() == Some("replace_because_tainted"),
            after,
            attributes,
            because: BTreeSet::new(),
        })
    }
}

/// Drops each unchanged resource as it is read, so that a large state costs no memory.
fn real_changes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Change>, D::Error> {
    struct Filter;
    impl<'de> Visitor<'de> for Filter {
        type Value = Vec<Change>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list of resource changes")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut resources: A) -> Result<Vec<Change>, A::Error> {
            let mut changes = Vec::new();
            while let Some(resource) = resources.next_element::<Resource>()? {
                changes.extend(resource.into_change());
            }
            Ok(changes)
        }
    }
    deserializer.deserialize_seq(Filter)
}

impl Document {
    /// Every output that the plan has a word on. One that it removes has the value `None`.
    pub fn outputs(&self) -> BTreeMap<String, PlannedOutput> {
        let planned = |(name, delta): (&String, &Delta)| {
            let is_marked =
                |marks: &Option<Box<RawValue>>| marks.as_ref().is_some_and(|marks| marks.get().contains("true"));
            let sensitive = is_marked(&delta.before_sensitive) || is_marked(&delta.after_sensitive);
            let before = Output::new(parsed(&delta.before), sensitive);
            let output = PlannedOutput {
                value: (!delta.does("delete")).then(|| Output::new(delta.planned(), sensitive)),
                changes: !delta.does("no-op"),
                in_state: *before.expose() != Value::Null,
            };
            (name.clone(), output)
        };
        self.output_changes.iter().map(planned).collect()
    }
}
