//! Hands single operations to minijinja.

use std::fmt;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value as Jinja};

use super::walk::Arguments;
use crate::config::limits::{self, MAX_NESTING, MAX_WORK, STEP_WORK};
use crate::diagnostic::{Error, Kind, Result};
use crate::value::Value;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment
});

/// What minijinja cannot hold, and so only passes along: an unknown, or a number that it would round.
#[derive(Debug)]
struct Opaque(Value);

impl Object for Opaque {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_json())
    }
}

fn export(value: &Value) -> Jinja {
    let opaque = || Jinja::from_object(Opaque(value.clone()));
    match value {
        Value::Null => Jinja::from(()),
        Value::Bool(flag) => Jinja::from(*flag),
        Value::Number(text) => match (text.parse::<i64>(), text.parse::<i128>(), text.parse::<f64>()) {
            (Ok(small), ..) => Jinja::from(small),
            (_, Ok(large), _) => Jinja::from(large),
            (.., Ok(float)) if float.to_string() == *text || text.len() <= 15 => Jinja::from(float),
            _ => opaque(),
        },
        Value::String(text) => Jinja::from(text.as_str()),
        Value::List(items) => Jinja::from(items.iter().map(export).collect::<Vec<_>>()),
        Value::Map(map) => Jinja::from_pairs(map.iter().map(|(key, item)| (key.as_str(), export(item)))),
        Value::Unknown(_) => opaque(),
    }
}

pub fn import(value: &Jinja) -> Result<Value> {
    import_within(value, &mut { MAX_WORK }, 0)
}

/// minijinja's sequences may be lazy and endless, so this counts as it goes.
fn import_within(value: &Jinja, budget: &mut usize, depth: usize) -> Result<Value> {
    let left = budget.checked_sub(STEP_WORK + value.as_str().map_or(0, str::len)).filter(|_| depth <= 2 * MAX_NESTING);
    *budget = left.ok_or_else(|| limits::exceeded("this makes too much data"))?;
    if let Some(Opaque(inner)) = value.downcast_object_ref() {
        return Ok(inner.clone());
    }
    let mut nested = |item: &Jinja| import_within(item, budget, depth + 1);
    Ok(match value.kind() {
        ValueKind::None => Value::Null,
        ValueKind::Bool => Value::Bool(value.is_true()),
        ValueKind::Number if value.is_integer() => Value::Number(value.to_string()),
        ValueKind::Number => match f64::try_from(value.clone()) {
            Ok(float) if float.is_finite() => Value::Number(float.to_string()),
            _ => return Err(Kind::Config.error("this gives no finite number").remedy("check for a division by zero")),
        },
        ValueKind::String => Value::String(value.to_string()),
        ValueKind::Seq | ValueKind::Iterable => {
            Value::List(value.try_iter().map_err(failure)?.map(|item| nested(&item)).collect::<Result<_>>()?)
        }
        ValueKind::Map => {
            let entry = |key: Jinja| Ok((key.to_string(), nested(&value.get_item(&key).map_err(failure)?)?));
            Value::Map(value.try_iter().map_err(failure)?.map(entry).collect::<Result<_>>()?)
        }
        _ => {
            return Err(Kind::Config
                .error("this gives an undefined value")
                .remedy("check for an empty list or a missing key"));
        }
    })
}

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Number(text) => text.parse::<f64>().is_ok_and(|number| number != 0.0),
        other => export(other).is_true(),
    }
}

/// Evaluates a formula over the operands `a`, `b`, `c` and `d`.
pub fn operate(formula: &str, operands: &[Value]) -> Result<Value> {
    if operands.iter().any(Value::has_unknown) {
        return Ok(Value::UNKNOWN);
    }
    let context = Jinja::from_pairs(["a", "b", "c", "d"].into_iter().zip(operands.iter().map(export)));
    import(&ENVIRONMENT.compile_expression(formula).and_then(|compiled| compiled.eval(context)).map_err(failure)?)
}

fn export_arguments(arguments: &Arguments) -> Vec<Jinja> {
    let named = arguments.named.iter().map(|(name, value)| (name.as_str(), export(value)));
    let named = (!arguments.named.is_empty()).then(|| Jinja::from(named.collect::<Kwargs>()));
    arguments.positional.iter().map(export).chain(named).collect()
}

pub fn has_filter(name: &str) -> bool {
    ENVIRONMENT.empty_state().perform_test("filter", &[Jinja::from(name)]).unwrap_or(false)
}

pub fn filter(name: &str, arguments: &Arguments) -> Result<Value> {
    import(&ENVIRONMENT.empty_state().apply_filter(name, &export_arguments(arguments)).map_err(failure)?)
}

pub fn test(name: &str, arguments: &Arguments) -> Result<Value> {
    match ENVIRONMENT.empty_state().perform_test(name, &export_arguments(arguments)) {
        Err(error) if error.kind() == ErrorKind::UnknownTest => {
            let common = [
                "defined",
                "undefined",
                "none",
                "string",
                "number",
                "mapping",
                "sequence",
                "startingwith",
                "endingwith",
            ];
            Err(Kind::Config.error(format!("unknown test `{name}`")).suggest(name, common))
        }
        _ if arguments.has_unknown() => Ok(Value::UNKNOWN),
        verdict => verdict.map(Value::Bool).map_err(failure),
    }
}

/// Calls one of minijinja's own functions.
pub fn function(name: &str, arguments: &Arguments) -> Result<Value> {
    let mut state = ENVIRONMENT.empty_state();
    let function = state.lookup(name).unwrap_or_default();
    import(&function.call(&mut state, &export_arguments(arguments)).map_err(failure)?)
}

fn describe(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

fn failure(error: minijinja::Error) -> Error {
    Kind::Config
        .error(describe(&error))
        .remedy("check the types and number of the operands; `| int` and `| string` convert, and `~` joins text")
}

pub fn syntax_error(error: &minijinja::Error) -> Error {
    let error = Kind::Config.error(format!("invalid expression: {}", describe(error)));
    error.remedy("expressions are minijinja: `a if test else b`, `x ~ y`, `value | filter`, `f(name=value)`")
}
