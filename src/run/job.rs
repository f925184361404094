//! One stack's work directory in use: init and plan.

use std::path::PathBuf;
use std::rc::Rc;

use super::Session;
use super::driver::Pass;
use super::hooks::Hook;
use super::place::{Place, Placement};
use super::retry::Attempts;
use super::site::Site;
use super::values::Mocks;
use crate::config::Unit;
use crate::diagnostic::{Error, Kind, Result};
use crate::engine::{Code, Engine, Environment, Goal, LockFile, Plan, Request, Setup, Verdict, Workdir, arguments};
use crate::event::Hold;
use crate::module::Library;
use crate::resolve::{Draft, Inputs};
use crate::value::{Value, hcl};
use crate::{files, secret};

pub struct Job<'a> {
    pub session: &'a Session,
    pub pass: &'a Pass,
    pub stack: usize,
    pub site: Rc<Site>,
    /// `None` for work that needs no state.
    pub place: Option<Rc<Place>>,
    pub code: Code,
    pub work: Workdir,
    pub var_files: Vec<PathBuf>,
    pub locks: LockFile,
    has_run_hook: bool,
    _log: Option<Hold>,
}

/// Checks those of a stack's `args` that are written out.
pub fn check_arguments(unit: &Unit) -> Result<()> {
    for (subcommand, entry) in unit.settings.entries_of("args") {
        let words: Vec<String> = entry.node.items().iter().filter_map(|word| word.to_literal().as_text()).collect();
        if words.iter().all(|word| !word.starts_with("${{")) {
            arguments::check(subcommand, &words).map_err(|error| error.at(&entry.node.span))?;
        }
    }
    Ok(())
}

impl Session {
    /// Only a stack that the command is for gets a log file.
    fn open_log(&self, site: &Site, stack: usize) -> Result<Option<Hold>> {
        if !self.targets.contains(&stack) {
            return Ok(None);
        }
        let is_first = self.logged.borrow_mut().insert(stack);
        site.engine.log.open(self.layout().log(&site.unit.id), !is_first).map(Some)
    }
}

impl<'a> Job<'a> {
    pub async fn open(session: &'a Session, pass: &'a Pass, stack: usize, inputs: &Inputs) -> Result<Job<'a>> {
        let Placement::Placed(place) = session.placement(pass, stack).await? else {
            return Err(Kind::Mock.error("the stack's backend or environment is not known yet"));
        };
        let job = Job::open_in(session, pass, stack, Some(place), inputs.draft()).await?;
        job.site.unit.check_required_inputs(&job.code.tree.root, &session.overrides_for(stack))?;
        job.check_variables(inputs)?;
        Ok(job)
    }

    pub async fn open_in(
        session: &'a Session,
        pass: &'a Pass,
        stack: usize,
        place: Option<Rc<Place>>,
        draft: &Draft,
    ) -> Result<Job<'a>> {
        let site = session.site(stack).await?;
        let code = session.code_with(&site, draft, &session.estate.project.library)?;
        let lock = session.host.claim(&site.unit.id, &site.engine.log).await?;
        let _log = session.open_log(&site, stack)?;
        let (backend, is_secret) =
            (place.as_ref().map(|place| &place.backend), place.as_ref().is_some_and(|place| place.is_secret));
        let work = Workdir::open(&site.engine, lock, &code, draft, backend, is_secret)?;
        let path = &site.unit.lock_file;
        let locks = LockFile::parse(&files::read_if_present(path)?.unwrap_or_default()).map_err(|why| {
            let error = Kind::Config.error(format!("cannot read {}: {why}", session.layout().shown(path)));
            error.remedy(format!("mend it, or delete it and run `{}`", site.unit.id.command("lock")))
        })?;
        let var_files = site.unit.present_var_files()?;
        Ok(Job { session, pass, stack, site, place, code, work, var_files, locks, has_run_hook: false, _log })
    }

    pub async fn engine(&self) -> Result<Engine> {
        match &self.place {
            Some(place) => self.session.engine(place).await,
            None => self.session.early_engine(&self.site.unit, &self.site.engine).await,
        }
    }

    pub fn place(&self) -> &Rc<Place> {
        self.place.as_ref().expect("only jobs that were opened with a place plan and apply")
    }

    pub fn environment(&self) -> Environment {
        self.place.as_ref().map(|place| place.environment.clone()).unwrap_or_default()
    }

    fn check_variables(&self, inputs: &Inputs) -> Result<()> {
        let (module, draft, environment) = (&self.code.tree.root, inputs.draft(), self.environment());
        for name in draft
            .secret_variables
            .iter()
            .filter(|name| module.variables.get(*name).is_some_and(|variable| !variable.sensitive))
        {
            let danger = "so what the module makes of it cannot be masked";
            self.site.engine.log.warn(&format!("`{name}` gets a secret but is not declared `sensitive`, {danger}"));
        }
        let doubtful: Vec<&str> = inputs.variables_from(|read| read.doubt.is_provisional()).collect();
        for (name, variable) in &module.variables {
            let Some(text) = environment.get(&format!("TF_VAR_{name}")) else { continue };
            if variable.sensitive {
                secret::register_text(&text);
            }
            let parsed = hcl::read_tfvars(&format!("value = {text}")).ok().and_then(|mut read| read.remove("value"));
            let agrees = |value: &Value| {
                value.as_text().as_ref() == Some(&text) || parsed.as_ref() == Some(value) || value.has_unknown()
            };
            if draft.values.get(name).is_some_and(|value| !agrees(value)) && !doubtful.contains(&name.as_str()) {
                let error = Kind::Config.error(format!("TF_VAR_{name} disagrees with the input `{name}`"));
                let place = self.site.unit.inputs(None).find(|(input, _)| input == name).map(|(_, entry)| &entry.key);
                return Err(place
                    .into_iter()
                    .fold(error, Error::at)
                    .remedy(format!("unset TF_VAR_{name}, or override the input with `--input {name}=...`")));
            }
        }
        Ok(())
    }

    /// The stack's `args` for a subcommand.
    pub async fn arguments(&self, subcommand: &str) -> Result<Vec<String>> {
        let Some(node) = self.site.unit.settings.get("args").and_then(|args| args.get(subcommand)) else {
            return Ok(Vec::new());
        };
        let evaluating = self
            .session
            .evaluate(self.pass, &self.site.unit, Mocks::Withheld, |evaluator| self.session.argv(evaluator, node));
        let words = evaluating
            .await?
            .0
            .ok_or_else(|| Kind::Mock.error("`args` needs a value that is not known yet").at(&node.span))?;
        arguments::check(subcommand, &words).map_err(|error| error.at(&node.span))
    }

    pub async fn plan_arguments(&self, goal: Goal) -> Result<Vec<String>> {
        let mut words = self.arguments("plan").await?;
        if goal == Goal::Destroy {
            words.retain(|word| arguments::check("destroy", std::slice::from_ref(word)).is_ok());
            words.extend(self.arguments("destroy").await?);
        }
        if self.session.targets.contains(&self.stack) {
            words.extend(self.session.options.engine_arguments.clone());
        }
        Ok(words)
    }

    pub async fn init(&self) -> Result<()> {
        let arguments = self.arguments("init").await?;
        let setup = Setup {
            code: &self.code,
            locks: &self.locks,
            arguments: &arguments,
            upgrade: self.session.options.upgrade,
        };
        let mut attempts = Attempts::default();
        loop {
            let engine = self.engine().await?;
            let Err(error) = engine.init(&self.work, &setup).await else { return Ok(()) };
            self.retry_after(error, &mut attempts).await?;
            engine.forget_resolutions();
        }
    }

    /// Runs the `before_plan` hooks, once, and takes in whatever they changed in the source.
    pub async fn prepare_to_plan(&mut self, draft: &Draft) -> Result<()> {
        if std::mem::replace(&mut self.has_run_hook, true) || !self.has_hook(Hook::BeforePlan) {
            return Ok(());
        }
        self.run_hooks(Hook::BeforePlan, None).await?;
        self.code = self.session.code_with(&self.site, draft, &Library::new(&self.session.layout().root))?;
        self.work.update(&self.code, draft, &self.session.layout().root)
    }

    /// Plans, and makes sure that the engine planned against the true state. The plan's `basis` is always set.
    pub async fn plan(&mut self, inputs: &Inputs, goal: Goal, assume_text: bool) -> Result<Verdict> {
        let (session, place) = (self.session, Rc::clone(self.place()));
        session.refuse_unsaved(self.stack)?;
        session.guard_address(self.stack, &place).await?;
        self.prepare_to_plan(inputs.draft()).await?;
        let arguments = self.plan_arguments(goal).await?;
        let keep_json =
            self.has_hook(Hook::AfterPlan) || self.has_hook(Hook::before(goal)) || self.has_hook(Hook::after(goal));
        let (mut attempts, mut rereads) = (Attempts::default(), 0);
        loop {
            self.init().await?;
            let reader = session.reader(&place).await?;
            if !place.backend.has_workspace() {
                reader.make_room_locally()?;
            }
            let without_state = !reader.workspace_exists().await?;
            let request = Request {
                code: &self.code,
                inputs,
                var_files: &self.var_files,
                arguments: &arguments,
                goal,
                without_state,
                assume_text,
                keep_json,
            };
            let (error, partial) = match self.engine().await?.plan(&self.work, request).await {
                Ok(Verdict::Planned(mut plan)) => match self.doubt_about_basis(&mut plan).await? {
                    None => return Ok(Verdict::Planned(plan)),
                    Some(error) if rereads >= self.site.unit.output_retries => return Err(error),
                    Some(_) => {
                        rereads += 1;
                        place.site.engine.log.note("the engine did not read the true state; planning again");
                        continue;
                    }
                },
                Ok(Verdict::Failed(error, partial)) => (error, partial),
                Err(error) => (error, Plan::default()),
            };
            if let Err(error) = self.retry_after(error, &mut attempts).await {
                // The error may quote one of the stack's own secrets, which reading the state makes known.
                if error.kind == Kind::Engine && partial.basis.is_none() {
                    let _ = reader.read().await;
                }
                return Ok(Verdict::Failed(error, partial));
            }
        }
    }

    /// `Some` if the plan was made against a state other than the one that the backend serves when asked again.
    async fn doubt_about_basis(&self, plan: &mut Plan) -> Result<Option<Error>> {
        let (session, place) = (self.session, self.place());
        let Some(basis) = &plan.basis else {
            plan.basis = Some(
                session
                    .read_state(self.stack, place, |state| {
                        plan.has_changes || super::readback::disagreement(state, plan, None).is_none()
                    })
                    .await?,
            );
            return Ok(None);
        };
        let verdict = session.accept_state(self.stack, place, basis);
        let may_be_missed = basis.mark.lineage.is_empty() && place.backend.kind != "local";
        if verdict.is_ok() && !may_be_missed {
            return Ok(None);
        }
        let state = session.read_state(self.stack, place, |_| true).await?;
        Ok(verdict.err().or_else(|| {
            let error = Kind::Unreadable
                .error(format!("the backend keeps hiding the state of `{}` from the engine", self.site.unit.id.name));
            (!state.is_empty()).then(|| error.remedy("check the backend, then run this again"))
        }))
    }
}
