//! One outline for both of a module's syntaxes, native and JSON.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hcl_edit::Span as _;
use hcl_edit::structure::Body;
use serde_json::value::RawValue;

use crate::diagnostic::{SourceFile, Span};
use crate::value::{Map, Value, hcl};

pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    /// In native syntax the whole block; in JSON its body.
    pub span: Span,
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

pub struct Attribute {
    pub name: String,
    /// The expression.
    pub span: Span,
    /// Unknown wherever the expression is not a literal.
    pub value: Value,
}

impl Block {
    pub fn label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn literal(&self, name: &str) -> Option<&Value> {
        Some(&self.attribute(name)?.value)
    }

    /// An attribute that is a bare word in native syntax and a string in JSON.
    pub fn keyword(&self, name: &str) -> Option<String> {
        let attribute = self.attribute(name)?;
        Some(attribute.value.as_str().unwrap_or(attribute.span.text()).trim().to_owned())
    }

    pub fn to_map(&self) -> Map {
        let attributes = self.attributes.iter().map(|attribute| (attribute.name.clone(), attribute.value.clone()));
        attributes.chain(self.blocks.iter().map(|block| (block.kind.clone(), Value::Map(block.to_map())))).collect()
    }
}

pub fn is_json(file: &SourceFile) -> bool {
    file.name.ends_with(".json")
}

/// A file's top-level blocks, or the place and reason that it could not be read.
pub fn outline(file: &Arc<SourceFile>) -> Result<Vec<Block>, (Span, String)> {
    if is_json(file) {
        let root: &RawValue = serde_json::from_str(&file.text).map_err(|error| {
            let at = file.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            (Span::new(file, at..at), error.to_string())
        })?;
        return Ok(json_block(file, "", Vec::new(), root).blocks);
    }
    let body = hcl_edit::parser::parse_body(&file.text).map_err(|error| {
        let at = error.location().offset();
        (Span::new(file, at..at), error.message().to_owned())
    })?;
    Ok(native_blocks(file, &body))
}

fn native_blocks(file: &Arc<SourceFile>, body: &Body) -> Vec<Block> {
    let span = |range: Option<Range<usize>>| Span::new(file, range.unwrap_or_default());
    let attribute = |attribute: &hcl_edit::structure::Attribute| Attribute {
        name: attribute.key.as_str().to_owned(),
        span: span(attribute.value.span()),
        value: hcl::literal(&attribute.value, &file.text),
    };
    let block = |block: &hcl_edit::structure::Block| Block {
        kind: block.ident.as_str().to_owned(),
        labels: block.labels.iter().map(|label| label.as_str().to_owned()).collect(),
        span: span(block.span()),
        attributes: block.body.attributes().map(attribute).collect(),
        blocks: native_blocks(file, &block.body),
    };
    body.blocks().map(block).collect()
}

/// JSON does not tell blocks from attributes; this says which keys are blocks, and how many labels they take.
fn label_count(parent: &str, key: &str) -> Option<usize> {
    match (parent, key) {
        ("", "resource" | "data" | "ephemeral") => Some(2),
        ("", "variable" | "output" | "module" | "provider" | "check") | ("terraform", "backend") => Some(1),
        ("", _) | ("terraform", "cloud" | "required_providers" | "encryption") | ("variable", "validation") => Some(0),
        _ => None,
    }
}

fn members(raw: &RawValue) -> impl Iterator<Item = (String, &RawValue)> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
    members.into_iter().filter(|(key, _)| key != "//")
}

fn json_span(file: &Arc<SourceFile>, raw: &RawValue) -> Span {
    let start = raw.get().as_ptr().addr() - file.text.as_ptr().addr();
    Span::new(file, start..start + raw.get().len())
}

fn json_block(file: &Arc<SourceFile>, kind: &str, labels: Vec<String>, body: &RawValue) -> Block {
    let span = json_span(file, body);
    let mut block = Block { kind: kind.to_owned(), labels, span, attributes: Vec::new(), blocks: Vec::new() };
    for (key, raw) in members(body) {
        if let Some(wanted) = label_count(kind, &key) {
            block.blocks.extend(json_blocks(file, &key, &[], wanted, raw));
        } else {
            let value = if raw.get().contains("${") { None } else { Value::from_json(raw.get()).ok() };
            block.attributes.push(Attribute {
                name: key,
                span: json_span(file, raw),
                value: value.unwrap_or(Value::UNKNOWN),
            });
        }
    }
    block
}

fn json_blocks(file: &Arc<SourceFile>, kind: &str, labels: &[String], wanted: usize, raw: &RawValue) -> Vec<Block> {
    if let Ok(repeats) = serde_json::from_str::<Vec<&RawValue>>(raw.get()) {
        let objects = repeats.into_iter().filter(|repeat| repeat.get().starts_with('{'));
        return objects.flat_map(|repeat| json_blocks(file, kind, labels, wanted, repeat)).collect();
    }
    if labels.len() == wanted {
        return vec![json_block(file, kind, labels.to_vec(), raw)];
    }
    members(raw)
        .flat_map(|(label, inner)| json_blocks(file, kind, &[labels, &[label]].concat(), wanted, inner))
        .collect()
}
