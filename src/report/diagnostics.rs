//! Words errors: the cause, the place, and the command that mends it.

use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use regex::Regex;

use super::{Printer, Stream, clean};
use crate::diagnostic::{Error, Kind, Span, listed};
use crate::outcome::{Outcome, Report};
use crate::secret;

/// The line on which a span starts, with any credential on it blotted out, and the span within that line.
fn excerpt(span: &Span) -> (String, std::ops::Range<usize>) {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([\w-]+)["']?\s*[:=]\s*("[^"]*"|'[^']*'|[^\s,{}\[][^,{}]*)|://[^/:@\s]*:([^/\s]*)@"#).unwrap()
    });
    let text = &span.file.text;
    let at = text.floor_char_boundary(span.range.start.min(text.trim_end().len()));
    let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let mut shown = line.to_owned();
    let starts = line
        .char_indices()
        .filter(|(at, c)| *c == ':' || *at == 0 || line[..*at].ends_with([' ', '{', ',', '"']))
        .map(|(at, _)| at)
        .take(200);
    for found in starts.filter_map(|at| SETTING.captures_at(line, at)) {
        let value = found.get(2).filter(|value| {
            secret::names_credential(&found[1]) && !value.as_str().trim_start_matches(['"', '\'']).starts_with('$')
        });
        if let Some(value) = value.or(found.get(3)) {
            shown.replace_range(value.range(), &"*".repeat(value.len()));
        }
    }
    let end = span.range.end.clamp(at, (start + line.len()).max(at));
    let within = |offset: usize| shown.floor_char_boundary((offset - start).min(shown.len()));
    let range = within(at)..within(end);
    (shown, range)
}

fn render_one(error: &Error, subject: Option<&str>, log: Option<&str>, coloured: bool) -> String {
    let message =
        clean(&subject.map_or_else(|| error.message.clone(), |subject| format!("{subject}: {}", error.message)));
    let level = if error.kind.is_refusal() { Level::ERROR.with_name("refused") } else { Level::ERROR };
    let excerpts: Vec<_> = error.places.iter().map(excerpt).collect();
    let snippets = error.places.iter().zip(&excerpts).enumerate().map(|(index, (span, (line, range)))| {
        let kind = if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
        let number = Span::new(&span.file, span.range.start.min(span.file.text.trim_end().len())..0).line();
        Snippet::source(line.as_str())
            .line_start(number)
            .path(span.file.name.as_str())
            .annotation(kind.span(range.clone()))
    });
    let group = Group::with_title(level.primary_title(message)).elements(snippets);
    let mut text = if coloured { Renderer::styled() } else { Renderer::plain() }.render(&[group]);
    if let Some(detail) = &error.detail {
        let indented: Vec<String> =
            clean(detail).trim_matches('\n').lines().map(|line| format!("    {line}").trim_end().to_owned()).collect();
        text += &format!("\n\n{}\n", indented.join("\n"));
    }
    let lead = |word: &str| console::style(format!("= {word}:")).force_styling(coloured).bold();
    text.extend(error.remedy.iter().map(|remedy| format!("\n  {} {}", lead("help"), clean(remedy))));
    text.extend(log.map(|log| format!("\n  {} {log}", lead("log"))));
    text
}

pub fn render(printer: &Printer, error: &Error) -> String {
    let all = error.all().into_iter().map(|error| render_one(error, None, None, printer.has_colour(Stream::Messages)));
    all.collect::<Vec<_>>().join("\n\n")
}

/// Every error of a run. Stacks that failed in the same way share one entry.
pub fn render_all(printer: &Printer, report: &Report) -> Vec<String> {
    let mut groups: Vec<(&Error, Vec<&Outcome>)> = Vec::new();
    for (outcome, error) in report.stacks.iter().filter_map(|outcome| Some((outcome, outcome.error.as_ref()?))) {
        let is_same = |other: &Error| {
            (&other.message, &other.detail, &other.remedy) == (&error.message, &error.detail, &error.remedy)
        };
        match groups.iter_mut().find(|(other, _)| is_same(other)) {
            Some((_, outcomes)) => outcomes.push(outcome),
            None if error.kind == Kind::Interrupted && error.remedy.is_none() => {}
            None => groups.push((error, vec![outcome])),
        }
    }
    let coloured = printer.has_colour(Stream::Messages);
    let rendered = groups.iter().flat_map(|(error, outcomes)| {
        let subject = listed(outcomes.iter().map(|outcome| &outcome.label)).replace('`', "");
        let log = outcomes[0].log.as_deref().filter(|_| !error.kind.is_refusal());
        error.all().into_iter().map(move |error| render_one(error, Some(&subject), log, coloured))
    });
    rendered.chain(report.error.iter().map(|error| render(printer, error))).collect()
}
