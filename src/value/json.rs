//! JSON in and out, through raw text, since a parsed number would round.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use super::Value;

const MAX_DEPTH: usize = 128;

impl Value {
    pub fn from_json(text: &str) -> serde_json::Result<Value> {
        from_raw(serde_json::from_str(text)?, 0)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a value's numbers are valid JSON")
    }
}

fn from_raw(raw: &RawValue, depth: usize) -> serde_json::Result<Value> {
    if depth > MAX_DEPTH {
        return Err(de::Error::custom(format!("nested deeper than {MAX_DEPTH} levels")));
    }
    let text = raw.get();
    Ok(match text.as_bytes()[0] {
        b'n' => Value::Null,
        b't' => Value::Bool(true),
        b'f' => Value::Bool(false),
        b'"' => Value::String(serde_json::from_str(text)?),
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            Value::List(items.into_iter().map(|item| from_raw(item, depth + 1)).collect::<Result<_, _>>()?)
        }
        b'{' => {
            let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            let entries = entries.into_iter().map(|(key, item)| Ok((key, from_raw(item, depth + 1)?)));
            Value::Map(entries.collect::<serde_json::Result<_>>()?)
        }
        _ => Value::Number(text.to_owned()),
    })
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        from_raw(&Box::<RawValue>::deserialize(deserializer)?, 0).map_err(de::Error::custom)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null | Value::Unknown(_) => serializer.serialize_unit(),
            Value::Bool(flag) => serializer.serialize_bool(*flag),
            Value::Number(text) => {
                serde_json::from_str::<&RawValue>(text).map_err(ser::Error::custom)?.serialize(serializer)
            }
            Value::String(text) => serializer.serialize_str(text),
            Value::List(items) => items.serialize(serializer),
            Value::Map(map) => map.serialize(serializer),
        }
    }
}
