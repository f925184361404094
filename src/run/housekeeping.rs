//! `clean` and `prune`, which need no valid project.

use std::time::Duration;

use crate::diagnostic::{Kind, Result};
use crate::engine::store::{Pruned, Store};
use crate::engine::{rescue, try_claim};
use crate::event::Log;
use crate::files;
use crate::id::StackId;
use crate::layout::Layout;
use crate::process::Processes;

/// Deletes `.orch/`. Returns the stacks whose unsaved state was rescued from it first.
pub fn clean(layout: &Layout) -> Result<Vec<StackId>> {
    let mut rescued = rescue::sweep_all(layout)?;
    let stacks_under = |kind: &str| {
        let dirs = files::list(&layout.disposable().join(kind)).into_iter().flat_map(|env| files::list(&env));
        dirs.map(|dir| (StackId::from_flat_name(files::name(&dir), files::name(files::parent(&dir))), dir))
            .collect::<Vec<_>>()
    };
    let (work, builds) = (stacks_under("work"), stacks_under("build"));
    let claim = |id: &StackId| {
        try_claim(layout, id)?.ok_or_else(|| {
            Kind::Refused.error(format!("another run is working on `{id}`")).remedy("run this again when it has ended")
        })
    };
    work.iter().try_for_each(|(id, _)| claim(id).map(drop))?;
    for (id, dir) in work.into_iter().chain(builds) {
        let _claim = claim(&id)?;
        if rescue::search_in(layout, &id, &dir)? {
            rescued.push(id);
        }
        files::remove(&dir)?;
    }
    files::remove(&layout.disposable()).map(|()| rescued)
}

pub async fn prune(unused_for: Duration, dry_run: bool, log: &Log) -> Result<Pruned> {
    let store = Store::locate()?;
    let _mutex = Processes::new(1, None)
        .lock_file(&store.mutex(), log, "an orch process that is filling the provider store")
        .await?;
    store.prune(unused_for, dry_run)
}
