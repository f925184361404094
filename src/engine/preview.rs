//! A throwaway copy of a work directory, for plans that are never applied.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::mirror::Manifest;
use super::sources::{MODULE_RECORDS, ModuleRecord, ModuleRecords, module_records};
use super::workdir::{self, LOCK_FILE};
use super::{Request, Workdir, backend_block};
use crate::diagnostic::{IoContext, Result};
use crate::files;
use crate::module::preview::{self, CHILD};
use crate::process::Temporary;
use crate::value::{Map, Unknown, Value};

pub struct Preview {
    pub dir: PathBuf,
    /// What to pass in place of the inputs.
    pub values: Map,
    _tree: Temporary,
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

        // It lies as deep as the work directory's tree, so a relative path to local state holds in both.
        let tree = Temporary(work.base.join("preview"));
        files::remove(&tree)?;
        files::create_private_dir(&tree)?;
        let dir = tree.join(
            request
                .code
                .mirror(&tree, &Manifest::default(), &generated, &workdir::named_words(request.code, draft))?
                .dir,
        );
        files::write_private(&dir.join(MODULE_RECORDS), files::pretty_json(&ModuleRecords { modules: records }))?;
        let installed = files::list(&work.dir.join(".terraform/modules")).into_iter().filter(|path| path.is_dir());
        for target in installed.chain([work.dir.join(".terraform/providers")]).filter(|path| path.exists()) {
            let link = dir.join(target.strip_prefix(&work.dir).unwrap_or(&target));
            symlink(&target, &link).cannot("create", &link)?;
        }
        files::copy(&work.dir.join(LOCK_FILE), &dir.join(LOCK_FILE))?;
        if request.without_state {
            use_empty_state(&dir)?;
        } else {
            [backend_block::FILE, backend_block::RECORD]
                .iter()
                .try_for_each(|name| files::copy(&work.dir.join(name), &dir.join(name)))?;
        }
        Ok(Preview { dir, values, _tree: tree })
    }
}

/// Points the module at a local state that does not exist, with the record that `init` would write for it.
fn use_empty_state(dir: &std::path::Path) -> Result<()> {
    let record =
        r#"{"version": 3, "backend": {"type": "local", "config": {"path": null, "workspace_dir": null}, "hash": 0}}"#;
    fs::write(dir.join(backend_block::RECORD), record).cannot("write in", dir)?;
    files::write_private(&dir.join(backend_block::FILE), "terraform {\n  backend \"local\" {}\n}\n")
}
