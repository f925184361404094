//! Applies one stack: a plan from real inputs, the guards, the apply, and the read back.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Session;
use super::approval::{Description, Proposal};
use super::driver::Pass;
use super::hooks::Hook;
use super::job::Job;
use super::plan::describe;
use super::retry::Attempts;
use super::review::Review;
use super::upstream::{Forecast, Nulls, nulls_of};
use crate::diagnostic::{Kind, Result};
use crate::engine::{Goal, LockFile, Plan, PlannedOutput, State, arguments, causes};
use crate::event::Event;
use crate::outcome::{Outcome, Status};
use crate::resolve::{Doubt, RealInputs};

/// Who approved the run, and so what happens when a real plan goes beyond that.
#[derive(Clone, Copy)]
pub enum Consent<'a> {
    /// `--yes`: nothing is beyond it.
    Blanket,
    /// Ask again.
    Terminal,
    /// Stop.
    Saved(&'a Review),
}

/// A pass that applies.
pub struct Rollout<'a> {
    pub pass: Pass,
    pub goal: Goal,
    pub consent: Consent<'a>,
    pub proposals: RefCell<BTreeMap<usize, Proposal>>,
}

/// What there is to do for a stack.
enum Step {
    Nothing(State, Nulls),
    Apply(Box<Plan>),
}

/// Where a stack has ended up.
struct Convergence {
    /// The state before the first apply, if there was one.
    before: Option<State>,
    state: State,
    nulls: Nulls,
}

impl Session {
    pub(super) async fn deploy(&self, rollout: &Rollout<'_>, stack: usize, outcome: &mut Outcome) -> Result<()> {
        let pass = &rollout.pass;
        let place = self.real_place(pass, stack).await?;
        let inputs = self.real_inputs(pass, stack, outcome).await?;
        let mut job = Job::open(self, pass, stack, &inputs).await?;
        let deploying = async {
            self.push_unsaved(stack, &place).await?;
            self.guard_address(stack, &place).await?;
            self.record_addresses(&[Rc::clone(&place)]).await?;
            self.converge(rollout, &mut job, &inputs, outcome).await
        };
        match deploying.await {
            Ok(forecast) => pass.foresee(stack, forecast),
            Err(error) => {
                job.report_failure(&error).await;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn converge(
        &self,
        rollout: &Rollout<'_>,
        job: &mut Job<'_>,
        inputs: &RealInputs,
        outcome: &mut Outcome,
    ) -> Result<Forecast> {
        if self.options.resume
            && let Some((state, nulls)) = job.finished_before(inputs).await?
        {
            outcome.reason = Some("finished in an earlier run".into());
            return Ok(Forecast::settled(&state, &nulls, BTreeSet::new()));
        }
        job.note_unfinished()?;
        let Convergence { before, state, nulls } = self.apply_until_done(rollout, job, inputs, outcome).await?;

        if rollout.goal == Goal::Deploy && !arguments::is_partial(&job.plan_arguments(rollout.goal).await?) {
            job.note_finished(inputs, &state, &nulls)?;
        }
        if let Consent::Saved(review) = rollout.consent {
            review.progress.note_finished(&outcome.id, &state, &nulls)?;
        }
        if self.options.accept_state.contains(&job.stack) {
            self.forget_state(&outcome.id)?;
            self.remember_state(&outcome.id, job.place(), &state)?;
        }
        let (before, after) = (&before.as_ref().unwrap_or(&state).outputs, &state.outputs);
        let changed = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
        Ok(Forecast::settled(&state, &nulls, changed.cloned().collect()))
    }

    /// An apply that fails in a way worth retrying is planned, and guarded, afresh.
    async fn apply_until_done(
        &self,
        rollout: &Rollout<'_>,
        job: &mut Job<'_>,
        inputs: &RealInputs,
        outcome: &mut Outcome,
    ) -> Result<Convergence> {
        let goal = rollout.goal;
        let done = if goal == Goal::Deploy { Status::Applied } else { Status::Destroyed };
        let approved = rollout.proposals.borrow_mut().remove(&job.stack);
        let mut proposal = approved.unwrap_or_else(|| Proposal::deferred(Doubt::default()));
        let (mut attempts, mut stale_plans, mut before) = (Attempts::default(), 0, None);
        loop {
            let mut plan = match self.next_step(rollout, job, inputs, &mut proposal, outcome).await? {
                Step::Apply(plan) => plan,
                Step::Nothing(state, nulls) => {
                    if before.is_some() {
                        outcome.status = done;
                    }
                    return Ok(Convergence { before, state, nulls });
                }
            };
            before = before.or_else(|| plan.basis.clone());
            job.run_hooks(Hook::before(goal), Some(&plan)).await?;
            if let Consent::Saved(review) = rollout.consent {
                review.progress.note_started(&outcome.id)?;
            }
            match self.apply(job, inputs, &mut plan, goal).await {
                Ok(state) => {
                    outcome.status = done;
                    job.run_hooks(Hook::after(goal), Some(&plan)).await?;
                    return Ok(Convergence { nulls: nulls_after(&plan, &state), before, state });
                }
                Err(error) if causes::is_stale_plan(&error) => {
                    stale_plans += 1;
                    if let Consent::Saved(review) = rollout.consent {
                        review.progress.note_not_started(&outcome.id)?;
                        return Err(review.stale("its state has changed"));
                    }
                    if stale_plans > job.site.unit.output_retries {
                        return Err(error);
                    }
                    job.site.engine.log.note("the state is not the one that was planned against; planning again");
                }
                // Its state may lack what it did, so only a person may run it again.
                Err(error) if error.kind == Kind::Killed => return Err(error),
                Err(error) => {
                    job.retry_after(error, &mut attempts).await?;
                    proposal.is_resumed = true;
                }
            }
        }
    }

    /// A plan from real inputs that has passed the guards, if there is anything to do.
    async fn next_step(
        &self,
        rollout: &Rollout<'_>,
        job: &mut Job<'_>,
        inputs: &RealInputs,
        proposal: &mut Proposal,
        outcome: &mut Outcome,
    ) -> Result<Step> {
        self.reader(job.place()).await?.make_room().await?;
        let (plan, is_as_approved) = match self.take_exact(job, inputs, proposal, rollout.goal).await? {
            Some(Step::Apply(plan)) => (plan, true),
            Some(nothing) => return Ok(nothing),
            None => (Box::new(job.plan(inputs, rollout.goal, false).await?.into_plan()?), false),
        };
        if !is_as_approved {
            job.run_hooks(Hook::AfterPlan, Some(&plan)).await?;
        }
        if !plan.has_changes {
            let nulls = nulls_of(&plan);
            let state = plan.basis.clone().unwrap_or_default();
            return match super::readback::disagreement(&state, &plan, None) {
                None => Ok(Step::Nothing(state, nulls)),
                Some(name) => Err(Kind::ReadBack
                    .error(format!("the backend serves another `{name}` than the engine read"))
                    .remedy("check the backend for a cache or replica that lags")),
            };
        }
        describe(outcome, &plan, inputs, job);
        self.guard_protected(job.stack, &plan.changes)?;
        let excess = if is_as_approved { Vec::new() } else { proposal.description.excess(&plan, proposal.is_resumed) };
        match rollout.consent {
            Consent::Blanket => self.sink.emit(Event::Applying(outcome)),
            _ if excess.is_empty() => {}
            Consent::Terminal => {
                let shown = Outcome { status: Status::Planned, ..outcome.clone() };
                self.ask(
                    &[shown],
                    &format!("The real plan of `{}` goes beyond what you approved. Apply it?", outcome.label),
                )
                .await?;
                proposal.description = Description::of(&plan, inputs, &job.code.tree.root);
            }
            Consent::Saved(_) => {
                let error = Kind::BeyondApproval.error("the real plan goes beyond what was reviewed");
                return Err(error.detail(excess.iter().map(|line| format!("it would {line}\n")).collect::<String>()));
            }
        }
        Ok(Step::Apply(plan))
    }

    /// The approved plan itself, if it was made from these very inputs and this code.
    async fn take_exact(
        &self,
        job: &mut Job<'_>,
        inputs: &RealInputs,
        proposal: &mut Proposal,
        goal: Goal,
    ) -> Result<Option<Step>> {
        let Some(binding) = &proposal.binding else { return Ok(None) };
        let is_same_code = binding.parts == job.fingerprint()?;
        if is_same_code {
            job.locks = LockFile::parse(&binding.provider_locks).unwrap_or_default();
        }
        let is_usable = is_same_code && binding.backend == job.work.backend_digest() && !proposal.is_resumed;
        let Some(exact) = proposal.exact.take().filter(|exact| is_usable && inputs.digest() == Some(&exact.inputs))
        else {
            return Ok(None);
        };
        let Some(saved) = exact.plan else {
            let state = self.current_state(job.pass, job.stack).await?;
            return Ok((state.mark == binding.state).then_some(Step::Nothing(state, exact.nulls)));
        };
        job.init().await?;
        job.work.import_written(&saved.written)?;
        let mut plan = match saved.account {
            Some(account) => Plan { file: Some(saved.file), ..account },
            None => {
                job.engine()
                    .await?
                    .inspect(&job.work, saved.file, job.has_hook(Hook::before(goal)) || job.has_hook(Hook::after(goal)))
                    .await?
            }
        };
        if plan.basis.is_none() {
            plan.basis = Some(self.current_state(job.pass, job.stack).await?);
        }
        Ok(Some(Step::Apply(Box::new(plan))))
    }

    async fn apply(&self, job: &Job<'_>, inputs: &RealInputs, plan: &mut Plan, goal: Goal) -> Result<State> {
        let file = plan.file.take().ok_or_else(|| {
            Kind::Unreadable
                .error("the stack's workspace has vanished")
                .remedy("check the backend, then run this again")
        })?;
        let mut arguments: Vec<String> =
            arguments::shared_with_apply(&job.plan_arguments(goal).await?).cloned().collect();
        arguments.extend(job.arguments("apply").await?);
        let applied = job
            .engine()
            .await?
            .apply(&job.work, file.confirm(inputs)?, &job.code.tree.root, &job.var_files, &arguments)
            .await;
        let (place, stack) = (job.place(), job.stack);
        place.reader.keep_private();
        self.upstream_states.forget(|other| *other == stack);
        let error = match applied {
            Ok(reported) => return job.read_back(plan, reported.as_ref()).await,
            Err(error) => error,
        };
        if self.has_unsaved(stack) {
            self.push_unsaved(stack, place).await?;
            let recovered =
                Kind::Engine.error("apply could not write its state, which orch rescued and pushed; nothing is lost");
            return Err(recovered
                .detail(without_rescue_advice(error.detail.as_deref().unwrap_or_default()))
                .remedy("run this again"));
        }
        // What a failed apply did create must not be forgotten, and its secrets must be masked.
        if let Ok(state) = async { self.reader(place).await?.urgently().read().await }.await {
            let _ = self.accept_state(stack, place, &state);
        }
        Err(error)
    }
}

/// The engine's advice to push `errored.tfstate` by hand no longer applies.
fn without_rescue_advice(detail: &str) -> String {
    let mut blocks = causes::error_blocks(detail);
    blocks.retain(|block| !block.contains("errored.tfstate"));
    blocks.join("\n\n")
}

/// An output that was planned as null or unknown, and that the new state lacks, is null.
fn nulls_after(plan: &Plan, state: &State) -> Nulls {
    let is_unknown = |output: &PlannedOutput| output.value.as_ref().is_some_and(|value| value.expose().is_unknown());
    let unknown = plan.outputs.iter().filter(|(_, output)| is_unknown(output)).map(|(name, _)| name.clone());
    nulls_of(plan).into_iter().chain(unknown).filter(|name| !state.outputs.contains_key(name)).collect()
}
