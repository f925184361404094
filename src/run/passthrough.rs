//! `run`: any engine command in a stack's work directory, with the guards still in force.

use std::path::Path;

use super::Session;
use super::driver::{Order, Pass};
use super::job::Job;
use super::values::Mocks;
use crate::diagnostic::{Error, Kind, Result};
use crate::engine::arguments::option_name;
use crate::engine::{Goal, Prepared};
use crate::outcome::{Outcome, Report};

/// Subcommands that evaluate the module, and so need its inputs.
const WITH_INPUTS: [&str; 6] = ["plan", "import", "console", "refresh", "test", "query"];
const WITHOUT_INPUTS: [&str; 14] = [
    "state",
    "output",
    "show",
    "taint",
    "untaint",
    "providers",
    "validate",
    "graph",
    "version",
    "force-unlock",
    "workspace",
    "modules",
    "metadata",
    "get",
];
/// Options whose value is a path.
const PATH_OPTIONS: [&str; 7] = ["var-file", "out", "generate-config-out", "backup", "backup-out", "plan", "junit-xml"];

/// What an engine command line comes to.
pub enum Intent {
    /// `apply` and `destroy` go the way of `up` and `down`, and through their guards.
    Converge {
        goal: Goal,
        approved: bool,
        arguments: Vec<String>,
    },
    Init {
        upgrade: bool,
    },
    Other(Vec<String>),
}

impl Intent {
    /// Relative paths in `words` are taken from `cwd`.
    pub fn of(words: &[String], cwd: &Path) -> Result<Intent> {
        let Some((subcommand, rest)) = words.split_first() else {
            return Err(Kind::Usage
                .error("no engine command was given")
                .remedy("put it after `--`, as in `orch run STACK -- state list`"));
        };
        let is_on = |name: &str| {
            rest.iter()
                .rfind(|word| option_name(word) == Some(name))
                .is_some_and(|word| !["=false", "=0", "=f"].iter().any(|off| word.to_lowercase().ends_with(off)))
        };
        let refuse = |why: &str, remedy: &str| -> Result<Intent> { Err(Kind::Refused.error(why).remedy(remedy)) };
        match (subcommand.as_str(), rest.first().map(String::as_str)) {
            ("apply" | "destroy", _) => {
                let goal = if subcommand == "destroy" || is_on("destroy") { Goal::Destroy } else { Goal::Deploy };
                let arguments: Vec<String> = rest
                    .iter()
                    .filter(|word| !matches!(option_name(word), Some("auto-approve" | "destroy" | "input")))
                    .cloned()
                    .collect();
                let is_value = |at: usize| {
                    at > 0
                        && arguments[at - 1].starts_with('-')
                        && !arguments[at - 1].contains('=')
                        && !cwd.join(&arguments[at]).is_file()
                };
                if (0..arguments.len()).any(|at| !arguments[at].starts_with('-') && !is_value(at)) {
                    return refuse(
                        "orch cannot tell what a plan file was made from, so it does not apply one",
                        "use `orch all plan --out DIR` and `orch all up --plan DIR`",
                    );
                }
                Ok(Intent::Converge { goal, approved: is_on("auto-approve"), arguments })
            }
            ("init", _) => {
                match rest.iter().find(|word| !matches!(option_name(word), Some("upgrade" | "input" | "no-color"))) {
                    Some(word) => refuse(
                        &format!("`init {word}` would work round orch's record of the state"),
                        "`backend` says where state is, and `orch mv` moves it",
                    ),
                    None => Ok(Intent::Init { upgrade: is_on("upgrade") }),
                }
            }
            ("workspace", Some(action)) if !matches!(action, "list" | "show") => {
                refuse("orch chooses the workspace", "set `workspace` in stacks.yaml")
            }
            ("fmt", _) => refuse("that would format a copy", "run `orch fmt`"),
            ("providers", Some("lock")) => refuse("that would lock a copy", "run `orch lock --platform OS_ARCH`"),
            (known, _) if WITH_INPUTS.contains(&known) || WITHOUT_INPUTS.contains(&known) => {
                Ok(Intent::Other(with_absolute_paths(words, cwd)))
            }
            (other, _) => {
                let all = WITH_INPUTS.iter().chain(&WITHOUT_INPUTS).chain(&["apply", "destroy", "init"]);
                Err(Kind::Usage
                    .error(format!("`{other}` is not an engine command that orch can guard"))
                    .suggest(other, all))
            }
        }
    }
}

fn with_absolute_paths(words: &[String], cwd: &Path) -> Vec<String> {
    let absolute = |path: &str| cwd.join(path).display().to_string();
    let is_path_option = |word: &str| {
        option_name(word).is_some_and(|name| {
            PATH_OPTIONS.contains(&name) || matches!(name, "state" | "state-out") && words[0] != "show"
        })
    };
    let takes_file = words[0] == "show"
        || words.len() > 1
            && matches!((words[0].as_str(), words[1].as_str()), ("state", "push") | ("providers", "mirror"));
    let first_operand = if words[0] == "show" { 1 } else { 2 };
    let rewrite = |(at, word): (usize, &String)| match word.split_once('=') {
        Some((option, path)) if is_path_option(word) && path != "-" => format!("{option}={}", absolute(path)),
        _ if word.starts_with('-') || at == 0 => word.clone(),
        _ if is_path_option(&words[at - 1]) && !words[at - 1].contains('=') || takes_file && at >= first_operand => {
            absolute(word)
        }
        _ => word.clone(),
    };
    words.iter().enumerate().map(rewrite).collect()
}

impl Session {
    /// Runs `words` with this terminal, and returns the engine's exit code.
    pub async fn run_attached(&self, stack: usize, words: &[String]) -> Result<(u8, String)> {
        let pass = Pass::default();
        let (job, prepared, has_secrets) =
            self.prepare_run(&pass, stack, words, &mut self.blank_outcome(stack)).await?;
        let engine = job.engine().await?;
        // What goes straight to the terminal cannot be masked.
        let result = if has_secrets && words[0] != "console" {
            engine.run_for_code(&job.work, prepared).await
        } else {
            engine.run_attached(&job.work, prepared).await.map(|code| (code, String::new()))
        };
        self.finish_run(&job, words, matches!(result, Ok((0, _)))).await?;
        result
    }

    pub async fn run_everywhere(&self, words: &[String]) -> Report {
        let pass = Pass::default();
        self.visit("run", Order::Edges, async |stack, outcome| {
            let (job, prepared, _) = self.prepare_run(&pass, stack, words, outcome).await?;
            // The command may print the stack's own secrets, which reading its state makes known.
            let _ = async { self.reader(job.place()).await?.read().await }.await;
            let result = job.engine().await?.run_for_text(&job.work, prepared, &words[0]).await;
            self.finish_run(&job, words, result.is_ok()).await?;
            (outcome.text, outcome.reason) = (result?, Some("done".into()));
            Ok(())
        })
        .await
    }

    async fn prepare_run<'a>(
        &'a self,
        pass: &'a Pass,
        stack: usize,
        words: &[String],
        outcome: &mut Outcome,
    ) -> Result<(Job<'a>, Prepared, bool)> {
        self.site(stack).await?.code()?;
        self.guard_words(stack, words)?;
        let place = self.real_place(pass, stack).await?;
        self.guard_address(stack, &place).await?;
        let is_mending =
            words[0] == "state" || matches!(words[0].as_str(), "import" | "force-unlock" | "show" | "output");
        if !is_mending {
            self.refuse_unsaved(stack)?;
        }
        let writes_state = matches!(words[0].as_str(), "import" | "refresh" | "taint" | "untaint")
            || words[0] == "state"
                && words.get(1).is_some_and(|action| matches!(action.as_str(), "mv" | "rm" | "replace-provider"));
        if writes_state {
            self.read_state(stack, &place, |_| true).await?;
        }
        if writes_state || words.get(1).is_some_and(|action| action == "push") {
            self.record_addresses(std::slice::from_ref(&place)).await?;
            self.reader(&place).await?.make_room().await?;
        }
        place.reader.make_room_locally()?;
        let inputs = if WITH_INPUTS.contains(&words[0].as_str()) {
            Some(self.real_inputs(pass, stack, outcome).await?)
        } else {
            None
        };
        let job = match &inputs {
            Some(inputs) => Job::open(self, pass, stack, inputs).await?,
            None => {
                Job::open_in(self, pass, stack, Some(place), &self.generated_files(pass, stack, Mocks::Withheld).await?)
                    .await?
            }
        };
        job.init().await?;
        let prepared = job.engine().await?.prepare(
            &job.work,
            words,
            inputs.as_ref().map(|inputs| (inputs, &job.var_files[..])),
        )?;
        let has_secrets = inputs.is_some_and(|inputs| !inputs.draft().secret_variables.is_empty());
        Ok((job, prepared, has_secrets))
    }

    async fn finish_run(&self, job: &Job<'_>, words: &[String], succeeded: bool) -> Result<()> {
        job.engine().await?.clear_up_after_run(&job.work)?;
        job.place().reader.keep_private();
        // A pushed state is a deliberate restore.
        if succeeded && words[0] == "state" && words.get(1).is_some_and(|action| action == "push") {
            self.forget_state(&job.site.unit.id)?;
        }
        Ok(())
    }

    /// Refuses what would have a protected resource replaced, or take it out of its protection.
    fn guard_words(&self, stack: usize, words: &[String]) -> Result<(), Error> {
        let operands: Vec<&str> = words.iter().map(String::as_str).filter(|word| !word.starts_with('-')).collect();
        let label = self.label(stack);
        let is_guarded = |address: &&str| self.touches_protected(stack, address);
        let leaves_the_state = words.iter().any(|word| option_name(word) == Some("state-out"));
        let is_refused = match operands[..] {
            ["taint", ref addresses @ ..] if self.options.no_destroy && !addresses.is_empty() => true,
            ["taint", ref addresses @ ..] | ["state", "rm", ref addresses @ ..] => addresses.iter().any(is_guarded),
            ["state", "mv", .., from, to] => is_guarded(&from) && (leaves_the_state || !self.is_covered(stack, to)),
            ["state", "push", ..] => self.is_protected(stack),
            _ => false,
        };
        if is_refused {
            let error = Kind::Protected
                .error(format!("`{}` would put protected resources of `{label}` at risk", words.join(" ")));
            return Err(
                error.remedy(format!("if it is meant, add `--unprotect {label}`, and leave out `--no-destroy`"))
            );
        }
        Ok(())
    }
}
