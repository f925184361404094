//! A stack's work directory, which one run holds at a time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::mirror::{self, Code, Manifest};
use super::store::Lease;
use super::{Engine, backend_block, rescue};
use crate::config::Backend;
use crate::diagnostic::{Error, Result};
use crate::event::Log;
use crate::id::StackId;
use crate::layout::{Layout, PROVIDER_LOCK_FILE};
use crate::process::memory::MB;
use crate::process::{Finished, census};
use crate::resolve::Draft;
use crate::value::Value;
use crate::{digest, files};

pub struct Workdir {
    /// The root module's copy.
    pub dir: PathBuf,
    pub(super) base: PathBuf,
    pub(super) manifest: Manifest,
    /// `None` for work that needs no state.
    pub(super) backend: Option<Backend>,
    /// The backend's settings hold a secret, and must not stay on disk.
    pub(super) is_secret: bool,
    pub(super) providers: RefCell<Vec<Lease>>,
    /// The providers that orch may start for the engine.
    pub(super) attachable: RefCell<BTreeSet<String>>,
    pub(super) peak: Cell<u64>,
    _lock: File,
}

/// It lies outside the work directory, so that `clean` can hold it while it deletes.
fn lock_path(layout: &Layout, id: &StackId) -> PathBuf {
    layout.disposable().join("locks").join(format!("{}@{}", id.flat_name(), id.env))
}

/// Claims a stack's work directory, unless a run or an engine is using it.
pub fn try_claim(layout: &Layout, id: &StackId) -> Result<Option<File>> {
    let lock = files::open_private(&lock_path(layout, id))?;
    Ok((lock.try_lock().is_ok() && census::live_owner(&layout.work(id).join(rescue::PID_FILE)).is_none())
        .then_some(lock))
}

/// A stack's last peak with a margin, or else an estimate from its providers.
pub fn expected_memory<'a>(work: &Path, providers: impl Iterator<Item = &'a str>) -> u64 {
    let of_provider = |address: &str| match address.rsplit('/').next().unwrap_or_default() {
        "aws" | "awscc" => 950 * MB,
        "azurerm" | "google" | "google-beta" | "oci" | "alicloud" | "ibm" | "tencentcloud" => 500 * MB,
        _ => 50 * MB,
    };
    files::read_cached(&work.join("peak"))
        .map_or_else(|| 60 * MB + providers.map(of_provider).sum::<u64>(), |peak: u64| peak / 8 * 9)
}

/// The words in a stack's inputs and code that may name a file.
pub(super) fn named_words<'a>(code: &'a Code, draft: &'a Draft) -> BTreeSet<&'a str> {
    fn gather<'a>(value: &'a Value, into: &mut BTreeSet<&'a str>) {
        match value {
            Value::String(text) if text.len() < 1024 => into.extend(mirror::words(text)),
            Value::List(items) => items.iter().for_each(|item| gather(item, into)),
            Value::Map(map) => map.values().for_each(|item| gather(item, into)),
            _ => {}
        }
    }
    let mut words = code.path_words().collect();
    draft.values.values().for_each(|value| gather(value, &mut words));
    words
}

impl super::Host {
    /// Waits until neither another run nor an engine that outlived one is using a stack's work directory.
    pub async fn claim(&self, id: &StackId, log: &Log) -> Result<File> {
        files::create_ignored_dir(&self.layout.disposable())?;
        let lock = self
            .processes
            .lock_file(&lock_path(&self.layout, id), log, "another orch run that is using this stack's work directory")
            .await?;
        let pid_file = self.layout.work(id).join(rescue::PID_FILE);
        if let Some(pid) = census::live_owner(&pid_file) {
            log.note(&format!("waiting for the engine (pid {pid}) that a killed run left saving its state"));
            while census::live_owner(&pid_file).is_some() {
                self.processes.sleep(Duration::from_millis(100)).await?;
            }
        }
        rescue::sweep(&self.layout, id)?;
        Ok(lock)
    }
}

impl Workdir {
    /// Opens the directory that `lock` claims.
    pub fn open(
        engine: &Engine,
        lock: File,
        code: &Code,
        draft: &Draft,
        backend: Option<&Backend>,
        is_secret: bool,
    ) -> Result<Workdir> {
        let layout = &engine.host.layout;
        let base = layout.work(&engine.id);
        super::preview::restore(&base)?;
        files::create_private_dir(&base.join("tree"))?;
        let manifest: Manifest = files::read_cached(&base.join("manifest.json")).unwrap_or_default();
        let dir = base.join("tree").join(&manifest.dir);
        rescue::rescue_from(layout, &engine.id, &dir)?;
        let (providers, attachable, peak) = Default::default();
        let mut work = Workdir {
            dir,
            base,
            manifest,
            backend: backend.cloned(),
            is_secret,
            providers,
            attachable,
            peak,
            _lock: lock,
        };
        work.update(code, draft, &layout.root).map(|()| work)
    }

    /// Brings the directory up to date with the code and the generated files.
    pub fn update(&mut self, code: &Code, draft: &Draft, root: &Path) -> Result<()> {
        let tree = self.base.join("tree");
        let manifest = code.mirror(&tree, &self.manifest, &draft.generated, &named_words(code, draft))?;
        if manifest != self.manifest {
            files::write_private(&self.base.join("manifest.json"), serde_json::to_vec(&manifest).unwrap_or_default())?;
        }
        (self.dir, self.manifest) = (tree.join(&manifest.dir), manifest);
        let block = self.backend.iter().map(|backend| backend_block::text(backend, root, Some(&self.dir)));
        block.into_iter().try_for_each(|text| files::write_private(&self.dir.join(backend_block::FILE), text))
    }

    /// Identifies the backend settings that a saved plan carries with it.
    pub fn backend_digest(&self) -> String {
        digest::of_parts(files::read_text(&self.dir.join(backend_block::FILE)))
    }

    /// The digest of each source file, by its path from the root module.
    pub fn digests(&self) -> BTreeMap<String, String> {
        let from_module =
            |path: &Path| files::relative(&Path::new("/").join(path), &Path::new("/").join(&self.manifest.dir));
        self.manifest.copies.iter().map(|(path, copy)| (from_module(path), copy.digest.clone())).collect()
    }

    /// The provider versions that `init` chose.
    pub fn lock_text(&self) -> String {
        files::read_text(&self.dir.join(PROVIDER_LOCK_FILE)).unwrap_or_default()
    }

    /// Copies what the engine wrote here into `to`.
    pub fn export_written(&self, to: &Path) -> Result<()> {
        let tree = self.base.join("tree");
        self.manifest.written(&tree).iter().try_for_each(|path| files::copy(&tree.join(path), &to.join(path)))
    }

    pub fn import_written(&self, from: &Path) -> Result<()> {
        let written = walkdir::WalkDir::new(from).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        written
            .into_iter()
            .try_for_each(|entry| files::copy(entry.path(), &self.base.join("tree").join(entry.relative_path())))
    }

    pub(super) fn memory_needed(&self) -> u64 {
        expected_memory(&self.base, self.providers.borrow().iter().map(|lease| lease.package.address.as_str()))
            .max(self.peak.get())
    }

    /// Such as `aws 6.46.0`.
    pub fn provider_versions(&self) -> Vec<String> {
        let worded = |lease: &Lease| {
            format!("{} {}", lease.package.address.rsplit('/').next().unwrap_or_default(), lease.package.version)
        };
        self.providers.borrow().iter().map(worded).collect()
    }
}

impl Drop for Workdir {
    fn drop(&mut self) {
        if self.peak.get() > 0 {
            let _ = files::write_private(&self.base.join("peak"), self.peak.get().to_string());
        }
        if self.is_secret {
            let _ = files::remove(&self.dir.join(backend_block::FILE));
            let _ = files::remove(&self.dir.join(backend_block::RECORD));
        }
    }
}

impl Engine {
    /// A command for the work directory, or for a preview of it in `dir`.
    pub(super) fn command_in<S: AsRef<std::ffi::OsStr>>(
        &self,
        work: &Workdir,
        dir: &Path,
        arguments: impl IntoIterator<Item = S>,
    ) -> Result<Command> {
        let mut command = self.command(dir, arguments)?;
        command
            .envs(work.backend.iter().flat_map(backend_block::environment))
            .env("TF_PLUGIN_CACHE_DIR", work.base.join("plugin-cache"));
        Ok(command)
    }

    /// Runs a command that starts the stack's providers, when there is memory for them.
    pub(super) async fn run_in(
        &self,
        work: &Workdir,
        command: Command,
        on_line: Option<&mut dyn FnMut(&str)>,
    ) -> Result<Finished> {
        self.plain_seat(work).await?.run(command, on_line).await
    }

    /// Like [`Engine::failure`], but looks at the providers themselves if one would not start.
    pub(super) fn failure_in(&self, work: &Workdir, what: &str, finished: &Finished, text: &str) -> Error {
        let would_not_start = !finished.interrupted && super::causes::is_provider_start_failure(text);
        let fault = would_not_start
            .then(|| work.providers.borrow().iter().find_map(super::provider_faults::diagnose))
            .flatten();
        fault.unwrap_or_else(|| self.failure_saying(what, finished, text))
    }
}
