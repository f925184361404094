//! Chooses the layer at which each setting is written.
//!
//! A value moves up only as a default: every stack that wants something else says so in a stronger
//! layer. So each stack ends with exactly the settings of its unit, whatever is chosen here.

use std::collections::{BTreeMap, BTreeSet};

use super::yaml::Yaml;
use crate::id::StackId;

/// What one stack of one env needs of one setting.
pub struct Wish<'a> {
    pub id: &'a StackId,
    /// Ways to write the value, plainest first. There are none if it must not be set.
    pub spellings: &'a [Yaml],
    /// The module would ignore it, though only if it is inherited from the project or the env.
    pub is_indifferent: bool,
}

/// In the order in which they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer<'a> {
    Project,
    Stack(&'a str),
    Env(&'a str),
    StackInEnv(&'a StackId),
}

#[derive(Clone, Copy)]
pub struct Rules {
    /// It may be set for more than one stack.
    pub is_shared: bool,
    /// Layers add to it unless told to replace it.
    pub appends: bool,
}

impl Wish<'_> {
    fn accepts(&self, value: Option<&Yaml>) -> bool {
        value.map_or(self.spellings.is_empty(), |value| self.spellings.contains(value))
    }
}

/// The spelling that most of the wishes accept, and those that do.
fn favourite<'w, 'a>(wishes: &[&'w Wish<'a>]) -> Option<(&'a Yaml, Vec<&'w Wish<'a>>)> {
    let mut votes = BTreeMap::<&Yaml, (usize, usize)>::new();
    for (rank, spelling) in wishes.iter().flat_map(|wish| wish.spellings.iter().enumerate()) {
        let (count, ranks) = votes.entry(spelling).or_default();
        (*count, *ranks) = (*count + 1, *ranks + rank);
    }
    let (best, _) = votes.into_iter().max_by_key(|(_, (count, ranks))| (*count, std::cmp::Reverse(*ranks)))?;
    Some((best, wishes.iter().copied().filter(|wish| wish.accepts(Some(best))).collect()))
}

/// What the project or an env should set, if most of its stacks agree.
fn shared_value<'a>(wishes: &[&Wish<'a>], inherited: Option<&'a Yaml>) -> Option<&'a Yaml> {
    let concerned: Vec<&Wish> = wishes.iter().copied().filter(|wish| !wish.is_indifferent).collect();
    let without = concerned.iter().filter(|wish| wish.spellings.is_empty()).count();
    let content = concerned.iter().filter(|wish| wish.accepts(inherited)).count();
    match favourite(&concerned) {
        Some((value, agreed)) if agreed.len() > content.max(concerned.len() / 2) && agreed.len() >= 3 * without => {
            let stacks: BTreeSet<&str> = agreed.iter().map(|wish| &*wish.id.name).collect();
            if stacks.len() > 1 { Some(value) } else { inherited }
        }
        _ if without > content + 1 => None,
        _ => inherited,
    }
}

fn grouped<'w, 'a>(wishes: &'w [Wish<'a>], key: fn(&'a StackId) -> &'a str) -> BTreeMap<&'a str, Vec<&'w Wish<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    wishes.iter().for_each(|wish| groups.entry(key(wish.id)).or_default().push(wish));
    groups
}

pub fn place<'a>(wishes: &[Wish<'a>], rules: Rules) -> Vec<(Layer<'a>, Yaml)> {
    let over = |value: Option<&Yaml>, weaker: &[&Yaml]| match value {
        None => Yaml::Unset,
        Some(value) if weaker.iter().any(|weak| rules.appends || weak.may_be_map() && value.may_be_map()) => {
            Yaml::Replace(Box::new(value.clone()))
        }
        Some(value) => value.clone(),
    };
    let share = |wishes: &[&Wish<'a>], inherited| if rules.is_shared { shared_value(wishes, inherited) } else { None };
    let of_project = share(&wishes.iter().collect::<Vec<_>>(), None);
    let mut placed: Vec<(Layer, Yaml)> = of_project.map(|value| (Layer::Project, value.clone())).into_iter().collect();
    let mut of_env = BTreeMap::new();
    for (env, wishes) in grouped(wishes, |id| &id.env) {
        let value = *of_env.entry(env).or_insert(share(&wishes, of_project));
        placed.extend((value != of_project).then(|| (Layer::Env(env), over(value, of_project.as_slice()))));
    }
    for (stack, wishes) in grouped(wishes, |id| &id.name) {
        let inherited = |wish: &Wish| of_env[&*wish.id.env];
        let is_content = |wish: &Wish| wish.is_indifferent || wish.accepts(inherited(wish));
        let discontent = wishes.iter().filter(|wish| !is_content(wish)).count();
        let of_stack = match favourite(&wishes) {
            _ if discontent == 0 => continue,
            None => Some(None),
            Some((value, agreed)) if agreed.len() == wishes.len() => Some(Some(value)),
            Some((value, agreed)) => {
                let is_usual = agreed.len() > 1 && wishes.iter().all(|wish| !wish.spellings.is_empty());
                (is_usual && wishes.len() - agreed.len() < discontent).then_some(Some(value))
            }
        };
        let weaker: Vec<&Yaml> = wishes.iter().filter_map(|wish| inherited(wish)).collect();
        placed.extend(of_stack.map(|value| (Layer::Stack(stack), over(value, &weaker))));
        for wish in wishes.iter().filter(|wish| !of_stack.map_or_else(|| is_content(wish), |value| wish.accepts(value)))
        {
            let under = of_stack.unwrap_or_else(|| inherited(wish));
            placed.push((Layer::StackInEnv(wish.id), over(wish.spellings.first(), under.as_slice())));
        }
    }
    placed
}
