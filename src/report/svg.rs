//! Draws the graph: a column for each wave, with lanes between the boxes for edges that skip a wave.

use std::collections::HashMap;

use super::drawing::{Drawing, Edge};
use super::escaped;

/// Colours, and the look of the graph, in light and dark.
pub const STYLE: &str = include_str!("../../templates/report/graph.css");

const MARGIN: f64 = 12.0;
const HEADING: f64 = 26.0;
const COLUMN_GAP: f64 = 64.0;
const ROW_GAP: f64 = 12.0;
/// Of the monospaced font that the style sets, for labels and for captions.
const LETTER_WIDTHS: (f64, f64) = (8.0, 7.0);
/// Beyond this many, edges go straight and may pass behind boxes.
const MOST_LANES: usize = 20_000;

/// A stack's box, or a lane that the edges from one stack share.
#[derive(Default)]
struct Slot {
    column: usize,
    height: f64,
    middle: f64,
    /// The slots that it is joined to, on its left and on its right.
    neighbours: [Vec<usize>; 2],
}

struct Layout {
    /// The stacks come first, in the drawing's order.
    slots: Vec<Slot>,
    /// Slots, from the top.
    columns: Vec<Vec<usize>>,
    /// By stack and column.
    lanes: HashMap<(usize, usize), usize>,
}

impl Layout {
    fn of(drawing: &Drawing, waves: &[usize], height: f64) -> Layout {
        let column = |wave: usize| waves.partition_point(|earlier| *earlier < wave);
        let slots = drawing.0.iter().map(|node| Slot { column: column(node.wave), height, ..Slot::default() });
        let mut layout = Layout { slots: slots.collect(), columns: vec![vec![]; waves.len()], lanes: HashMap::new() };
        for (node, edge) in drawing.edges() {
            let mut left = edge.from;
            for column in layout.slots[left].column + 1..layout.slots[node].column {
                if layout.lanes.len() >= MOST_LANES {
                    break;
                }
                let fresh = layout.slots.len();
                let lane = *layout.lanes.entry((edge.from, column)).or_insert(fresh);
                if lane == fresh {
                    layout.slots.push(Slot { column, ..Slot::default() });
                    layout.join(left, lane);
                }
                left = lane;
            }
            layout.join(left, node);
        }
        layout.slots.iter().enumerate().for_each(|(at, slot)| layout.columns[slot.column].push(at));
        for _ in 0..4 {
            (0..waves.len()).for_each(|column| layout.settle(column, 0));
            (0..waves.len()).rev().for_each(|column| layout.settle(column, 1));
        }
        (1..waves.len()).for_each(|column| layout.settle(column, 0));
        let top = layout.slots.iter().map(|slot| slot.middle - slot.height / 2.0).fold(f64::INFINITY, f64::min);
        layout.slots.iter_mut().for_each(|slot| slot.middle = (slot.middle - top + MARGIN + HEADING).round());
        layout
    }

    fn join(&mut self, left: usize, right: usize) {
        self.slots[left].neighbours[1].push(right);
        self.slots[right].neighbours[0].push(left);
    }

    /// Puts each slot of a column as near to its neighbours on one side as the others allow.
    fn settle(&mut self, column: usize, side: usize) {
        let wish = |slot: &Slot| match &slot.neighbours[side][..] {
            [] => slot.middle,
            others => others.iter().map(|&other| self.slots[other].middle).sum::<f64>() / others.len() as f64,
        };
        let mut wishes: Vec<(f64, usize)> =
            self.columns[column].iter().map(|&at| (wish(&self.slots[at]), at)).collect();
        wishes.sort_by(|first, second| first.0.total_cmp(&second.0));

        // Slots that would overlap form a block, which moves by the mean of their wishes.
        let (mut packed, mut bottom, mut blocks) = (Vec::new(), 0.0, Vec::<(f64, usize)>::new());
        for &(wish, at) in &wishes {
            let middle = bottom + self.slots[at].height / 2.0;
            bottom += self.slots[at].height + ROW_GAP;
            packed.push((at, middle));
            let (mut sum, mut size) = (wish - middle, 1);
            while let Some(above) = blocks.pop_if(|above| above.0 / above.1 as f64 > sum / size as f64) {
                (sum, size) = (sum + above.0, size + above.1);
            }
            blocks.push((sum, size));
        }
        let shifts = blocks.into_iter().flat_map(|(sum, size)| std::iter::repeat_n(sum / size as f64, size));
        packed.iter().zip(shifts).for_each(|(&(at, middle), shift)| self.slots[at].middle = middle + shift);
        self.columns[column] = wishes.into_iter().map(|(_, at)| at).collect();
    }

    /// `spans` holds each column's left and right.
    fn path(&self, edge: &Edge, node: usize, spans: &[(f64, f64)]) -> String {
        let (from, to) = (&self.slots[edge.from], &self.slots[node]);
        let lanes = (from.column + 1..to.column).map_while(|column| self.lanes.get(&(edge.from, column)));
        let (mut x, mut y) = (spans[from.column].1, from.middle);
        let mut path = format!("M{x} {y}");
        for slot in lanes.map(|&lane| &self.slots[lane]).chain([to]) {
            let ((left, right), bend) = (spans[slot.column], (x + spans[slot.column].0) / 2.0);
            path += &format!("C{bend} {y} {bend} {0} {1} {0}", slot.middle, left - 7.0);
            (x, y) = (if slot.height > 0.0 { left - 6.0 } else { right }, slot.middle);
            path += &format!("H{x}");
        }
        path
    }
}

/// A file of its own.
pub fn document(drawing: &Drawing) -> String {
    element(drawing, &format!("<style>{STYLE}</style><rect class=\"paper\" width=\"100%\" height=\"100%\"/>"), false)
}

/// An element for a page that has `STYLE`, in which each box links to `#stack-LABEL`.
pub fn inline(drawing: &Drawing) -> String {
    element(drawing, "", true)
}

fn element(drawing: &Drawing, backdrop: &str, has_links: bool) -> String {
    let mut waves: Vec<usize> = drawing.0.iter().map(|node| node.wave).collect();
    waves.dedup();
    let box_height = if drawing.0.iter().any(|node| !node.caption.is_empty()) { 46.0 } else { 32.0 };
    let layout = Layout::of(drawing, &waves, box_height);

    let (mut spans, mut left, mut svg) = (Vec::new(), MARGIN, String::new());
    for (column, wave) in layout.columns.iter().zip(&waves) {
        let letters = |text: &str| console::measure_text_width(text) as f64;
        let nodes = column.iter().filter_map(|&slot| drawing.0.get(slot));
        let widths =
            nodes.flat_map(|node| [letters(&node.label) * LETTER_WIDTHS.0, letters(&node.caption) * LETTER_WIDTHS.1]);
        let right = left + widths.fold(56.0, f64::max).ceil() + 24.0;
        svg += &format!("<text class=\"wave\" x=\"{left}\" y=\"{}\">wave {wave}</text>\n", MARGIN + 10.0);
        spans.push((left, right));
        left = right + COLUMN_GAP;
    }
    let mut edges: Vec<(usize, &Edge)> = drawing.edges().collect();
    edges.sort_by_key(|(_, edge)| edge.is_cause);
    for (node, edge) in edges {
        let (from, to) = (escaped(&drawing.0[edge.from].label), escaped(&drawing.0[node].label));
        let class = match edge {
            Edge { only_orders: true, .. } => "order",
            Edge { is_cause: true, .. } => "cause",
            _ => "data",
        };
        let what = if edge.outputs.is_empty() { String::new() } else { format!(": {}", escaped(&edge.label())) };
        svg += &format!(
            "<path class=\"edge {class}\" data-from=\"{from}\" data-to=\"{to}\" d=\"{}\">\
             <title>{from} → {to}{what}</title></path>\n",
            layout.path(edge, node, &spans)
        );
    }
    for (node, slot) in drawing.0.iter().zip(&layout.slots) {
        let ((left, right), label) = (spans[slot.column], escaped(&node.label));
        let (x, y) = (left + 12.0, slot.middle);
        let mut shape = format!(
            "<rect x=\"{left}\" y=\"{}\" width=\"{}\" height=\"{box_height}\" rx=\"7\"/>\
             <text x=\"{x}\" y=\"{}\">{label}</text>",
            y - box_height / 2.0,
            right - left,
            if node.caption.is_empty() { y + 4.0 } else { y - 3.0 }
        );
        if !node.caption.is_empty() {
            shape += &format!("<text class=\"caption\" x=\"{x}\" y=\"{}\">{}</text>", y + 13.0, escaped(&node.caption));
        }
        let shape = if has_links { format!("<a href=\"#stack-{label}\">{shape}</a>") } else { shape };
        svg += &format!("<g class=\"node {}\" data-stack=\"{label}\">{shape}</g>\n", node.tone);
    }

    let width = spans.last().map_or(0.0, |(_, right)| *right) + MARGIN;
    let height = layout.slots.iter().map(|slot| slot.middle + slot.height / 2.0).fold(0.0, f64::max) + MARGIN;
    let arrow = |id: &str| {
        let size = "markerWidth=\"7\" markerHeight=\"8\" refX=\"1\" refY=\"4\" markerUnits=\"userSpaceOnUse\"";
        format!("<marker id=\"{id}\" {size}><path d=\"M0 0L7 4L0 8z\"/></marker>")
    };
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"graph\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" aria-label=\"The stacks, wave by wave\">\
              {backdrop}<defs>{}{}</defs>\n{svg}</svg>\n",
        arrow("arrow"),
        arrow("cause-arrow")
    )
}
