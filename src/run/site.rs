//! A stack's engine and code, which are the same throughout a run.

use std::rc::Rc;

use super::Session;
use super::driver::Pass;
use super::place::environment_of;
use super::values::Mocks;
use crate::config::{self, ModuleSource, Unit};
use crate::diagnostic::{Kind, Result};
use crate::engine::{Code, Engine, Environment, Fetched};
use crate::resolve::Draft;
use crate::{digest, files, module};

pub struct Site {
    pub unit: Rc<Unit>,
    /// Without the stack's environment or credentials.
    pub engine: Engine,
    pub(super) code: Option<Code>,
    /// A remote source's package, and the revision of it that is in use.
    pub revision: Option<(config::Remote, String)>,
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
        let (timeout, retry) = (unit.timeout, Some(unit.retry.clone()));
        let engine =
            Engine { host, binary, environment: Environment::default(), log, id, timeout, retry, urgent: false };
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
