//! Walks an expression's syntax tree.

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};

use super::{Evaluator, as_text, jinja};
use crate::config::node::{Data, Node};
use crate::diagnostic::{Error, Kind, Result, Span, nearest};
use crate::value::{Map, Unknown, Value};

/// The text that a tree was parsed from, and where that stands in a file.
#[derive(Clone, Copy)]
pub struct Code<'c> {
    pub source: &'c str,
    pub span: &'c Span,
}

impl Code<'_> {
    fn range(expr: &Expr) -> std::ops::Range<usize> {
        expr.span().start_offset as usize..expr.span().end_offset as usize
    }

    pub fn text(&self, expr: &Expr) -> &str {
        self.source.get(Code::range(expr)).unwrap_or(self.source)
    }

    pub fn place(&self, expr: &Expr) -> Span {
        if self.span.text() != self.source {
            return self.span.narrowed_to(self.text(expr));
        }
        let (start, range) = (self.span.range.start, Code::range(expr));
        Span::new(&self.span.file, start + range.start..start + range.end)
    }
}

/// What a name, attribute or index leads to.
enum Found<'a> {
    Value(Value),
    /// A var, not evaluated until it is clear which part of it is wanted.
    Var(&'a Node),
    /// An error, unless `default` or `is defined` is asking.
    Undefined(Error),
    /// The same for a key that a var lacks. Finding the nearest spelling takes time, so that waits.
    Absent(&'a Node, String),
}

#[derive(Default)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub named: Map,
}

impl Arguments {
    pub fn has_unknown(&self) -> bool {
        self.positional.iter().chain(self.named.values()).any(Value::has_unknown)
    }
}

/// `None` for an unknown.
pub fn truth(value: &Value) -> Option<bool> {
    (!value.is_unknown()).then(|| jinja::is_true(value))
}

impl<'a> Evaluator<'a> {
    pub(super) fn eval(&mut self, expr: &Expr, code: Code) -> Result<Value> {
        self.depth += 1;
        let result = self.spend(0).and_then(|()| self.step(expr, code));
        self.depth -= 1;
        result
            .and_then(|value| self.spend(value.weight()).map(|()| value))
            .map_err(|error| error.or_at(&code.place(expr)))
    }

    fn step(&mut self, expr: &Expr, code: Code) -> Result<Value> {
        match expr {
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => match self.find(expr, code)? {
                Found::Absent(map, key) => Err(no_key(&key, map.entries().map(|(key, _)| key), code)),
                found => self.taken(found, code)?,
            },
            Expr::Const(constant) => match Value::from_json(code.text(expr)) {
                Ok(Value::Number(exact)) if constant.value.is_number() && exact.len() > 15 => Ok(Value::Number(exact)),
                _ => jinja::import(&constant.value),
            },
            Expr::List(list) => self.eval_all(&list.items, code).map(Value::List),
            Expr::Tuple(tuple) => self.eval_all(&tuple.items, code).map(Value::List),
            Expr::Map(map) => self.map(map, code),
            Expr::IfExpr(choice) => self.choice(choice, code),
            Expr::BinOp(operation) => self.binary(operation, code),
            Expr::Compare(chain) => self.comparisons(chain, code),
            Expr::UnaryOp(operation) => match (&operation.op, self.eval(&operation.expr, code)?) {
                (UnaryOpKind::Not, value) => Ok(truth(&value).map_or(Value::UNKNOWN, |truth| Value::Bool(!truth))),
                (UnaryOpKind::Neg, Value::Number(digits)) if digits != "0" && !digits.starts_with('-') => {
                    Ok(Value::Number(format!("-{digits}")))
                }
                (UnaryOpKind::Neg, value) => jinja::operate("-a", &[value]),
            },
            Expr::Slice(slice) => self.derived(|this| {
                let mut operands = vec![this.eval(&slice.expr, code)?];
                for bound in [&slice.start, &slice.stop, &slice.step] {
                    operands.push(bound.as_ref().map_or(Ok(Value::Null), |bound| this.eval(bound, code))?);
                }
                jinja::operate("a[b:c:d]", &operands)
            }),
            Expr::Test(test) => self.test(test, code),
            Expr::Filter(filter) => self.filter(filter, code),
            Expr::Call(call) => self.call(call, code),
        }
    }

    fn eval_all(&mut self, exprs: &[Expr], code: Code) -> Result<Vec<Value>> {
        exprs.iter().map(|expr| self.eval(expr, code)).collect()
    }

    /// The inner error says that the expression is undefined.
    pub(super) fn defined(&mut self, expr: &Expr, code: Code) -> Result<Result<Value>> {
        let found = self.find(expr, code)?;
        self.taken(found, code)
    }

    fn taken(&mut self, found: Found, code: Code) -> Result<Result<Value>> {
        Ok(match found {
            Found::Value(value) => Ok(value),
            Found::Var(node) => Ok(self.var(node)?),
            Found::Undefined(error) => Err(error),
            Found::Absent(_, key) => Err(no_key(&key, std::iter::empty(), code)),
        })
    }

    fn find(&mut self, expr: &Expr, code: Code) -> Result<Found<'a>> {
        let (owner, key) = match expr {
            Expr::Var(name) => return Ok(self.name(name.id)),
            Expr::GetAttr(access) => (&access.expr, access.name.into()),
            Expr::GetItem(access) => (&access.expr, self.eval(&access.subscript_expr, code)?),
            _ => return self.eval(expr, code).map(Found::Value),
        };
        self.depth += 1;
        let found = self.spend(0).and_then(|()| self.find(owner, code));
        self.depth -= 1;
        let owner = match (found?, key.as_text()) {
            (Found::Var(node), Some(key)) if node.as_map().is_some() => {
                return Ok(node.entry(&key).map_or(Found::Absent(node, key), |entry| Found::Var(&entry.node)));
            }
            (Found::Var(Node { data: Data::List(items), .. }), Some(key))
                if let Some(item) = key.parse().ok().and_then(|index: usize| items.get(index)) =>
            {
                return Ok(Found::Var(item));
            }
            (Found::Var(node), _) => self.var(node)?,
            (Found::Value(value), _) => value,
            (undefined, _) => return Ok(undefined),
        };
        Ok(item(owner, &key, code))
    }

    fn name(&mut self, name: &str) -> Found<'a> {
        if let Some((_, value, trace)) = self.locals.iter().rfind(|(local, ..)| local == name) {
            self.trace.absorb(trace);
            return Found::Value(value.clone());
        }
        let scope = self.scope;
        let undefined = || Kind::Config.error(format!("`{name}` is undefined"));
        match (name, &scope.vars, &scope.each) {
            ("env", ..) => Found::Value((*scope.id.env).into()),
            ("stack", ..) => Found::Value((*scope.id.name).into()),
            ("null", ..) => Found::Value(Value::Null),
            ("vars", Some(vars), _) => Found::Var(vars),
            ("vars", None, _) => Found::Value(Value::Map(Map::new())),
            ("each", _, Some(each)) => Found::Value(each.clone()),
            ("each", _, None) => {
                Found::Undefined(undefined().remedy("`each` exists only in a stack that has `for_each`"))
            }
            ("output", ..) => Found::Undefined(undefined().remedy("call it directly: output('STACK.NAME')")),
            (_, Some(vars), _) if vars.entry(name).is_some() => {
                Found::Undefined(undefined().remedy(format!("did you mean `vars.{name}`?")))
            }
            _ => Found::Undefined(undefined().suggest(name, ["env", "stack", "vars", "each"])),
        }
    }

    fn map(&mut self, map: &ast::Map, code: Code) -> Result<Value> {
        let keys: Vec<_> = self.eval_all(&map.keys, code)?.iter().map(as_text).collect::<Result<_>>()?;
        let entries = keys.into_iter().zip(self.eval_all(&map.values, code)?).map(|(key, value)| Some((key?, value)));
        Ok(entries.collect::<Option<Map>>().map_or(Value::UNKNOWN, Value::Map))
    }

    fn choice(&mut self, choice: &ast::IfExpr, code: Code) -> Result<Value> {
        let Some(otherwise) = &choice.false_expr else {
            return Err(Kind::Config
                .error("this `if` has no `else`")
                .remedy("add one, such as `else null` or `else ''`"));
        };
        match truth(&self.eval(&choice.test_expr, code)?) {
            Some(true) => self.eval(&choice.true_expr, code),
            Some(false) => self.eval(otherwise, code),
            None => self.undecided(&[&choice.true_expr, otherwise], code),
        }
    }

    fn undecided(&mut self, branches: &[&Expr], code: Code) -> Result<Value> {
        if self.explores() {
            branches.iter().try_for_each(|branch| self.eval(branch, code).map(drop))?;
        }
        Ok(Value::UNKNOWN)
    }

    fn binary(&mut self, operation: &ast::BinOp, code: Code) -> Result<Value> {
        let symbol = match operation.op {
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                let left = self.eval(&operation.left, code)?;
                return match truth(&left) {
                    Some(truth) if truth == matches!(operation.op, BinOpKind::ScOr) => Ok(left),
                    Some(_) => self.eval(&operation.right, code),
                    None => self.undecided(&[&operation.right], code),
                };
            }
            BinOpKind::Eq => "==",
            BinOpKind::Ne => "!=",
            BinOpKind::Lt => "<",
            BinOpKind::Lte => "<=",
            BinOpKind::Gt => ">",
            BinOpKind::Gte => ">=",
            BinOpKind::In => "in",
            BinOpKind::Add => "+",
            BinOpKind::Sub => "-",
            BinOpKind::Mul => "*",
            BinOpKind::Div => "/",
            BinOpKind::FloorDiv => "//",
            BinOpKind::Rem => "%",
            BinOpKind::Pow => "**",
            BinOpKind::Concat => "~",
        };
        self.derived(|this| combine(this.eval(&operation.left, code)?, symbol, this.eval(&operation.right, code)?))
    }

    fn comparisons(&mut self, chain: &ast::Compare, code: Code) -> Result<Value> {
        let (mut left, mut verdict) = (self.eval(&chain.expr, code)?, Value::Bool(true));
        for link in &chain.ops {
            let symbol = match link.op {
                CompareOpKind::Eq => "==",
                CompareOpKind::Ne => "!=",
                CompareOpKind::Lt => "<",
                CompareOpKind::Lte => "<=",
                CompareOpKind::Gt => ">",
                CompareOpKind::Gte => ">=",
                CompareOpKind::In => "in",
                CompareOpKind::NotIn => "not in",
            };
            let right = self.eval(&link.expr, code)?;
            match truth(&combine(left, symbol, right.clone())?) {
                Some(false) => return Ok(Value::Bool(false)),
                Some(true) => {}
                None => verdict = Value::UNKNOWN,
            }
            left = right;
        }
        Ok(verdict)
    }

    fn test(&mut self, test: &ast::Test, code: Code) -> Result<Value> {
        if matches!(test.name, "defined" | "undefined") {
            return Ok(match self.defined(&test.expr, code)? {
                Ok(Value::Unknown(Unknown::Anything)) => Value::UNKNOWN,
                found => Value::Bool(found.is_ok() == (test.name == "defined")),
            });
        }
        let subject = self.eval(&test.expr, code)?;
        let mut arguments = self.arguments(&test.args, code)?;
        arguments.positional.insert(0, subject);
        jinja::test(if test.name == "null" { "none" } else { test.name }, &arguments)
    }

    pub(super) fn arguments(&mut self, written: &[CallArg], code: Code) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            match argument {
                CallArg::Pos(expr) => arguments.positional.push(self.eval(expr, code)?),
                CallArg::Kwarg(name, expr) => drop(arguments.named.insert((*name).to_owned(), self.eval(expr, code)?)),
                _ => {
                    return Err(Kind::Config
                        .error("`*` and `**` arguments are not supported")
                        .remedy("write each argument out"));
                }
            }
        }
        Ok(arguments)
    }
}

fn combine(left: Value, symbol: &str, right: Value) -> Result<Value> {
    match (left, symbol, right) {
        (left, "~", right) => Ok(as_text(&left)?
            .zip(as_text(&right)?)
            .map_or(Value::Unknown(Unknown::Text), |(a, b)| Value::String(a + &b))),
        (Value::List(left), "+", Value::List(right)) => Ok(Value::List([left, right].concat())),
        (Value::Number(left), "==" | "!=", Value::Number(right)) if left == right => Ok(Value::Bool(symbol == "==")),
        (left, _, right) => jinja::operate(&format!("a {symbol} b"), &[left, right]),
    }
}

fn item<'a>(owner: Value, key: &Value, code: Code) -> Found<'a> {
    let undefined = |message: String, remedy: &str| Found::Undefined(Kind::Config.error(message).remedy(remedy));
    let name = key.as_text().unwrap_or_default();
    match owner {
        _ if owner.is_unknown() || key.is_unknown() => Found::Value(Value::UNKNOWN),
        Value::Map(mut map) => map
            .remove(&name)
            .map_or_else(|| Found::Undefined(no_key(&name, map.keys().map(String::as_str), code)), Found::Value),
        Value::List(mut items) => {
            let index = name.parse::<isize>().ok().and_then(|index| {
                if index < 0 { items.len().checked_add_signed(index) } else { index.try_into().ok() }
            });
            match index.filter(|index| *index < items.len()) {
                Some(index) => Found::Value(items.swap_remove(index)),
                None => undefined(format!("a list of {} has no item `{name}`", items.len()), "items count from 0"),
            }
        }
        other => {
            undefined(format!("this is {}, so it has no `{name}`", other.type_name()), "only maps and lists have parts")
        }
    }
}

fn no_key<'k>(key: &str, keys: impl Iterator<Item = &'k str>, code: Code) -> Error {
    let keys: Vec<&str> = keys.collect();
    let error = Kind::Config.error(format!("`{key}` is undefined here"));
    match keys.iter().find(|other| other.starts_with(&format!("{key}-")) && code.source.contains(**other)) {
        Some(hyphenated) => {
            error.remedy(format!("`-` subtracts; write `['{hyphenated}']` in place of `.{hyphenated}`"))
        }
        None => error.remedy("set it, or fall back with `| default(...)`").suggest(key, nearest(key, keys.into_iter())),
    }
}
