//! `protect` and `--no-destroy`, which outrank any approval.

use std::collections::{BTreeMap, BTreeSet};

use super::Session;
use super::driver::{Order, Route, unvetted};
use super::plan::Preview;
use super::review::Review;
use super::upstream::Forecast;
use crate::change::Change;
use crate::diagnostic::{Kind, Result, listed};
use crate::files;
use crate::graph::Selection;
use crate::id::matches_stars;
use crate::module::{Module, Tree};
use crate::outcome::{Outcome, Status};

/// A pattern covers what it names, each instance of that, and all that is inside it.
fn covers(pattern: &str, address: &str) -> bool {
    ["", "[*", ".*"].iter().any(|rest| matches_stars(&format!("{pattern}{rest}"), address))
}

/// What `pattern` becomes under one `moved` block of `module`, or of a local module that the pattern leads into.
fn once_moved(tree: &Tree, module: &Module, pattern: &str) -> Vec<String> {
    let renamed = |(from, to): &(String, String)| {
        let inside = pattern.strip_prefix(from.as_str()).filter(|rest| rest.starts_with(['.', '[']));
        inside.map(|rest| format!("{to}{rest}")).or_else(|| covers(pattern, from).then(|| to.clone()))
    };
    let mut moved: Vec<String> = module.moves.iter().filter_map(renamed).collect();
    let Some((name, inner)) = split_call(pattern) else { return moved };
    let outer = &pattern[..pattern.len() - inner.len()];
    let calls = module.calls.iter().filter(|(call, _)| matches_stars(name, call));
    for dir in calls.filter_map(|(_, call)| Some(files::normalize(&module.dir.join(call.local_source()?)))) {
        let within = tree.modules().filter(|child| child.dir == dir).flat_map(|child| once_moved(tree, child, inner));
        moved.extend(within.map(|address| format!("{outer}{address}")));
    }
    moved
}

/// `NAME` and `REST` of `module.NAME.REST` or `module.NAME[KEY].REST`.
fn split_call(pattern: &str) -> Option<(&str, &str)> {
    let call = pattern.strip_prefix("module.")?;
    let (name, rest) = call.split_at(call.find(['.', '['])?);
    Some((name, rest.strip_prefix('.').or_else(|| Some(rest.split_once("].")?.1))?))
}

/// What the look ahead at the guarded stacks found.
#[derive(Default)]
pub struct Guarded {
    pub refused: BTreeMap<usize, Outcome>,
    /// Those that cannot be planned yet.
    pub unchecked: Selection,
}

impl Session {
    pub(super) fn is_protected(&self, stack: usize) -> bool {
        self.unit(stack).protection.is_active() && !self.options.unprotect.contains(&stack)
    }

    /// The stack's patterns, and the addresses that its `moved` blocks give to what they cover.
    fn protected_patterns(&self, stack: usize) -> BTreeSet<String> {
        let mut patterns: BTreeSet<String> = self.unit(stack).protection.patterns.iter().cloned().collect();
        let Some(site) = self.sites.known(&stack) else { return patterns };
        let Ok(code) = site.code() else { return patterns };
        let tree = &code.tree;
        // Each round follows a chain of moves one step further.
        for _ in tree.modules().flat_map(|module| &module.moves) {
            let known = patterns.len();
            let moved: Vec<String> =
                patterns.iter().flat_map(|pattern| once_moved(tree, &tree.root, pattern)).collect();
            patterns.extend(moved);
            if patterns.len() == known {
                break;
            }
        }
        patterns
    }

    pub(super) fn is_covered(&self, stack: usize, address: &str) -> bool {
        self.is_protected(stack)
            && (self.unit(stack).protection.everything
                || self.protected_patterns(stack).iter().any(|pattern| covers(pattern, address)))
    }

    /// Whether `address` is protected, or is a module or resource with something protected inside it.
    pub(super) fn touches_protected(&self, stack: usize, address: &str) -> bool {
        let holds =
            |pattern: &String| covers(address, pattern) || address.starts_with("module.") && pattern.starts_with('*');
        self.is_covered(stack, address) || self.is_protected(stack) && self.protected_patterns(stack).iter().any(holds)
    }

    pub(super) fn guard_protected(&self, stack: usize, changes: &[Change]) -> Result<()> {
        self.guard_destruction(stack, changes)?;
        self.guard_moves(stack, changes)
    }

    /// A move that the patterns cannot follow, as in a remote child module, would end the protection unnoticed.
    fn guard_moves(&self, stack: usize, changes: &[Change]) -> Result<()> {
        let escapes = |change: &&Change| {
            let was_covered = change.moved_from.as_ref().is_some_and(|from| self.is_covered(stack, from));
            was_covered && !self.is_covered(stack, &change.address)
        };
        let addresses: Vec<String> = changes.iter().filter(escapes).map(Change::shown_address).collect();
        if addresses.is_empty() {
            return Ok(());
        }
        let label = self.label(stack);
        let error = Kind::Protected.error(format!("this would move resources of `{label}` out of their protection"));
        Err(error.remedy(format!("add {} to `protect`; if it is meant, add `--unprotect {label}`", listed(addresses))))
    }

    fn guard_destruction(&self, stack: usize, changes: &[Change]) -> Result<()> {
        let destroyed: Vec<&Change> = changes.iter().filter(|change| change.destroys).collect();
        if destroyed.is_empty() || !self.is_protected(stack) && !self.options.no_destroy {
            return Ok(());
        }
        let is_covered = |change: &&Change| {
            [&change.address].into_iter().chain(&change.moved_from).any(|address| self.is_covered(stack, address))
        };
        let protected: Vec<&Change> = destroyed.iter().copied().filter(is_covered).collect();
        let label = self.label(stack);
        let (victims, error) = if self.options.no_destroy {
            let error = Kind::Protected.error(format!("`--no-destroy` forbids what this would do to `{label}`"));
            (destroyed, error.remedy("undo the change that causes it, or run without `--no-destroy`"))
        } else {
            let error = Kind::Protected.error(format!("this would destroy protected resources of `{label}`"));
            (
                protected,
                error.remedy(format!("undo the change that causes it; if it is meant, add `--unprotect {label}`")),
            )
        };
        let line = |change: &&Change| {
            let cause = change.because.iter().cloned().collect::<Vec<_>>().join(", ");
            let cause = if cause.is_empty() { cause } else { format!(" because {cause} changes") };
            format!("{} would be {}{cause}\n", change.shown_address(), change.action.past())
        };
        if victims.is_empty() { Ok(()) } else { Err(error.detail(victims.iter().map(line).collect::<String>())) }
    }

    /// Protection follows the module's `moved` blocks, so a remote module is fetched before the guard is asked.
    pub(super) async fn prepare_guard(&self, stack: usize) -> Result<()> {
        if self.is_protected(stack) {
            self.site(stack).await?;
        }
        Ok(())
    }

    pub(super) async fn warn_of_protected(&self, outcomes: &[Outcome]) {
        let changing = outcomes.iter().filter(|outcome| !outcome.changes.is_empty());
        for (outcome, stack) in changing.filter_map(|outcome| Some((outcome, self.estate.find(&outcome.id)?))) {
            if self.prepare_guard(stack).await.is_ok()
                && let Err(error) = self.guard_protected(stack, &outcome.changes)
            {
                self.log.warn(&format!("`up` will refuse: {}", error.message));
            }
        }
    }

    /// Plans ahead as far as any guarded stack, in the run or downstream of it.
    /// `shown` holds the plans that `preview` has made already.
    pub(super) async fn guard_run(&self, preview: &mut Preview, shown: &[Outcome], review: Option<&Review>) -> Guarded {
        let graph = &self.estate.graph;
        let downstream = graph.with_dependents(&self.targets);
        let is_guarded =
            |stack: &usize| !self.unit(*stack).external && (self.options.no_destroy || self.is_protected(*stack));
        let is_done =
            |stack: &usize| review.is_some_and(|review| review.progress.finish(&self.unit(*stack).id).is_some());
        let guarded: Selection =
            downstream.iter().copied().filter(is_guarded).filter(|stack| !is_done(stack)).collect();
        let mut needed = &graph.with_upstreams(&guarded) & &downstream;
        needed.retain(|&stack| !self.unit(stack).external);
        preview.pass.members.extend(&needed);
        needed.retain(|stack| !preview.pass.forecasts.borrow().contains_key(stack));

        let (preview, mut outcomes) = (&*preview, shown.to_vec());
        if !needed.is_empty() {
            let route = Route { verb: "check", stacks: &needed, order: Order::Edges, quiet: true };
            let planning = self.drive(route, unvetted, async |stack, outcome| {
                if self.targets.contains(&stack) || self.is_affected(preview, stack).await? {
                    return self.preview(preview, stack, outcome).await;
                }
                preview.pass.foresee(stack, Forecast::Untouched);
                Ok(())
            });
            outcomes.extend(planning.await);
        }

        let mut found = Guarded::default();
        for mut outcome in outcomes {
            let Some(stack) = self.estate.find(&outcome.id).filter(|stack| guarded.contains(stack)) else { continue };
            let is_guess = preview.proposals.borrow().get(&stack).is_some_and(|proposal| proposal.doubt.blind);
            let is_outside = !self.targets.contains(&stack);
            let mut certain = outcome.changes.clone();
            // A dependent's own pending changes are not this run's doing. What follows from a deferred plan is a guess.
            certain.retain(|change| if change.because.is_empty() { !is_outside } else { !is_guess });
            match self.guard_protected(stack, &certain) {
                Err(error) => {
                    outcome.fail(error);
                    found.refused.insert(stack, outcome);
                }
                Ok(()) if is_guess || !matches!(outcome.status, Status::Planned | Status::Unchanged) => {
                    found.unchecked.insert(stack);
                }
                Ok(()) => {}
            }
        }
        found
    }

    pub(super) fn unchecked_note(&self, stacks: &Selection) -> Option<String> {
        let names = Some(self.labels(stacks.iter().copied())).filter(|_| !stacks.is_empty())?;
        Some(format!("unchecked, since it cannot be planned yet: {names}; protection still holds at its own apply"))
    }

    /// Whether a stack outside the run is deployed and reads something that the run changes.
    async fn is_affected(&self, preview: &Preview, stack: usize) -> Result<bool> {
        let reads_a_change = self.unit(stack).uses.iter().any(|used| {
            let forecast = self
                .estate
                .find(&used.reference.stack)
                .and_then(|upstream| preview.pass.forecasts.borrow().get(&upstream).cloned());
            forecast.is_some_and(|forecast| forecast.changes(&used.reference.output))
        });
        let is_unplaced =
            async || matches!(self.placement(&preview.pass, stack).await, Ok(super::place::Placement::Unplaced(_)));
        Ok(reads_a_change && (is_unplaced().await || !self.confirmed_state(&preview.pass, stack).await?.is_empty()))
    }
}
