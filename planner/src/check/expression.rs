//! Walks an expression, and finds the functions that it calls.

use super::builder::Builder;
use super::number::Number;
use super::scope::Meaning;
use super::step::VALUE;
use super::term::{Array, Axis, Term};
use crate::syntax::{At, Checked, Expr, Form, Operator, Span, Suffix, Text, limits, offer, refuse};
use crate::{Dtype, Fold, Function, Uplo};

/// Each function with its parameters. Those with `?` may be left out.
#[rustfmt::skip]
const FUNCTIONS: [(&str, &str); 33] = [
    ("abs", "x"), ("sqrt", "x"), ("exp", "x"), ("log", "x"), ("sin", "x"), ("cos", "x"),
    ("real", "x"), ("imag", "x"), ("conj", "x"), ("angle", "x"), ("isfinite", "x"),
    ("minimum", "x, y"), ("maximum", "x, y"), ("where", "condition, x, y"), ("cast", "x, dtype"),
    ("sum", "x, axis?"), ("max", "x, axis?"), ("min", "x, axis?"), ("any", "x, axis?"), ("all", "x, axis?"),
    ("eye", "n, columns?"), ("arange", "start?, stop"), ("reshape", "x, shape"),
    ("concatenate", "arrays, axis?"), ("stack", "arrays, axis?"), ("take_along_axis", "x, indices, axis"),
    ("matvec", "a, x"), ("vecdot", "x, y"), ("diagonal", "a"), ("trace", "a"), ("diag", "x"),
    ("tril", "a, k?"), ("triu", "a, k?"),
];

const ATTRIBUTES: [&str; 5] = ["T", "mT", "H", "real", "imag"];

fn elementwise(name: &str) -> Option<Function> {
    Some(match name {
        "abs" => Function::Abs,
        "sqrt" => Function::Sqrt,
        "exp" => Function::Exp,
        "log" => Function::Log,
        "sin" => Function::Sin,
        "cos" => Function::Cos,
        "real" => Function::Real,
        "imag" => Function::Imag,
        "conj" => Function::Conj,
        "angle" => Function::Angle,
        "isfinite" => Function::IsFinite,
        "minimum" => Function::Minimum,
        "maximum" => Function::Maximum,
        _ => return None,
    })
}

/// The items of a tuple or list, or the expression alone.
pub fn items(expr: &Expr) -> &[Expr] {
    if let Form::Tuple(items) | Form::List(items) = &expr.form { items } else { std::slice::from_ref(expr) }
}

impl Builder<'_> {
    pub fn evaluate(&mut self, expr: &Expr) -> Checked<Term> {
        self.form(expr).and_then(|term| self.measure().map(|()| term)).at(expr.span)
    }

    pub fn evaluate_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Checked<Vec<Term>> {
        exprs.into_iter().map(|expr| self.evaluate(expr)).collect()
    }

    /// An expression as an array, still weak if it was.
    pub fn array(&mut self, expr: &Expr) -> Checked<Array> {
        let term = self.evaluate(expr)?;
        self.lift(&term).at(expr.span)
    }

    /// An integer that is known now.
    pub fn integer(&mut self, expr: &Expr) -> Checked<i64> {
        match self.evaluate(expr)? {
            Term::Number(Number::Integer(integer)) => Ok(integer),
            Term::Number(Number::Real(real)) => {
                refuse!(expr.span => "expected an integer, found {real:?}; integers are divided with `//`")
            }
            Term::Number(number) => refuse!(expr.span => "expected an integer, found a {}", number.dtype()),
            Term::Array(array) => refuse!(expr.span => "expected an integer over sizes, found an array, {array}"),
        }
    }

    /// The length of an axis, which takes the name of a size that stands alone.
    pub fn length(&mut self, expr: &Expr) -> Checked<Axis> {
        if let Some(Meaning::Size(size)) = expr.name().and_then(|name| self.scope.meaning(name)) {
            return Ok(self.scope.axis(size));
        }
        let integer = self.integer(expr)?;
        match usize::try_from(integer) {
            Ok(length) if length <= limits::LENGTH => Ok(length.into()),
            _ => refuse!(expr.span => "expected a length from 0 to {}, found {integer}", limits::LENGTH),
        }
    }

    /// One of `rank` axes, counted from the end if negative.
    pub fn axis(&mut self, expr: &Expr, rank: usize) -> Checked<usize> {
        let axis = self.integer(expr)?;
        match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
            Ok(axis) if axis < rank => Ok(axis),
            _ => refuse!(expr.span => "axis {axis} is out of range for an array of rank {rank}"),
        }
    }

    /// Several of `rank` axes, none of them twice.
    pub fn axes<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, rank: usize) -> Checked<Vec<usize>> {
        let mut axes = Vec::new();
        for expr in exprs {
            let axis = self.axis(expr, rank)?;
            if axes.contains(&axis) {
                refuse!(expr.span => "axis {axis} is repeated");
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    fn form(&mut self, expr: &Expr) -> Checked<Term> {
        match &expr.form {
            Form::Integer(integer) => Ok(Term::Number(Number::Integer(*integer))),
            Form::Real(real) => Ok(Term::Number(Number::Real(*real))),
            Form::Imaginary(imaginary) => Ok(Term::Number(Number::Complex(0.0, *imaginary))),
            Form::Name(name) => self.lookup(name).inspect(|term| self.watch_name(term)),
            Form::List(_) => self.list(expr).map(Term::Array),
            Form::Tuple(_) => refuse!("a tuple is not an array; an array is written `[a, b]`"),
            Form::Call(function, arguments) => self.call(function, arguments),
            Form::Negative(x) => self.evaluate(x).and_then(|x| self.apply(Function::Negative, &[x])),
            Form::Not(x) => self.evaluate(x).and_then(|x| self.apply(Function::Not, &[x])),
            Form::Chain(first, rest) => rest.iter().try_fold(self.evaluate(first)?, |x, (operator, next)| {
                let y = self.evaluate(next)?;
                self.operator(*operator, x, y).at(first.span.to(next.span))
            }),
            Form::Suffixed(base, suffixes) => self.suffixed(base, suffixes),
        }
    }

    fn operator(&mut self, operator: Operator, x: Term, y: Term) -> Checked<Term> {
        let function = match operator {
            Operator::Product => return self.matmul(&[x, y]).map(Term::Array),
            Operator::Greater => return self.apply(Function::Less, &[y, x]),
            Operator::GreaterEqual => return self.apply(Function::LessEqual, &[y, x]),
            Operator::Less => Function::Less,
            Operator::LessEqual => Function::LessEqual,
            Operator::Equal => Function::Equal,
            Operator::NotEqual => Function::NotEqual,
            Operator::Or => Function::Or,
            Operator::And => Function::And,
            Operator::Add => Function::Add,
            Operator::Subtract => Function::Subtract,
            Operator::Multiply => Function::Multiply,
            Operator::Divide => Function::Divide,
            Operator::FloorDivide => Function::FloorDivide,
            Operator::Remainder => Function::Remainder,
            Operator::Power => Function::Power,
        };
        self.apply(function, &[x, y])
    }

    fn suffixed(&mut self, base: &Expr, suffixes: &[(Suffix, Span)]) -> Checked<Term> {
        let meaning = base.name().and_then(|name| self.scope.meaning(name));
        // A step that is one array also has the attributes of arrays. In a size, no step has been built.
        let is_field = |step, name: &str| {
            self.outcomes.get(&step).is_some_and(|made| made.position(VALUE).is_none() || !ATTRIBUTES.contains(&name))
        };
        let (mut term, rest) = match (meaning, suffixes) {
            (Some(Meaning::Step(step)), [(Suffix::Field(name), span), rest @ ..]) if is_field(step, name) => {
                (self.public_field(step, Some(name)).inspect(|term| self.watch_name(term)).at(*span)?, rest)
            }
            _ => (self.evaluate(base)?, suffixes),
        };
        for (suffix, span) in rest {
            term = self.suffix(term, suffix).and_then(|term| self.measure().map(|()| term)).at(*span)?;
        }
        Ok(term)
    }

    fn suffix(&mut self, term: Term, suffix: &Suffix) -> Checked<Term> {
        match suffix {
            Suffix::Index(subscripts) => self.lift(&term).and_then(|x| self.index(&x, subscripts)).map(Term::Array),
            Suffix::Set(subscripts, value) => {
                self.settle(&term).and_then(|x| self.set(&x, subscripts, value)).map(Term::Array)
            }
            Suffix::Field(name) => match name.as_str() {
                "T" | "mT" => self.lift(&term).and_then(|a| self.transposed(&a)).map(Term::Array),
                "H" => {
                    let conjugate = self.apply(Function::Conj, &[term])?;
                    self.lift(&conjugate).and_then(|a| self.transposed(&a)).map(Term::Array)
                }
                "real" => self.apply(Function::Real, &[term]),
                "imag" => self.apply(Function::Imag, &[term]),
                _ if FUNCTIONS.iter().any(|(function, _)| function == name) => {
                    refuse!("arrays have no methods; write `{name}(x)`")
                }
                _ => refuse!("an array has no field `{name}`, only `T`, `H`, `real`, `imag` and `at`"),
            },
        }
    }

    fn call(&mut self, function: &Text, arguments: &[Expr]) -> Checked<Term> {
        let name = function.text.as_str();
        let Some((_, parameters)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            refuse!(function.span => "unknown function `{name}`{}", offer(name, FUNCTIONS.map(|(known, _)| known)))
        };
        let most = parameters.split(',').count();
        if !(most - parameters.matches('?').count()..=most).contains(&arguments.len()) {
            refuse!("expected `{name}({parameters})`, found {} arguments", arguments.len());
        }
        match elementwise(name) {
            Some(function) => self.evaluate_all(arguments).and_then(|terms| self.apply(function, &terms)),
            None => self.array_function(name, arguments).map(Term::Array),
        }
    }

    /// The functions of `FUNCTIONS` that are not elementwise, with the right number of arguments.
    fn array_function(&mut self, name: &str, arguments: &[Expr]) -> Checked<Array> {
        let (first, second) = (&arguments[0], arguments.get(1));
        match name {
            "where" => self.evaluate_all(arguments).and_then(|terms| self.choose(&terms[0], &terms[1..])),
            "cast" => {
                let dtype = &arguments[1];
                let Some(name) = dtype.name() else { refuse!(dtype.span => "expected a dtype, such as `f32`") };
                let dtype = self.scope.dtype_named(name).at(dtype.span)?;
                self.evaluate(first).and_then(|x| self.convert(&x, dtype))
            }
            "sum" => self.reduction(Fold::Sum, None, first, second),
            "max" => self.reduction(Fold::Max, None, first, second),
            "min" => self.reduction(Fold::Min, None, first, second),
            "any" => self.reduction(Fold::Max, Some(Dtype::Bool), first, second),
            "all" => self.reduction(Fold::Min, Some(Dtype::Bool), first, second),
            "eye" => {
                let (m, n) = (self.length(first)?, self.length(second.unwrap_or(first))?);
                let value = self.identity(Dtype::I32, &[m.length, n.length]);
                Ok(self.typed(value, vec![m, n]))
            }
            "arange" => self.arange(second.map(|_| first), second.unwrap_or(first)),
            "reshape" => self.reshape(first, items(&arguments[1])),
            "concatenate" | "stack" => self.join(first, second, name == "stack"),
            "take_along_axis" => self.take_along_axis(first, &arguments[1], &arguments[2]),
            "matvec" => self.evaluate_all(arguments).and_then(|terms| self.matvec(&terms)),
            "vecdot" => self.evaluate_all(arguments).and_then(|terms| self.vecdot(&terms)),
            "diagonal" => self.array(first).and_then(|a| self.diagonal(&a)),
            "trace" => self.array(first).and_then(|a| self.trace(&a)),
            "diag" => self.array(first).and_then(|x| self.diag(&x)),
            "tril" | "triu" => {
                let (a, offset) = (self.array(first)?, second.map_or(Ok(0), |k| self.integer(k))?);
                a.matrices()?;
                let uplo = if name == "tril" { Uplo::Lower } else { Uplo::Upper };
                Ok(a.with(self.triangular_part(a.value, uplo, offset), a.axes.clone()))
            }
            _ => unreachable!("`{name}` is listed and not built"),
        }
    }
}
