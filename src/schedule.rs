//! Decides what may start. It is told what finished, and has no I/O and no clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

pub struct Task {
    /// The tasks that must succeed first. Each is in an earlier wave.
    pub needs: Vec<usize>,
    pub wave: usize,
    /// A task that is not selected never starts, but order and failure pass through it.
    pub selected: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub jobs: usize,
    /// Start a wave only when the one before it has ended.
    pub barrier: bool,
    pub keep_going: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// These tasks are next, and nothing is running: the moment to vet them together.
    OpenWave(usize, Vec<usize>),
    Start(usize),
    Wait,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting { unmet: usize },
    Ready,
    Running,
    Ended,
    Blocked { by: usize },
}

pub struct Schedule {
    tasks: Vec<Task>,
    policy: Policy,
    states: Vec<State>,
    dependents: Vec<Vec<usize>>,
    /// The length of the longest chain that waits on each task. The longest starts first.
    heights: Vec<usize>,
    unopened: BTreeMap<usize, Vec<usize>>,
    startable: BinaryHeap<(usize, Reverse<usize>)>,
    running: usize,
    halted: bool,
}

impl Schedule {
    pub fn new(tasks: Vec<Task>, policy: Policy) -> Schedule {
        let mut dependents = vec![Vec::new(); tasks.len()];
        let mut heights = vec![0; tasks.len()];
        let mut latest_first: Vec<usize> = (0..tasks.len()).collect();
        latest_first.sort_by_key(|&task| Reverse(tasks[task].wave));
        for task in latest_first {
            for &need in &tasks[task].needs {
                dependents[need].push(task);
                heights[need] = heights[need].max(heights[task] + usize::from(tasks[task].selected));
            }
        }
        let states = tasks.iter().map(|task| State::Waiting { unmet: task.needs.len() }).collect();
        let roots = (0..tasks.len()).filter(|&task| tasks[task].needs.is_empty()).collect();
        let (unopened, startable) = (BTreeMap::new(), BinaryHeap::new());
        let mut schedule =
            Schedule { tasks, policy, states, dependents, heights, unopened, startable, running: 0, halted: false };
        schedule.release(roots);
        schedule
    }

    pub fn next(&mut self) -> Step {
        while !self.halted && self.running < self.policy.jobs {
            let Some((_, Reverse(task))) = self.startable.pop() else { break };
            if self.states[task] == State::Ready {
                self.states[task] = State::Running;
                self.running += 1;
                return Step::Start(task);
            }
        }
        if self.running > 0 {
            return Step::Wait;
        }
        match self.unopened.pop_first() {
            Some((wave, mut tasks)) if !self.halted => {
                tasks.retain(|&task| self.states[task] == State::Ready);
                self.startable.extend(tasks.iter().map(|&task| (self.heights[task], Reverse(task))));
                Step::OpenWave(wave, tasks)
            }
            _ => Step::Done,
        }
    }

    /// Ends a task. One that has not started may fail too.
    pub fn finish(&mut self, task: usize, succeeded: bool) {
        self.running -= usize::from(self.states[task] == State::Running);
        self.states[task] = State::Ended;
        if succeeded {
            let released = self.satisfy(task);
            return self.release(released);
        }
        self.halted |= !self.policy.keep_going;
        let mut downstream = self.dependents[task].clone();
        while let Some(dependent) = downstream.pop() {
            if matches!(self.states[dependent], State::Waiting { .. }) {
                self.states[dependent] = State::Blocked { by: task };
                downstream.extend(&self.dependents[dependent]);
            }
        }
    }

    /// Starts nothing more.
    pub fn halt(&mut self) {
        self.halted = true;
    }

    /// The selected tasks that never started, each with the failed upstream that blocked it, if one did.
    pub fn unstarted(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        let selected = self.states.iter().enumerate().filter(|(task, _)| self.tasks[*task].selected);
        selected.filter_map(|(task, state)| match state {
            State::Blocked { by } => Some((task, Some(*by))),
            State::Waiting { .. } | State::Ready => Some((task, None)),
            State::Running | State::Ended => None,
        })
    }

    /// Returns the dependents that now need nothing more.
    fn satisfy(&mut self, task: usize) -> Vec<usize> {
        let is_released = |dependent: &usize| match &mut self.states[*dependent] {
            State::Waiting { unmet } => {
                *unmet -= 1;
                *unmet == 0
            }
            _ => false,
        };
        self.dependents[task].iter().copied().filter(is_released).collect()
    }

    fn release(&mut self, mut tasks: Vec<usize>) {
        while let Some(task) = tasks.pop() {
            if !self.tasks[task].selected {
                self.states[task] = State::Ended;
                tasks.extend(self.satisfy(task));
                continue;
            }
            self.states[task] = State::Ready;
            if self.policy.barrier {
                self.unopened.entry(self.tasks[task].wave).or_default().push(task);
            } else {
                self.startable.push((self.heights[task], Reverse(task)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{Policy, Schedule, Step, Task};

    /// A random graph, with each task's upstreams near and far.
    fn random_tasks(rng: &mut fastrand::Rng) -> (Vec<Task>, Vec<BTreeSet<usize>>) {
        let (mut tasks, mut ancestors): (Vec<Task>, Vec<BTreeSet<usize>>) = (Vec::new(), Vec::new());
        for task in 0..rng.usize(1..40) {
            let needs: Vec<usize> = (0..task).filter(|_| rng.usize(0..task + 1) < 2).collect();
            ancestors.push(needs.iter().flat_map(|&need| ancestors[need].iter().copied().chain([need])).collect());
            let wave = needs.iter().map(|&need| tasks[need].wave).max().unwrap_or(0) + 1;
            tasks.push(Task { needs, wave, selected: rng.u8(0..10) > 0 });
        }
        (tasks, ancestors)
    }

    #[test]
    fn no_task_starts_before_its_upstreams_and_the_job_limit_holds() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (tasks, ancestors) = random_tasks(&mut rng);
            let selected: BTreeSet<usize> = (0..tasks.len()).filter(|&task| tasks[task].selected).collect();
            let waves: Vec<usize> = tasks.iter().map(|task| task.wave).collect();
            let policy = Policy { jobs: rng.usize(1..6), barrier: rng.bool(), keep_going: rng.bool() };
            let mut schedule = Schedule::new(tasks, policy);
            let (mut running, mut succeeded, mut failed) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
            let is_blocked = |task: usize, failed: &BTreeSet<usize>| !ancestors[task].is_disjoint(failed);

            loop {
                match schedule.next() {
                    Step::Start(task) => {
                        assert!(selected.contains(&task) && !succeeded.contains(&task), "seed {seed}");
                        assert!(
                            ancestors[task].intersection(&selected).all(|up| succeeded.contains(up)),
                            "seed {seed}"
                        );
                        assert!(policy.keep_going || failed.is_empty(), "seed {seed}");
                        let has_ended = |other: &usize| {
                            succeeded.contains(other) || failed.contains(other) || is_blocked(*other, &failed)
                        };
                        let earlier_waves_ended =
                            selected.iter().filter(|other| waves[**other] < waves[task]).all(has_ended);
                        assert!(!policy.barrier || earlier_waves_ended, "seed {seed}");
                        running.push(task);
                        assert!(running.len() <= policy.jobs, "seed {seed}");
                    }
                    Step::OpenWave(..) => assert!(running.is_empty(), "seed {seed}"),
                    Step::Wait => {
                        let task = running.swap_remove(rng.usize(0..running.len()));
                        let ok = rng.u8(0..12) > 0;
                        if ok { &mut succeeded } else { &mut failed }.insert(task);
                        schedule.finish(task, ok);
                    }
                    Step::Done => break,
                }
            }
            assert!(running.is_empty(), "seed {seed}");
            assert_eq!(succeeded.len() + failed.len() + schedule.unstarted().count(), selected.len(), "seed {seed}");
            for (task, cause) in schedule.unstarted() {
                assert_eq!(cause.is_some(), is_blocked(task, &failed), "seed {seed}");
                assert!(cause.is_some() || !policy.keep_going && !failed.is_empty(), "seed {seed}");
            }
        }
    }
}
