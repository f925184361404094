//! Records how the engine is called, by standing in for it on `PATH`.
//!
//! The wrapper execs the engine, so that signals and exit statuses are the real
//! ones. It therefore cannot note its own end. Instead each call notes which
//! earlier calls are still alive, which needs no clock and never overcounts.

use std::fs;
use std::path::{Path, PathBuf};

const WRAPPER: &str = r#"
subcommand=
for argument; do
  case $argument in -*) ;; *) subcommand=$argument; break ;; esac
done

call=$(mktemp "$spy/calls/XXXXXXXX")
echo $$ >"$spy/running/${call##*/}"
echo "${call##*/}" >>"$spy/order"
alive=
for other in "$spy"/running/*; do
  { read -r pid <"$other"; } 2>/dev/null || continue
  if kill -0 "$pid" 2>/dev/null; then alive="$alive ${other##*/}"; else rm -f "$other"; fi
done
printf '%s\000' $$ "$alive" "$(pwd -P)" "$subcommand" "$@" >"$call.new"
mv "$call.new" "$call"

. "$spy/before"
exec "$engine" "$@"
"#;

pub struct Spy {
    dir: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Empty for a call such as `-version`.
    pub subcommand: String,
    /// All of them, the subcommand included.
    pub args: Vec<String>,
    /// Where the engine works, after any `-chdir`.
    pub dir: PathBuf,
    pub pid: i32,
    id: String,
    earlier: Vec<String>,
    /// Those of `earlier` that had not ended.
    alive: Vec<String>,
}

impl Spy {
    pub(super) fn new(parent: &Path) -> Self {
        let dir = tempfile::TempDir::with_prefix_in("spy-", parent).unwrap().keep();
        fs::create_dir(dir.join("calls")).unwrap();
        fs::create_dir(dir.join("running")).unwrap();
        let spy = Self { dir };
        spy.before("");
        spy.forget();
        spy
    }

    pub(super) fn wrapper(&self, engine: &Path) -> String {
        let quote = |path: &Path| shlex::try_quote(path.to_str().unwrap()).unwrap().into_owned();
        format!("#!/bin/sh\nspy={}\nengine={}\n{WRAPPER}", quote(&self.dir), quote(engine))
    }

    /// Shell code that runs before each call, in the process that becomes the
    /// engine. It sees `$subcommand`, `$@`, the real `$engine`, and `$spy`, a
    /// directory for notes. Replaces any earlier snippet.
    pub fn before(&self, snippet: &str) {
        fs::write(self.dir.join("before.new"), snippet).unwrap();
        fs::rename(self.dir.join("before.new"), self.dir.join("before")).unwrap();
    }

    /// Drops the calls so far.
    pub fn forget(&self) {
        fs::write(self.dir.join("order"), "").unwrap();
    }

    /// In the order in which they started.
    pub fn calls(&self) -> Vec<Call> {
        let order = fs::read_to_string(self.dir.join("order")).unwrap();
        let ids: Vec<String> = order.lines().map(str::to_owned).collect();
        (0..ids.len()).filter_map(|n| self.read(&ids[n], &ids[..n])).collect()
    }

    pub fn calls_to(&self, subcommand: &str) -> Vec<Call> {
        let mut calls = self.calls();
        calls.retain(|call| call.subcommand == subcommand);
        calls
    }

    pub fn count(&self, subcommand: &str) -> usize {
        self.calls_to(subcommand).len()
    }

    pub fn most_at_once(&self) -> usize {
        most_at_once(&self.calls())
    }

    pub fn most_at_once_of(&self, subcommand: &str) -> usize {
        most_at_once(&self.calls_to(subcommand))
    }

    /// `None` while the wrapper is still writing the record.
    fn read(&self, id: &str, earlier: &[String]) -> Option<Call> {
        let path = self.dir.join("calls").join(id);
        let record = fs::read_to_string(&path).ok()?;
        let fields: Vec<&str> = record.split_terminator('\0').collect();
        let [pid, alive, dir, subcommand, args @ ..] = fields.as_slice() else { return None };
        let mut dir = PathBuf::from(dir);
        dir.extend(args.iter().find_map(|arg| arg.strip_prefix("-chdir=")));
        Some(Call {
            subcommand: subcommand.to_string(),
            args: args.iter().map(ToString::to_string).collect(),
            dir,
            pid: pid.parse().unwrap(),
            id: id.to_owned(),
            earlier: earlier.to_vec(),
            alive: earlier.iter().filter(|id| alive.contains(*id)).cloned().collect(),
        })
    }
}

impl Call {
    pub fn has(&self, arg: &str) -> bool {
        self.args.iter().any(|own| own == arg)
    }

    /// Whether it works in or under a directory of this name, such as a stack's.
    pub fn is_in(&self, name: &str) -> bool {
        self.dir.ancestors().any(|dir| dir.ends_with(name))
    }

    pub fn ended_before(&self, later: &Call) -> bool {
        later.earlier.contains(&self.id) && !later.alive.contains(&self.id)
    }
}

fn most_at_once(calls: &[Call]) -> usize {
    let beside = |call: &Call| calls.iter().filter(|other| call.alive.contains(&other.id)).count();
    calls.iter().map(|call| 1 + beside(call)).max().unwrap_or(0)
}
