//! orch's own filters, and how unknowns pass through minijinja's.

use std::fmt::Display;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use minijinja::machinery::ast::Filter;

use super::walk::{Arguments, Code, truth};
use super::{Evaluator, as_text, jinja};
use crate::config::limits::{self, MAX_WORK};
use crate::config::yaml;
use crate::diagnostic::{Error, Kind, Result};
use crate::value::{Map, Unknown, Value, hcl};

const OWN: [&str; 17] = [
    "collect",
    "fromhcl",
    "tojson",
    "fromjson",
    "toyaml",
    "fromyaml",
    "totfvars",
    "fromtfvars",
    "b64encode",
    "b64decode",
    "hcl",
    "merge",
    "keys",
    "values",
    "join",
    "string",
    "default",
];
const COMMON: [&str; 14] = [
    "lower", "upper", "length", "replace", "trim", "split", "first", "last", "sort", "unique", "map", "select", "int",
    "items",
];
/// These look at a collection's shape alone, so it may hold unknowns.
const SHAPE_ONLY: [&str; 10] =
    ["length", "count", "first", "last", "list", "items", "reverse", "keys", "values", "merge"];

impl Evaluator<'_> {
    pub(super) fn filter(&mut self, filter: &Filter, code: Code) -> Result<Value> {
        let Some(subject) = &filter.expr else { return Err(Kind::Config.error("a filter needs a value before it")) };
        match filter.name {
            "default" | "d" => {
                let found = self.defined(subject, code)?.ok();
                let replaces_empty = filter.args.len() > 1
                    && self.arguments(&filter.args[1..], code)?.positional.iter().any(Value::is_true);
                match found {
                    Some(value) if value.is_unknown() => {
                        if self.explores() {
                            self.arguments(&filter.args, code)?;
                        }
                        Ok(value)
                    }
                    Some(value) if !replaces_empty || truth(&value) == Some(true) => Ok(value),
                    _ => Ok(self
                        .arguments(&filter.args, code)?
                        .positional
                        .into_iter()
                        .next()
                        .unwrap_or_else(|| "".into())),
                }
            }
            "collect" => self.derived(|this| this.collect(subject, filter, code)),
            "hcl" if self.hidden.is_some() => {
                let was_secret = self.trace.secret;
                let (value, trace) = self.traced(|this| this.eval(subject, code))?;
                self.trace.secret = was_secret;
                Ok(Value::String(match &mut self.hidden {
                    Some(hidden) if trace.secret => hidden.variable_for(value),
                    _ => hcl::write(&value),
                }))
            }
            name => self.derived(|this| {
                let subject = this.eval(subject, code)?;
                let mut arguments = this.arguments(&filter.args, code)?;
                arguments.positional.insert(0, subject);
                apply(name, &arguments)
            }),
        }
    }
}

fn apply(name: &str, arguments: &Arguments) -> Result<Value> {
    if !OWN.contains(&name) && !jinja::has_filter(name) {
        return Err(Kind::Config
            .error(format!("unknown filter `{name}`"))
            .remedy("docs/expressions.md lists the filters")
            .suggest(name, OWN.iter().chain(&COMMON)));
    }
    let shape_suffices = SHAPE_ONLY.contains(&name) && !arguments.positional.iter().any(Value::is_unknown);
    if arguments.has_unknown() && !shape_suffices {
        let gives_text =
            name.starts_with("to") || ["join", "string", "upper", "lower", "replace", "b64encode"].contains(&name);
        return Ok(Value::Unknown(if gives_text { Unknown::Text } else { Unknown::Anything }));
    }
    let (subject, rest) = (&arguments.positional[0], &arguments.positional[1..]);
    let text = || as_text(subject).map(Option::unwrap_or_default);

    let map = |value: &Value| match value {
        Value::Map(map) => Ok(map.clone()),
        other => Err(wrong_type(name, "a map", other)),
    };
    Ok(match name {
        // JSON is YAML too, and leaves no doubt about which scalars are text.
        "tojson" | "toyaml" => Value::String(subject.to_json()),
        "fromjson" | "fromyaml" | "fromtfvars" | "fromhcl" | "b64decode" => decoded(name, text()?)?,
        "totfvars" => {
            Value::String(map(subject)?.iter().map(|(key, item)| tfvars_line(key, item)).collect::<Result<_>>()?)
        }
        "b64encode" => Value::String(BASE64.encode(text()?)),
        "hcl" => Value::String(hcl::write(subject)),
        "string" => Value::String(text()?),
        "keys" => Value::List(map(subject)?.into_keys().map(Value::String).collect()),
        "values" => Value::List(map(subject)?.into_values().collect()),
        "merge" => {
            let deep = arguments.named.get("deep").is_some_and(Value::is_true);
            let mut maps = arguments.positional.iter().filter(|value| **value != Value::Null).map(map);
            maps.try_fold(Value::Map(Map::new()), |merged, next| {
                Ok::<_, Error>(if deep {
                    merged.merged_with(Value::Map(next?))
                } else {
                    Value::Map(map(&merged)?.into_iter().chain(next?).collect())
                })
            })?
        }
        "join" => {
            let Value::List(items) = subject else { return Err(wrong_type(name, "a list", subject)) };
            let separator = rest.first().and_then(Value::as_text).unwrap_or_default();
            check_growth(items.len(), separator.len())?;
            let items: Vec<String> =
                items.iter().map(|item| as_text(item).map(Option::unwrap_or_default)).collect::<Result<_>>()?;
            Value::String(items.join(&separator))
        }
        _ => {
            match (name, rest) {
                ("replace", [Value::String(from), to, ..]) => {
                    check_growth(text()?.matches(from.as_str()).count(), to.weight())?
                }
                ("indent" | "batch" | "slice", [Value::Number(size), ..]) => {
                    check_growth(subject.weight(), size.parse().unwrap_or(0))?
                }
                _ => {}
            }
            jinja::filter(name, arguments)?
        }
    })
}

/// The value that `text` holds. An error never quotes it, since it may be a secret.
fn decoded(filter: &str, text: String) -> Result<Value> {
    let invalid = |format: &str, why: &dyn Display| {
        let error = Kind::Config.error(format!("`{filter}` was not given valid {format}: {why}"));
        error.remedy("check the file or command that supplies it")
    };
    let literal = |format: &str, read: Value| {
        if read.has_unknown() { Err(invalid(format, &"a value is not a literal")) } else { Ok(read) }
    };
    match filter {
        "fromjson" => Value::from_json(&text).map_err(|why| invalid("JSON", &why)),
        "fromyaml" => yaml::parse_value(text).map(|node| node.to_literal()).map_err(|why| invalid("YAML", &why)),
        "fromtfvars" => literal("tfvars", Value::Map(hcl::read_tfvars(&text).map_err(|why| invalid("tfvars", &why))?)),
        "fromhcl" => {
            let body = hcl_edit::parser::parse_body(&text);
            let body = body.map_err(|error| invalid("HCL", &format!("line {}", error.location().line())))?;
            literal("HCL", literal_body(&body, &text))
        }
        _ => {
            let bytes = BASE64.decode(text.split_whitespace().collect::<String>());
            let bytes = bytes.map_err(|why| invalid("base64", &why))?;
            String::from_utf8(bytes).map(Value::String).map_err(|why| invalid("text", &why))
        }
    }
}

/// Attributes by name, and blocks by type and then by label.
fn literal_body(body: &hcl_edit::structure::Body, source: &str) -> Value {
    let entry = |name: &str, value: Value| Value::Map(Map::from([(name.to_owned(), value)]));
    let attributes = body.attributes().map(|attribute| entry(&attribute.key, hcl::literal(&attribute.value, source)));
    let blocks = body.blocks().map(|block| {
        let labelled =
            block.labels.iter().rev().fold(literal_body(&block.body, source), |inner, label| entry(label, inner));
        entry(&block.ident, labelled)
    });
    attributes.chain(blocks).fold(Value::Map(Map::new()), Value::merged_with)
}

fn check_growth(count: usize, each: usize) -> Result<()> {
    if count.saturating_mul(each) > MAX_WORK { Err(limits::exceeded("this makes too much data")) } else { Ok(()) }
}

fn tfvars_line(key: &str, value: &Value) -> Result<String> {
    if !hcl::is_identifier(key) {
        return Err(Kind::Config
            .error(format!("`{key}` cannot name a variable"))
            .remedy("use letters, digits, `_` and `-`"));
    }
    Ok(format!("{key} = {}\n", hcl::write(value)))
}

fn wrong_type(filter: &str, wanted: &str, found: &Value) -> Error {
    Kind::Config
        .error(format!("`{filter}` takes {wanted}, not {}", found.type_name()))
        .remedy("check the value before the `|`")
}
