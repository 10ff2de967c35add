//! Expressions, in NumPy's syntax.
//!
//! Runs of operators and of suffixes are lists, so a tree is only as deep as its brackets, which are limited.

use winnow::Parser as _;
use winnow::ascii::{digit1, multispace0};
use winnow::combinator::{alt, eof, opt, preceded};
use winnow::error::EmptyError;
use winnow::stream::LocatingSlice;
use winnow::token::{any, one_of, take_while};

use super::{Checked, Span, Text, limits, refuse};

#[derive(Debug)]
pub struct Expr {
    pub form: Form,
    pub span: Span,
}

#[derive(Debug)]
pub enum Form {
    Integer(i64),
    Real(f64),
    Imaginary(f64),
    Name(String),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Call(Text, Vec<Expr>),
    Negative(Box<Expr>),
    Not(Box<Expr>),
    /// Applied from left to right.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    Suffixed(Box<Expr>, Vec<(Suffix, Span)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    Or,
    And,
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Product,
    Power,
}

#[derive(Debug)]
pub enum Suffix {
    Field(String),
    Index(Vec<Subscript>),
    /// `.at[...].set(value)`.
    Set(Vec<Subscript>, Expr),
}

#[derive(Debug)]
pub enum Subscript {
    Ellipsis,
    NewAxis,
    Point(Expr),
    /// Start, stop and step.
    Slice(Box<[Option<Expr>; 3]>),
}

impl Expr {
    /// The name that it consists of, if it is nothing more.
    pub fn name(&self) -> Option<&str> {
        if let Form::Name(name) = &self.form { Some(name) } else { None }
    }

    /// Calls `found` with each name in it, the field taken from that name if any, and its place.
    pub fn mentions<'a>(&'a self, found: &mut impl FnMut(&'a str, Option<&'a str>, Span)) {
        match &self.form {
            Form::Integer(_) | Form::Real(_) | Form::Imaginary(_) => {}
            Form::Name(name) => found(name, None, self.span),
            Form::List(items) | Form::Tuple(items) | Form::Call(_, items) => {
                items.iter().for_each(|item| item.mentions(found));
            }
            Form::Negative(x) | Form::Not(x) => x.mentions(found),
            Form::Chain(first, rest) => {
                first.mentions(found);
                rest.iter().for_each(|(_, x)| x.mentions(found));
            }
            Form::Suffixed(base, suffixes) => {
                match (base.name(), &suffixes[0].0) {
                    (Some(name), Suffix::Field(field)) => found(name, Some(field), base.span),
                    _ => base.mentions(found),
                }
                for (suffix, _) in suffixes {
                    let (subscripts, value) = match suffix {
                        Suffix::Field(_) => continue,
                        Suffix::Index(subscripts) => (subscripts, None),
                        Suffix::Set(subscripts, value) => (subscripts, Some(value)),
                    };
                    for subscript in subscripts {
                        match subscript {
                            Subscript::Ellipsis | Subscript::NewAxis => {}
                            Subscript::Point(x) => x.mentions(found),
                            Subscript::Slice(bounds) => bounds.iter().flatten().for_each(|x| x.mentions(found)),
                        }
                    }
                    value.into_iter().for_each(|x| x.mentions(found));
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Number,
    Name,
    Symbol,
    End,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    class: Class,
    text: &'a str,
    span: Span,
}

type Stream<'a> = LocatingSlice<&'a str>;

fn class(stream: &mut Stream<'_>) -> Result<Class, EmptyError> {
    let digits = || (digit1, take_while(0.., ('0'..='9', '_')));
    let mantissa = alt(((digits(), opt(('.', opt(digits())))).void(), ('.', digits()).void()));
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    alt((
        (mantissa, opt(exponent), opt(one_of(['j', 'J']))).value(Class::Number),
        take_while(1.., |c: char| c.is_alphanumeric() || c == '_').value(Class::Name),
        alt(("...", "**", "//", "<=", ">=", "==", "!=")).value(Class::Symbol),
        any.value(Class::Symbol),
        eof.value(Class::End),
    ))
    .parse_next(stream)
}

fn token<'a>(source: &Text, stream: &mut Stream<'a>) -> Token<'a> {
    let mut token = preceded(multispace0, class.with_taken().with_span());
    let ((class, text), range) = token.parse_next(stream).expect("any character is a token, and so is the end");
    Token { class, text, span: source.part(range) }
}

const COMPARISON: u8 = 1;

/// A left-associative operator and how tightly it binds.
fn infix(symbol: &str) -> Option<(Operator, u8)> {
    Some(match symbol {
        "<" => (Operator::Less, COMPARISON),
        "<=" => (Operator::LessEqual, COMPARISON),
        ">" => (Operator::Greater, COMPARISON),
        ">=" => (Operator::GreaterEqual, COMPARISON),
        "==" => (Operator::Equal, COMPARISON),
        "!=" => (Operator::NotEqual, COMPARISON),
        "|" => (Operator::Or, 2),
        "&" => (Operator::And, 3),
        "+" => (Operator::Add, 4),
        "-" => (Operator::Subtract, 4),
        "*" => (Operator::Multiply, 5),
        "/" => (Operator::Divide, 5),
        "//" => (Operator::FloorDivide, 5),
        "%" => (Operator::Remainder, 5),
        "@" => (Operator::Product, 5),
        _ => return None,
    })
}

/// The functions whose last argument may be written `axis=...`.
const WITH_AXIS: [&str; 8] = ["sum", "max", "min", "any", "all", "concatenate", "stack", "take_along_axis"];

pub fn parse(source: &Text) -> Checked<Expr> {
    if source.text.len() > limits::EXPRESSION_BYTES {
        refuse!(source.span.part(0..0) => "an expression is at most {} KiB long", limits::EXPRESSION_BYTES >> 10);
    }
    let mut rest = Stream::new(&source.text);
    let next = token(source, &mut rest);
    let mut parser = Parser { source, rest, next, last: next.span, depth: 0 };
    let tree = parser.expression()?;
    if parser.next.class == Class::End { Ok(tree) } else { parser.expected("an operator") }
}

struct Parser<'a> {
    source: &'a Text,
    rest: Stream<'a>,
    next: Token<'a>,
    /// The token before `next`.
    last: Span,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Token<'a> {
        self.last = self.next.span;
        std::mem::replace(&mut self.next, token(self.source, &mut self.rest))
    }

    fn take(&mut self, text: &str) -> bool {
        let found = self.next.text == text;
        if found {
            self.advance();
        }
        found
    }

    fn expected<T>(&self, what: &str) -> Checked<T> {
        let Token { class, text, span } = self.next;
        let hint = match text {
            "^" => "; a power is written `**`",
            "and" | "or" | "not" => "; logic is written with `&`, `|` and `~`",
            _ => "",
        };
        if class == Class::End {
            refuse!(span => "expected {what}, found the end of the expression");
        }
        refuse!(span => "expected {what}, found `{text}`{hint}")
    }

    fn require(&mut self, text: &str) -> Checked<()> {
        if self.take(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    fn since(&self, start: Span, form: Form) -> Expr {
        Expr { form, span: start.to(self.last) }
    }

    fn expression(&mut self) -> Checked<Expr> {
        self.tighter_than(0)
    }

    fn tighter_than(&mut self, floor: u8) -> Checked<Expr> {
        let (start, first) = (self.next.span, self.unary()?);
        let (mut rest, mut compared) = (Vec::new(), false);
        while let Some((operator, binding)) = infix(self.next.text).filter(|&(_, binding)| binding > floor) {
            if binding == COMPARISON && std::mem::replace(&mut compared, true) {
                refuse!(self.next.span => "comparisons do not chain, and `&` and `|` bind before them: write `(a < b) & (b < c)`");
            }
            self.advance();
            rest.push((operator, self.tighter_than(binding)?));
        }
        Ok(if rest.is_empty() { first } else { self.since(start, Form::Chain(Box::new(first), rest)) })
    }

    /// Every kind of nesting passes through here, so this is where it is counted.
    fn unary(&mut self) -> Checked<Expr> {
        let start = self.next.span;
        if self.depth > limits::NESTING {
            refuse!(start => "the expression is nested more than {} deep; name part of it as a step", limits::NESTING);
        }
        self.depth += 1;
        let tree = if self.take("+") {
            self.unary()?
        } else if matches!(self.next.text, "-" | "~") {
            let form = if self.advance().text == "-" { Form::Negative } else { Form::Not };
            let operand = self.unary()?;
            self.since(start, form(Box::new(operand)))
        } else {
            let base = self.suffixed()?;
            if self.take("**") {
                let exponent = self.unary()?;
                self.since(start, Form::Chain(Box::new(base), vec![(Operator::Power, exponent)]))
            } else {
                base
            }
        };
        self.depth -= 1;
        Ok(tree)
    }

    fn suffixed(&mut self) -> Checked<Expr> {
        let (start, base) = (self.next.span, self.atom()?);
        let mut suffixes = Vec::new();
        while matches!(self.next.text, "[" | ".") {
            let opening = self.advance();
            let suffix = if opening.text == "[" {
                Suffix::Index(self.items("]", Self::subscript)?)
            } else if self.take("at") {
                self.require("[")?;
                let subscripts = self.items("]", Self::subscript)?;
                [".", "set", "("].into_iter().try_for_each(|text| self.require(text))?;
                let value = self.expression()?;
                self.require(")")?;
                Suffix::Set(subscripts, value)
            } else if self.next.class == Class::Name {
                Suffix::Field(self.advance().text.into())
            } else {
                return self.expected("the name of a field");
            };
            suffixes.push((suffix, opening.span.to(self.last)));
        }
        Ok(if suffixes.is_empty() { base } else { self.since(start, Form::Suffixed(Box::new(base), suffixes)) })
    }

    fn atom(&mut self) -> Checked<Expr> {
        let Token { class, text, span } = self.next;
        if !matches!((class, text), (Class::Number | Class::Name, _) | (_, "[" | "(")) {
            return self.expected("a number, a name or a bracket");
        }
        self.advance();
        let form = match (class, text) {
            (Class::Number, _) => match number(&text.replace('_', "")) {
                Some(form) => form,
                None => refuse!(span => "this integer is too large; a float is written with a point or an exponent"),
            },
            (_, "[") => Form::List(self.items("]", Self::expression)?),
            (_, "(") if self.take(")") => Form::Tuple(Vec::new()),
            (_, "(") => {
                let first = self.expression()?;
                if !self.take(",") {
                    return self.require(")").map(|()| self.since(span, first.form));
                }
                Form::Tuple(std::iter::once(first).chain(self.items(")", Self::expression)?).collect())
            }
            _ if self.take("(") => {
                let arguments = self.items(")", |parser| parser.argument(text))?;
                Form::Call(Text { text: text.into(), span }, arguments)
            }
            _ => Form::Name(text.into()),
        };
        Ok(self.since(span, form))
    }

    fn argument(&mut self, function: &str) -> Checked<Expr> {
        let argument = self.expression()?;
        if !self.take("=") {
            return Ok(argument);
        }
        if argument.name() != Some("axis") || !WITH_AXIS.contains(&function) {
            refuse!(argument.span => "`{function}` takes no such keyword; arguments go by position");
        }
        self.expression()
    }

    fn subscript(&mut self) -> Checked<Subscript> {
        if self.take("...") {
            return Ok(Subscript::Ellipsis);
        }
        if self.take("None") {
            return Ok(Subscript::NewAxis);
        }
        let start = self.bound()?;
        if !self.take(":") {
            return start.map_or_else(|| self.expected("an index"), |point| Ok(Subscript::Point(point)));
        }
        let stop = self.bound()?;
        let step = if self.take(":") { self.bound()? } else { None };
        Ok(Subscript::Slice(Box::new([start, stop, step])))
    }

    fn bound(&mut self) -> Checked<Option<Expr>> {
        if matches!(self.next.text, ":" | "," | "]") { Ok(None) } else { self.expression().map(Some) }
    }

    /// Items with commas between, and perhaps after, up to and including `close`.
    fn items<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            if items.len() == limits::STEPS {
                refuse!(self.next.span => "a list has at most {} items; supply more as an input", limits::STEPS);
            }
            items.push(item(self)?);
            if self.next.text != close && !self.take(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }
}

fn number(text: &str) -> Option<Form> {
    match text.strip_suffix(['j', 'J']) {
        Some(imaginary) => imaginary.parse().ok().map(Form::Imaginary),
        None if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Form::Real),
        None => text.parse().ok().map(Form::Integer),
    }
}
