//! `doctor`: looks at everything that a run depends on.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Session;
use super::driver::Pass;
use super::place::Placement;
use crate::diagnostic::{Error, Kind, Result, counted};
use crate::engine::store::Store;
use crate::process::memory;
use crate::{engine, files};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    pub health: Health,
    pub message: String,
    pub remedy: Option<String>,
}

fn finding(subject: &str, checked: Result<String>) -> Finding {
    let (health, message, remedy) = match checked {
        Ok(message) => (Health::Ok, message, None),
        Err(error) => {
            let cause =
                error.detail.as_deref().map(|detail| detail.split_whitespace().take(60).collect::<Vec<_>>().join(" "));
            let remedy = error
                .remedy
                .clone()
                .unwrap_or_else(|| "mend what the message names, then run `orch doctor` again".into());
            let remedy = remedy.replace("; `orch doctor` tries each backend", "");
            (
                Health::Problem,
                cause.map_or_else(|| error.message.clone(), |cause| format!("{} ({cause})", error.message)),
                Some(remedy),
            )
        }
    };
    Finding { subject: subject.into(), health, message, remedy }
}

fn warning(subject: &str, message: String, remedy: &str) -> Finding {
    Finding { subject: subject.into(), health: Health::Warning, message, remedy: Some(remedy.into()) }
}

impl Session {
    pub async fn examine(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for engine in self.targets.iter().map(|&stack| &self.unit(stack).engine).collect::<BTreeSet<_>>() {
            let found = self.host.binary(engine, &self.log).await;
            findings.push(finding(
                "engine",
                found.map(|binary| format!("{} at {}", binary.title(), binary.path.display())),
            ));
        }
        let has_engines = findings.iter().all(|finding| finding.health == Health::Ok);
        findings.extend([self.examine_sockets(), finding("provider store", examine_store()), self.examine_memory()]);
        if has_engines {
            let pass = Pass::default();
            let examine = async |stack| {
                finding(&format!("state of {}", self.label(stack)), self.examine_backend(&pass, stack).await)
            };
            findings.extend(self.for_each(self.estate.in_wave_order(&self.targets), examine).await);
            findings
                .extend(self.orphans().await.iter().map(|orphan| warning("orphan", orphan.worded(), &orphan.remedy())));
        }
        findings
    }

    fn examine_sockets(&self) -> Finding {
        match self
            .host
            .processes
            .scratch()
            .map(|scratch| (files::parent(scratch.path()).display(), &scratch.tmpdir_fault))
        {
            Ok((used, Some(fault))) => warning(
                "sockets",
                format!("TMPDIR is of no use: {fault}; orch uses {used} instead"),
                "orch needs nothing more; for the bare engine, set TMPDIR=/tmp",
            ),
            checked => finding("sockets", checked.map(|(used, _)| format!("{used} can hold providers' sockets"))),
        }
    }

    fn examine_memory(&self) -> Finding {
        let budget =
            self.options.memory.map_or_else(memory::budget, |bytes| memory::Budget { bytes, origin: "--memory" });
        let needs = self.targets.iter().filter_map(|&stack| {
            let unit = self.unit(stack);
            let providers = unit.tree.as_ref()?.requirements(unit.dialect());
            Some((engine::expected_memory(&self.layout().work(&unit.id), providers.keys().map(String::as_str)), stack))
        });
        let summary = format!("{} to use, by {}", memory::worded(budget.bytes), budget.origin);
        match needs.max() {
            Some((most, stack)) if most > budget.bytes => warning(
                "memory",
                format!("{summary}, but `{}` needs about {}", self.label(stack), memory::worded(most)),
                "give this machine or job more memory",
            ),
            Some((most, _)) => {
                finding("memory", Ok(format!("{summary}; the largest stack needs about {}", memory::worded(most))))
            }
            None => finding("memory", Ok(summary)),
        }
    }

    async fn examine_backend(&self, pass: &Pass, stack: usize) -> Result<String> {
        let Placement::Placed(place) = self.placement(pass, stack).await? else {
            return Ok("its backend waits on an upstream that is not deployed".into());
        };
        let state = self.current_state(pass, stack).await?;
        let held = if state.is_empty() {
            "is empty".into()
        } else {
            format!("holds {}", counted(state.resources, "resource"))
        };
        if !place.site.unit.external
            && let Some((reader, holder)) = self.find_lock(&place).await?
        {
            let error = Kind::Locked.error(format!("{} is locked: {holder}", reader.backend.address()));
            return Err(error.remedy(format!("if that run is dead, run `{}`", place.site.unit.id.command("unlock"))));
        }
        Ok(format!("{} {held}", place.backend.address()))
    }
}

fn examine_store() -> Result<String> {
    let store = Store::locate()?;
    let elsewhere = |error: Error| error.remedy("set ORCH_CACHE_DIR to a writable directory where programs may run");
    files::open_private(&store.mutex()).map_err(elsewhere)?;
    if store.is_on_noexec_mount() {
        return Err(elsewhere(
            Kind::Provider.error(format!("{} is on a file system mounted `noexec`", store.dir.display())),
        ));
    }
    if let Some(package) = store.damaged().first() {
        return Err(Kind::Provider
            .error(format!("{} {} is damaged", package.address, package.version))
            .remedy("run `orch prune`; the next run fetches it again"));
    }
    let packages = store.packages();
    let size = memory::worded(packages.iter().map(|(_, package)| package.size()).sum());
    Ok(format!("{} ({size}) in {}", counted(packages.len(), "provider"), store.dir.display()))
}
