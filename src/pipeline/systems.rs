//! The pipelines for GitHub Actions and GitLab CI.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::output::{Output, is_generated};
use super::split::{FEWEST_JOBS, Split, Stage};
use super::{Repository, check_plain, distinct, quoted};
use crate::config::Estate;
use crate::diagnostic::{Kind, Result, counted};
use crate::files;
use crate::graph::{Graph, Selection};
use crate::run::parts::Part;

const GITHUB_MAIN: &str = ".github/workflows/orch.yml";
const GITLAB_MAIN: &str = ".gitlab-ci.yml";
/// Where the pipeline goes if the repository has one of its own.
const GITLAB_INCLUDED: &str = ".gitlab/orch/pipeline.yml";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum System {
    Github,
    Gitlab,
}

pub struct Settings {
    pub system: System,
    /// What the user ran, for the files' first line.
    pub command: String,
    pub branch: Option<String>,
    pub schedule: String,
    pub runs_on: String,
    /// The envs that GitLab applies without a click.
    pub automatic: Vec<String>,
    pub distribute: bool,
    pub runners: usize,
    pub most_jobs: Option<usize>,
}

/// An env's share of the pipeline.
pub struct Share {
    pub env: String,
    pub stacks: Selection,
    pub split: Split,
}

impl System {
    /// The files whose first line may record the options.
    pub fn main_files(self) -> &'static [&'static str] {
        match self {
            System::Github => &[GITHUB_MAIN],
            System::Gitlab => &[GITLAB_MAIN, GITLAB_INCLUDED],
        }
    }

    /// The file that prepares each job, which is the user's to edit.
    pub fn setup_file(self) -> &'static str {
        match self {
            System::Github => ".github/actions/orch-setup/action.yml",
            System::Gitlab => ".gitlab/orch/setup.yml",
        }
    }

    /// The most jobs that one matrix, or one `parallel`, may make.
    fn widest(self) -> usize {
        match self {
            System::Github => 256,
            System::Gitlab => 200,
        }
    }

    /// GitHub's limit on a run's matrix jobs, and GitLab.com's on a free project's active jobs.
    fn most_jobs(self) -> usize {
        match self {
            System::Github => 256,
            System::Gitlab => 500,
        }
    }
}

/// What stands for each env in file names, job ids and variables, none of which take every name.
fn ids_of(envs: &[String]) -> Vec<String> {
    let simplify = |env: &String| -> String {
        env.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).take(40).collect()
    };
    let id = |env: &String| match simplify(env) {
        simple if simple == *env || envs.iter().filter(|other| simplify(other) == simple).count() == 1 => simple,
        simple => distinct(&simple, env),
    };
    envs.iter().map(id).collect()
}

fn stacks_in(estate: &Estate, env: &str) -> Selection {
    estate.managed().into_iter().filter(|&stack| *estate.units[stack].id.env == *env).collect()
}

/// For each env, those that it reads from. Envs that read from each other get no order.
fn order_of(estate: &Estate, envs: &[String]) -> Vec<BTreeSet<usize>> {
    let upstream_envs = |env: &String| {
        let upstreams = stacks_in(estate, env).into_iter().flat_map(|stack| estate.graph.upstreams(stack));
        let upstreams =
            upstreams.map(|stack| &estate.units[stack]).filter(|unit| *unit.id.env != **env && !unit.external);
        upstreams.filter_map(|unit| envs.iter().position(|other| **other == *unit.id.env)).collect()
    };
    let mut needs: Vec<BTreeSet<usize>> = envs.iter().map(upstream_envs).collect();
    while let Err(cycle) = Graph::new(&needs) {
        cycle.iter().for_each(|&env| needs[env].retain(|other| !cycle.contains(other)));
    }
    needs
}

/// Where this build's release archives are, if its package says.
pub fn releases() -> Option<String> {
    Some(env!("CARGO_PKG_REPOSITORY")).filter(|url| !url.is_empty()).map(|url| format!("{url}/releases/download"))
}

fn numbers(count: usize) -> String {
    format!("{:?}", Vec::from_iter(1..=count))
}

impl Settings {
    /// One for each env that has stacks. They divide the limit on jobs evenly.
    pub fn shares(&self, estate: &Estate) -> Result<Vec<Share>> {
        let mut envs: Vec<_> = estate.envs.iter().map(|env| (env.clone(), stacks_in(estate, env))).collect();
        envs.retain(|(_, stacks)| !stacks.is_empty());
        if envs.is_empty() {
            return Err(Kind::Usage.error("there is no stack for a pipeline to apply"));
        }
        if self.runners > self.system.widest() {
            let error = Kind::Usage.error(format!("this system starts at most {} jobs from one", self.system.widest()));
            return Err(error.remedy("lower `--runners`"));
        }
        let (all, count) = (self.most_jobs.unwrap_or(self.system.most_jobs()), envs.len());
        if self.distribute && all / count < FEWEST_JOBS {
            let error = Kind::Usage.error(format!("{} are too few for {}", counted(all, "job"), counted(count, "env")));
            return Err(error.remedy(format!("each needs {FEWEST_JOBS}; raise `--max-jobs`, or choose envs with `-e`")));
        }
        let runners = if self.distribute { self.runners } else { 1 };
        let share = |(env, stacks)| Share { split: Split::of(estate, &stacks, runners, all / count), env, stacks };
        Ok(envs.into_iter().map(share).collect())
    }

    /// The prefix of each env's role variables, such as `ORCH_PROD`.
    pub fn variables(&self, estate: &Estate) -> Result<Vec<String>> {
        let envs: Vec<String> = self.shares(estate)?.into_iter().map(|share| share.env).collect();
        Ok(ids_of(&envs).iter().map(|id| format!("ORCH_{}", variable(id))).collect())
    }

    fn env_facts(&self, estate: &Estate) -> Result<Vec<Json>> {
        let shares = self.shares(estate)?;
        let envs: Vec<String> = shares.iter().map(|share| share.env.clone()).collect();
        if let Some(unknown) = self.automatic.iter().find(|env| !envs.contains(env)) {
            return Err(Kind::Usage.error(format!("the pipeline has no env `{unknown}`")).suggest(unknown, &envs));
        }
        let (ids, order) = (ids_of(&envs), order_of(estate, &envs));
        let facts = shares.iter().zip(&ids).zip(order).map(|((Share { env, split, .. }, id), after)| {
            let waves = |stage: &Stage| Part::name_of(&stage.waves);
            let before = [None].into_iter().chain(split.stages.iter().map(|stage| Some(waves(stage))));
            let stages = split.stages.iter().zip(before).map(|(stage, before)| {
                let (title, width, parts) = (stage.title(), stage.width, numbers(stage.width));
                json!({"waves": waves(stage), "title": title, "before": before, "width": width, "parts": parts})
            });
            // GitLab's environments take only ASCII names.
            let environment = if env.is_ascii() { env } else { id };
            json!({
                "id": id,
                "text": env,
                "name": quoted(env),
                "variable": variable(id),
                "environment": quoted(environment),
                "environment_of_parts": quoted(&format!("{environment}-apply")),
                "auto": self.automatic.contains(env),
                "after": after.into_iter().map(|other| &ids[other]).collect::<Vec<_>>(),
                "stages": stages.collect::<Vec<_>>(),
                "width": split.width(),
                "parts": numbers(split.width()),
            })
        });
        Ok(facts.collect())
    }

    pub fn render(&self, estate: &Estate, repository: &Repository) -> Result<Output> {
        self.branch.iter().try_for_each(|branch| check_plain("the branch", branch))?;
        check_plain("the runner's label", &self.runs_on)?;
        let branch = self.branch.as_deref();
        let gitlab_branch = branch.map_or("$CI_DEFAULT_BRANCH".into(), quoted);
        let facts = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "releases": quoted(&releases().unwrap_or_default()),
            "install": include_str!("../../templates/ci/install.sh").trim_start_matches("# shellcheck shell=sh").trim(),
            "dir": quoted(&repository.dir),
            "prefix": if repository.dir == "." { String::new() } else { format!("{}/", repository.dir) },
            "branch": quoted(branch.unwrap_or("main")),
            "branch_ref": format!("'refs/heads/{}'", branch.unwrap_or("main")),
            "is_release": format!("$CI_COMMIT_BRANCH == {gitlab_branch} && $CI_PIPELINE_SOURCE != \"schedule\""),
            "schedule": quoted(&self.schedule),
            "runner": quoted(&self.runs_on),
            "distribute": self.distribute,
            "envs": self.env_facts(estate)?,
        });
        Ok(match self.system {
            System::Github => self.github(repository, &facts),
            System::Gitlab => self.gitlab(repository, &facts),
        })
    }

    fn github(&self, repository: &Repository, facts: &Json) -> Output {
        let mut output = Output::new(&repository.root, self.command.clone(), &[".github/workflows"]);
        output.generate(GITHUB_MAIN, include_str!("../../templates/ci/github/orch.yml"), facts);
        for (id, facts) in each_env(facts) {
            let path = format!(".github/workflows/orch-{id}.yml");
            output.generate(&path, include_str!("../../templates/ci/github/env.yml"), &facts);
        }
        output.start(self.system.setup_file(), include_str!("../../templates/ci/github/setup.yml"), facts);
        output
    }

    fn gitlab(&self, repository: &Repository, facts: &Json) -> Output {
        let mut output = Output::new(&repository.root, self.command.clone(), &[".gitlab/orch"]);
        let main = repository.root.join(GITLAB_MAIN);
        let is_users = main.exists() && !is_generated(&main);
        if is_users && !files::read_text(&main).is_ok_and(|text| text.contains(GITLAB_INCLUDED)) {
            output.lacking = Some(format!("add `- local: {GITLAB_INCLUDED}` to the `include` of {GITLAB_MAIN}"));
        }
        let path = if is_users { GITLAB_INCLUDED } else { GITLAB_MAIN };
        output.generate(path, include_str!("../../templates/ci/gitlab/pipeline.yml"), facts);
        output.generate(".gitlab/orch/jobs.yml", include_str!("../../templates/ci/gitlab/jobs.yml"), facts);
        output.generate(".gitlab/orch/cancel.yml", include_str!("../../templates/ci/gitlab/cancel.yml"), facts);
        for (id, facts) in each_env(facts).filter(|_| self.distribute) {
            let path = format!(".gitlab/orch/env-{id}.yml");
            output.generate(&path, include_str!("../../templates/ci/gitlab/env.yml"), &facts);
        }
        output.start(self.system.setup_file(), include_str!("../../templates/ci/gitlab/setup.yml"), facts);
        output
    }
}

fn variable(id: &str) -> String {
    id.to_uppercase().replace('-', "_")
}

/// Each env's id, and the facts with that one as `env`.
fn each_env(facts: &Json) -> impl Iterator<Item = (&str, Json)> {
    facts["envs"].as_array().into_iter().flatten().map(|env| {
        let mut facts = facts.clone();
        facts["env"] = env.clone();
        (env["id"].as_str().unwrap_or_default(), facts)
    })
}
