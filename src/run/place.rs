//! What it takes to work on a stack: its engine and code, then its backend and credentials.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Session;
use super::driver::Pass;
use super::values::Mocks;
use crate::config::expr::Evaluator;
use crate::config::{self, Backend, ModuleSource, Node, Unit};
use crate::diagnostic::{Kind, Result};
use crate::engine::{Code, Engine, Environment, Fetched, Reader};
use crate::module::flow::Flow;
use crate::module::{self, Module};
use crate::resolve::{self, Draft, Reads};
use crate::value::{Value, hcl};
use crate::{digest, files, secret};

/// The part that is the same throughout a run.
pub struct Site {
    pub unit: Rc<Unit>,
    /// Without the stack's environment or credentials.
    pub engine: Engine,
    code: Option<Code>,
    /// A remote source's package, and the revision of it that is in use.
    pub revision: Option<(config::Remote, String)>,
}

/// The part that may depend on upstream outputs.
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

impl Site {
    pub fn code(&self) -> Result<&Code> {
        self.code.as_ref().filter(|_| !self.unit.external).ok_or_else(|| {
            let error =
                Kind::Usage.error(format!("stack `{}` is external: orch only reads its state", self.unit.id.name));
            error.remedy(format!("`{}` shows its outputs", self.unit.id.command("output")))
        })
    }

    /// `None` if that cannot be told without the engine.
    pub fn declares_output(&self, name: &str) -> Option<bool> {
        let module = &self.code.as_ref()?.tree.root;
        module.outputs.contains_key(name).then_some(true).or(module.is_complete().then_some(false))
    }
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
    pub(super) async fn site(&self, stack: usize) -> Result<Rc<Site>> {
        self.sites.get(stack, self.site_of(Rc::clone(self.unit(stack)))).await
    }

    /// A stack's root module, which is fetched first if it is remote.
    pub async fn root_module(&self, stack: usize) -> Result<Rc<module::Module>> {
        Ok(Rc::clone(&self.site(stack).await?.code()?.tree.root))
    }

    pub(super) async fn site_of(&self, unit: Rc<Unit>) -> Result<Rc<Site>> {
        let log = self.log_of(&unit.id);
        let binary = self.host.binary(&unit.engine, &log).await?;
        let (host, id) = (Rc::clone(&self.host), unit.id.clone());
        let engine =
            Engine { host, binary, environment: Environment::default(), log, id, timeout: unit.timeout, urgent: false };
        let library = &self.estate.project.library;
        let mut revision = None;
        let code = match &unit.source {
            ModuleSource::None => None,
            ModuleSource::Local(dir) => {
                let as_loaded = unit.tree.clone().filter(|_| unit.dialect() == engine.binary.dialect());
                let tree = as_loaded.unwrap_or_else(|| library.tree(dir, engine.binary.dialect(), &unit.sketches));
                Some(Code { tree, root: self.layout().root.clone() })
            }
            ModuleSource::Remote(source) => {
                let package = source.package();
                let fetched = self.packages.get(package.clone(), self.fetch_package(&unit, &engine, &package)).await;
                let fetched = fetched.and_then(|fetched| fetched.module_of(source)).map_err(|error| {
                    match unit.settings.get("source") {
                        Some(node) if error.kind == Kind::Source => error.at(&node.span),
                        _ => error,
                    }
                })?;
                let tree = library.tree(&fetched.dir, engine.binary.dialect(), &unit.sketches);
                unit.check_input_names(&tree.root)?;
                revision = Some((package, fetched.revision));
                Some(Code { tree, root: fetched.root })
            }
        };
        Ok(Rc::new(Site { unit, engine, code, revision }))
    }

    async fn fetch_package(&self, unit: &Unit, engine: &Engine, package: &config::Remote) -> Result<Fetched> {
        // Until `up` or `lock` pins it, a source keeps the revision that this checkout first saw.
        let remembered = self.layout().disposable().join("sources").join(digest::of_parts([package.to_string()]));
        let pinned = self
            .ledger
            .borrow()
            .revision(package)
            .or_else(|| files::read_text(&remembered).ok().filter(|_| !self.options.upgrade));
        let pinned = package.fixed_revision().or(pinned);
        let fetched = self.early_engine(unit, engine).await?.fetch_package(package, pinned.as_deref()).await?;
        files::create_ignored_dir(&self.layout().disposable())?;
        files::write_private(&remembered, &fetched.revision)?;
        Ok(fetched)
    }

    /// The engine with the stack's `environment` if that needs no output. It may hold tokens for git or a registry.
    pub(super) async fn early_engine(&self, unit: &Unit, engine: &Engine) -> Result<Engine> {
        if unit.settings.get("environment").is_none() {
            return Ok(engine.clone());
        }
        let early = Pass { skips_commands: false, ..self.offline_pass() };
        let (environment, _) =
            Box::pin(self.evaluate(&early, unit, Mocks::Withheld, |evaluator| environment_of(evaluator, unit))).await?;
        Ok(Engine { environment: environment.unwrap_or_default(), ..engine.clone() })
    }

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
        let (mut declarations, mut encryption) = (String::new(), String::new());
        if let Some(module) = setting.module.as_ref().filter(|module| !module.early.is_empty()) {
            let (variables, needed) = Flow::of(module).needed_by(&early_text(module));
            let from_files = module
                .auto_var_files
                .iter()
                .cloned()
                .chain(unit.present_var_files()?)
                .filter_map(|path| config::read_var_file(&path));
            for (name, value) in
                from_files.flatten().chain(setting.early.values).filter(|(name, _)| variables.contains(name))
            {
                engine
                    .environment
                    .set(&format!("TF_VAR_{name}"), Some(value.as_text().unwrap_or_else(|| hcl::write(&value))));
            }
            encryption =
                module.encryption.iter().map(|block| format!("terraform {{\n{}\n}}\n{needed}", block.text())).collect();
            declarations = needed;
        }
        let mut backend = match (
            setting.backend,
            setting.module.as_ref().and_then(|module| Some((module, module.backend.as_ref()?))),
        ) {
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
        let (mut module, mut early) = (site.code.as_ref().map(|code| Rc::clone(&code.tree.root)), Draft::default());
        if let Some(sketched) = module.clone() {
            let spans = || sketched.early.iter().chain(sketched.backend.iter().map(|own| &own.span));
            let bears = |name: &str| {
                unit.sketches.contains_key(name) && spans().any(|span| span.file.name.rsplit('/').next() == Some(name))
            };
            let variables = if sketched.early.is_empty() {
                Default::default()
            } else {
                Flow::of(&sketched).needed_by(&early_text(&sketched)).0
            };
            early =
                Draft::evaluate(evaluator, unit, &sketched, overrides, |name| bears(name) || variables.contains(name))?;
            if !early.generated.is_empty() {
                let generated: BTreeMap<_, _> =
                    unit.sketches.clone().into_iter().chain(early.generated.clone()).collect();
                module = Some(
                    self.estate.project.library.tree(&sketched.dir, site.engine.binary.dialect(), &generated).root,
                );
            }
        }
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

    /// A command's words, or `None` while one is unknown.
    pub(super) fn argv(&self, evaluator: &mut Evaluator, node: &Node) -> Result<Option<Vec<String>>> {
        let (value, trace) = evaluator.traced(|evaluator| evaluator.value(node))?;
        if trace.secret {
            let error = node.span.error("a secret cannot be on a command line, where other users could see it");
            return Err(error.remedy("pass it in `environment`"));
        }
        let words = match value {
            _ if value.has_unknown() => return Ok(None),
            Value::List(words) => words,
            Value::Null => Vec::new(),
            word => vec![word],
        };
        let text = |word: &Value| {
            word.as_text().ok_or_else(|| {
                node.span
                    .error(format!("a word must be text, not {}", word.type_name()))
                    .remedy("write a list of words")
            })
        };
        words.iter().map(text).collect::<Result<_>>().map(Some)
    }

    /// The stack's code, with its generated files as they really are.
    pub(super) fn code_with(&self, site: &Site, draft: &Draft, library: &module::Library) -> Result<Code> {
        let code = site.code()?;
        let mut generated = draft.generated.clone();
        generated.retain(|name, _| module::is_configuration(name));
        Ok(Code {
            tree: library.tree(&code.tree.root.dir, site.engine.binary.dialect(), &generated),
            root: code.root.clone(),
        })
    }
}

/// A backend's settings one by one. One expression for them all counts as the workspace, which is always part of the address.
fn parts(node: &Node) -> Vec<(&str, &Node)> {
    if node.as_map().is_some() {
        node.entries().map(|(key, entry)| (key, &entry.node)).collect()
    } else {
        vec![("workspace", node)]
    }
}

fn early_text(module: &Module) -> String {
    module.early.iter().map(|span| span.text()).collect::<Vec<_>>().join("\n")
}

/// `None` while a value is unknown.
fn environment_of(evaluator: &mut Evaluator, unit: &Unit) -> Result<Option<Environment>> {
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
