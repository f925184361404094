//! A throwaway copy of a work directory, for plans that are never applied.
//!
//! It takes the work directory's place while it lasts: elsewhere, `path.cwd` and `abspath()` would show up as changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::mirror::Manifest;
use super::sources::{MODULE_RECORDS, ModuleRecord, ModuleRecords, module_records};
use super::{Request, Workdir, backend_block, workdir};
use crate::diagnostic::{IoContext, Result};
use crate::files;
use crate::layout::PROVIDER_LOCK_FILE;
use crate::module::preview::{self, CHILD};
use crate::value::{Map, Unknown, Value};

pub struct Preview {
    pub dir: PathBuf,
    /// What to pass in place of the inputs.
    pub values: Map,
    _parked: Parked,
}

const PARKED: &str = "parked";

/// The base of a work directory whose real tree has been set aside.
struct Parked(PathBuf);

impl Drop for Parked {
    fn drop(&mut self) {
        // What fails here is tried again, and reported, when the directory is next opened.
        let _ = restore(&self.0);
    }
}

/// Puts the real tree back, if a preview is in its place.
pub(super) fn restore(base: &Path) -> Result<()> {
    let (parked, tree) = (base.join(PARKED), base.join("tree"));
    if !parked.exists() {
        return Ok(());
    }
    files::remove(&tree)?;
    fs::rename(&parked, &tree).cannot("restore", &tree)
}

impl Preview {
    pub fn build(work: &Workdir, request: Request) -> Result<Preview> {
        let (module, draft) = (&request.code.tree.root, request.inputs.draft());
        let mut values = draft.values.clone();
        for (name, value) in values.iter_mut().filter(|(_, value)| value.is_unknown()) {
            let declared = module.variables.get(name).and_then(|variable| variable.declared_type.as_deref());
            if request.assume_text && declared == Some("string") {
                *value = Value::Unknown(Unknown::Text);
            }
        }
        let mut generated = draft.generated.clone();
        let mut records = module_records(&work.dir);
        if values.values().any(Value::has_unknown) {
            let rewrite = preview::rewrite(module, &values);
            generated.extend(rewrite.files);
            values = rewrite.inputs;
            records.push(ModuleRecord {
                key: CHILD.into(),
                source: format!("./{CHILD}"),
                version: None,
                dir: CHILD.into(),
            });
        }

        let (tree, aside) = (work.base.join("tree"), work.base.join(PARKED));
        fs::rename(&tree, &aside).cannot("set aside", &tree)?;
        let (parked, real) = (Parked(work.base.clone()), aside.join(&work.manifest.dir));
        files::create_private_dir(&tree)?;
        let dir = tree.join(
            request
                .code
                .mirror(&tree, &Manifest::default(), &generated, &workdir::named_words(request.code, draft))?
                .dir,
        );
        files::write_private(&dir.join(MODULE_RECORDS), files::pretty_json(&ModuleRecords { modules: records }))?;
        let installed = files::list(&real.join(".terraform/modules")).into_iter().filter(|path| path.is_dir());
        for target in installed.chain([real.join(".terraform/providers")]).filter(|path| path.exists()) {
            let link = dir.join(target.strip_prefix(&real).unwrap_or(&target));
            symlink(&target, &link).cannot("create", &link)?;
        }
        files::copy(&real.join(PROVIDER_LOCK_FILE), &dir.join(PROVIDER_LOCK_FILE))?;
        if request.without_state {
            use_empty_state(&dir)?;
        } else {
            [backend_block::FILE, backend_block::RECORD]
                .iter()
                .try_for_each(|name| files::copy(&real.join(name), &dir.join(name)))?;
        }
        Ok(Preview { dir, values, _parked: parked })
    }
}

/// Points the module at a local state that does not exist, with the record that `init` would write for it.
fn use_empty_state(dir: &Path) -> Result<()> {
    let record =
        r#"{"version": 3, "backend": {"type": "local", "config": {"path": null, "workspace_dir": null}, "hash": 0}}"#;
    fs::write(dir.join(backend_block::RECORD), record).cannot("write in", dir)?;
    files::write_private(&dir.join(backend_block::FILE), "terraform {\n  backend \"local\" {}\n}\n")
}
