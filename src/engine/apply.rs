//! Applies a saved plan that was made from real inputs. There is no other way to apply.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::plan::progress;
use super::{Engine, PlanFile, Workdir, rescue};
use crate::diagnostic::{Kind, Result};
use crate::module::{Dialect, Module};
use crate::resolve::RealInputs;
use crate::value::Value;

/// A plan whose inputs have proved equal to real ones.
pub struct RealPlan<'a> {
    file: PlanFile,
    inputs: &'a RealInputs,
}

impl PlanFile {
    pub fn was_made_from(&self, inputs: &RealInputs) -> bool {
        inputs.digest() == Some(&self.inputs)
    }

    /// The only way to a [`RealPlan`].
    pub fn confirm(self, inputs: &RealInputs) -> Result<RealPlan<'_>> {
        if !self.was_made_from(inputs) {
            return Err(Kind::Mock.error("this plan was not made from the stack's real inputs"));
        }
        Ok(RealPlan { file: self, inputs })
    }
}

/// The outputs that the engine reported at the end of an apply. It gives no value for a sensitive one.
pub type Reported = BTreeMap<String, Option<Value>>;

#[derive(Deserialize)]
struct Message {
    #[serde(rename = "@message")]
    text: String,
    #[serde(rename = "type", default)]
    kind: String,
    diagnostic: Option<Diagnostic>,
    outputs: Option<BTreeMap<String, ReportedOutput>>,
}

#[derive(Deserialize)]
struct ReportedOutput {
    value: Option<Value>,
}

#[derive(Deserialize)]
struct Diagnostic {
    detail: String,
    address: Option<String>,
    range: Option<Range>,
    snippet: Option<Snippet>,
}

#[derive(Deserialize)]
struct Range {
    filename: String,
}

#[derive(Deserialize)]
struct Snippet {
    code: String,
    start_line: usize,
}

impl Diagnostic {
    /// Laid out as the engine does for people.
    fn worded(&self, heading: &str) -> String {
        let with = self.address.as_ref().map(|address| format!("  with {address},\n"));
        let place = self.range.as_ref().zip(self.snippet.as_ref()).map(|(range, Snippet { code, start_line })| {
            format!("  on {} line {start_line}:\n{start_line:>4}: {code}\n\n", range.filename)
        });
        format!("{heading}\n\n{}{}{}\n\n", with.unwrap_or_default(), place.unwrap_or_default(), self.detail)
    }
}

impl Engine {
    pub async fn apply(
        &self,
        work: &Workdir,
        plan: RealPlan<'_>,
        module: &Module,
        var_files: &[PathBuf],
        arguments: &[String],
    ) -> Result<Option<Reported>> {
        const MOST_HELD: usize = 4 << 20;
        self.log.status("applying");
        let mut command = self.command_in(work, &work.dir, ["apply", "-json", "-no-color", "-input=false"])?;
        command.arg(self.lock_timeout_argument()).args(arguments);
        // A plan does not hold ephemeral values. And OpenTofu compares the plan's variables with any
        // that it finds in auto-loaded files, unless the ones that overrode those are given again.
        let repeats_variables = self.binary.is_at_least(11, 10)
            && (self.binary.dialect() == Dialect::OpenTofu
                || module.variables.values().any(|variable| variable.ephemeral));
        let _variables = repeats_variables
            .then(|| self.pass_variables(&mut command, var_files, &plan.inputs.draft().values))
            .transpose()?;
        command.arg(plan.file.path());

        let (mut reported, mut diagnostics) = (None, String::new());
        let mut follow = |line: &str| match serde_json::from_str::<Message>(line) {
            Ok(Message { outputs: Some(outputs), .. }) => {
                reported = Some(outputs.into_iter().map(|(name, output)| (name, output.value)).collect())
            }
            Ok(Message { diagnostic: Some(diagnostic), text, .. }) if diagnostics.len() < MOST_HELD => {
                diagnostics += &diagnostic.worded(&text)
            }
            Ok(Message { kind, text, .. }) => {
                let is_step = kind.starts_with("apply_");
                self.log.line(if is_step { progress(&text) } else { &text }, is_step);
                if is_step {
                    self.log.status(progress(&text));
                }
            }
            // Anything else that looks like the engine's JSON could hold a value.
            Err(_) if line.starts_with("{\"@") => {}
            Err(_) => self.log.line(line, false),
        };
        let seat = self.seat(work, &work.dir).await?;
        rescue::mark(&self.host.layout, &self.id, &work.dir)?;
        let finished = seat.run(command, Some(&mut follow)).await;
        rescue::sweep(&self.host.layout, &self.id)?;
        let finished = finished?;
        let said = diagnostics + &finished.stderr.text();
        self.log.line(&said, false);
        if finished.status.success() { Ok(reported) } else { Err(seat.failure("apply", &finished, &said)) }
    }
}
