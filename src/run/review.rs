//! A saved review: the directory that `all plan --out` writes and `all up --plan` applies.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Session;
use super::approval::{Binding, Description, Exact, Proposal, Saved};
use super::driver::Pass;
use super::job::Job;
use super::place::Placement;
use super::plan::Preview;
use super::upstream::{Forecast, Nulls};
use super::values::Mocks;
use crate::config::Estate;
use crate::diagnostic::{Error, IoContext, Kind, Result, listed};
use crate::engine::{PlanFile, State, StateMark};
use crate::graph::Selection;
use crate::id::StackId;
use crate::outcome::Outcome;
use crate::resolve::{Doubt, Draft};
use crate::{digest, files};

const VERSION: u32 = 1;
const INDEX: &str = "review.json";
const PROGRESS: &str = "progress.json";
const NOTICE: &str = "This directory holds secrets: saved plans contain every input and sensitive value. Only plan.md and plan.html are fit to share.";

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    notice: String,
    /// Whether every stack could be planned or deferred.
    complete: bool,
    envs: Vec<String>,
    arguments: Vec<String>,
    /// By `name@env`.
    stacks: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// A digest of the inputs, with the outputs of the review's own stacks left open.
    inputs: String,
    binding: Option<Binding>,
    approved: Description,
    exact: Option<ExactEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ExactEntry {
    inputs: String,
    nulls: Nulls,
    /// The digest of each saved file, the plan included. Empty if there is nothing to do.
    files: BTreeMap<PathBuf, String>,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    version: u32,
    /// `None` for an apply that began and did not finish.
    stacks: BTreeMap<String, Option<Finish>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Finish {
    state: StateMark,
    nulls: Nulls,
}

pub struct Review {
    pub dir: PathBuf,
    index: RefCell<Index>,
    progress: RefCell<Progress>,
}

fn stack_dir(dir: &Path, id: &StackId) -> PathBuf {
    dir.join("stacks").join(&*id.env).join(id.flat_name())
}

/// Only an earlier review is ever replaced.
pub fn check_destination(dir: &Path) -> Result<()> {
    if dir.is_file() || !files::list(dir).is_empty() && !dir.join(INDEX).exists() {
        return Err(Kind::Usage
            .error(format!("{} holds something other than a saved plan", dir.display()))
            .remedy("give `--out` a new or empty directory"));
    }
    Ok(())
}

impl Review {
    pub fn open(dir: &Path) -> Result<Review> {
        let index: Index = files::read_versioned(&dir.join(INDEX), VERSION)?.ok_or_else(|| {
            Kind::Usage
                .error(format!("{} holds no saved plan", dir.display()))
                .remedy("write one with `orch all plan --out DIR`")
        })?;
        let progress = files::read_versioned(&dir.join(PROGRESS), VERSION)?
            .unwrap_or(Progress { version: VERSION, stacks: BTreeMap::new() });
        Ok(Review { dir: dir.to_owned(), index: index.into(), progress: progress.into() })
    }

    /// The engine arguments that it was planned with.
    pub fn arguments(&self) -> Vec<String> {
        self.index.borrow().arguments.clone()
    }

    /// The review's stacks, if it is for this estate.
    pub fn stacks(&self, estate: &Estate) -> Result<Selection> {
        let index = self.index.borrow();
        if index.envs.len() != estate.envs.len() || !index.envs.iter().all(|env| estate.envs.contains(env)) {
            let error = Kind::StaleReview.error(format!(
                "the saved plan is for {}, not {}",
                listed(&index.envs),
                listed(&estate.envs)
            ));
            return Err(error.remedy(format!("if that is the env to change, add `-e {}`", index.envs.join(","))));
        }
        if !index.complete {
            return Err(self.stale("some stacks failed to plan"));
        }
        let find = |key: &String| {
            let found = key.split_once('@').and_then(|(name, env)| estate.find(&StackId::new(name, env)));
            found
                .filter(|&stack| !estate.units[stack].external)
                .ok_or_else(|| self.stale(&format!("stack `{key}` is no longer in the project")))
        };
        index.stacks.keys().map(find).collect()
    }

    pub(super) fn stale(&self, why: &str) -> Error {
        let remedy = format!(
            "plan and review again: `orch all plan --out {} -e {}`",
            self.dir.display(),
            self.index.borrow().envs.join(",")
        );
        Kind::StaleReview.error(format!("the saved plan is stale: {why}")).remedy(remedy)
    }

    fn finish(&self, id: &StackId) -> Option<Finish> {
        self.progress.borrow().stacks.get(&id.to_string())?.clone()
    }

    pub(super) fn has_finished(&self, id: &StackId) -> bool {
        self.finish(id).is_some()
    }

    fn has_started(&self, id: &StackId) -> bool {
        self.progress.borrow().stacks.contains_key(&id.to_string())
    }

    fn note(&self, change: impl FnOnce(&mut BTreeMap<String, Option<Finish>>)) -> Result<()> {
        change(&mut self.progress.borrow_mut().stacks);
        files::write_durable(&self.dir.join(PROGRESS), files::pretty_json(&*self.progress.borrow()))
    }

    pub(super) fn note_started(&self, id: &StackId) -> Result<()> {
        self.note(|stacks| drop(stacks.insert(id.to_string(), None)))
    }

    pub(super) fn note_not_started(&self, id: &StackId) -> Result<()> {
        self.note(|stacks| drop(stacks.remove(&id.to_string())))
    }

    pub(super) fn note_finished(&self, id: &StackId, state: &State, nulls: &Nulls) -> Result<()> {
        if !self.has_started(id) {
            return Ok(());
        }
        self.note(|stacks| {
            drop(stacks.insert(id.to_string(), Some(Finish { state: state.mark.clone(), nulls: nulls.clone() })))
        })
    }
}

impl Session {
    /// Digests all that goes into a stack's inputs, except the outputs of `pass`'s stacks.
    async fn outline_digest(&self, pass: &Pass, stack: usize) -> Result<(String, Draft)> {
        let (site, overrides) = (self.site(stack).await?, self.overrides_for(stack));
        let module = &site.code()?.tree.root;
        let is_lasting = |name: &str| !module.variables.get(name).is_some_and(|variable| variable.ephemeral);
        let evaluating = self.evaluate(pass, &site.unit, Mocks::Withheld, |evaluator| {
            evaluator.ingredients = Some(digest::Hasher::default());
            let draft = Draft::evaluate(evaluator, &site.unit, module, &overrides, is_lasting)?;
            let mut hasher = evaluator.ingredients.take().unwrap_or_default();
            hasher.add(serde_json::to_vec(&(&draft.values, &draft.generated)).unwrap_or_default());
            Ok((hasher.finish(), draft))
        });
        Ok(evaluating.await?.0)
    }

    pub(super) async fn save_review(&self, dir: &Path, preview: Preview, complete: bool) -> Result<()> {
        use std::os::unix::fs::PermissionsExt;
        [INDEX, PROGRESS, "stacks", "next"].iter().try_for_each(|old| files::remove(&dir.join(old)))?;
        files::create_ignored_dir(dir)?;
        std::fs::set_permissions(dir, std::fs::Permissions::from_mode(0o700)).cannot("restrict", dir)?;
        let (outline, mut stacks) = (Pass::over(&preview.pass.members), BTreeMap::new());
        for (stack, proposal) in preview.proposals.into_inner().into_iter().filter(|_| complete) {
            let id = &self.unit(stack).id;
            let exact = proposal.exact.map(|exact| save_exact(exact, &stack_dir(dir, id))).transpose()?;
            let (inputs, draft) = self.outline_digest(&outline, stack).await?;
            let binding = match proposal.binding {
                None => self.bind_deferred(&outline, stack, &draft).await?,
                binding => binding,
            };
            stacks.insert(id.to_string(), Entry { inputs, binding, approved: proposal.description, exact });
        }
        let (envs, arguments) = (self.estate.envs.clone(), self.options.engine_arguments.clone());
        let index = Index { version: VERSION, notice: NOTICE.into(), complete, envs, arguments, stacks };
        files::write_private(&dir.join(INDEX), files::pretty_json(&index))
    }

    /// What a stack stands on now, if its backend is known.
    async fn bind_deferred(&self, outline: &Pass, stack: usize, draft: &Draft) -> Result<Option<Binding>> {
        let Placement::Placed(place) = self.placement(outline, stack).await? else { return Ok(None) };
        let job = Job::open_in(self, outline, stack, Some(Rc::clone(&place)), draft).await?;
        let state = self.current_state(outline, stack).await?.mark;
        Ok(Some(Binding {
            parts: job.fingerprint()?,
            address: place.backend.address(),
            state,
            provider_locks: String::new(),
            backend: String::new(),
        }))
    }

    /// The stacks for which the review is stale.
    pub(super) async fn check_review(&self, review: &Review) -> BTreeMap<usize, Outcome> {
        let (outline, stored) = (Pass::over(&self.targets), Pass::default());
        self.vet_all(self.targets.clone(), async |stack, _| {
            let id = &self.unit(stack).id;
            let (inputs, draft) = self.outline_digest(&outline, stack).await?;
            // A backend that takes an output of the review's own stacks is where the stored value says.
            let pass =
                if matches!(self.placement(&outline, stack).await?, Placement::Placed(_)) { &outline } else { &stored };
            let now = match self.placement(pass, stack).await? {
                Placement::Placed(place) => {
                    let mut job = Job::open_in(self, pass, stack, Some(Rc::clone(&place)), &draft).await?;
                    job.prepare_to_plan(&draft).await?;
                    let expected = review.finish(id).map(|finish| finish.state).or_else(|| {
                        review.index.borrow().stacks[&id.to_string()]
                            .binding
                            .as_ref()
                            .map(|binding| binding.state.clone())
                    });
                    let state = self
                        .read_state(stack, &place, |state| {
                            !state.mark.lineage.is_empty()
                                || expected.as_ref().is_none_or(|mark| mark.lineage.is_empty())
                        })
                        .await?;
                    Some((job.fingerprint()?, place.backend.address(), state))
                }
                Placement::Unplaced(_) => None,
            };
            let index = review.index.borrow();
            let entry = &index.stacks[&id.to_string()];
            if let Some((then, (parts, address, state))) = entry.binding.as_ref().zip(now) {
                let differing =
                    parts.keys().chain(then.parts.keys()).filter(|name| parts.get(*name) != then.parts.get(*name));
                let differing: std::collections::BTreeSet<&str> = differing.map(String::as_str).collect();
                let is_expected = match review.finish(id) {
                    Some(finish) => finish.state == state.mark,
                    None if review.has_started(id) => {
                        then.state.lineage.is_empty() || then.state.lineage == state.mark.lineage
                    }
                    // Creating a workspace writes an empty state.
                    None => then.state == state.mark || then.state.lineage.is_empty() && state.is_empty(),
                };
                if !differing.is_empty() {
                    return Err(review.stale(&format!(
                        "changed since: {}",
                        differing.into_iter().take(8).collect::<Vec<_>>().join(", ")
                    )));
                }
                if address != then.address || !is_expected {
                    return Err(review.stale(if is_expected {
                        "its state address has changed"
                    } else {
                        "its state has changed"
                    }));
                }
            }
            if inputs != entry.inputs {
                return Err(review.stale("its inputs have changed"));
            }
            let saved = entry.exact.iter().flat_map(|exact| &exact.files);
            match saved.into_iter().find(|(name, digest)| {
                digest::of_file(&stack_dir(&review.dir, id).join(name)).ok().as_ref() != Some(digest)
            }) {
                Some((name, _)) => Err(review.stale(&format!("its {} is missing or damaged", name.display()))),
                None => Ok(()),
            }
        })
        .await
    }

    pub(super) async fn proposals_of(&self, review: &Review) -> Result<BTreeMap<usize, Proposal>> {
        let mut proposals = BTreeMap::new();
        for &stack in &self.targets {
            let (site, id) = (self.site(stack).await?, &self.unit(stack).id);
            let Some(entry) = review.index.borrow_mut().stacks.remove(&id.to_string()) else { continue };
            let restore = |exact: ExactEntry| {
                let (from, written) = (stack_dir(&review.dir, id), self.host.processes.scratch()?.fresh(""));
                for name in exact
                    .files
                    .keys()
                    .filter(|name| name.components().all(|part| matches!(part, std::path::Component::Normal(_))))
                {
                    name.strip_prefix("files")
                        .iter()
                        .try_for_each(|within| files::copy(&from.join(name), &written.join(within)))?;
                }
                let file = (!exact.files.is_empty())
                    .then(|| PlanFile::restore(&site.engine, &from.join("tfplan"), exact.inputs.clone()));
                let plan = file.transpose()?.map(|file| Saved { file, account: None, written });
                Ok::<_, Error>(Exact { inputs: exact.inputs, nulls: exact.nulls, plan })
            };
            let exact = entry.exact.map(restore).transpose()?;
            let binding = entry.binding.filter(|binding| !binding.backend.is_empty());
            proposals.insert(
                stack,
                Proposal {
                    description: entry.approved,
                    doubt: Doubt::default(),
                    binding,
                    exact,
                    is_resumed: review.has_started(id),
                },
            );
        }
        Ok(proposals)
    }

    /// Passes over a stack that an earlier run from this review applied. Returns whether it did.
    pub(super) async fn resume_from(
        &self,
        review: &Review,
        pass: &Pass,
        stack: usize,
        outcome: &mut Outcome,
    ) -> Result<bool> {
        let Some(finish) = review.finish(&outcome.id) else { return Ok(false) };
        let state = self.current_state(pass, stack).await?;
        if state.mark != finish.state {
            return Err(review.stale("its state has changed"));
        }
        outcome.reason = Some("applied by an earlier run".into());
        pass.foresee(stack, Forecast::settled(&state, &finish.nulls, Default::default()));
        Ok(true)
    }
}

fn save_exact(exact: Exact, dir: &Path) -> Result<ExactEntry> {
    let mut digests = BTreeMap::new();
    if let Some(saved) = &exact.plan {
        let written =
            walkdir::WalkDir::new(&*saved.written).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let written = written.map(|entry| (Path::new("files").join(entry.relative_path()), entry.into_path()));
        for (name, from) in written.chain([("tfplan".into(), saved.file.path().to_owned())]) {
            let to = dir.join(&name);
            files::create_private_dir(files::parent(&to))?;
            files::copy(&from, &to)?;
            files::make_private(&to);
            digests.insert(name, digest::of_file(&to).cannot("read", &to)?);
        }
    }
    Ok(ExactEntry { inputs: exact.inputs, nulls: exact.nulls, files: digests })
}
