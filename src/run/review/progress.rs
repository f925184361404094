//! How far a review has been applied. Each run writes one file, and reads those of all the others.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Task, VERSION, Vault, vault};
use crate::diagnostic::Result;
use crate::engine::{State, StateMark};
use crate::files;
use crate::id::StackId;
use crate::run::upstream::Nulls;

const OF_WHOLE: &str = "progress.json";
const OF_PARTS: &str = "progress";

#[derive(Default, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The review's `id`.
    review: String,
    /// The stacks that passed `--verify`.
    verified: BTreeSet<String>,
    /// `None` for an apply that began and did not finish.
    stacks: BTreeMap<String, Option<Finish>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finish {
    pub state: StateMark,
    pub nulls: Nulls,
    /// False if there was nothing to do.
    pub applied: bool,
}

pub struct Progress {
    path: PathBuf,
    vault: Vault,
    own: RefCell<Record>,
    others: Record,
}

pub fn remove(dir: &Path) -> Result<()> {
    let whole = dir.join(OF_WHOLE);
    [vault::encrypted(&whole), whole, dir.join(OF_PARTS)].iter().try_for_each(|path| files::remove(path))
}

impl Progress {
    pub(super) fn read(dir: &Path, review: &str, task: &Task, vault: &Vault) -> Result<Progress> {
        let path = match (&task.part, task.verifies) {
            (None, false) => dir.join(OF_WHOLE),
            (None, true) => dir.join(OF_PARTS).join("verified.json"),
            (Some(part), true) => dir.join(OF_PARTS).join(format!("verified.{}.json", part.label())),
            (Some(part), false) => dir.join(OF_PARTS).join(format!("{}.json", part.label())),
        };
        let of_parts = files::list(&dir.join(OF_PARTS)).into_iter();
        let of_parts = of_parts.map(|path| path.with_file_name(files::name(&path).trim_end_matches(".age")));
        let (mut own, mut others) =
            (Record { version: VERSION, review: review.to_owned(), ..Record::default() }, Record::default());
        for found in of_parts.filter(|path| files::name(path).ends_with(".json")).chain([dir.join(OF_WHOLE)]) {
            match vault.read_versioned::<Record>(&found, VERSION)?.filter(|record| record.review == review) {
                Some(record) if found == path => own = record,
                Some(record) => others.absorb(record),
                None => {}
            }
        }
        Ok(Progress { path, vault: vault.clone(), own: own.into(), others })
    }

    pub fn finish(&self, id: &StackId) -> Option<Finish> {
        let key = id.to_string();
        [&*self.own.borrow(), &self.others].iter().find_map(|record| record.stacks.get(&key)?.clone())
    }

    pub(super) fn finished(&self) -> Vec<String> {
        let own = self.own.borrow();
        let all = own.stacks.iter().chain(&self.others.stacks);
        all.filter(|(_, finish)| finish.is_some()).map(|(key, _)| key.clone()).collect()
    }

    pub fn has_started(&self, id: &StackId) -> bool {
        [&*self.own.borrow(), &self.others].iter().any(|record| record.stacks.contains_key(&id.to_string()))
    }

    pub fn is_verified(&self, id: &StackId) -> bool {
        self.others.verified.contains(&id.to_string())
    }

    pub fn note_verified<'a>(&self, ids: impl Iterator<Item = &'a StackId>) -> Result<()> {
        self.own.borrow_mut().verified = ids.map(StackId::to_string).collect();
        self.save()
    }

    pub fn note_started(&self, id: &StackId) -> Result<()> {
        self.own.borrow_mut().stacks.insert(id.to_string(), None);
        self.save()
    }

    pub fn note_not_started(&self, id: &StackId) -> Result<()> {
        self.own.borrow_mut().stacks.remove(&id.to_string());
        self.save()
    }

    /// A stack that needed nothing is written with the next that does, since losing that costs only a read.
    pub fn note_finished(&self, id: &StackId, state: &State, nulls: &Nulls) -> Result<()> {
        let finish = Finish { state: state.mark.clone(), nulls: nulls.clone(), applied: self.has_started(id) };
        let is_urgent = finish.applied;
        self.own.borrow_mut().stacks.insert(id.to_string(), Some(finish));
        if is_urgent { self.save() } else { Ok(()) }
    }

    pub fn save(&self) -> Result<()> {
        self.vault.write(&self.path, files::pretty_json(&*self.own.borrow()).as_bytes())
    }
}

impl Record {
    fn absorb(&mut self, other: Record) {
        self.verified.extend(other.verified);
        for (key, finish) in other.stacks {
            let known = self.stacks.entry(key).or_default();
            *known = finish.or(known.take());
        }
    }
}
