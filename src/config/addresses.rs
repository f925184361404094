//! What can be told of the stacks' state addresses before anything runs.

use std::collections::HashMap;

use super::expr::{Evaluator, Sight};
use super::loading::instances_of;
use super::project::Project;
use super::survey::Survey;
use super::unit::Unit;
use super::{Address, Estate, locates};
use crate::diagnostic::{Error, Kind, Result, Span};
use crate::id::StackId;

impl Estate {
    /// Whether a stack's address is the same on every machine, as far as can be told without running anything.
    pub fn has_portable_address(&self, unit: &Unit) -> bool {
        let mut survey = Survey::new(Sight::Names);
        let backend = unit.backend(&mut Evaluator::new(&unit.scope, &mut survey), unit.module(), &self.project.layout);
        self.project.is_fixed_env(&unit.id.env)
            && match backend {
                Ok(Some(backend)) => backend.is_located(),
                _ => unit.settings.get("backend").is_some() && !is_located_by_machine(unit),
            }
    }

    /// Fails if two stacks, in any envs, would share a state. An address that takes a command or an
    /// output to work out is checked when its stack runs.
    pub fn check_addresses(&self) -> Result<()> {
        let (mut owners, mut count) = (HashMap::new(), self.units.len());
        self.units.iter().try_for_each(|unit| self.claim_address(unit, &mut owners))?;
        for env in self.project.sample_envs().into_iter().filter(|env| self.names_in(env).next().is_none()) {
            // A mistake in another env is no reason to stop work on this one.
            let instances = match instances_of(&self.project, &[env], &mut count) {
                Err(error) if error.kind == Kind::Limit => return Err(error),
                instances => instances.unwrap_or_default(),
            };
            for instance in instances {
                self.project.meter.admit(&instance.span)?;
                let unit = match instance.merged.get("backend") {
                    Some(_) => Unit::unsurveyed(instance),
                    None => Unit::with_module(&self.project, instance),
                };
                unit.iter().try_for_each(|unit| self.claim_address(unit, &mut owners))?;
            }
        }
        Ok(())
    }

    fn claim_address(&self, unit: &Unit, owners: &mut HashMap<String, (StackId, Span)>) -> Result<()> {
        let mut survey = Survey::new(Sight::Machine);
        let module = unit.module();
        let backend = unit.backend(&mut Evaluator::new(&unit.scope, &mut survey), module, &self.project.layout);
        let backend = match backend {
            Ok(Some(backend)) if backend.is_located() && !unit.external => backend,
            // A variable that is not set yet, say, is no reason to stop `check`.
            Err(error) if self.find(&unit.id).is_some() && !is_machine_bound(unit, &self.project) => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        // Some file systems ignore case.
        let key = if backend.kind == "local" {
            backend.address().to_string().to_lowercase()
        } else {
            backend.address().to_string()
        };
        if let Some((first, span)) = owners.insert(key, (unit.id.clone(), unit.span.clone())) {
            let own = module.and_then(|module| module.backend.as_ref()).map(|own| &own.span);
            let setting =
                unit.settings.entries_of("backend").next().map(|(_, entry)| &entry.key).or(own).unwrap_or(&span);
            let error = shared_state_error(&first, &unit.id, &backend.address()).at(setting).at(&unit.span);
            let differs_by_case = first.to_string().to_lowercase() == unit.id.to_string().to_lowercase();
            return Err(if differs_by_case {
                error.remedy("some file systems ignore case; rename one of them")
            } else {
                error
            });
        }
        Ok(())
    }
}

impl Unit {
    /// Whether it takes an upstream's output to reach the stack's state.
    pub fn is_reached_by_outputs(&self) -> bool {
        let mut survey = Survey::new(Sight::Names);
        let mut evaluator = Evaluator::new(&self.scope, &mut survey);
        let nodes =
            ["backend", "workspace", "environment", "auth"].into_iter().filter_map(|key| self.settings.get(key));
        nodes.for_each(|node| drop(evaluator.value(node)));
        !evaluator.trace.reads.is_empty()
    }
}

/// Whether a setting that says where the state is may differ between machines, or is a secret.
fn is_located_by_machine(unit: &Unit) -> bool {
    let places = unit.settings.entries_of("backend").flat_map(|(kind, entry)| {
        entry.node.entries().filter(move |(key, _)| locates(kind, key)).map(|(_, setting)| &setting.node)
    });
    places.chain(unit.settings.get("workspace")).any(|node| {
        let mut survey = Survey::new(Sight::Names);
        let mut evaluator = Evaluator::new(&unit.scope, &mut survey);
        evaluator.value(node).is_err() || evaluator.trace.volatile || evaluator.trace.secret
    })
}

fn is_machine_bound(unit: &Unit, project: &Project) -> bool {
    let mut survey = Survey::new(Sight::Names);
    matches!(unit.backend(&mut Evaluator::new(&unit.scope, &mut survey), None, &project.layout), Ok(None))
}

pub fn shared_state_error(first: &StackId, second: &StackId, address: &Address) -> Error {
    let error = Kind::Config.error(format!("stacks `{first}` and `{second}` would share one state: {address}"));
    error.remedy("make the address depend on both `${{ env }}` and `${{ stack }}`")
}
