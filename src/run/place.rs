//! A stack's backend and credentials, which may depend on its upstreams' outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Session;
use super::driver::Pass;
use super::site::Site;
use super::values::Mocks;
use crate::config::expr::Evaluator;
use crate::config::{self, Backend, Node, Unit};
use crate::diagnostic::{Kind, Result};
use crate::engine::{Engine, Environment, Reader};
use crate::module::Module;
use crate::module::flow::Flow;
use crate::resolve::{self, Draft, Reads};
use crate::secret;
use crate::value::{Value, hcl};

pub struct Place {
    pub site: Rc<Site>,
    pub backend: Backend,
    /// Only what `environment` sets.
    pub environment: Environment,
    /// The backend's settings hold a secret.
    pub is_secret: bool,
    /// What may be written down about the backend.
    pub record: Backend,
    /// Whether the address is the same on every machine.
    pub is_portable: bool,
    pub reads: Reads,
    pub(super) auth: Option<Vec<String>>,
    pub(super) engine: Engine,
    pub(super) reader: Reader,
}

#[derive(Clone)]
pub enum Placement {
    Placed(Rc<Place>),
    /// The backend, `environment` or `auth` needs a value that is not known yet.
    Unplaced(Reads),
}

/// A stack's settings, evaluated.
struct Setting {
    backend: Option<Backend>,
    workspace: String,
    environment: Environment,
    auth: Option<Vec<String>>,
    /// The module, with the generated files that bear on its backend as they really are.
    module: Option<Rc<Module>>,
    early: Draft,
    is_secret: bool,
    /// The backend settings that came from this machine, or are secret.
    private_keys: Vec<String>,
}

impl Session {
    pub(super) async fn placement(&self, pass: &Pass, stack: usize) -> Result<Placement> {
        pass.placements
            .get(stack, async { self.place_site(pass, self.site(stack).await?, &self.overrides_for(stack)).await })
            .await
    }

    /// Refuses a stack whose place rests on anything but real values.
    pub(super) async fn real_place(&self, pass: &Pass, stack: usize) -> Result<Rc<Place>> {
        match self.placement(pass, stack).await? {
            Placement::Placed(place) => resolve::refuse_unreal(&place.reads).map(|()| place),
            Placement::Unplaced(reads) => {
                resolve::refuse_unreal(&reads)?;
                Err(Kind::Mock.error("the stack's backend or environment is not known yet"))
            }
        }
    }

    pub(super) async fn place_site(
        &self,
        pass: &Pass,
        site: Rc<Site>,
        overrides: &config::Overrides,
    ) -> Result<Placement> {
        let unit = &site.unit;
        let (setting, reads) =
            self.evaluate(pass, unit, Mocks::Withheld, |evaluator| self.setting(evaluator, &site, overrides)).await?;
        // A planned value may have been made from a mock further up.
        let Some(setting) = setting.filter(|_| !resolve::doubt_of(&reads).mock) else {
            return Ok(Placement::Unplaced(reads));
        };

        let mut engine = Engine { environment: setting.environment.clone(), ..site.engine.clone() };
        let declarations = match setting.module.as_deref().filter(|module| !module.early.is_empty()) {
            Some(module) => pass_early_variables(&mut engine.environment, unit, module, setting.early)?,
            None => String::new(),
        };
        let encryption = setting.module.iter().flat_map(|module| &module.encryption);
        let encryption: String =
            encryption.map(|block| format!("terraform {{\n{}\n}}\n{declarations}", block.text())).collect();
        let own = setting.module.as_ref().and_then(|module| Some((module, module.backend.as_ref()?)));
        let mut backend = match (setting.backend, own) {
            (Some(backend), _) => backend,
            (None, Some((module, own))) => {
                let authorised = self.authorised(&engine, setting.auth.as_deref(), unit).await?;
                let (kind, settings) = authorised.evaluate_backend(own.span.text(), &declarations).await?;
                Backend::new(&kind, settings, setting.workspace, &module.dir, &unit.id, self.layout())?
            }
            (None, None) => return Ok(Placement::Unplaced(reads)),
        };
        if !backend.is_located() {
            engine = self.authorised(&engine, setting.auth.as_deref(), unit).await?;
        }
        let is_from_environment = backend.complete_from(|name| engine.environment.get(name));

        let mut public = backend.public();
        let is_portable =
            !is_from_environment && !setting.private_keys.iter().any(|key| key == "workspace" || backend.locates(key));
        public.settings.retain(|key, _| backend.locates(key) || !setting.private_keys.contains(key));
        let reader = engine.reader(&backend, &encryption, !setting.is_secret);
        let (environment, auth, is_secret) = (setting.environment, setting.auth, setting.is_secret);
        Ok(Placement::Placed(Rc::new(Place {
            site,
            backend,
            environment,
            is_secret,
            record: public,
            is_portable,
            reads,
            auth,
            engine,
            reader,
        })))
    }

    /// `None` while any of it is unknown.
    fn setting(
        &self,
        evaluator: &mut Evaluator,
        site: &Site,
        overrides: &config::Overrides,
    ) -> Result<Option<Setting>> {
        let unit = &site.unit;
        let (module, early) = self.early_module(evaluator, site, overrides)?;
        let early_is_volatile = evaluator.trace.volatile;
        let (backend, trace) =
            evaluator.traced(|evaluator| unit.backend(evaluator, module.as_deref(), self.layout()))?;
        let is_own = unit.settings.entries_of("backend").next().is_none();
        let mut private_keys = Vec::new();
        if trace.volatile || trace.secret {
            let settings = unit.settings.entries_of("backend").flat_map(|(_, entry)| parts(&entry.node));
            for (key, node) in settings.chain(unit.settings.get("workspace").map(|node| ("workspace", node))) {
                let (_, trace) = evaluator.traced(|evaluator| evaluator.value(node))?;
                private_keys.extend((trace.volatile || trace.secret).then(|| key.to_owned()));
            }
        }
        private_keys.extend((is_own && early_is_volatile).then(|| "workspace".to_owned()));

        let auth = unit.settings.get("auth").map(|node| self.argv(evaluator, node)).transpose()?;
        let (environment, workspace) = (environment_of(evaluator, unit)?, unit.workspace(evaluator)?);
        let is_open = !early.unwritable.is_empty()
            || early.values.values().any(Value::has_unknown)
            || auth == Some(None)
            || backend.is_none() && !is_own;
        let is_secret = trace.secret
            || is_own
                && (!early.secret_variables.is_empty()
                    || early.values.keys().any(|name| name.starts_with(secret::VARIABLE_PREFIX)));
        let auth = auth.flatten().filter(|argv| !argv.is_empty());
        Ok(environment.zip(workspace).filter(|_| !is_open).map(|(environment, workspace)| Setting {
            backend,
            workspace,
            environment,
            auth,
            module,
            early,
            is_secret,
            private_keys,
        }))
    }

    /// The root module as the engine reads it for its backend, and the variables and generated files that bear on that.
    fn early_module(
        &self,
        evaluator: &mut Evaluator,
        site: &Site,
        overrides: &config::Overrides,
    ) -> Result<(Option<Rc<Module>>, Draft)> {
        let Some(sketched) = site.code.as_ref().map(|code| &code.tree.root) else { return Ok(Default::default()) };
        let unit = &site.unit;
        let spans = || sketched.early.iter().chain(sketched.backend.iter().map(|own| &own.span));
        let bears = |name: &str| {
            unit.sketches.contains_key(name) && spans().any(|span| span.file.name.rsplit('/').next() == Some(name))
        };
        let (variables, _) = needed_early(sketched);
        let early =
            Draft::evaluate(evaluator, unit, sketched, overrides, |name| bears(name) || variables.contains(name))?;
        if early.generated.is_empty() {
            return Ok((Some(Rc::clone(sketched)), early));
        }
        let generated: BTreeMap<_, _> = unit.sketches.clone().into_iter().chain(early.generated.clone()).collect();
        let tree = self.estate.project.library.tree(&sketched.dir, site.engine.binary.dialect(), &generated);
        Ok((Some(tree.root), early))
    }
}

/// A backend's settings one by one. One expression for them all counts as the workspace, which is always part of
/// the address.
fn parts(node: &Node) -> Vec<(&str, &Node)> {
    if node.as_map().is_some() {
        node.entries().map(|(key, entry)| (key, &entry.node)).collect()
    } else {
        vec![("workspace", node)]
    }
}

/// The variables that OpenTofu needs before it plans, and their declarations with those of the locals.
fn needed_early(module: &Module) -> (BTreeSet<String>, String) {
    if module.early.is_empty() {
        return Default::default();
    }
    Flow::of(module).needed_by(&module.early.iter().map(|span| span.text()).collect::<Vec<_>>().join("\n"))
}

/// Gives every command those variables, since only a plan takes var files. Returns the declarations.
fn pass_early_variables(environment: &mut Environment, unit: &Unit, module: &Module, early: Draft) -> Result<String> {
    let (variables, declarations) = needed_early(module);
    let var_files = module.auto_var_files.iter().cloned().chain(unit.present_var_files()?);
    let values = var_files.filter_map(|path| config::read_var_file(&path)).flatten().chain(early.values);
    for (name, value) in values.filter(|(name, _)| variables.contains(name)) {
        environment.set(&format!("TF_VAR_{name}"), Some(value.as_text().unwrap_or_else(|| hcl::write(&value))));
    }
    Ok(declarations)
}

/// `None` while a value is unknown.
pub(super) fn environment_of(evaluator: &mut Evaluator, unit: &Unit) -> Result<Option<Environment>> {
    let (mut environment, mut is_known) = (Environment::default(), true);
    for (name, entry) in unit.settings.entries_of("environment") {
        let value = evaluator.value(&entry.node)?;
        is_known &= !value.has_unknown();
        if secret::names_credential(name) && !name.ends_with("FILE") {
            secret::register(&value);
        }
        environment.set(name, (value != Value::Null).then(|| value.as_text().unwrap_or_else(|| value.to_json())));
    }
    Ok(is_known.then_some(environment))
}
