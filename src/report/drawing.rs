//! The graph of some stacks, and its spellings as text, DOT and Mermaid.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::config::Estate;
use crate::graph::Selection;

/// Nodes in the order of their waves.
pub struct Drawing(pub Vec<Node>);

pub struct Node {
    pub label: String,
    pub wave: usize,
    /// A second line.
    pub caption: String,
    /// The CSS class that colours it.
    pub tone: &'static str,
    pub edges: Vec<Edge>,
}

pub struct Edge {
    /// The upstream's place in the drawing.
    pub from: usize,
    /// The outputs that are known to cross it.
    pub outputs: BTreeSet<String>,
    pub only_orders: bool,
    /// Whether a change crosses it.
    pub is_cause: bool,
}

impl Edge {
    pub fn label(&self) -> String {
        self.outputs.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
    }
}

impl Drawing {
    /// The selected stacks, and those that they read directly.
    pub fn of(estate: &Estate, selected: &Selection) -> Drawing {
        let read = selected.iter().flat_map(|&stack| estate.graph.upstreams(stack));
        let foreign = read.filter(|&stack| !estate.is_chosen(stack));
        let stacks = estate.in_wave_order(&foreign.chain(selected.iter().copied()).collect());
        let places: HashMap<usize, usize> = stacks.iter().enumerate().map(|(place, &stack)| (stack, place)).collect();
        let node = |&stack: &usize| {
            let unit = &estate.units[stack];
            let mut outputs: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
            for reference in unit.uses.iter().map(|used| &used.reference) {
                if let Some(upstream) = estate.find(&reference.stack) {
                    outputs.entry(upstream).or_default().insert(reference.output.clone());
                }
            }
            let edges = estate.graph.upstreams(stack).into_iter().filter_map(|upstream| {
                let outputs = outputs.remove(&upstream).unwrap_or_default();
                Some(Edge { from: *places.get(&upstream)?, only_orders: outputs.is_empty(), outputs, is_cause: false })
            });
            let is_only_read = unit.external || !selected.contains(&stack);
            Node {
                label: estate.label(&unit.id),
                wave: estate.graph.wave(stack),
                caption: if unit.external { "external".into() } else { String::new() },
                tone: if is_only_read { "read" } else { "plain" },
                edges: edges.collect(),
            }
        };
        Drawing(stacks.iter().map(node).collect())
    }

    pub fn text(&self) -> String {
        let name = |node: &Node| match node.caption.as_str() {
            "" => node.label.clone(),
            caption => format!("{} ({caption})", node.label),
        };
        let width = self.0.iter().map(|node| console::measure_text_width(&name(node))).max().unwrap_or(0);
        let (mut text, mut wave) = (String::new(), 0);
        for node in &self.0 {
            if std::mem::replace(&mut wave, node.wave) != node.wave {
                text += &format!("wave {wave}\n");
            }
            let upstream = |edge: &Edge| match edge.label().as_str() {
                "" => self.0[edge.from].label.clone(),
                outputs => format!("{} ({outputs})", self.0[edge.from].label),
            };
            let needs: Vec<String> = node.edges.iter().map(upstream).collect();
            let needs = if needs.is_empty() { String::new() } else { format!("  ← {}", needs.join(", ")) };
            let name = name(node);
            text += format!("  {}{needs}", console::pad_str(&name, width, console::Alignment::Left, None)).trim_end();
            text.push('\n');
        }
        text
    }

    pub fn dot(&self) -> String {
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let mut dot = String::from("digraph stacks {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n");
        for node in &self.0 {
            let style = if node.tone == "read" { " [style=\"rounded,dashed\"]" } else { "" };
            dot += &format!("  {}{style};\n", quoted(&node.label));
        }
        for (node, edge) in self.edges() {
            let look =
                if edge.only_orders { "style=dashed".into() } else { format!("label={}", quoted(&edge.label())) };
            dot += &format!("  {} -> {} [{look}];\n", quoted(&self.0[edge.from].label), quoted(&self.0[node].label));
        }
        dot + "}\n"
    }

    /// Nodes go by number, since a stack may be called `end`.
    pub fn mermaid(&self) -> String {
        let quoted = |text: &str| {
            let plain = |c: char| c.is_alphanumeric() || "_-./, ".contains(c);
            let escaped: String =
                text.chars().map(|c| if plain(c) { c.into() } else { format!("#{};", u32::from(c)) }).collect();
            format!("\"{escaped}\"")
        };
        let mut chart = String::from("flowchart LR\n");
        for (at, node) in self.0.iter().enumerate() {
            let (open, close) = if node.tone == "read" { ("[(", ")]") } else { ("(", ")") };
            chart += &format!("  s{at}{open}{}{close}\n", quoted(&node.label));
        }
        for (node, edge) in self.edges() {
            let arrow = if edge.only_orders { "-.->".into() } else { format!("-->|{}|", quoted(&edge.label())) };
            chart += &format!("  s{} {arrow} s{node}\n", edge.from);
        }
        chart
    }

    /// Each edge, with the node that it leads to.
    pub fn edges(&self) -> impl Iterator<Item = (usize, &Edge)> {
        self.0.iter().enumerate().flat_map(|(at, node)| node.edges.iter().map(move |edge| (at, edge)))
    }
}
