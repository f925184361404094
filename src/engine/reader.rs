//! Works on a state from a directory that holds nothing but its backend.
//!
//! No provider is installed or started there, so a read is quick, and it works whatever condition
//! the stack's code and work directory are in.

use std::ffi::OsStr;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::{Engine, State, backend_block};
use crate::config::Backend;
use crate::diagnostic::{Error, IoContext, Kind, Result};
use crate::process::{Finished, Temporary};
use crate::value::Map;
use crate::{digest, files};

#[derive(Clone)]
pub struct Reader {
    pub(super) engine: Engine,
    pub backend: Backend,
    /// The module's `encryption` block, with the declarations that it needs.
    encryption: String,
    /// Whether the backend's settings may be kept in `.orch/`.
    may_keep: bool,
    dir: Rc<OnceCell<Temporary>>,
}

impl Engine {
    pub fn reader(&self, backend: &Backend, encryption: &str, may_keep: bool) -> Reader {
        Reader {
            engine: self.clone(),
            backend: backend.clone(),
            encryption: encryption.to_owned(),
            may_keep,
            dir: Default::default(),
        }
    }

    /// The type and settings of a `backend` block that uses variables, as OpenTofu evaluates it.
    pub async fn evaluate_backend(&self, block: &str, declarations: &str) -> Result<(String, Map)> {
        self.patiently(async || {
            let dir = self.host.processes.scratch()?.fresh("");
            files::write_private(&dir.join("backend.tf"), format!("terraform {{\n{block}\n}}\n{declarations}"))?;
            let finished = self.run(self.backend_init(&dir)?).await?;
            backend_block::recorded(&dir.join(backend_block::RECORD))
                .ok_or_else(|| self.failure("opening the module's own backend", &finished))
        })
        .await
    }

    /// With no provider to be had, this fails on those that the state names, but only after it has set up the backend.
    fn backend_init(&self, dir: &Path) -> Result<Command> {
        files::create_private_dir(&dir.join("none"))?;
        let mut command = self.command(dir, ["init", "-no-color", "-input=false", "-plugin-dir=none"])?;
        files::create_private_dir(&dir.join("cache"))?;
        command.env("TF_PLUGIN_CACHE_DIR", dir.join("cache"));
        Ok(command)
    }

    /// Where a copy of the engine's record of this backend is kept, to spare the next reader an `init`.
    pub(super) fn kept_record(&self, backend: &Backend) -> PathBuf {
        let text = backend_block::text(backend, &self.host.layout.root, None);
        let name = digest::of_parts([text, self.binary.title()]);
        self.host.layout.work(&self.id).join(format!("backend-{}.json", &name[..16]))
    }
}

impl Reader {
    pub fn urgently(&self) -> Reader {
        self.using(self.engine.urgently())
    }

    pub fn without_retries(&self) -> Reader {
        self.using(Engine { retry: None, ..self.engine.clone() })
    }

    /// The same reader with other credentials.
    pub fn using(&self, engine: Engine) -> Reader {
        Reader { engine, ..self.clone() }
    }

    /// A reader of the same stack's state at another address.
    pub fn at(&self, backend: &Backend) -> Reader {
        self.engine.reader(backend, &self.encryption, false)
    }

    async fn prepare(&self) -> Result<Temporary> {
        let (engine, root) = (&self.engine, &self.engine.host.layout.root);
        let dir = engine.host.processes.scratch()?.fresh("");
        files::write_private(
            &dir.join("backend.tf"),
            backend_block::text(&self.backend, root, None) + &self.encryption,
        )?;
        let (record, kept) = (dir.join(backend_block::RECORD), engine.kept_record(&self.backend));
        let may_keep = self.may_keep && self.backend.kind != "local";
        if may_keep && files::copy(&kept, &record).is_ok() {
            return Ok(dir);
        }
        let mut command = engine.backend_init(&dir)?;
        command.envs(backend_block::environment(&self.backend));
        if !self.backend.is_hosted() {
            command.env_remove("TF_WORKSPACE");
        }
        let finished = engine.run(command).await?;
        let only_lacks_providers = super::init::missing_provider(&finished.stderr.text()).is_some();
        if !(record.exists() && (finished.status.success() || only_lacks_providers)) {
            return Err(engine.failure("opening the backend", &finished));
        }
        if may_keep && let Ok(text) = files::read_text(&record) {
            files::write_private(&kept, text)?;
        }
        Ok(dir)
    }

    pub(super) async fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<Command> {
        let dir = self.dir.get_or_try_init(|| self.reading(async || self.prepare().await)).await?;
        let mut command = self.engine.command(dir, arguments)?;
        command.envs(backend_block::environment(&self.backend));
        Ok(command)
    }

    /// Runs a step that writes nothing. What is still an engine's error after the retries means an unreadable state.
    async fn reading<T>(&self, step: impl AsyncFn() -> Result<T>) -> Result<T> {
        self.engine.patiently(step).await.map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: Error) -> Error {
        if error.kind != Kind::Engine {
            return error;
        }
        let unreadable = Kind::Unreadable.error(format!(
            "cannot read the state of `{}` at {}",
            self.engine.id.name,
            self.backend.address()
        ));
        unreadable
            .detail(error.detail.clone().unwrap_or_default())
            .remedy("check the backend's address and your credentials; `orch doctor` tries each backend")
    }

    /// Most backends create a workspace on any use of it, so this is asked first.
    pub async fn workspace_exists(&self) -> Result<bool> {
        if !self.backend.has_workspace() || self.backend.is_hosted() {
            return Ok(true);
        }
        if let Some(file) = self.backend.local_file(&self.engine.host.layout.root) {
            return Ok(files::parent(&file).is_dir());
        }
        let list = async || {
            let mut command = self.command(["workspace", "list", "-no-color"]).await?;
            command.env_remove("TF_WORKSPACE");
            self.engine.run_checked(command, "listing workspaces").await
        };
        let listed = self.reading(list).await?;
        Ok(listed.stdout.text().lines().any(|line| line.trim_start_matches('*').trim() == self.backend.workspace))
    }

    pub fn is_encrypted(&self) -> bool {
        !self.encryption.is_empty() || self.engine.environment.get("TF_ENCRYPTION").is_some()
    }

    /// Makes the directory of a local state, which the engine would make for all to read.
    pub fn make_room_locally(&self) -> Result<()> {
        let layout = &self.engine.host.layout;
        let Some(file) = self.backend.local_file(&layout.root) else { return Ok(()) };
        if file.starts_with(layout.durable()) {
            files::create_ignored_dir(&layout.durable())?;
        }
        files::create_private_dir(files::parent(&file))
    }

    /// Makes the place where the state will be.
    pub async fn make_room(&self) -> Result<()> {
        self.make_room_locally()?;
        if !self.workspace_exists().await? {
            self.engine.log.note(&format!("creating the workspace `{}`", self.backend.workspace));
            let command = self.command(["workspace", "new", "-no-color", &self.backend.workspace]).await?;
            self.engine.run_checked(command, "creating the workspace").await?;
        }
        Ok(())
    }

    pub async fn read(&self) -> Result<State> {
        if let Some(state) = self.read_plain_file()? {
            return Ok(state);
        }
        if !self.workspace_exists().await? {
            return Ok(State::default());
        }
        Ok(self.pull().await?.1.map(|(state, _)| state).unwrap_or_default())
    }

    /// Reads local state without the engine, unless it is encrypted or otherwise unusual.
    fn read_plain_file(&self) -> Result<Option<State>> {
        #[derive(serde::Deserialize)]
        struct Plain {
            #[serde(rename = "resources")]
            _resources: serde::de::IgnoredAny,
        }
        let Some(path) = self.backend.local_file(&self.engine.host.layout.root) else { return Ok(None) };
        let open = || std::fs::File::open(&path).map(BufReader::new);
        match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(State::default())),
            opened => {
                let state: Option<State> = serde_json::from_reader(opened.cannot("read", &path)?).ok();
                let is_plain = || open().is_ok_and(|file| serde_json::from_reader::<_, Plain>(file).is_ok());
                Ok(state.filter(|state| !state.is_empty() || is_plain()))
            }
        }
    }

    async fn pull(&self) -> Result<(Finished, Option<(State, u64)>)> {
        self.reading(async || {
            let finished = self.engine.run(self.command(["state", "pull", "-no-color"]).await?).await?;
            if !finished.status.success() {
                // Its stdout may hold part of a state, so only stderr is quoted.
                return Err(self.engine.failure_saying("reading the state", &finished, &finished.stderr.text()));
            }
            let found = finished.stdout.json();
            if found.is_none() && !finished.stdout.is_blank() {
                let error = Kind::Engine.error("reading the state failed");
                return Err(error.detail("The engine printed something other than a state."));
            }
            Ok((finished, found))
        })
        .await
    }

    /// Saves the whole state to a file, if there is one.
    pub async fn download(&self, to: &Path) -> Result<State> {
        let (finished, found) = self.pull().await?;
        let Some((state, offset)) = found else { return Ok(State::default()) };
        finished.stdout.save_json(offset, to).map(|()| state)
    }

    /// The engine refuses a state of another lineage or a lower serial.
    pub async fn push(&self, file: &Path) -> Result<()> {
        let mut command = self.command(["state", "push", "-no-color", &self.engine.lock_timeout_argument()]).await?;
        command.arg(file);
        self.engine.run_checked(command, "pushing the state").await?;
        self.keep_private();
        Ok(())
    }

    /// The engine writes local state, and its backup, for all to read.
    pub fn keep_private(&self) {
        if let Some(file) = self
            .backend
            .local_file(&self.engine.host.layout.root)
            .filter(|file| file.starts_with(self.engine.host.layout.durable()))
        {
            files::make_private(&file);
            files::make_private(&file.with_added_extension("backup"));
        }
    }
}
