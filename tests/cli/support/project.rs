//! A project in a temporary directory, on a machine of its own as far as orch can tell.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::process::Args;
use super::tools::{repository, system_path};
use super::{Command, Engine, Run, Running, Spy, tool};

/// Methods that take `self` set the scene; those that take `&self` are the session.
/// Text that starts with a newline loses its common indentation.
pub struct Project {
    /// Holds `project`, and beside it `home`, `cache`, `tmp` and `bin`.
    sandbox: TempDir,
    engine: Engine,
    mirror: &'static str,
    env: BTreeMap<String, OsString>,
}

impl Project {
    pub fn new(yaml: &str) -> Self {
        Self::empty().file("stacks.yaml", yaml)
    }

    /// A directory without even a `stacks.yaml`.
    pub fn empty() -> Self {
        // Not under TMPDIR, which may be too long for a provider's socket, and
        // resolved, as /tmp is a link on macOS.
        let parent = fs::canonicalize("/tmp").unwrap();
        let sandbox = TempDir::with_prefix_in("orch-test-", parent).unwrap();
        for dir in ["project", "home", "tmp", "bin"] {
            fs::create_dir(sandbox.path().join(dir)).unwrap();
        }
        let project = Self { sandbox, engine: Engine::default(), mirror: "", env: BTreeMap::new() };
        project.engine(Engine::default()).mirror("mirror")
    }

    /// A copy of `examples/<name>`, as if nobody had run it.
    pub fn example(name: &str) -> Self {
        let project = Self::empty();
        project.copy_from(&repository().join("examples").join(name), &["stacks.lock"]);
        project
    }

    /// What a colleague would check out: the same files and settings, with no
    /// `.orch`, `.orch-state`, cache or spy.
    pub fn fresh_clone(&self) -> Self {
        let mut clone = Self::empty().engine(self.engine).mirror(self.mirror);
        clone.env = self.env.clone();
        clone.copy_from(&self.root(), &[]);
        clone
    }

    /// Makes this the only engine on `PATH`.
    pub fn engine(mut self, engine: Engine) -> Self {
        let _ = fs::remove_file(self.engine_on_path());
        self.engine = engine;
        symlink(engine.path(), self.engine_on_path()).unwrap();
        self
    }

    pub fn stack(self, name: &str, hcl: &str) -> Self {
        self.file(&format!("stacks/{name}/main.tf"), hcl)
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        self.write(path, text);
        self
    }

    /// An executable file.
    pub fn script(self, path: &str, text: &str) -> Self {
        self.write_executable(&self.path(path), text);
        self
    }

    /// Appends top-level keys, such as a `backend`, to `stacks.yaml`.
    pub fn yaml(self, yaml: &str) -> Self {
        let text = format!("{}\n{}", self.read("stacks.yaml"), dedent(yaml));
        fs::write(self.path("stacks.yaml"), text).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn envs(self, vars: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        vars.into_iter().fold(self, |project, (name, value)| project.env(name, value))
    }

    /// One provider store for all tests that ask, so that AWS's 1.3 GB is stored once.
    pub fn shared_cache(self) -> Self {
        self.env("ORCH_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("orch-cache"))
    }

    /// Providers (only `random`) come as zips that the engine must unpack, as from a registry.
    pub fn packed_mirror(self) -> Self {
        self.mirror("packed")
    }

    /// Gives the project a mirror of its own, with a new copy of `random` 3.9.0 alone. Returns that binary, to be damaged.
    pub fn own_mirror(&self) -> PathBuf {
        let host = if self.engine.name() == "tofu" { "registry.opentofu.org" } else { "registry.terraform.io" };
        let (package, own) = (format!("{host}/hashicorp/random/3.9.0"), self.outside("mirror"));
        let files = WalkDir::new(tool("mirror").join(&package)).follow_links(true).into_iter().flatten();
        let original = files
            .into_iter()
            .find(|file| file.file_name().to_string_lossy().starts_with("terraform-provider"))
            .unwrap();
        let copy = own.join(original.path().strip_prefix(tool("mirror")).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(original.path(), &copy).unwrap();
        self.install_from(&own);
        copy
    }

    fn mirror(mut self, name: &'static str) -> Self {
        self.mirror = name;
        self.install_from(&tool(name));
        self
    }

    fn install_from(&self, path: &Path) {
        let config = format!("provider_installation {{\n  filesystem_mirror {{\n    path = {path:?}\n  }}\n}}\n");
        fs::write(self.cli_config(), config).unwrap();
    }

    /// Records the engine's invocations from now on, until `engine` is called again.
    pub fn spy(&self) -> Spy {
        let spy = Spy::new(self.sandbox.path());
        fs::remove_file(self.engine_on_path()).unwrap();
        self.write_executable(&self.engine_on_path(), &spy.wrapper(&self.engine.path()));
        spy
    }

    pub fn root(&self) -> PathBuf {
        self.outside("project")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    /// A path beside the project: `home`, `tmp`, or any new name.
    pub fn outside(&self, path: &str) -> PathBuf {
        self.sandbox.path().join(path)
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.env.get("ORCH_CACHE_DIR").map_or_else(|| self.outside("cache"), PathBuf::from)
    }

    /// The file that `TF_CLI_CONFIG_FILE` names.
    pub fn cli_config(&self) -> PathBuf {
        self.outside("cli.tfrc")
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, dedent(text)).unwrap();
    }

    /// Replaces every `from`, of which there must be one at least.
    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "{path} does not contain {from:?}:\n{text}");
        fs::write(self.path(path), text.replace(from, to)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match fs::read_to_string(self.path(path)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// A file or a whole directory.
    #[track_caller]
    pub fn remove(&self, path: &str) {
        let path = self.path(path);
        let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        assert!(removed.is_ok(), "cannot remove {}: {removed:?}", path.display());
    }

    /// The files under `dir` that hold `text`. Saved plans are zips, which this
    /// cannot see into, so each of those is listed too.
    #[track_caller]
    pub fn files_containing(&self, dir: &str, text: &str) -> Vec<PathBuf> {
        assert!(self.exists(dir), "{dir} does not exist");
        let pattern = format!(r"{}|(?s-u:\APK\x03\x04.*tfplan)", regex::escape(text));
        let pattern = regex::bytes::Regex::new(&pattern).unwrap();
        WalkDir::new(self.path(dir))
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap)
            .filter(|entry| entry.file_type().is_file() && pattern.is_match(&fs::read(entry.path()).unwrap()))
            .map(|entry| entry.into_path())
            .collect()
    }

    #[track_caller]
    pub fn orch(&self, args: impl Args) -> Run {
        self.command(args).run()
    }

    pub fn spawn(&self, args: impl Args) -> Running {
        self.command(args).spawn()
    }

    pub fn terminal(&self, args: impl Args) -> Running {
        self.command(args).spawn_on_terminal()
    }

    /// An orch command that is yet to be adjusted and started.
    pub fn command(&self, args: impl Args) -> Command {
        self.program(env!("CARGO_BIN_EXE_orch"), args)
    }

    /// The engine itself, unseen by a spy.
    #[track_caller]
    pub fn bare(&self, dir: &str, args: impl Args) -> Run {
        self.program(self.engine.path(), args).dir(self.path(dir)).run()
    }

    /// An output's value in the default env.
    #[track_caller]
    pub fn output(&self, stack: &str, name: &str) -> Value {
        let run = self.orch(["output", stack, "--json"]).ok();
        let json = run.json();
        let Some(output) = json.get(name) else { panic!("{stack} has no output {name:?}\n{run}") };
        output["value"].clone()
    }

    /// Any program, in the project's directory and environment.
    pub fn program(&self, program: impl AsRef<Path>, args: impl Args) -> Command {
        let command = Command::new(program.as_ref(), args)
            .dir(self.root())
            .env("PATH", format!("{}:{}", self.outside("bin").display(), system_path()))
            .env("HOME", self.outside("home"))
            .env("TMPDIR", self.outside("tmp"))
            .env("ORCH_CACHE_DIR", self.cache_dir())
            .env("TF_CLI_CONFIG_FILE", self.cli_config())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("CHECKPOINT_DISABLE", "1")
            // Engines and providers are short-lived here, and spend less CPU with fewer collections.
            .env("GOGC", "400")
            .env("GOMEMLIMIT", "1GiB")
            // Terragrunt's shared cache can crash parallel inits.
            .env("TG_NO_AUTO_PROVIDER_CACHE_DIR", "true")
            .env("NO_COLOR", "1");
        self.env.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    fn engine_on_path(&self) -> PathBuf {
        self.outside("bin").join(self.engine.name())
    }

    /// Written by a child: a file open for writing here would leak into another
    /// test's fork, and then fail to run with "text file busy".
    pub fn write_executable(&self, path: &Path, text: &str) {
        let draft = self.outside("draft");
        fs::write(&draft, dedent(text)).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        self.program("install", ["-m", "755", draft.to_str().unwrap(), path.to_str().unwrap()]).run().ok();
    }

    fn copy_from(&self, source: &Path, except: &[&str]) {
        let skipped = [&[".orch", ".orch-state", ".terraform"], except].concat();
        let entries = WalkDir::new(source).min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| !skipped.iter().any(|name| entry.file_name() == *name)) {
            let entry = entry.unwrap();
            let copy = self.root().join(entry.path().strip_prefix(source).unwrap());
            if entry.file_type().is_dir() {
                fs::create_dir(copy).unwrap();
            } else if entry.file_type().is_symlink() {
                symlink(fs::read_link(entry.path()).unwrap(), copy).unwrap();
            } else {
                fs::copy(entry.path(), copy).unwrap();
            }
        }
    }
}

fn dedent(text: &str) -> String {
    let Some(block) = text.strip_prefix('\n') else { return text.to_owned() };
    let lines = block.trim_end().lines();
    let indents = lines.clone().filter_map(|line| line.find(|c| c != ' '));
    let indent = indents.min().unwrap_or(0);
    lines.flat_map(|line| [line.get(indent..).unwrap_or(""), "\n"]).collect()
}
