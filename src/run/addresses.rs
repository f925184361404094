//! Keeps a stack from leaving its state behind when its address changes.

use std::rc::Rc;

use super::Session;
use super::ledger::Ledger;
use super::place::Place;
use super::states::backoff;
use crate::config::{Backend, ModuleSource, Unit, shared_state_error};
use crate::diagnostic::{Kind, Result, counted, listed};
use crate::engine::{Reader, State};
use crate::files;
use crate::graph::Selection;

impl Session {
    /// The addresses on record for a stack that are not the one it has now.
    pub(super) fn former_backends(&self, place: &Place) -> Vec<Backend> {
        let ledger = self.ledger.borrow();
        let former =
            ledger.backends(&place.site.unit.id).filter(|recorded| recorded.address() != place.backend.address());
        former.map(|recorded| recorded.clone().reached_like(&place.backend)).collect()
    }

    /// Reads a state that no stack points at. A remote one that seems not to exist is read again.
    pub(super) async fn read_elsewhere(&self, reader: &Reader, retries: u32) -> Result<State> {
        let reader = reader.without_retries();
        let mut read = reader.read().await;
        for retry in 1..=retries.min(2) {
            if reader.backend.kind == "local" || read.as_ref().is_ok_and(|state| !state.mark.lineage.is_empty()) {
                break;
            }
            self.host.processes.sleep(backoff(retry)).await?;
            read = reader.read().await;
        }
        read
    }

    pub(super) async fn guard_address(&self, stack: usize, place: &Place) -> Result<()> {
        let unit = self.unit(stack);
        if unit.external {
            return Ok(());
        }
        self.guard_shared_address(stack, place)?;
        if self.options.accept_state.contains(&stack) {
            return Ok(());
        }
        let (new, flag) = (place.backend.address(), format!("`--accept-state {}`", self.label(stack)));
        for former in self.former_backends(place).into_iter().chain(self.ignored_state(place)) {
            let reader = self.reader(place).await?;
            let old = self.read_elsewhere(&reader.at(&former), unit.output_retries).await.map_err(|error| {
                let error = error.during(format!(
                    "the address of `{}` has changed, and the old one cannot be checked",
                    unit.id.name
                ));
                if error.kind == Kind::Interrupted {
                    error
                } else {
                    error.remedy(format!("if nothing is left there, add {flag}"))
                }
            })?;
            if old.resources == 0 {
                continue;
            }
            // Someone may have copied it over by hand.
            let is_on_record =
                self.ledger.borrow().backends(&unit.id).any(|recorded| recorded.address() == former.address());
            let current = reader.read().await?.mark;
            if is_on_record && current.lineage == old.mark.lineage && current.serial >= old.mark.serial {
                continue;
            }
            let left = format!("{} still holds {}", former.address(), counted(old.resources, "resource"));
            let error =
                Kind::MovedState.error(format!("the state of `{}` is now to be at {new}, but {left}", unit.id.name));
            return Err(error.remedy(format!(
                "move the state with `{}`, or undo the change; to leave it behind, add {flag}",
                unit.id.command("mv")
            )));
        }
        Ok(())
    }

    /// A `terraform.tfstate` in the source directory that is not the stack's state.
    pub(super) fn ignored_state(&self, place: &Place) -> Option<Backend> {
        let unit = &place.site.unit;
        let ModuleSource::Local(dir) = &unit.source else { return None };
        let settings = [("path".to_owned(), "terraform.tfstate".into())].into();
        let beside = Backend::new("local", settings, "default".into(), dir, &unit.id, self.layout()).ok()?;
        let is_someones = || {
            let ledger = self.ledger.borrow();
            ledger.stacks().iter().any(|id| ledger.backends(id).any(|recorded| recorded.address() == beside.address()))
        };
        let is_ignored =
            dir.join("terraform.tfstate").is_file() && beside.address() != place.backend.address() && !is_someones();
        is_ignored.then_some(beside)
    }

    /// Loading checks most addresses. This catches those that took a command or an output to work out.
    fn guard_shared_address(&self, stack: usize, place: &Place) -> Result<()> {
        let (id, address) = (&self.unit(stack).id, place.backend.address());
        let mut owners = self.owners.borrow_mut();
        let owners = owners.get_or_insert_with(|| {
            let ledger = self.ledger.borrow();
            let elsewhere = ledger.stacks().into_iter().filter(|other| {
                self.estate.project.env_key(&other.env).is_some() && !self.estate.is_chosen_env(&other.env)
            });
            let elsewhere = elsewhere.filter(|other| {
                !ledger.is_committed(other) && self.estate.project.declaration_of(&other.name).is_some()
            });
            elsewhere.filter_map(|other| Some((ledger.backends(&other).next()?.address(), other.clone()))).collect()
        });
        match owners.entry(address.clone()).or_insert_with(|| id.clone()) {
            owner if owner == id => Ok(()),
            owner => Err(shared_state_error(owner, id, &address)),
        }
    }

    /// Changes the ledger on disk, where another run may have changed it since this one began.
    pub(super) async fn amend_ledger(&self, amend: impl Fn(&mut Ledger)) -> Result<()> {
        let mut amended = self.ledger.borrow().clone();
        amend(&mut amended);
        if amended == *self.ledger.borrow() {
            return Ok(());
        }
        files::create_ignored_dir(&self.layout().disposable())?;
        let _lock = self
            .host
            .processes
            .lock_file(
                &self.layout().disposable().join("locks/stacks.lock"),
                &self.log,
                "another orch run that is writing stacks.lock",
            )
            .await?;
        let before = Ledger::read(self.layout())?;
        let mut amended = before.clone();
        amend(&mut amended);
        amended.write(&before, self.layout())?;
        self.ledger.replace(amended);
        Ok(())
    }

    /// Records addresses that have passed the guard, and the revisions of those stacks' sources.
    pub(super) async fn record_addresses(&self, places: &[Rc<Place>]) -> Result<()> {
        let is_portable =
            |place: &Place| place.is_portable && self.estate.project.is_fixed_env(&place.site.unit.id.env);
        let is_recorded = |place: &Place| {
            let (ledger, id) = (self.ledger.borrow(), &place.site.unit.id);
            let is_pinned = place
                .site
                .revision
                .as_ref()
                .is_none_or(|(package, revision)| ledger.revision(package).as_ref() == Some(revision));
            ledger.backends(id).eq([&place.record]) && ledger.is_committed(id) == is_portable(place) && is_pinned
        };
        if places.iter().all(|place| is_recorded(place)) {
            return Ok(());
        }
        self.amend_ledger(|ledger| {
            for place in places {
                ledger.record(&place.site.unit.id, &place.record, is_portable(place));
                place.site.revision.iter().for_each(|(package, revision)| ledger.pin(package, revision));
            }
        })
        .await
    }

    /// Says, or with `--locked` fails, where `stacks.lock` lacks an entry that it could have.
    pub(super) fn check_recorded(&self, stacks: &Selection) -> Result<()> {
        let ledger = self.ledger.borrow();
        let is_unpinned = |unit: &Unit| match &unit.source {
            ModuleSource::Remote(source) => ledger.revision(&source.package()).is_none(),
            _ => false,
        };
        let lacks_entry = |stack: &usize| {
            let unit = self.unit(*stack);
            is_unpinned(unit) || ledger.backends(&unit.id).next().is_none() && self.estate.has_portable_address(unit)
        };
        let lacking: Vec<String> = stacks.iter().copied().filter(lacks_entry).map(|stack| self.label(stack)).collect();
        let message = match lacking.len() {
            0 => return Ok(()),
            1..=4 => format!("stacks.lock has no entry for {}", listed(&lacking)),
            count => format!("stacks.lock has no entry for {count} stacks"),
        };
        // `orch lock` cannot record a stack before the upstreams that lead to its state are applied.
        let mut units = stacks.iter().copied().filter(lacks_entry).map(|stack| self.unit(stack));
        if self.options.locked && units.any(|unit| is_unpinned(unit) || !unit.is_reached_by_outputs()) {
            return Err(Kind::Config.error(message).remedy("run `orch lock`, and commit stacks.lock"));
        }
        self.log.warn(&format!("{message}; `orch up` or `orch lock` writes it"));
        Ok(())
    }
}
