//! After an apply, reads the state back until it is the one that the engine wrote.

use std::collections::BTreeSet;

use super::job::Job;
use super::states::backoff;
use crate::change::{Action, Change};
use crate::diagnostic::{Kind, Result};
use crate::engine::{Plan, PlannedOutput, Reported, State};
use crate::value::Value;

/// An output in which `state` differs from what the engine planned or reported.
pub fn disagreement(state: &State, plan: &Plan, reported: Option<&Reported>) -> Option<String> {
    let stored = |name: &str| state.outputs.get(name).map_or(&Value::Null, |output| output.expose());
    let planned = plan
        .outputs
        .iter()
        .map(|(name, output)| (name, output.value.as_ref().map_or(&Value::Null, |value| value.expose())));
    let said = reported.into_iter().flatten().map(|(name, value)| (name, value.as_ref().unwrap_or(&Value::UNKNOWN)));
    let differing = planned.chain(said).find(|(name, expected)| !expected.admits(stored(name))).map(|(name, _)| name);
    let missing = || reported?.keys().find(|name| !state.outputs.contains_key(*name));
    let unreported =
        || state.outputs.keys().find(|name| reported.is_some_and(|reported| !reported.contains_key(*name)));
    differing.or_else(missing).or_else(unreported).cloned()
}

/// An update, or the repair of drift, may end in the very state that it began with. Nothing else can.
fn must_change_state(plan: &Plan) -> bool {
    let drifted: BTreeSet<&str> = plan.drift.iter().map(|change| change.address.as_str()).collect();
    let is_unverifiable = |output: &PlannedOutput| {
        output.changes
            && output.value.as_ref().is_some_and(|value| value.is_sensitive() && value.expose().has_unknown())
    };
    // The engine's own resource type has no provider to disregard an update.
    let may_leave_no_trace = |change: &Change| {
        drifted.contains(change.address.as_str())
            || change.action == Action::Update && !change.address.contains("terraform_data.")
    };
    !plan.changes.iter().all(may_leave_no_trace) || plan.outputs.values().any(is_unverifiable)
}

impl Job<'_> {
    pub async fn read_back(&self, plan: &Plan, reported: Option<&Reported>) -> Result<State> {
        let (session, place, unit) = (self.session, self.place(), &self.site.unit);
        let before = plan.basis.as_ref().map(|state| state.mark.clone()).unwrap_or_default();
        self.site.engine.log.status("reading its outputs back");
        let mut retry = 0;
        loop {
            let is_last = retry >= unit.output_retries;
            let read = async { session.reader(place).await?.urgently().read().await }.await;
            let fault = match &read {
                Err(error) => error.message.clone(),
                Ok(state) if state.mark.lineage.is_empty() => "it reads as empty".into(),
                Ok(state) if !before.lineage.is_empty() && state.mark.lineage != before.lineage => "it has another lineage".into(),
                Ok(state) => match disagreement(state, plan, reported) {
                    Some(name) => format!("the output `{name}` is not what the engine wrote"),
                    None if state.mark.serial > before.serial => break read,
                    None if state.mark.serial == before.serial && !must_change_state(plan) && (is_last || place.backend.kind == "local") => break read,
                    None => format!("it is still at serial {}", state.mark.serial),
                },
            };
            if is_last {
                self.distrust_old_state(plan)?;
                let error = Kind::ReadBack.error(format!("`{}` was applied, but the backend does not serve its new state: {fault}", unit.id.name));
                let detail = read.err().and_then(|error| error.detail.clone()).unwrap_or_default();
                return Err(error.detail(detail).remedy("check the backend for a cache or replica that lags, then run this again; `output_retries` waits longer"));
            }
            retry += 1;
            if retry == 1 && (read.is_err() || must_change_state(plan)) {
                self.site.engine.log.note(&format!("the backend does not serve the new state yet ({fault}); reading it again"));
            }
            session.host.processes.sleep(backoff(retry)).await.inspect_err(|_| drop(self.distrust_old_state(plan)))?;
        }
        .and_then(|state| session.remember_state(&unit.id, place, &state).map(|()| state))
    }

    /// Notes that a newer state exists, so that a later run does not take the old one for the truth.
    fn distrust_old_state(&self, plan: &Plan) -> Result<()> {
        let before = plan.basis.as_ref().map(|state| state.mark.clone()).unwrap_or_default();
        if must_change_state(plan) || plan.changes.is_empty() || !plan.changed_outputs().is_empty() {
            self.session.expect_state_after(&self.site.unit.id, self.place(), before)?;
        }
        Ok(())
    }
}
