//! A stack's diff, and the table that ends a run.

use std::collections::BTreeMap;

use console::Style;

use super::{Printer, Stream, clean};
use crate::change::Action;
use crate::diagnostic::counted;
use crate::outcome::{Origin, Outcome, Status};

/// In a longer table, the stacks with nothing to say share one line.
const MOST_QUIET_ROWS: usize = 12;

const COLUMNS: [(&str, Action); 4] =
    [("ADD", Action::Create), ("CHANGE", Action::Update), ("REPLACE", Action::Replace), ("DESTROY", Action::Delete)];

/// The engine's account of a plan, under a heading.
pub fn diff(printer: &Printer, outcome: &Outcome) -> String {
    let style = printer.style(Stream::Results);
    let mark = match outcome.status {
        Status::Deferred => " (deferred: only part of its plan)",
        _ if outcome.provisional => " (provisional)",
        _ => "",
    };
    let heading = style.clone().bold().apply_to(format!("{:─<72}", format!("── {}{mark} ", outcome.label)));
    let coloured = |line: &str| {
        let style = match line.trim_start().split(' ').next().unwrap_or_default() {
            "+" => style.clone().green(),
            "-" | "-/+" | "+/-" => style.clone().red(),
            "~" => style.clone().yellow(),
            "#" if line.starts_with("  #") => style.clone().bold(),
            _ => return line.to_owned(),
        };
        style.apply_to(line).to_string()
    };
    format!(
        "\n{heading}\n{}\n",
        clean(&outcome.text).trim_matches('\n').lines().map(coloured).collect::<Vec<_>>().join("\n")
    )
}

/// Such as "2 to create, 1 to replace".
fn counts(outcome: &Outcome, is_shown: impl Fn(Action) -> bool) -> Vec<String> {
    let mut counts: BTreeMap<Action, usize> = BTreeMap::new();
    outcome
        .changes
        .iter()
        .filter(|change| is_shown(change.action))
        .for_each(|change| *counts.entry(change.action).or_default() += 1);
    let is_done = matches!(outcome.status, Status::Applied | Status::Destroyed | Status::Drifted);
    let worded = |(action, count): (Action, usize)| {
        if is_done { format!("{count} {}", action.past()) } else { format!("{count} to {}", action.verb()) }
    };
    counts.into_iter().map(worded).collect()
}

/// One line for a stack that has just ended.
pub fn in_brief(outcome: &Outcome) -> String {
    let mut facts = counts(outcome, |_| true);
    if facts.is_empty() && !outcome.output_changes.is_empty() {
        facts.push("outputs only".into());
    }
    match (&outcome.error, &outcome.reason, outcome.status) {
        (Some(_), ..) => outcome.status.word().into(),
        (_, Some(reason), Status::Unchanged) => reason.clone(),
        (_, Some(reason), status) => format!("{}: {reason}", status.word()),
        (.., Status::Unchanged) => "no changes".into(),
        (.., status) => format!("{}: {}", status.word(), facts.join(", ")),
    }
}

/// What a reviewer should know beyond the counts.
pub fn notes(outcome: &Outcome) -> Vec<String> {
    let mut notes: Vec<String> = outcome.reason.iter().cloned().chain(outcome.cause()).collect();
    notes.extend(counts(outcome, |action| COLUMNS.iter().all(|(_, column)| *column != action)));
    if outcome.changes.is_empty() && !outcome.output_changes.is_empty() {
        notes.push(format!("outputs: {}", outcome.output_changes.join(", ")));
    }
    let (mocks, unknowns) = (outcome.read_from(Origin::Mock), outcome.read_from(Origin::Unknown));
    if !mocks.is_empty() {
        notes.push(format!("on a mock: {}", mocks.join(", ")));
    }
    if !unknowns.is_empty() && outcome.status != Status::Deferred && outcome.cause().is_none() {
        notes.push(format!("unknown: {}", unknowns.join(", ")));
    } else if outcome.provisional && mocks.is_empty() && outcome.status != Status::Deferred {
        notes.push("provisional".into());
    }
    notes
}

fn status_style(style: Style, status: Status) -> Style {
    match status {
        Status::Unchanged | Status::Skipped => style.dim(),
        Status::Applied | Status::Destroyed => style.green(),
        Status::Planned | Status::Deferred | Status::Drifted => style.yellow(),
        Status::Refused | Status::Failed | Status::Interrupted => style.red().bold(),
    }
}

pub fn table(printer: &Printer, outcomes: &[Outcome]) -> String {
    let style = printer.style(Stream::Results);
    let is_quiet = |outcome: &&Outcome| {
        outcomes.len() > MOST_QUIET_ROWS && outcome.status == Status::Unchanged && !outcome.provisional
    };
    let is_unstarted = |outcome: &&Outcome| {
        outcomes.len() > MOST_QUIET_ROWS
            && outcome.status == Status::Skipped
            && outcome.reason.as_ref().is_some_and(|reason| !reason.starts_with('`'))
    };
    let rows: Vec<&Outcome> = outcomes.iter().filter(|outcome| !is_quiet(outcome) && !is_unstarted(outcome)).collect();
    let width =
        rows.iter().map(|outcome| console::measure_text_width(&outcome.label)).max().unwrap_or(0).max("STACK".len());
    let status_width = rows.iter().map(|outcome| outcome.status.word().len()).max().unwrap_or(0).max("STATUS".len());

    let mut lines = vec![String::new()];
    if !rows.is_empty() {
        let titles = COLUMNS.map(|(title, _)| title).join("  ");
        let notes_title = if rows.iter().any(|outcome| !notes(outcome).is_empty()) { "  NOTES" } else { "" };
        lines.push(
            style
                .clone()
                .bold()
                .apply_to(format!("{:width$}  WAVE  {:status_width$}  {titles}{notes_title}", "STACK", "STATUS"))
                .to_string(),
        );
    }
    for outcome in &rows {
        let count = |(title, action): (&str, Action)| {
            let (count, width) = (outcome.count(action), title.len());
            let colour = match action {
                _ if count == 0 => style.clone().dim(),
                Action::Create => style.clone().green(),
                Action::Update => style.clone().yellow(),
                _ => style.clone().red().bold(),
            };
            colour.apply_to(format!("{count:>width$}")).to_string()
        };
        let status =
            status_style(style.clone(), outcome.status).apply_to(format!("{:status_width$}", outcome.status.word()));
        let label = console::pad_str(&outcome.label, width, console::Alignment::Left, None);
        let row = format!(
            "{label}  {:>4}  {status}  {}  {}",
            outcome.wave,
            COLUMNS.map(count).join("  "),
            clean(&notes(outcome).join("; "))
        );
        lines.push(row.trim_end().to_owned());
    }
    lines.extend((!rows.is_empty()).then(String::new));
    lines.push(totals(outcomes));
    lines.join("\n")
}

/// Such as "3 stacks: 1 planned, 2 unchanged."
pub fn totals(outcomes: &[Outcome]) -> String {
    let mut by_status: BTreeMap<Status, usize> = BTreeMap::new();
    outcomes.iter().for_each(|outcome| *by_status.entry(outcome.status).or_default() += 1);
    let provisional =
        outcomes.iter().filter(|outcome| outcome.provisional && outcome.status != Status::Deferred).count();
    if by_status.keys().all(|status| *status == Status::Unchanged) && provisional == 0 {
        return format!("No changes in {}.", counted(outcomes.len(), "stack"));
    }
    let parts: Vec<String> =
        by_status.iter().rev().map(|(status, count)| format!("{count} {}", status.word())).collect();
    let caveat = match provisional {
        0 => String::new(),
        1 => " 1 plan is provisional: `up` makes it again from real values.".into(),
        count => format!(" {count} plans are provisional: `up` makes them again from real values."),
    };
    format!("{}: {}.{caveat}", counted(outcomes.len(), "stack"), parts.join(", "))
}
