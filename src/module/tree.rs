//! A root module together with the local modules and files that it reaches.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::thread;

use regex::Regex;

use super::{Dialect, Module, is_configuration, is_override};
use crate::diagnostic::SourceFile;
use crate::{digest, files};

/// Version constraints by full provider address.
pub type Requirements = BTreeMap<String, BTreeSet<String>>;

/// Reads each directory once, however many stacks use it.
pub struct Library {
    root: PathBuf,
    modules: RefCell<HashMap<(PathBuf, Dialect), Rc<Module>>>,
    /// The same, by the digest of the files that were generated into them.
    generated: RefCell<HashMap<(PathBuf, Dialect, String), Rc<Module>>>,
}

#[derive(Clone)]
pub struct Tree {
    pub root: Rc<Module>,
    pub children: Vec<Rc<Module>>,
}

impl Library {
    pub fn new(root: &Path) -> Library {
        Library { root: root.to_owned(), modules: RefCell::default(), generated: RefCell::default() }
    }

    fn module(&self, dir: &Path, dialect: Dialect) -> Rc<Module> {
        let mut modules = self.modules.borrow_mut();
        let read = || Rc::new(Module::read(dir, dialect, &self.root, &BTreeMap::new()));
        Rc::clone(modules.entry((dir.to_owned(), dialect)).or_insert_with(read))
    }

    /// Reads modules on every core, ahead of the calls that will ask for them.
    pub fn read_ahead(&self, wanted: HashSet<(PathBuf, Dialect)>) {
        const FEWEST_FOR_A_THREAD: usize = 16;
        /// As much as the main thread has, since the parser recurses.
        const STACK_SIZE: usize = 8 << 20;

        let (root, mut modules) = (&self.root, self.modules.borrow_mut());
        let unread: Vec<_> = wanted.into_iter().filter(|key| !modules.contains_key(key)).collect();
        if unread.len() <= FEWEST_FOR_A_THREAD {
            return;
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let shares = unread.chunks(unread.len().div_ceil(cores).max(FEWEST_FOR_A_THREAD));
        let read = |key: &(PathBuf, Dialect)| (key.clone(), Module::read(&key.0, key.1, root, &BTreeMap::new()));
        thread::scope(|scope| {
            let readers = shares.filter_map(|share| {
                let work = move || share.iter().map(read).collect::<Vec<_>>();
                thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, work).ok()
            });
            let read = readers.collect::<Vec<_>>().into_iter().flat_map(|reader| reader.join().unwrap_or_default());
            modules.extend(read.map(|(key, module)| (key, Rc::new(module))));
        });
    }

    /// Parses only the generated files, unless they take the place of others or their order matters.
    fn with_generated(&self, dir: &Path, dialect: Dialect, generated: &BTreeMap<String, String>) -> Rc<Module> {
        let read = || {
            let plain = self.module(dir, dialect);
            let stem = |path: &str| path.rsplit('/').next().unwrap_or(path).split('.').next().map(str::to_owned);
            let is_added = |name: &String| {
                let meets = |file: &Arc<SourceFile>| {
                    is_override(files::name(file.name.as_ref())) || stem(&file.name) == stem(name)
                };
                name.ends_with(".tf") && !name.contains('/') && !is_override(name) && !plain.files.iter().any(meets)
            };
            if !generated.keys().all(|name| is_added(name) && is_configuration(name)) {
                return Rc::new(Module::read(dir, dialect, &self.root, generated));
            }
            let mut module = Module::clone(&plain);
            for (name, text) in generated {
                let name = files::relative(&dir.join(name), &self.root);
                module.add_file(Arc::new(SourceFile { name, text: text.clone() }), false);
            }
            Rc::new(module)
        };
        let key = (dir.to_owned(), dialect, digest::of_parts(generated.iter().flat_map(|(name, text)| [name, text])));
        Rc::clone(self.generated.borrow_mut().entry(key).or_insert_with(read))
    }

    pub fn tree(&self, dir: &Path, dialect: Dialect, generated: &BTreeMap<String, String>) -> Tree {
        let root =
            if generated.is_empty() { self.module(dir, dialect) } else { self.with_generated(dir, dialect, generated) };
        let mut children: Vec<Rc<Module>> = Vec::new();
        let mut callers = vec![Rc::clone(&root)];
        while let Some(caller) = callers.pop() {
            for source in caller.calls.values().filter_map(|call| call.local_source()) {
                let child_dir = files::normalize(&caller.dir.join(source));
                if child_dir != dir && child_dir.is_dir() && children.iter().all(|known| known.dir != child_dir) {
                    let child = self.module(&child_dir, dialect);
                    callers.push(Rc::clone(&child));
                    children.push(child);
                }
            }
        }
        Tree { root, children }
    }
}

impl Dialect {
    /// A provider's full address, as lock files spell it.
    pub fn provider_address(self, source: &str) -> String {
        let host = if self == Dialect::OpenTofu { "registry.opentofu.org" } else { "registry.terraform.io" };
        let source = source.to_lowercase();
        match source.matches('/').count() {
            0 => format!("{host}/hashicorp/{source}"),
            1 => format!("{host}/{source}"),
            _ => source,
        }
    }
}

impl Module {
    /// The providers that must be installed, by full address.
    pub fn installed_providers(&self, dialect: Dialect) -> impl Iterator<Item = (String, &super::Provider)> {
        let installed = self.providers.iter().filter(|(name, provider)| match &provider.source {
            Some(source) => !source.starts_with("terraform.io/builtin/"),
            None => *name != "terraform",
        });
        installed
            .map(move |(name, provider)| (dialect.provider_address(provider.source.as_ref().unwrap_or(name)), provider))
    }
}

impl Tree {
    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        std::iter::once(&self.root).chain(&self.children).map(Rc::as_ref)
    }

    /// Whether the engine has modules to fetch or locate that this tree does not hold.
    pub fn calls_remote_modules(&self) -> bool {
        self.modules().any(|module| module.calls.values().any(|call| call.local_source().is_none()))
    }

    pub fn requirements(&self, dialect: Dialect) -> Requirements {
        let mut requirements = Requirements::new();
        for (address, provider) in self.modules().flat_map(|module| module.installed_providers(dialect)) {
            requirements.entry(address).or_default().extend(provider.constraints.iter().cloned());
        }
        requirements
    }

    /// Paths outside the modules that their code spells out, such as `${path.module}/../policy.json`.
    /// They need not exist. Where an expression completes the path, this is its directory.
    pub fn reached_paths(&self) -> BTreeSet<PathBuf> {
        static CLIMB: LazyLock<Regex> = LazyLock::new(|| {
            let start = r#"\$\{path\.module\}/|\$\{path\.(?:root|cwd)\}/|(?:source"?\s*[=:]\s*)?""#;
            Regex::new(&format!(r#"({start})(\.\./[^"$%*\\\s]*)(["\\]?)"#)).unwrap()
        });
        let mut paths = BTreeSet::new();
        for module in self.modules() {
            for found in module.files.iter().flat_map(|file| CLIMB.captures_iter(&file.text)) {
                let base =
                    if found[1].contains("module") || found[1].starts_with("source") { module } else { &self.root };
                let path =
                    if found[3].is_empty() { found[2].rsplit_once('/').map_or("", |(dir, _)| dir) } else { &found[2] };
                paths.insert(files::normalize(&base.dir.join(path)));
            }
        }
        paths.retain(|path| self.modules().all(|module| !path.starts_with(&module.dir)));
        paths
    }
}
