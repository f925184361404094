//! Initialises the work directories of later waves while earlier ones run.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::StreamExt;
use tokio::sync::Mutex;

use super::Session;
use super::driver::Pass;
use super::hooks::Hook;
use super::job::Job;
use super::place::Placement;
use super::values::Mocks;
use crate::diagnostic::Result;
use crate::engine;
use crate::graph::Selection;

#[derive(Default)]
pub struct Warmup {
    /// Every stack that has been taken up, by the warm-up or by the run. Its lock is held while it warms.
    taken: RefCell<HashMap<usize, Rc<Mutex<()>>>>,
    is_over: Cell<bool>,
}

impl Warmup {
    /// Takes a stack over for the run itself.
    pub async fn hand_over(&self, stack: usize) {
        let warming = Rc::clone(self.taken.borrow_mut().entry(stack).or_default());
        drop(warming.lock().await);
    }

    pub fn end(&self) {
        self.is_over.set(true);
    }
}

impl Session {
    /// Takes half of `-j` at most. A failure is left for the stack to meet in its turn.
    pub(super) async fn warm_up(&self, warmup: &Warmup, stacks: &Selection) {
        let room = self.options.jobs / 2;
        let mut later = self.estate.in_wave_order(stacks);
        let first_wave = later.first().map(|&stack| self.estate.graph.wave(stack));
        later.retain(|&stack| room > 0 && Some(self.estate.graph.wave(stack)) > first_wave);
        let offline = self.offline_pass();
        let warm = async |stack: usize| {
            let id = &self.unit(stack).id;
            let is_wanted = !warmup.is_over.get() && !warmup.taken.borrow().contains_key(&stack);
            if !is_wanted || engine::was_initialised(&self.layout().work(id)) {
                return;
            }
            let warming = Rc::clone(warmup.taken.borrow_mut().entry(stack).or_default());
            let _held = warming.lock().await;
            let _ = Box::pin(self.initialise_early(&offline, stack)).await;
        };
        futures_util::stream::iter(later).for_each_concurrent(room, &warm).await;
    }

    /// Only where nothing that `init` sees waits on an upstream or on a hook.
    async fn initialise_early(&self, offline: &Pass, stack: usize) -> Result<()> {
        self.unit(stack).refuse_partial()?;
        let Placement::Placed(place) = self.placement(offline, stack).await? else { return Ok(()) };
        let draft = self.generated_files(offline, stack, Mocks::Withheld).await?;
        if !draft.unwritable.is_empty() || !draft.generated_from.is_empty() {
            return Ok(());
        }
        let job = Job::open_in(self, offline, stack, Some(place), &draft).await?;
        if job.has_hook(Hook::BeforePlan) { Ok(()) } else { job.init().await }
    }
}
