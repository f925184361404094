//! The one loop that takes stacks through the graph.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Session;
use super::place::Placement;
use super::upstream::Forecast;
use super::warmup::Warmup;
use crate::diagnostic::{Error, Kind, Result};
use crate::engine::Memo;
use crate::event::Event;
use crate::graph::Selection;
use crate::outcome::{Outcome, Status};
use crate::schedule::{Policy, Schedule, Step, Task};

/// What one trip through the graph knows.
#[derive(Default)]
pub struct Pass {
    /// The stacks whose outputs come from this pass, not from state. Until one has its forecast, they are unknown.
    pub members: Selection,
    pub forecasts: RefCell<HashMap<usize, Rc<Forecast>>>,
    pub placements: Memo<usize, Placement>,
    /// Leave `cmd()` unknown: what it looks at may not exist yet.
    pub skips_commands: bool,
}

impl Pass {
    pub fn over(members: &Selection) -> Pass {
        Pass { members: members.clone(), ..Pass::default() }
    }

    pub fn foresee(&self, stack: usize, forecast: Forecast) {
        self.forecasts.borrow_mut().insert(stack, Rc::new(forecast));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Each stack after its upstreams.
    Edges,
    /// Wave by wave, unless `--eager`.
    Waves,
    /// Wave by wave from the last.
    Reverse,
    /// All at once, whatever fails.
    Any,
}

pub struct Route<'a> {
    pub verb: &'a str,
    pub stacks: &'a Selection,
    pub order: Order,
    /// A look ahead: it goes on after a failure, and its results are not shown.
    pub quiet: bool,
}

impl Session {
    fn tasks(&self, route: &Route) -> Vec<Task> {
        let (graph, all) = (&self.estate.graph, 0..self.estate.units.len());
        let last = all.clone().map(|stack| graph.wave(stack)).max().unwrap_or(0);
        let task = |stack: usize| {
            let (needs, wave) = match route.order {
                Order::Edges | Order::Waves => (graph.upstreams(stack), graph.wave(stack)),
                Order::Reverse => (graph.dependents(stack), last + 1 - graph.wave(stack)),
                Order::Any => (Selection::new(), 1),
            };
            Task { needs: needs.into_iter().collect(), wave, selected: route.stacks.contains(&stack) }
        };
        all.map(task).collect()
    }

    /// Runs `work` on each stack of the route. Before a wave starts, `vet` may stop any stack of it.
    pub(super) async fn drive(
        &self,
        route: Route<'_>,
        vet: impl AsyncFn(usize, &mut Outcome) -> Result<()>,
        work: impl AsyncFn(usize, &mut Outcome) -> Result<()>,
    ) -> Vec<Outcome> {
        if route.quiet || !matches!(route.order, Order::Edges | Order::Waves) {
            return self.follow(route, vet, work).await;
        }
        let (warmup, stacks) = (Warmup::default(), route.stacks);
        let work = async |stack, outcome: &mut Outcome| {
            warmup.hand_over(stack).await;
            work(stack, outcome).await
        };
        let following = async {
            let outcomes = self.follow(route, vet, work).await;
            warmup.end();
            outcomes
        };
        futures_util::future::join(following, Box::pin(self.warm_up(&warmup, stacks))).await.0
    }

    async fn follow(
        &self,
        route: Route<'_>,
        vet: impl AsyncFn(usize, &mut Outcome) -> Result<()>,
        work: impl AsyncFn(usize, &mut Outcome) -> Result<()>,
    ) -> Vec<Outcome> {
        let mut waves = BTreeMap::new();
        route.stacks.iter().for_each(|&stack| *waves.entry(self.estate.graph.wave(stack)).or_default() += 1);
        let waves: Vec<(usize, usize)> = waves.into_iter().collect();
        self.sink.emit(Event::Pass { verb: route.verb, waves: &waves, quiet: route.quiet });

        let barrier = matches!(route.order, Order::Waves | Order::Reverse) && !self.options.eager;
        let keep_going = self.options.keep_going || route.quiet || route.order == Order::Any;
        let mut schedule = Schedule::new(self.tasks(&route), Policy { jobs: self.options.jobs, barrier, keep_going });
        let (mut running, mut outcomes) = (FuturesUnordered::new(), BTreeMap::new());
        let mut record = |schedule: &mut Schedule, stack: usize, outcome: Outcome| {
            self.sink.emit(Event::Finished(&outcome));
            schedule.finish(stack, outcome.status.is_success());
            if outcome.error.as_ref().is_some_and(|error| matches!(error.kind, Kind::Mock | Kind::Declined))
                && route.order != Order::Any
                && !route.quiet
            {
                schedule.halt();
            }
            outcomes.insert(stack, outcome);
        };
        loop {
            if self.host.processes.stop_reason().is_some() {
                schedule.halt();
            }
            match schedule.next() {
                Step::OpenWave(_, stacks) => {
                    let number = stacks.first().map_or(0, |&stack| self.estate.graph.wave(stack));
                    self.sink.emit(Event::Wave { number, stacks: stacks.len() });
                    for (stack, outcome) in self.vet_all(stacks, &vet).await {
                        record(&mut schedule, stack, outcome);
                    }
                }
                Step::Start(stack) => running.push(self.attend(stack, &work)),
                Step::Wait => {
                    if let Some((stack, outcome)) = running.next().await {
                        record(&mut schedule, stack, outcome);
                    }
                }
                Step::Done => break,
            }
        }
        for (stack, cause) in schedule.unstarted() {
            let reason = match cause {
                Some(upstream) => format!("`{}` {}", self.label(upstream), verdict(outcomes[&upstream].status)),
                None => "the run stopped first".into(),
            };
            outcomes.insert(stack, self.skipped(stack, reason));
        }
        self.sink.emit(Event::PassEnded);
        self.in_order(outcomes, route.order)
    }

    /// The stacks that `vet` stops.
    pub(super) async fn vet_all(
        &self,
        stacks: impl IntoIterator<Item = usize>,
        vet: impl AsyncFn(usize, &mut Outcome) -> Result<()>,
    ) -> BTreeMap<usize, Outcome> {
        let vetted = self.for_each(stacks, async |stack| {
            let mut outcome = self.blank_outcome(stack);
            let error = vet(stack, &mut outcome).await.err()?;
            outcome.fail(error);
            Some((stack, outcome))
        });
        vetted.await.into_iter().flatten().collect()
    }

    async fn attend(&self, stack: usize, work: &impl AsyncFn(usize, &mut Outcome) -> Result<()>) -> (usize, Outcome) {
        let (mut outcome, started) = (self.blank_outcome(stack), Instant::now());
        self.sink.emit(Event::Started { label: &outcome.label });
        let log = self.log_of(&outcome.id);
        let _until_the_error_is_in = log.hold();
        if let Err(error) = Box::pin(work(stack, &mut outcome)).await {
            log.record(&format!("orch: error: {}", error.message));
            outcome.fail(error);
        }
        outcome.log =
            self.logged.borrow().contains(&stack).then(|| self.layout().shown(&self.layout().log(&outcome.id)));
        outcome.duration = started.elapsed();
        (stack, outcome)
    }

    pub(super) fn skipped(&self, stack: usize, reason: String) -> Outcome {
        Outcome { status: Status::Skipped, reason: Some(reason), ..self.blank_outcome(stack) }
    }

    /// The outcomes of a run that `stopped` kept from starting.
    pub(super) fn stopped_early(&self, mut stopped: BTreeMap<usize, Outcome>, order: Order) -> Vec<Outcome> {
        for &stack in &self.targets {
            stopped.entry(stack).or_insert_with(|| self.skipped(stack, "nothing was started".into()));
        }
        self.in_order(stopped, order)
    }

    fn in_order(&self, outcomes: BTreeMap<usize, Outcome>, order: Order) -> Vec<Outcome> {
        let situated = |(stack, outcome): (usize, Outcome)| Outcome {
            needs: self
                .estate
                .graph
                .upstreams(stack)
                .into_iter()
                .map(|upstream| self.unit(upstream).id.clone())
                .collect(),
            source: self.unit(stack).source.shown(&self.layout().root),
            ..outcome
        };
        let mut outcomes: Vec<Outcome> = outcomes.into_iter().map(situated).collect();
        outcomes.sort_by_key(|outcome| if order == Order::Reverse { usize::MAX - outcome.wave } else { outcome.wave });
        outcomes
    }
}

fn verdict(status: Status) -> &'static str {
    match status {
        Status::Refused => "was refused",
        Status::Interrupted => "was interrupted",
        _ => "failed",
    }
}

/// For routes that have no barrier, or nothing to check at one.
pub async fn unvetted(_: usize, _: &mut Outcome) -> Result<(), Error> {
    Ok(())
}
