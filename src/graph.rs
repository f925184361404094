//! Edges, cycles, waves and reach, over stacks known by their index.

use std::collections::{BTreeSet, HashMap, VecDeque};

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

pub type Selection = BTreeSet<usize>;

pub struct Graph {
    /// An edge leads from an upstream to the stack that needs it.
    edges: DiGraph<(), ()>,
    waves: Vec<usize>,
}

impl Graph {
    /// Takes each stack's upstreams. Fails with a cycle, in which each needs the next and the last needs the first.
    pub fn new(needs: &[BTreeSet<usize>]) -> Result<Graph, Vec<usize>> {
        let mut edges = DiGraph::with_capacity(needs.len(), needs.len());
        let nodes: Vec<NodeIndex> = needs.iter().map(|_| edges.add_node(())).collect();
        for (stack, upstreams) in needs.iter().enumerate() {
            edges.extend_with_edges(upstreams.iter().map(|&upstream| (nodes[upstream], nodes[stack])));
        }
        let Ok(order) = petgraph::algo::toposort(&edges, None) else {
            let tangles = petgraph::algo::kosaraju_scc(&edges).into_iter();
            let cyclic = tangles.filter(|tangle| tangle.len() > 1 || edges.contains_edge(tangle[0], tangle[0]));
            return Err(shortest_cycle(needs, cyclic.flatten().min().map_or(0, NodeIndex::index)));
        };
        let mut waves = vec![0; needs.len()];
        for stack in order.into_iter().map(NodeIndex::index) {
            waves[stack] = needs[stack].iter().map(|&upstream| waves[upstream]).max().unwrap_or(0) + 1;
        }
        Ok(Graph { edges, waves })
    }

    pub fn wave(&self, stack: usize) -> usize {
        self.waves[stack]
    }

    pub fn upstreams(&self, stack: usize) -> Selection {
        self.neighbours(stack, Incoming).collect()
    }

    pub fn dependents(&self, stack: usize) -> Selection {
        self.neighbours(stack, Outgoing).collect()
    }

    pub fn with_upstreams(&self, stacks: &Selection) -> Selection {
        self.reach(stacks, Incoming)
    }

    pub fn with_dependents(&self, stacks: &Selection) -> Selection {
        self.reach(stacks, Outgoing)
    }

    fn neighbours(&self, stack: usize, direction: Direction) -> impl Iterator<Item = usize> {
        self.edges.neighbors_directed(NodeIndex::new(stack), direction).map(NodeIndex::index)
    }

    fn reach(&self, stacks: &Selection, direction: Direction) -> Selection {
        let mut reached = stacks.clone();
        let mut pending: Vec<usize> = stacks.iter().copied().collect();
        while let Some(stack) = pending.pop() {
            pending.extend(self.neighbours(stack, direction).filter(|&next| reached.insert(next)));
        }
        reached
    }
}

fn shortest_cycle(needs: &[BTreeSet<usize>], start: usize) -> Vec<usize> {
    let mut needed_by = HashMap::new();
    let mut pending = VecDeque::from([start]);
    while let Some(stack) = pending.pop_front() {
        if needs[stack].contains(&start) {
            let mut cycle: Vec<usize> =
                std::iter::successors(Some(stack), |stack| needed_by.get(stack).copied()).collect();
            cycle.reverse();
            return cycle;
        }
        for &upstream in &needs[stack] {
            needed_by.entry(upstream).or_insert_with(|| {
                pending.push_back(upstream);
                stack
            });
        }
    }
    vec![start]
}
