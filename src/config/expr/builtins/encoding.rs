//! Encodings and digests. A resource may store the text, so it must match the engines' to the byte.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use sha2::Digest;

use super::{Builtin, Given, number};
use crate::config::node::{Data, Node};
use crate::config::yaml;
use crate::diagnostic::Result;
use crate::value::Value;

pub const FUNCTIONS: &[Builtin] = &[
    ("base64decode", 1, 1, |given| {
        let bytes = BASE64.decode(given.text(0)?.replace(['\r', '\n'], "")).ok();
        bytes
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .map(Value::String)
            .ok_or_else(|| given.error("needs text in base64"))
    }),
    ("base64encode", 1, 1, |given| Ok(BASE64.encode(given.text(0)?).into())),
    ("base64sha256", 1, 1, |given| Ok(BASE64.encode(sha2::Sha256::digest(given.text(0)?)).into())),
    ("jsondecode", 1, 1, |given| {
        Value::from_json(&given.text(0)?).map_err(|why| given.error(format!("was not given valid JSON: {why}")))
    }),
    ("jsonencode", 1, 1, |given| Ok(json(&given.values[0]).into())),
    ("md5", 1, 1, digest::<md5::Md5>),
    ("sha1", 1, 1, digest::<sha1::Sha1>),
    ("sha256", 1, 1, digest::<sha2::Sha256>),
    ("sha512", 1, 1, digest::<sha2::Sha512>),
    ("urlencode", 1, 1, |given| {
        let encode = |byte: u8| match byte {
            b' ' => "+".to_owned(),
            _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        Ok(given.text(0)?.bytes().map(encode).collect::<String>().into())
    }),
    ("yamldecode", 1, 1, |given| {
        let parsed = yaml::parse_value(given.text(0)?);
        parsed.map(|node| typed(&node)).map_err(|why| given.error(format!("was not given valid YAML: {why}")))
    }),
    ("yamlencode", 1, 1, |given| {
        let mut text = String::new();
        write_yaml(&given.values[0], 0, &mut text);
        let is_bare = matches!(given.values[0], Value::Null | Value::Bool(_) | Value::Number(_));
        Ok((text + if is_bare { "...\n" } else { "" }).into())
    }),
];

fn digest<D: Digest>(given: &Given) -> Result<Value> {
    Ok(crate::digest::hex(&D::digest(given.text(0)?)).into())
}

/// JSON as Go writes it.
pub fn json(value: &Value) -> String {
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.to_json(), escape)
}

/// The engines read bare scalars by the rules of YAML 1.1, where `no` is false and `1.10` a number.
fn typed(node: &Node) -> Value {
    match &node.data {
        Data::List(items) => Value::List(items.iter().map(typed).collect()),
        Data::Map(_) => Value::Map(node.entries().map(|(key, entry)| (key.into(), typed(&entry.node))).collect()),
        Data::Text(text) if node.span.text() == &**text => match &**text {
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "True" | "TRUE" => Value::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "False" | "FALSE" => Value::Bool(false),
            "Null" | "NULL" => Value::Null,
            bare => bare_number(bare).or_else(|| bare_date(bare)).unwrap_or_else(|| bare.into()),
        },
        _ => node.to_literal(),
    }
}

fn bare_number(text: &str) -> Option<Value> {
    let in_base = |prefix: &str, base: u32| i128::from_str_radix(text.strip_prefix(prefix)?, base).ok();
    let whole = in_base("0x", 16).or_else(|| in_base("0o", 8)).or_else(|| in_base("", 10));
    whole.map(number).or_else(|| text.parse::<f64>().ok().filter(|float| float.is_finite()).map(number))
}

fn bare_date(text: &str) -> Option<Value> {
    let midnight = format!("{text}T00:00:00Z");
    humantime::parse_rfc3339(&midnight).ok().map(|_| midnight.into())
}

/// Writes a value where the cursor stands, and ends its line.
fn write_yaml(value: &Value, indent: usize, out: &mut String) {
    let margin = |at: usize, out: &mut String| out.push_str(&" ".repeat(if at > 0 { indent } else { 0 }));
    match value {
        Value::List(items) if !items.is_empty() => {
            for (at, item) in items.iter().enumerate() {
                margin(at, out);
                out.push_str("- ");
                write_yaml(item, indent + 2, out);
            }
        }
        Value::Map(map) if !map.is_empty() => {
            for (at, (key, item)) in map.iter().enumerate() {
                margin(at, out);
                let (gap, inner) = match item {
                    Value::List(items) if !items.is_empty() => (format!("\n{}", " ".repeat(indent)), indent),
                    Value::Map(map) if !map.is_empty() => (format!("\n{}", " ".repeat(indent + 2)), indent + 2),
                    _ => (" ".to_owned(), indent + 2),
                };
                out.push_str(&format!("{}:{gap}", Value::from(key.as_str()).to_json()));
                write_yaml(item, inner, out);
            }
        }
        Value::String(text) => write_yaml_text(text, indent.max(2), out),
        other => out.push_str(&(other.to_json() + "\n")),
    }
}

fn write_yaml_text(text: &str, indent: usize, out: &mut String) {
    const WIDTH: usize = 80;
    let margin = " ".repeat(indent);
    let is_plain =
        !text.ends_with(' ') && !text.contains(" \n") && !text.contains(|c: char| c.is_control() && c != '\n');
    if text.contains('\n') && is_plain {
        let ending = if !text.ends_with('\n') {
            "-"
        } else if text == "\n" || text.ends_with("\n\n") {
            "+"
        } else {
            ""
        };
        out.push_str(&format!("|{}{ending}\n", if text.starts_with([' ', '\n']) { "2" } else { "" }));
        text.lines().for_each(|line| out.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]));
        return;
    }
    let quoted: Vec<char> = Value::from(text).to_json().chars().collect();
    let mut column = out.rsplit('\n').next().unwrap_or_default().chars().count();
    for (at, c) in quoted.iter().enumerate() {
        if *c == ' ' && column > WIDTH && (2..quoted.len() - 2).contains(&at) && quoted[at - 1] != ' ' {
            let guard = if quoted[at + 1] == ' ' { "\\" } else { "" };
            out.extend(["\n", &margin, guard]);
            column = indent + guard.len();
        } else {
            out.push(*c);
            column += 1;
        }
    }
    out.push('\n');
}
