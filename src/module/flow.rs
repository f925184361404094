//! Which parts of a root module a variable reaches.
//!
//! References are found in the text of expressions, so the answer may hold too much, never too little.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::Module;
use super::syntax::{self, Block};
use crate::diagnostic::Span;

/// A block or local value, under the name by which expressions refer to it.
struct Symbol {
    name: String,
    span: Span,
    /// Arguments and nested blocks.
    parts: Vec<(String, Span)>,
}

pub struct Flow {
    symbols: Vec<Symbol>,
    complete: bool,
}

/// The symbols that depend on some variables.
pub struct Reach<'a> {
    flow: &'a Flow,
    names: BTreeSet<String>,
}

fn references(text: &str) -> impl Iterator<Item = String> {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"((?:data\.|ephemeral\.)?[A-Za-z_][\w-]*)(?:\.|\[\\?")([A-Za-z_][\w-]*)"#).unwrap()
    });
    REFERENCE.captures_iter(text).map(|found| format!("{}.{}", &found[1], &found[2]))
}

/// Whether an output's expression is a string that cannot be null.
pub(super) fn is_text(expression: &str) -> bool {
    static IDENTIFIER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^[\w.\-\[\]"]+\.(id|arn)$"#).unwrap());
    let expression = expression.trim();
    match hcl_edit::parser::parse_expr(expression) {
        Ok(hcl_edit::expr::Expression::StringTemplate(template)) => template.len() > 1,
        Ok(hcl_edit::expr::Expression::HeredocTemplate(_)) => true,
        _ => {
            IDENTIFIER.is_match(expression)
                && !["var.", "local.", "module."].iter().any(|start| expression.starts_with(start))
        }
    }
}

/// The name in the root module of whatever holds the resource at `address`.
fn root_symbol(address: &str) -> String {
    references(address).next().unwrap_or_default()
}

fn symbols_of(block: Block) -> Vec<Symbol> {
    if block.kind == "locals" {
        let local = |local: syntax::Attribute| Symbol {
            name: format!("local.{}", local.name),
            span: local.span,
            parts: Vec::new(),
        };
        return block.attributes.into_iter().map(local).collect();
    }
    let prefix = match block.kind.as_str() {
        "resource" => String::new(),
        "variable" => "var.".into(),
        kind => format!("{kind}."),
    };
    let arguments = block.attributes.iter().map(|attribute| (attribute.name.clone(), attribute.span.clone()));
    let nested = block.blocks.iter().map(|nested| {
        (if nested.kind == "dynamic" { nested.label() } else { &nested.kind }.to_owned(), nested.span.clone())
    });
    let parts = arguments.chain(nested).collect();
    vec![Symbol { name: prefix + &block.labels.join("."), span: block.span, parts }]
}

impl Flow {
    pub fn of(module: &Module) -> Flow {
        let blocks = module.files.iter().flat_map(|file| syntax::outline(file).unwrap_or_default());
        Flow { symbols: blocks.flat_map(symbols_of).collect(), complete: module.is_complete() }
    }

    pub fn reach_of<S: AsRef<str>>(&self, variables: impl IntoIterator<Item = S>) -> Reach<'_> {
        let mut users: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for symbol in self.symbols.iter().filter(|symbol| !symbol.name.starts_with("var.")) {
            for used in references(symbol.span.text()) {
                users.entry(used).or_default().push(&symbol.name);
            }
        }
        let mut pending: Vec<String> = variables.into_iter().map(|name| format!("var.{}", name.as_ref())).collect();
        let mut names = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if !names.contains(&name) {
                pending.extend(users.get(&name).into_iter().flatten().map(|user| (*user).to_owned()));
                names.insert(name);
            }
        }
        Reach { flow: self, names }
    }

    /// The variables and locals that `text` needs, as the names of the variables and their declarations.
    pub fn needed_by(&self, text: &str) -> (BTreeSet<String>, String) {
        let (mut seen, mut declarations) = (BTreeSet::new(), String::new());
        let mut pending: Vec<String> = references(text).collect();
        while let Some(name) = pending.pop() {
            let Some(symbol) = self.symbols.iter().find(|symbol| symbol.name == name) else { continue };
            if !seen.insert(name.clone()) {
                continue;
            }
            if let Some(local) = name.strip_prefix("local.") {
                declarations += &format!("locals {{\n  {local} = {}\n}}\n", symbol.span.text());
            } else if name.starts_with("var.") {
                declarations += &format!("{}\n", symbol.span.text());
            } else {
                continue;
            }
            pending.extend(references(symbol.span.text()));
        }
        (seen.iter().filter_map(|name| name.strip_prefix("var.")).map(str::to_owned).collect(), declarations)
    }
}

impl Reach<'_> {
    fn is_blind(&self) -> bool {
        !self.flow.complete && !self.names.is_empty()
    }

    fn is_in(&self, span: &Span) -> bool {
        references(span.text()).any(|name| self.names.contains(&name))
    }

    pub fn has_resource(&self, address: &str) -> bool {
        self.is_blind() || self.names.contains(&root_symbol(address))
    }

    pub fn has_output(&self, name: &str) -> bool {
        self.is_blind() || self.names.contains(&format!("output.{name}"))
    }

    /// Whether a resource's attribute may depend on the variables. One that the provider computes may.
    pub fn has_attribute(&self, address: &str, attribute: &str) -> bool {
        let name = root_symbol(address);
        if !self.has_resource(address) || name.starts_with("module.") {
            return self.has_resource(address);
        }
        let parts = || self.flow.symbols.iter().filter(|symbol| symbol.name == name).flat_map(|symbol| &symbol.parts);
        let repeats_on_them = parts().any(|(part, span)| part == "for_each" && self.is_in(span));
        let mut written = parts().filter(|(part, _)| part == attribute).peekable();
        written.peek().is_none()
            || written.any(|(_, span)| self.is_in(span) || repeats_on_them && span.text().contains("each."))
    }

    pub fn has_provider(&self) -> bool {
        self.names.iter().any(|name| name.starts_with("provider."))
    }

    /// Whether the code at a line that the engine names may depend on the variables.
    pub fn has_line(&self, file: &str, line: usize) -> bool {
        if file.contains('/') {
            return self.names.iter().any(|name| name.starts_with("module."));
        }
        let covers = |span: &Span| {
            span.file.name.rsplit('/').next() == Some(file)
                && (span.line()..span.line() + span.text().lines().count()).contains(&line)
        };
        let mut parts =
            self.flow.symbols.iter().flat_map(|symbol| &symbol.parts).filter(|(_, span)| covers(span)).peekable();
        let mut symbols = self.flow.symbols.iter().filter(|symbol| covers(&symbol.span)).peekable();
        if parts.peek().is_some() {
            parts.any(|(_, span)| self.is_in(span))
        } else {
            symbols.peek().is_none() || symbols.any(|symbol| self.is_in(&symbol.span))
        }
    }
}
