//! From a stack and what is known of its upstreams to its inputs. No I/O: what is lacking is
//! asked for, and the caller evaluates again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::config::expr::{Answer, Evaluator, OutputCall, Sight, World};
use crate::config::{self, Overrides, Unit};
use crate::diagnostic::{Error, Kind, Result};
use crate::id::Reference;
use crate::module::Module;
use crate::outcome::Origin;
use crate::secret::Output;
use crate::value::{Map, Value};
use crate::{digest, secret};

/// What a plan rests on besides real values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Doubt {
    pub unknown: bool,
    pub mock: bool,
    /// Some unknown stands for a plan that could not be made, so even what changes is a guess.
    pub blind: bool,
}

impl Doubt {
    pub fn is_provisional(self) -> bool {
        self.unknown || self.mock
    }

    fn absorb(&mut self, other: Doubt) {
        self.unknown |= other.unknown;
        self.mock |= other.mock;
        self.blind |= other.blind;
    }
}

/// What an upstream has to offer for one output.
#[derive(Clone, Debug)]
pub enum Supply {
    /// A real value, null included.
    Stored(Output),
    /// What the upstream's plan in this run says.
    Planned { output: Output, changes: bool, in_state: bool, doubt: Doubt },
    /// The upstream is deployed, or planned in this run, and has no such output. It `changes` if this run removes it.
    Undeclared { changes: bool, doubt: Doubt },
    /// There is no value, for this reason.
    Absent(String),
    /// The same, of a stack that orch cannot apply.
    AbsentOutside(String),
    /// Whether there is a value cannot be told.
    Unreadable(Error),
}

#[derive(Clone, Debug)]
pub struct Read {
    pub origin: Origin,
    /// Whether this run changes the value.
    pub changes: bool,
    pub doubt: Doubt,
    /// Why there was no value.
    pub absence: Option<String>,
    pub is_external: bool,
}

pub type Reads = BTreeMap<Reference, Read>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Output(Reference),
    Command(Vec<String>),
}

/// What has been found out so far for one evaluation.
#[derive(Default)]
pub struct Facts {
    pub outputs: HashMap<Reference, Supply>,
    pub commands: HashMap<Vec<String>, Result<Option<String>>>,
}

pub struct Resolver<'a> {
    facts: &'a Facts,
    use_mocks: bool,
    pub needs: BTreeSet<Need>,
    pub reads: Reads,
}

impl<'a> Resolver<'a> {
    pub fn new(facts: &'a Facts, use_mocks: bool) -> Resolver<'a> {
        Resolver { facts, use_mocks, needs: BTreeSet::new(), reads: Reads::new() }
    }
}

impl World for Resolver<'_> {
    fn sight(&self) -> Sight {
        Sight::Machine
    }

    fn output(&mut self, call: &OutputCall) -> Result<Answer> {
        let Some(supply) = self.facts.outputs.get(call.reference) else {
            self.needs.insert(Need::Output(call.reference.clone()));
            return Ok(Answer::UNKNOWN);
        };
        let may_mock = call.has_mock && self.use_mocks;
        let mut read =
            Read { origin: Origin::State, changes: false, doubt: Doubt::default(), absence: None, is_external: false };
        let mut answer = match supply {
            Supply::Unreadable(error) => return Err(error.clone()),
            Supply::Stored(output) => Answer::Value(output.clone()),
            Supply::Planned { output, changes, in_state, doubt } => {
                let is_open = output.expose().is_unknown();
                read = Read {
                    origin: if is_open { Origin::Unknown } else { Origin::Planned },
                    changes: *changes,
                    doubt: *doubt,
                    ..read
                };
                if is_open && may_mock && !in_state { Answer::Mock } else { Answer::Value(output.clone()) }
            }
            Supply::Undeclared { changes, doubt } if call.has_default => {
                (read.changes, read.doubt) = (*changes, *doubt);
                Answer::Default
            }
            Supply::Undeclared { .. } => {
                let Reference { stack, output } = call.reference;
                let error = call.span.error(format!("stack `{}` has no output `{output}`", stack.name));
                return Err(error.remedy(format!(
                    "`{}` lists its outputs; give a `default=` if this one is optional",
                    stack.command("output")
                )));
            }
            Supply::Absent(why) | Supply::AbsentOutside(why) => {
                let is_external = matches!(supply, Supply::AbsentOutside(_));
                read = Read { origin: Origin::Unknown, absence: Some(why.clone()), is_external, ..read };
                read.doubt.blind = true;
                if may_mock { Answer::Mock } else { Answer::UNKNOWN }
            }
        };
        if call.has_default && matches!(&answer, Answer::Value(output) if *output.expose() == Value::Null) {
            answer = Answer::Default;
        }
        match &answer {
            Answer::Mock => (read.origin, read.doubt.mock) = (Origin::Mock, true),
            Answer::Default if read.origin == Origin::State => read.origin = Origin::Default,
            Answer::Default => {}
            Answer::Value(output) => read.doubt.unknown |= output.expose().has_unknown(),
        }
        add_read(&mut self.reads, call.reference.clone(), read);
        Ok(answer)
    }

    fn command(&mut self, argv: Vec<String>) -> Result<Option<String>> {
        self.facts.commands.get(&argv).cloned().unwrap_or_else(|| {
            self.needs.insert(Need::Command(argv));
            Ok(None)
        })
    }
}

/// One output may be read twice, with a mock and without. The more doubtful reading counts.
pub fn add_read(reads: &mut Reads, reference: Reference, read: Read) {
    let kept = reads.entry(reference).or_insert_with(|| read.clone());
    kept.origin = kept.origin.max(read.origin);
    kept.doubt.absorb(read.doubt);
}

pub fn doubt_of(reads: &Reads) -> Doubt {
    let mut doubt = Doubt::default();
    reads.values().for_each(|read| doubt.absorb(read.doubt));
    doubt
}

/// A module's variables and generated files, before it is known what they rest on.
#[derive(Default)]
pub struct Draft {
    pub values: Map,
    pub generated: BTreeMap<String, String>,
    /// Generated files that cannot be written yet.
    pub unwritable: Vec<String>,
    /// The outputs behind each variable.
    pub sources: BTreeMap<String, BTreeSet<Reference>>,
    /// The outputs behind the generated files.
    pub generated_from: BTreeSet<Reference>,
    pub secret_variables: BTreeSet<String>,
}

impl Draft {
    /// Evaluates the inputs and generated files that `wanted` accepts by name.
    pub fn evaluate(
        evaluator: &mut Evaluator,
        unit: &Unit,
        module: &Module,
        overrides: &Overrides,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Draft> {
        let mut draft = Draft::default();
        for name in overrides.0.keys().filter(|name| module.may_declare_variable(name) && wanted(name)) {
            let value = overrides.value(name, module.variables.get(name)).transpose()?.unwrap_or_default();
            draft.values.insert(name.clone(), value);
        }
        for (name, entry) in unit.inputs(Some(module)).filter(|(name, _)| wanted(name)) {
            let over = draft.values.remove(name);
            let merges = matches!(over, Some(Value::Map(_))) && entry.node.as_map().is_some();
            let (value, trace) = match over {
                Some(over) if !merges => (over, Default::default()),
                Some(over) => evaluator.traced(|evaluator| Ok(evaluator.value(&entry.node)?.merged_with(over)))?,
                None => evaluator.traced(|evaluator| evaluator.value(&entry.node))?,
            };
            draft.secret_variables.extend(trace.secret.then(|| name.to_owned()));
            draft.sources.insert(name.to_owned(), trace.reads);
            draft.values.insert(name.to_owned(), value);
        }
        draft.take_offers(evaluator, unit, module, &wanted)?;
        for (name, value) in &draft.values {
            if module.variables.get(name).is_some_and(|variable| variable.sensitive || variable.ephemeral)
                && !draft.secret_variables.contains(name)
            {
                secret::register(value);
            }
        }
        for (name, entry) in unit.generated().filter(|(name, _)| wanted(name)) {
            let (rendered, trace) = evaluator.traced(|evaluator| evaluator.render(name, &entry.node))?;
            draft.unwritable.extend((!rendered.is_known).then(|| name.to_owned()));
            draft.generated.insert(name.to_owned(), rendered.text);
            draft.generated_from.extend(trace.reads);
            draft.values.extend(rendered.secrets);
        }
        if unit.has_loose_inputs {
            let outranked = unit.outranked_inputs(module, &draft.generated)?;
            for (name, variable) in module.variables.iter().filter(|(name, _)| !overrides.0.contains_key(*name)) {
                if let Some(value) = draft.values.remove(name).filter(|_| !outranked.contains(name)) {
                    let is_hidden = name.starts_with(secret::VARIABLE_PREFIX);
                    draft.values.insert(
                        name.clone(),
                        if is_hidden { value } else { config::as_through_environment(value, variable) },
                    );
                }
            }
        }
        Ok(draft)
    }

    /// Fills the variables that are still without a value from `inputs_from`, whose last entry is the strongest.
    fn take_offers(
        &mut self,
        evaluator: &mut Evaluator,
        unit: &Unit,
        module: &Module,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        for node in unit.settings.items_of("inputs_from").iter().rev() {
            let open = module.variables.keys().filter(|name| wanted(name) && !self.values.contains_key(*name));
            let open: Vec<&String> = open.collect();
            if open.is_empty() {
                break;
            }
            let (offer, trace) = evaluator.traced(|evaluator| evaluator.value(node))?;
            if !matches!(offer, Value::Map(_) | Value::Null | Value::Unknown(_)) {
                let error = node.span.error(format!("this must be a map of inputs, not {}", offer.type_name()));
                return Err(error.remedy("decode text with `| fromyaml`, `| fromjson` or `| fromtfvars`"));
            }
            for name in open {
                if let Some(value) = offer.get(name).cloned().or(offer.is_unknown().then_some(Value::UNKNOWN)) {
                    self.secret_variables.extend(trace.secret.then(|| name.clone()));
                    self.sources.insert(name.clone(), trace.reads.clone());
                    self.values.insert(name.clone(), value);
                }
            }
        }
        Ok(())
    }
}

/// What a stack is planned with. It may rest on mocks, unknowns and plans.
pub struct Inputs {
    draft: Draft,
    reads: Reads,
    digest: String,
}

impl Inputs {
    pub(crate) fn new(draft: Draft, reads: Reads, module: &Module) -> Inputs {
        // An ephemeral value is not part of a plan, and may differ at the apply.
        let lasting = draft
            .values
            .iter()
            .filter(|(name, _)| !module.variables.get(*name).is_some_and(|variable| variable.ephemeral));
        let values = lasting.flat_map(|(name, value)| [name.clone(), value.to_json()]);
        let digest = digest::of_parts(
            values.chain(draft.generated.iter().flat_map(|(name, text)| [name.clone(), text.clone()])),
        );
        Inputs { draft, reads, digest }
    }

    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    pub fn reads(&self) -> &Reads {
        &self.reads
    }

    pub fn doubt(&self) -> Doubt {
        let mut doubt = doubt_of(&self.reads);
        doubt.unknown |= !self.draft.unwritable.is_empty() || self.draft.values.values().any(Value::has_unknown);
        doubt
    }

    /// Identifies the values. Provisional inputs have no digest, so no plan of theirs can ever be matched.
    pub fn digest(&self) -> Option<&str> {
        (!self.doubt().is_provisional()).then_some(&self.digest)
    }

    /// The variables that rest on a read which `is_meant` accepts.
    pub fn variables_from(&self, is_meant: impl Fn(&Read) -> bool) -> impl Iterator<Item = &str> {
        let rests_on_one = move |sources: &BTreeSet<Reference>| {
            sources.iter().filter_map(|source| self.reads.get(source)).any(&is_meant)
        };
        self.draft.sources.iter().filter(move |(_, sources)| rests_on_one(sources)).map(|(name, _)| name.as_str())
    }

    /// The mock guard: the only way to [`RealInputs`].
    pub fn into_real(self) -> Result<RealInputs> {
        refuse_unreal(&self.reads)?;
        if self.digest().is_none() {
            return Err(Kind::Mock.error("an input is not known yet"));
        }
        Ok(RealInputs(self))
    }
}

/// Fails unless every read is of a stored value or a default.
pub fn refuse_unreal(reads: &Reads) -> Result<()> {
    let is_unreal = |read: &Read| read.origin > Origin::Default || read.doubt.is_provisional();
    match reads.iter().find(|(_, read)| is_unreal(read)) {
        Some((reference, read)) => Err(no_real_value(reference, read)),
        None => Ok(()),
    }
}

pub fn no_real_value(reference: &Reference, read: &Read) -> Error {
    let why = read.absence.as_deref().unwrap_or("its stack has not been applied");
    let stand_in = if read.origin == Origin::Mock { "; its mock is for plans alone" } else { "" };
    let message = format!("`{}` has no value: {why}{stand_in}", reference.seen_from(&reference.stack.env));
    let first = if read.is_external {
        "check its `backend`".to_owned()
    } else {
        format!("run `{}` first", reference.stack.command("up"))
    };
    Kind::Mock.error(message).remedy(format!("{first}, or give the value with `--input`"))
}

/// Inputs made of real values alone.
pub struct RealInputs(Inputs);

impl std::ops::Deref for RealInputs {
    type Target = Inputs;

    fn deref(&self) -> &Inputs {
        &self.0
    }
}
