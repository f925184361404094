//! `unlock`: releases a state lock, on request and never otherwise.

use super::Session;
use super::driver::Pass;
use super::place::Place;
use crate::diagnostic::{Kind, Result};
use crate::engine::Reader;
use crate::engine::locks::Holder;

impl Session {
    /// Returns what was done. `expected` is the lock that the user means.
    pub async fn unlock(&self, stack: usize, expected: Option<&str>) -> Result<String> {
        let (label, place) = (self.label(stack), self.real_place(&Pass::default(), stack).await?);
        let Some((reader, holder)) = self.find_lock(&place).await? else {
            return Ok(format!("The state of `{label}` is not locked."));
        };
        self.log.note(&format!("{} is locked: {holder}", reader.backend.address()));
        let has_changed = |now: &Holder| {
            let error = Kind::Refused.error(format!("the lock is not the one that you mean: it is {now}"));
            error.remedy(format!("if that run is dead too, run `{}` again", place.site.unit.id.command("unlock")))
        };
        if expected.is_some_and(|id| id != holder.id) {
            return Err(has_changed(&holder));
        }
        // The system releases a local lock the moment that its holder ends.
        let live =
            holder.live_process(&reader.backend, &place.site.engine.binary.path).map(|pid| format!("process {pid}"));
        if let Some(process) = live.or_else(|| (reader.backend.kind == "local").then(|| "a process".into())) {
            let error = Kind::Refused.error(format!("{process} on this machine is still working on this state"));
            return Err(error.remedy("let it finish, or interrupt it once: it then saves its state and unlocks"));
        }
        self.require_consent(&format!("add `--yes --id {}`", holder.id))?;
        if !self.options.yes {
            self.ask(&[], "If that run is still going, unlocking lets two write the state at once. Unlock?").await?;
        }
        // Most engines send no ID to an http backend, which would then release anyone's lock. So each try looks first.
        let release = async || match reader.without_retries().lock_holder().await? {
            None => Ok(false),
            Some(now) if now.id != holder.id => Err(has_changed(&now)),
            Some(_) => reader.force_unlock(&holder.id).await.map(|()| true),
        };
        if !place.site.engine.patiently(release).await? {
            return Ok(format!("The state of `{label}` is no longer locked."));
        }
        if reader.lock_holder().await?.is_some_and(|now| now.id == holder.id) {
            let error = Kind::Locked.error("the backend accepted the request, but the state is still locked");
            return Err(error.remedy("check `unlock_address` and `unlock_method` in `backend`, then run this again"));
        }
        Ok(format!("Unlocked the state of `{label}`."))
    }

    /// Looks at the address that the stack had before as well, where a move may have broken off.
    pub(super) async fn find_lock(&self, place: &Place) -> Result<Option<(Reader, Holder)>> {
        let current = self.reader(place).await?;
        let former = self.former_backends(place).iter().map(|backend| current.at(backend)).collect::<Vec<_>>();
        let mut failure = None;
        for reader in [current].into_iter().chain(former) {
            match reader.lock_holder().await {
                Ok(Some(holder)) => return Ok(Some((reader, holder))),
                Ok(None) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }
}
