//! Strings and paths.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Builtin, Given, MANY, format, text_list};
use crate::diagnostic::Result;
use crate::value::Value;

pub const FUNCTIONS: &[Builtin] = &[
    ("basename", 1, 1, |given| Ok(base_name(&given.text(0)?).into())),
    ("chomp", 1, 1, |given| Ok(given.text(0)?.trim_end_matches(['\r', '\n']).into())),
    ("dirname", 1, 1, |given| Ok(dir_name(&given.text(0)?).into())),
    ("endswith", 2, 2, |given| Ok(Value::Bool(given.text(0)?.ends_with(&given.text(1)?)))),
    ("format", 1, MANY, |given| format::apply(given, &given.values[1..]).map(Value::String)),
    ("formatdate", 2, 2, format::date),
    ("formatlist", 1, MANY, format::each),
    ("indent", 2, 2, |given| {
        let (width, text) = (given.index(0)?, given.text(1)?);
        given.check_size(width.saturating_mul(text.lines().count().max(1)) / 64)?;
        Ok(text.replace('\n', &format!("\n{}", " ".repeat(width))).into())
    }),
    ("join", 2, MANY, |given| {
        let lists = (1..given.values.len()).map(|at| given.texts(at)).collect::<Result<Vec<_>>>()?;
        let (items, separator) = (lists.concat(), given.text(0)?);
        given.check_size(items.len().saturating_mul(separator.len()) / 1024)?;
        Ok(items.join(&separator).into())
    }),
    ("lower", 1, 1, |given| Ok(given.text(0)?.to_lowercase().into())),
    ("regex", 2, 2, |given| {
        let (pattern, text) = (pattern(given, &given.text(0)?)?, given.text(1)?);
        pattern.captures(&text).map(|found| captured(&pattern, &found)).ok_or_else(|| given.error("found no match"))
    }),
    ("regexall", 2, 2, |given| {
        let pattern = pattern(given, &given.text(0)?)?;
        Ok(Value::List(pattern.captures_iter(&given.text(1)?).map(|found| captured(&pattern, &found)).collect()))
    }),
    ("replace", 3, 3, |given| {
        let (text, from, to) = (given.text(0)?, given.text(1)?, given.text(2)?);
        given.check_size(text.len().saturating_mul(to.len()) / 4096)?;
        Ok(match from.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
            Some(inner) => pattern(given, inner)?.replace_all(&text, &to).into_owned().into(),
            None => text.replace(&from, &to).into(),
        })
    }),
    ("split", 2, 2, |given| match (given.text(0)?, given.text(1)?) {
        (separator, text) if separator.is_empty() => Ok(text_list(text.chars().map(String::from))),
        (separator, text) => Ok(text_list(text.split(&separator))),
    }),
    ("startswith", 2, 2, |given| Ok(Value::Bool(given.text(0)?.starts_with(&given.text(1)?)))),
    ("strcontains", 2, 2, |given| Ok(Value::Bool(given.text(0)?.contains(&given.text(1)?)))),
    ("strrev", 1, 1, |given| Ok(given.text(0)?.chars().rev().collect::<String>().into())),
    ("substr", 3, 3, |given| {
        let (text, offset) = (given.text(0)?, given.whole(1)?);
        let start = if offset < 0 { offset + text.chars().count() as i128 } else { offset };
        let length = given.whole(2)?.try_into().unwrap_or(usize::MAX);
        Ok(text.chars().skip(start.try_into().unwrap_or(0)).take(length).collect::<String>().into())
    }),
    ("title", 1, 1, |given| {
        let (mut titled, mut is_inside) = (String::new(), false);
        for c in given.text(0)?.chars() {
            if is_inside {
                titled.push(c)
            } else {
                titled.extend(c.to_uppercase())
            }
            is_inside = c.is_alphanumeric() || c == '_';
        }
        Ok(titled.into())
    }),
    ("tobool", 1, 1, |given| match &given.values[0] {
        Value::Null => Ok(Value::Null),
        value => given.as_flag(value).map(Value::Bool),
    }),
    (
        "tostring",
        1,
        1,
        |given| if given.values[0] == Value::Null { Ok(Value::Null) } else { Ok(given.text(0)?.into()) },
    ),
    ("trim", 2, 2, |given| {
        let unwanted = given.text(1)?;
        Ok(given.text(0)?.trim_matches(|c| unwanted.contains(c)).into())
    }),
    ("trimprefix", 2, 2, |given| {
        let text = given.text(0)?;
        Ok(text.strip_prefix(&given.text(1)?).unwrap_or(&text).into())
    }),
    ("trimspace", 1, 1, |given| Ok(given.text(0)?.trim().into())),
    ("trimsuffix", 2, 2, |given| {
        let text = given.text(0)?;
        Ok(text.strip_suffix(&given.text(1)?).unwrap_or(&text).into())
    }),
    ("upper", 1, 1, |given| Ok(given.text(0)?.to_uppercase().into())),
];

fn pattern(given: &Given, text: &str) -> Result<Regex> {
    // The engines take a brace that counts nothing as itself.
    static BRACE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\[pPx]\{|\\.|\{[0-9]+(,[0-9]*)?\}|\{").unwrap());
    let text = BRACE.replace_all(text, |found: &Captures| if &found[0] == "{" { r"\{" } else { &found[0] }.to_owned());
    Regex::new(&text).map_err(|_| given.error("was given an invalid regular expression"))
}

/// The match if the pattern has no groups, else its groups: by name if they have names.
fn captured(pattern: &Regex, found: &Captures) -> Value {
    let group = |found: Option<regex::Match>| found.map_or(Value::Null, |found| found.as_str().into());
    let names: Vec<&str> = pattern.capture_names().flatten().collect();
    match (found.len(), &names[..]) {
        (1, _) => found[0].into(),
        (_, []) => Value::List(found.iter().skip(1).map(group).collect()),
        _ => Value::Map(names.iter().map(|name| ((*name).to_owned(), group(found.name(name)))).collect()),
    }
}

fn base_name(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit('/').next() {
        _ if path.is_empty() => ".",
        Some("") | None => "/",
        Some(name) => name,
    }
}

/// All but the last part, with `.` and `..` resolved by spelling.
fn dir_name(path: &str) -> String {
    let (mut parts, is_absolute) = (Vec::new(), path.starts_with('/'));
    for part in path.rsplit_once('/').map_or("", |(dir, _)| dir).split('/') {
        match part {
            "" | "." => {}
            ".." if is_absolute || parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    match parts.join("/") {
        joined if is_absolute => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}
