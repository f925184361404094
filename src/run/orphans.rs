//! Stacks that have left the project while their state still has resources.

use std::rc::Rc;

use super::Session;
use super::driver::Pass;
use super::place::{Place, Placement};
use crate::config::{Address, ModuleSource, Overrides, Unit};
use crate::diagnostic::{Error, Kind, Result, counted};
use crate::engine::Reader;
use crate::id::StackId;

pub struct Orphan {
    pub id: StackId,
    pub address: Address,
    pub resources: Result<usize>,
}

impl Orphan {
    pub fn worded(&self) -> String {
        match &self.resources {
            Ok(count) => format!(
                "`{}` is no longer in the project, but {} still holds {}",
                self.id,
                self.address,
                counted(*count, "resource")
            ),
            Err(error) => format!(
                "`{}` is no longer in the project, and {} cannot be checked: {}",
                self.id, self.address, error.message
            ),
        }
    }

    pub fn remedy(&self) -> String {
        let StackId { name, env } = &self.id;
        format!(
            "if it was renamed, `orch mv {name} NEW -e {env}`; to destroy it, put it back and run `{}`; \
             to leave it be, `orch orphans --forget {name} -e {env}`",
            self.id.command("down")
        )
    }
}

impl Session {
    /// The stacks on record that the chosen envs lack, and those of envs that no longer exist.
    fn removed_stacks(&self) -> Vec<StackId> {
        let is_looked_at =
            |id: &StackId| self.estate.is_chosen_env(&id.env) || self.estate.project.env_key(&id.env).is_none();
        self.ledger
            .borrow()
            .stacks()
            .into_iter()
            .filter(|id| is_looked_at(id) && self.estate.find(id).is_none())
            .collect()
    }

    /// A reader for a removed stack's recorded address, with the credentials that its env gives to any stack.
    pub(super) async fn removed_reader(&self, id: &StackId) -> Result<Reader> {
        let recorded = self.ledger.borrow().backends(id).next().cloned();
        let place = self.removed_place(id).await?;
        let backend = recorded.map_or_else(|| place.backend.clone(), |recorded| recorded.reached_like(&place.backend));
        Ok(self.reader(&place).await?.at(&backend))
    }

    async fn removed_place(&self, id: &StackId) -> Result<Rc<Place>> {
        let site = self.site_of(Rc::new(self.estate.removed_unit(id)?)).await?;
        match self.place_site(&Pass::default(), site, &Overrides::default()).await? {
            Placement::Placed(place) => Ok(place),
            Placement::Unplaced(_) => Err(Kind::Unreadable.error("its backend needs an output that has no value")),
        }
    }

    /// Whether a stack of the project has taken over the address.
    async fn is_inherited(&self, address: &Address) -> bool {
        let pass = Pass { skips_commands: true, ..Pass::over(&self.estate.chosen()) };
        // No module is downloaded just to see its own backend.
        let is_at_hand =
            |unit: &Unit| !matches!(unit.source, ModuleSource::Remote(_)) || unit.settings.get("backend").is_some();
        for &stack in pass.members.iter().filter(|&&stack| is_at_hand(self.unit(stack))) {
            if let Ok(Placement::Placed(place)) = self.placement(&pass, stack).await
                && place.backend.address() == *address
            {
                return true;
            }
        }
        false
    }

    pub async fn orphans(&self) -> Vec<Orphan> {
        let checked = self.for_each(self.removed_stacks(), async |id| {
            let address = self.ledger.borrow().backends(&id).next()?.address();
            let reading = async { self.read_elsewhere(&self.removed_reader(&id).await?, 1).await };
            let resources = reading.await.map(|state| state.resources);
            (!matches!(resources, Ok(0)) && !self.is_inherited(&address).await).then_some(Orphan {
                id,
                address,
                resources,
            })
        });
        checked.await.into_iter().flatten().collect()
    }

    /// An orphan may be a stack of this run under its old name, or may still depend on one.
    pub(super) async fn warn_of_orphans(&self) -> Vec<String> {
        if self.host.processes.stop_reason().is_some() {
            return Vec::new();
        }
        let orphans = self.orphans().await;
        orphans
            .iter()
            .for_each(|orphan| self.log.warn(&format!("orphaned state: {}\n{}", orphan.worded(), orphan.remedy())));
        orphans.iter().map(|orphan| self.estate.label(&orphan.id)).collect()
    }

    /// Drops a removed stack from the record. Its state stays where it is.
    pub async fn forget_orphan(&self, id: &StackId) -> Result<()> {
        let known = self.ledger.borrow().stacks();
        if self.estate.find(id).is_some() || !known.contains(id) {
            let error: Error = Kind::Usage.error(format!("`{id}` is not a removed stack"));
            return Err(error
                .remedy("`orch orphans` lists them")
                .suggest(&id.name, self.removed_stacks().iter().map(|id| id.name.to_string())));
        }
        self.amend_ledger(|ledger| ledger.forget(id)).await?;
        self.forget_state(id)
    }

    /// Drops the removed stacks that left nothing behind.
    pub(super) async fn forget_empty_orphans(&self) -> Result<()> {
        let orphans = self.orphans().await;
        let mut gone = self.removed_stacks();
        gone.retain(|id| orphans.iter().all(|orphan| orphan.id != *id));
        self.amend_ledger(|ledger| gone.iter().for_each(|id| ledger.forget(id))).await
    }
}
