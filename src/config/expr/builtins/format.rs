//! `format`, `formatlist` and `formatdate`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Given, encoding};
use crate::diagnostic::Result;
use crate::value::Value;

static VERB: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"%([-+ #0]*)([0-9]{0,4})(?:\.([0-9]{1,3}))?(?:\[([0-9]+)\])?(.?)").unwrap());

fn replace_each(pattern: &Regex, text: &str, mut with: impl FnMut(&Captures) -> Result<String>) -> Result<String> {
    let (mut replaced, mut done) = (String::new(), 0);
    for found in pattern.captures_iter(text) {
        replaced += &text[done..found.get_match().start()];
        replaced += &with(&found)?;
        done = found.get_match().end();
    }
    Ok(replaced + &text[done..])
}

pub fn apply(given: &Given, values: &[Value]) -> Result<String> {
    let mut next = 0;
    replace_each(&VERB, &given.text(0)?, |found| {
        if &found[0] == "%%" {
            return Ok("%".into());
        }
        let figure = |group: usize| found.get(group).and_then(|digits| digits.as_str().parse::<usize>().ok());
        next = figure(4).unwrap_or(next + 1);
        let value = values.get(next.wrapping_sub(1)).ok_or_else(|| given.error("has too few arguments"))?;
        let (flags, precision) = (&found[1], figure(3));
        let mut text = match &found[5] {
            "v" => value.as_text().filter(|_| !flags.contains('#')).unwrap_or_else(|| encoding::json(value)),
            "s" => given.as_text(value)?.chars().take(precision.unwrap_or(usize::MAX)).collect(),
            "q" => encoding::json(&given.as_text(value)?.into()),
            "t" => given.as_flag(value)?.to_string(),
            "d" => given.as_whole(value)?.to_string(),
            "x" => format!("{:x}", given.as_whole(value)?),
            "X" => format!("{:X}", given.as_whole(value)?),
            "o" => format!("{:o}", given.as_whole(value)?),
            "b" => format!("{:b}", given.as_whole(value)?),
            "f" => format!("{:.*}", precision.unwrap_or(6), given.as_number(value)?),
            other => return Err(given.error(format!("has no verb `%{other}` in orch"))),
        };
        if flags.contains('+') && matches!(&found[5], "d" | "f") && !text.starts_with('-') {
            text.insert(0, '+');
        }
        let gap = figure(2).unwrap_or(0).saturating_sub(text.chars().count());
        match (flags.contains('-'), flags.contains('0')) {
            (true, _) => text += &" ".repeat(gap),
            (_, true) => text.insert_str(usize::from(text.starts_with(['-', '+'])), &"0".repeat(gap)),
            _ => text.insert_str(0, &" ".repeat(gap)),
        }
        Ok(text)
    })
}

pub fn each(given: &Given) -> Result<Value> {
    let values = &given.values[1..];
    let mut lengths =
        values.iter().filter_map(|value| if let Value::List(items) = value { Some(items.len()) } else { None });
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err(given.error("needs lists of one length"));
    }
    let row = |at: usize| {
        let cell = |value: &Value| if let Value::List(items) = value { items[at].clone() } else { value.clone() };
        apply(given, &values.iter().map(cell).collect::<Vec<_>>()).map(Value::String)
    };
    (0..rows).map(row).collect::<Result<_>>().map(Value::List)
}

pub fn date(given: &Given) -> Result<Value> {
    const MONTHS: &str = "January February March April May June July August September October November December";
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)^(\d{4})-(0[1-9]|1[0-2])-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.\d+)?(Z|[-+]\d\d:\d\d)$").unwrap()
    });
    static FIELD: LazyLock<Regex> = LazyLock::new(|| Regex::new("'[^']*'|Y+|M+|D+|h+|m+|s+|Z+|[A-Za-z]").unwrap());
    let written = given.text(1)?;
    let time = TIME.captures(&written).ok_or_else(|| given.error("needs an RFC 3339 time"))?;
    let bare = |group: usize| time[group].strip_prefix('0').unwrap_or(&time[group]);
    let month = bare(2).parse().ok().and_then(|month: usize| MONTHS.split(' ').nth(month - 1)).unwrap_or_default();
    let field = |found: &Captures| {
        Ok(match &found[0] {
            "YYYY" => &time[1],
            "YY" => &time[1][2..],
            "MMMM" => month,
            "MMM" => &month[..3],
            "MM" => &time[2],
            "M" => bare(2),
            "DD" => &time[3],
            "D" => bare(3),
            "hh" => &time[4],
            "h" => bare(4),
            "mm" => &time[5],
            "m" => bare(5),
            "ss" => &time[6],
            "s" => bare(6),
            "Z" => &time[7],
            "ZZZ" if &time[7] == "Z" => "UTC",
            "''" => "'",
            quoted if quoted.starts_with('\'') => quoted.trim_matches('\''),
            other => return Err(given.error(format!("has no field `{other}` in orch"))),
        }
        .to_owned())
    };
    replace_each(&FIELD, &given.text(0)?, field).map(Value::String)
}
