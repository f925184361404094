//! Lays a module out in a directory of its own, at the depth that it has in the project.
//!
//! The module, its local modules and the files that they name are copied, so `path.module` stays
//! relative and the engine writes nothing into the source. Everything else along the way is linked,
//! so any other relative path still leads somewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::diagnostic::{IoContext, Result};
use crate::layout::{DISPOSABLE_DIR, LEDGER_FILE, PROVIDER_LOCK_FILE, STATE_DIR};
use crate::module::{self, Tree};
use crate::{digest, files};

/// In a directory with more entries, only those that are named somewhere are linked. Linking all
/// would cost a project of n stacks n² links.
const WIDEST_FULLY_LINKED: u64 = 64;

/// A stack's source files.
pub struct Code {
    pub tree: Tree,
    /// The project root, or the root of a downloaded package.
    pub root: PathBuf,
}

/// What a mirror holds, by path within it.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The root module.
    pub dir: PathBuf,
    pub copies: BTreeMap<PathBuf, Copy>,
    pub links: BTreeSet<PathBuf>,
    pub generated: BTreeSet<PathBuf>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copy {
    original: Stamp,
    copy: Stamp,
    pub digest: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp(u64, i64, i64, u64);

fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|found| Stamp(found.len(), found.ctime(), found.ctime_nsec(), found.ino()))
}

/// State, caches and orch's own files are not code.
pub fn is_left_out(path: &Path) -> bool {
    const NAMES: [&str; 9] = [
        DISPOSABLE_DIR,
        STATE_DIR,
        ".git",
        ".terraform",
        PROVIDER_LOCK_FILE,
        ".terragrunt-cache",
        ".terraspace-cache",
        ".DS_Store",
        LEDGER_FILE,
    ];
    let name = files::name(path);
    NAMES.contains(&name) || name.ends_with(".tfstate") || name.ends_with(".tfplan") || name.contains(".tfstate.")
}

impl Code {
    /// The paths that the mirror must have as its own, and the directory that holds them all.
    fn extent(&self) -> (BTreeSet<PathBuf>, PathBuf) {
        let mut wanted = self.tree.reached_paths();
        wanted.extend(self.tree.modules().map(|module| module.dir.clone()));
        let top =
            self.root.ancestors().find(|top| wanted.iter().all(|path| path.starts_with(top))).unwrap_or(Path::new("/"));
        let is_above_a_module =
            |path: &PathBuf| self.tree.modules().any(|module| module.dir != *path && module.dir.starts_with(path));
        wanted.retain(|path| !is_above_a_module(path) || self.tree.modules().any(|module| module.dir == *path));
        (wanted, top.to_owned())
    }

    fn files_under(&self, wanted: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        let mut found = BTreeSet::new();
        for start in wanted.iter().filter(|path| {
            path.exists() && !path.ancestors().take_while(|dir| *dir != self.root).take(3).any(is_left_out)
        }) {
            let walk = walkdir::WalkDir::new(start).follow_links(true).into_iter();
            let is_review = |entry: &walkdir::DirEntry| {
                entry.file_type().is_dir()
                    && ["review.json", "review.json.age"].iter().any(|index| entry.path().join(index).exists())
            };
            for entry in
                walk.filter_entry(|entry| entry.depth() == 0 || !is_left_out(entry.path()) && !is_review(entry))
            {
                match entry {
                    Ok(entry) if entry.file_type().is_file() => drop(found.insert(entry.into_path())),
                    // A module file that is not there would plan as the end of its resources.
                    Err(error)
                        if error.loop_ancestor().is_none()
                            && error
                                .path()
                                .is_none_or(|path| path.exists() || module::is_configuration(files::name(path))) =>
                    {
                        return Err(error).cannot("read", start);
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    /// Every file that is part of the stack's code.
    pub fn files(&self) -> Result<BTreeSet<PathBuf>> {
        self.files_under(&self.extent().0)
    }

    /// Brings the mirror at `base` up to date. `named` holds words that may name a neighbour of the module.
    pub(super) fn mirror(
        &self,
        base: &Path,
        before: &Manifest,
        generated: &BTreeMap<String, String>,
        named: &BTreeSet<&str>,
    ) -> Result<Manifest> {
        let (wanted, top) = self.extent();
        let within = |path: &Path| path.strip_prefix(&top).unwrap_or(path).to_owned();
        let mut manifest = Manifest { dir: within(&self.tree.root.dir), ..Manifest::default() };
        manifest.generated = generated.keys().map(|name| manifest.dir.join(name)).collect();
        let mut sources = self.files_under(&wanted)?;
        sources.retain(|path| !manifest.generated.contains(&within(path)));

        let above = |paths: &BTreeSet<PathBuf>| -> BTreeSet<PathBuf> {
            let dirs = paths.iter().flat_map(|path| path.ancestors().skip(1).take_while(|dir| dir.starts_with(&top)));
            dirs.map(Path::to_owned).collect::<BTreeSet<_>>().into_iter().filter(|dir| dir.is_dir()).collect()
        };
        let mut real_dirs = &above(&wanted) | &above(&sources);
        real_dirs.extend(self.tree.modules().map(|module| module.dir.clone()));
        for dir in above(&wanted).iter().filter(|dir| !self.tree.modules().any(|module| dir.starts_with(&module.dir))) {
            let neighbours = neighbours(dir, named)
                .into_iter()
                .filter(|path| !is_left_out(path))
                .chain(wanted.iter().filter(|path| path.parent() == Some(dir) && path.exists()).cloned());
            manifest.links.extend(
                neighbours
                    .filter(|path| !real_dirs.contains(path) && !sources.contains(path))
                    .map(|path| within(&path)),
            );
        }

        // Directories come first, so that nothing below is written or removed through an old link.
        for dir in real_dirs.iter().map(|dir| base.join(within(dir))) {
            if !dir.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                files::remove(&dir)?;
                fs::create_dir_all(&dir).cannot("create", &dir)?;
            }
        }
        let is_wanted = |path: &Path| {
            let original = top.join(path);
            manifest.links.contains(path)
                || manifest.generated.contains(path)
                || sources.contains(&original)
                || real_dirs.contains(&original)
        };
        let module_dirs = self.tree.modules().map(|module| within(&module.dir));
        before.remove_outdated(base, module_dirs, is_wanted)?;

        for link in &manifest.links {
            let (path, target) = (base.join(link), top.join(link));
            if fs::read_link(&path).ok().as_ref() != Some(&target) {
                files::remove(&path)?;
                std::os::unix::fs::symlink(&target, &path).cannot("create", &path)?;
            }
        }
        for source in &sources {
            let name = within(source);
            let copy = copy_if_changed(source, &base.join(&name), before.copies.get(&name))?;
            manifest.copies.insert(name, copy);
        }
        for (name, text) in generated {
            let path = base.join(&manifest.dir).join(name);
            if files::read_text(&path).ok().as_ref() != Some(text) {
                files::write_private(&path, text)?;
            }
        }
        Ok(manifest)
    }

    /// The words in the modules' relative paths.
    pub(super) fn path_words(&self) -> impl Iterator<Item = &str> {
        let lines = self.tree.modules().flat_map(|module| &module.files).flat_map(|file| file.text.lines());
        lines.filter(|line| line.contains("..") || line.contains("path.")).flat_map(words)
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"._-@+".contains(c))
        .filter(|word| word.len() < 256 && !word.trim_matches('.').is_empty())
}

fn neighbours(dir: &Path, named: &BTreeSet<&str>) -> Vec<PathBuf> {
    let listing: Vec<PathBuf> = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .take(WIDEST_FULLY_LINKED as usize + 1)
        .map(|entry| entry.path())
        .collect();
    if listing.len() as u64 <= WIDEST_FULLY_LINKED {
        return listing;
    }
    named.iter().map(|word| dir.join(word)).filter(|path| path.exists()).collect()
}

fn copy_if_changed(source: &Path, target: &Path, before: Option<&Copy>) -> Result<Copy> {
    let original = stamp(source);
    if let Some(known) = before.filter(|known| Some(known.original) == original && Some(known.copy) == stamp(target)) {
        return Ok(known.clone());
    }
    files::copy(source, target)?;
    let (original, copy) = original.zip(stamp(target)).ok_or("it vanished").cannot("copy", source)?;
    Ok(Copy { original, copy, digest: digest::of_file(target).cannot("read", target)? })
}

impl Manifest {
    /// Removes what is no longer wanted under `base`: this manifest's files, and any stray that the engine would load.
    fn remove_outdated(
        &self,
        base: &Path,
        module_dirs: impl Iterator<Item = PathBuf>,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let is_loaded =
            |path: &PathBuf| module::is_configuration(files::name(path)) || files::name(path).contains(".tfvars");
        let strays = module_dirs.flat_map(|dir| files::list(&base.join(dir))).filter(is_loaded);
        let strays: Vec<PathBuf> = strays.filter_map(|path| Some(path.strip_prefix(base).ok()?.to_owned())).collect();
        // Behind a link, the file is the user's own.
        let is_ours = |path: &Path| {
            base.join(path).ancestors().skip(1).take_while(|dir| *dir != base).all(|dir| !dir.is_symlink())
        };
        let known = self.copies.keys().chain(&self.links).chain(&self.generated).chain(&strays);
        known.filter(|old| !is_wanted(old) && is_ours(old)).try_for_each(|old| files::remove(&base.join(old)))
    }

    /// The files that the engine or its providers wrote into the mirror, such as an archive's zip.
    pub(super) fn written(&self, base: &Path) -> Vec<PathBuf> {
        let is_internal = |entry: &walkdir::DirEntry| {
            entry.file_name() == "providers" && files::name(files::parent(entry.path())) == ".terraform"
                || entry.file_name() == ".git"
        };
        let walk = walkdir::WalkDir::new(base).into_iter().filter_entry(|entry| !is_internal(entry)).flatten();
        let data_dir = self.dir.join(".terraform");
        let initialised =
            base.join(&self.dir).join(PROVIDER_LOCK_FILE).metadata().and_then(|found| found.modified()).ok();
        let is_written = |entry: &walkdir::DirEntry| match self.copies.get(entry.relative_path()) {
            Some(known) => Some(known.copy) != stamp(entry.path()),
            // Downloaded modules write beside themselves too; what came after `init` is theirs.
            None if entry.relative_path().starts_with(&data_dir) => {
                let is_newer = entry.metadata().ok().and_then(|found| found.modified().ok()) > initialised;
                is_newer
                    && entry.relative_path().starts_with(data_dir.join("modules"))
                    && entry.file_name() != "modules.json"
            }
            None => {
                !self.generated.contains(entry.relative_path())
                    && !is_left_out(entry.path())
                    && !module::is_configuration(files::name(entry.path()))
            }
        };
        walk.filter(|entry| entry.file_type().is_file() && is_written(entry))
            .map(|entry| entry.relative_path().to_owned())
            .collect()
    }
}
