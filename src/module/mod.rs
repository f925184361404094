//! What a Terraform module declares.
//!
//! The engine has the last word on a module. A file that cannot be read here makes the module
//! incomplete, which switches checks off; it never blocks a run.

pub mod flow;
pub mod preview;
mod syntax;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::syntax::Block;
pub use self::tree::{Library, Requirements, Tree};
use crate::diagnostic::{Error, Kind, SourceFile, Span};
use crate::files;
use crate::value::{Map, Value};

/// The engines differ in the files that they load and in their default registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    OpenTofu,
    Terraform,
}

#[derive(Clone, Default)]
pub struct Module {
    pub dir: PathBuf,
    pub files: Vec<Arc<SourceFile>>,
    /// Why some file could not be read.
    pub unreadable: Option<Error>,
    pub variables: BTreeMap<String, Variable>,
    pub outputs: BTreeMap<String, DeclaredOutput>,
    pub calls: BTreeMap<String, Call>,
    /// Each as `TYPE.NAME`.
    pub resources: Vec<String>,
    /// By local name.
    pub providers: BTreeMap<String, Provider>,
    pub backend: Option<OwnBackend>,
    pub encryption: Option<Span>,
    /// The expressions that OpenTofu evaluates before it plans: backend, encryption and module sources.
    pub early: Vec<Span>,
    /// `moved` blocks, as (from, to).
    pub moves: Vec<(String, String)>,
    /// The `.tfvars` files that the engine loads unasked.
    pub auto_var_files: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Variable {
    pub span: Span,
    pub default: Option<Value>,
    pub sensitive: bool,
    pub ephemeral: bool,
    /// The type constraint as written.
    pub declared_type: Option<String>,
    pub description: Option<String>,
}

impl Variable {
    pub fn is_secret(&self) -> bool {
        self.sensitive || self.ephemeral
    }
}

#[derive(Clone, Default)]
pub struct DeclaredOutput {
    /// A template or an identifier: a string that is not null, even while it is unknown.
    pub is_text: bool,
}

#[derive(Clone, Default)]
pub struct Call {
    /// `None` where OpenTofu computes it from variables.
    pub source: Option<String>,
    pub version: Option<String>,
}

impl Call {
    pub fn local_source(&self) -> Option<&str> {
        self.source.as_deref().filter(|source| source.starts_with("./") || source.starts_with("../"))
    }
}

#[derive(Clone, Default)]
pub struct Provider {
    pub source: Option<String>,
    pub constraints: BTreeSet<String>,
    /// The `provider` blocks that configure it.
    pub configurations: Vec<Span>,
    /// Whether it has aliases or instances.
    pub aliased: bool,
}

/// A `backend` or `cloud` block.
#[derive(Clone)]
pub struct OwnBackend {
    pub kind: String,
    pub settings: Map,
    pub span: Span,
}

pub fn is_configuration(name: &str) -> bool {
    !name.starts_with(['.', '#']) && [".tf", ".tf.json", ".tofu", ".tofu.json"].iter().any(|end| name.ends_with(end))
}

pub fn holds_configuration(dir: &Path) -> bool {
    files::list(dir).iter().any(|path| is_configuration(files::name(path)))
}

/// Whether the engine loads a file of this name unasked.
pub fn is_auto_var_file(name: &str) -> bool {
    let name = name.trim_end_matches(".json");
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

fn is_override(name: &str) -> bool {
    let stem = name.trim_end_matches(".json").rsplit_once('.').map_or(name, |(stem, _)| stem);
    stem == "override" || stem.ends_with("_override")
}

impl Module {
    /// Reads `dir`. Each of `generated` stands in for the file of its name.
    pub fn read(dir: &Path, dialect: Dialect, root: &Path, generated: &BTreeMap<String, String>) -> Module {
        let mut module = Module { dir: dir.to_owned(), ..Module::default() };
        let listing = files::list(dir);
        let names: BTreeSet<&str> =
            listing.iter().map(|path| files::name(path)).chain(generated.keys().map(String::as_str)).collect();
        let is_loaded = |name: &str| {
            let (stem, json) = name.strip_suffix(".json").map_or((name, ""), |stem| (stem, ".json"));
            match (stem.strip_suffix(".tf"), dialect) {
                (Some(stem), Dialect::OpenTofu) => !names.contains(format!("{stem}.tofu{json}").as_str()),
                (None, Dialect::Terraform) => false,
                _ => true,
            }
        };
        let mut loaded: Vec<&str> = names
            .iter()
            .copied()
            .filter(|name| is_configuration(name) && !name.contains('/') && is_loaded(name))
            .collect();
        loaded.sort_by_key(|name| is_override(name));

        for name in loaded {
            let path = dir.join(name);
            let shown = files::relative(&path, root);
            match generated.get(name).cloned().map_or_else(|| files::read_text(&path), Ok) {
                Ok(text) => module.add_file(Arc::new(SourceFile { name: shown, text }), is_override(name)),
                Err(error) => {
                    module.unreadable = Some(Kind::Io.error(format!("cannot read {shown}: {error}")));
                }
            }
        }
        module.auto_var_files = names.iter().filter(|name| is_auto_var_file(name)).map(|name| dir.join(name)).collect();
        module
    }

    pub fn is_complete(&self) -> bool {
        self.unreadable.is_none()
    }

    pub fn may_declare_variable(&self, name: &str) -> bool {
        !self.is_complete() || self.variables.contains_key(name)
    }

    pub fn may_declare_output(&self, name: &str) -> bool {
        !self.is_complete() || self.outputs.contains_key(name)
    }

    fn add_file(&mut self, file: Arc<SourceFile>, overrides: bool) {
        match syntax::outline(&file) {
            Ok(blocks) => blocks.iter().for_each(|block| self.add_block(block, overrides)),
            Err((span, why)) => self.unreadable = Some(span.error(why)),
        }
        self.files.push(file);
    }

    fn add_block(&mut self, block: &Block, overrides: bool) {
        let name = block.label().to_owned();
        let text = |key: &str| block.literal(key).and_then(Value::as_str).map(str::to_owned);
        match block.kind.as_str() {
            "variable" => {
                let flag = |key: &str, before: bool| block.keyword(key).map_or(before, |word| word == "true");
                let variable = self.variables.entry(name).or_insert_with(|| Variable {
                    span: block.span.clone(),
                    default: None,
                    sensitive: false,
                    ephemeral: false,
                    declared_type: None,
                    description: text("description"),
                });
                variable.default = block.literal("default").cloned().or(variable.default.take());
                variable.sensitive = flag("sensitive", variable.sensitive);
                variable.ephemeral = flag("ephemeral", variable.ephemeral);
                variable.declared_type = block.keyword("type").or(variable.declared_type.take());
            }
            "output" => {
                let output = self.outputs.entry(name).or_default();
                if let Some(value) = block.attribute("value") {
                    output.is_text = flow::is_text(value.span.text());
                }
            }
            "module" => {
                let call = self.calls.entry(name).or_default();
                call.source = text("source").or(call.source.take());
                call.version = text("version").or(call.version.take());
                let located_by = ["source", "version"].into_iter().filter_map(|key| block.attribute(key));
                self.early.extend(located_by.filter(|part| part.value.is_unknown()).map(|part| part.span.clone()));
            }
            "provider" => {
                let provider = self.providers.entry(name).or_default();
                provider.constraints.extend(text("version"));
                provider.configurations.push(block.span.clone());
                provider.aliased |= block.attribute("alias").is_some();
            }
            "resource" | "data" | "ephemeral" => {
                self.resources.extend((block.kind == "resource").then(|| block.labels.join(".")));
                let named = block.keyword("provider").unwrap_or_else(|| name.split('_').take(1).collect());
                self.providers.entry(named.split('.').take(1).collect()).or_default();
            }
            "moved" => self.moves.extend(block.keyword("from").zip(block.keyword("to"))),
            "terraform" => block.blocks.iter().for_each(|setting| self.add_setting(setting, overrides)),
            _ => {}
        }
    }

    fn add_setting(&mut self, block: &Block, overrides: bool) {
        match block.kind.as_str() {
            "backend" | "cloud" => {
                let kind = if block.kind == "cloud" { "cloud" } else { block.label() }.to_owned();
                let settings = block.to_map();
                self.early.extend(settings.values().any(Value::has_unknown).then(|| block.span.clone()));
                self.backend = Some(OwnBackend { kind, settings, span: block.span.clone() });
            }
            "encryption" => {
                self.early.push(block.span.clone());
                self.encryption = Some(block.span.clone());
            }
            "required_providers" => {
                for required in &block.attributes {
                    let provider = self.providers.entry(required.name.clone()).or_default();
                    if overrides {
                        provider.constraints.clear();
                    }
                    let field = |key: &str| required.value.get(key).and_then(Value::as_str);
                    provider.source = field("source").map(str::to_owned);
                    provider.constraints.extend(field("version").or(required.value.as_str()).map(str::to_owned));
                    provider.aliased |= required.value.get("configuration_aliases").is_some();
                }
            }
            _ => {}
        }
    }
}
