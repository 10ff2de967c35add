//! A plan as it is written: RON whose strings hold names and expressions, each with its place in the text.

mod expression;
mod fault;
pub mod limits;
mod text;

use ron::error::{Position, SpannedError};
use ron::extensions::Extensions;
use serde::Deserialize;

pub use expression::{Expr, Form, Operator, Subscript, Suffix};
pub(crate) use fault::refuse;
pub use fault::{At, Checked, Fault, Span, listed, offer};
pub use text::{List, Named, Operand, Text};

use crate::Uplo;

/// A whole plan.
#[derive(Debug, Default, Deserialize)]
#[serde(rename = "Plan", default, deny_unknown_fields)]
pub struct Document {
    pub dtype: Option<Text>,
    pub sizes: Named<Operand>,
    pub inputs: Named<Input>,
    pub steps: Named<Operation>,
    pub outputs: Vec<Text>,
    pub tolerate: Vec<Text>,
    pub carry: Named<Operand>,
    pub repeat: Option<Repeat>,
    pub entries: Named<Entry>,
    pub layouts: Named<Layout>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub shape: List<Operand>,
    pub dtype: Option<Text>,
    pub default: Option<Initial>,
}

#[derive(Debug, Deserialize)]
#[serde(rename = "default", deny_unknown_fields)]
pub enum Initial {
    Normal { seed: u64 },
    Uniform { seed: u64 },
    PositiveDefinite { seed: u64 },
    File(String),
    Value(Operand),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[rustfmt::skip]
pub enum Operation {
    Getrf { a: Operand },
    Lu { factors: Operand, pivots: Operand },
    Getri { lu: Operand },
    Getrs { lu: Operand, b: Operand, op: Option<Op>, rhs: Option<Rhs> },
    Potrf { a: Operand, uplo: Option<Uplo> },
    Potrs { factor: Operand, b: Operand, uplo: Option<Uplo>, rhs: Option<Rhs> },
    Potri { factor: Operand, uplo: Option<Uplo> },
    Logdet { factor: Operand },
    Trsv { a: Operand, b: Operand, uplo: Option<Uplo>, op: Option<Op>, diag: Option<Diag>, block_inverses: Option<Operand> },
    Trsm { a: Operand, b: Operand, side: Option<Side>, uplo: Option<Uplo>, op: Option<Op>, diag: Option<Diag> },
    Trtri { a: Operand, uplo: Option<Uplo>, diag: Option<Diag>, block: Option<Operand> },
    Gesvd { a: Operand, full: Option<bool> },
    Qr { a: Operand, pivoting: Option<bool> },
    Eigh { a: Operand, uplo: Option<Uplo> },
    Permute { a: Operand, axes: List<Operand> },
    Einsum { spec: Text, of: List<Operand> },
    Expr(Operand),
}

impl Operation {
    /// Every expression in it.
    pub fn operands(&self) -> Vec<&Operand> {
        match self {
            Self::Getrf { a } | Self::Potrf { a, .. } | Self::Gesvd { a, .. } | Self::Qr { a, .. } => vec![a],
            Self::Eigh { a, .. } | Self::Expr(a) | Self::Getri { lu: a } => vec![a],
            Self::Potri { factor, .. } | Self::Logdet { factor } => vec![factor],
            Self::Lu { factors, pivots } => vec![factors, pivots],
            Self::Getrs { lu: a, b, .. } | Self::Potrs { factor: a, b, .. } | Self::Trsm { a, b, .. } => vec![a, b],
            Self::Trsv { a, b, block_inverses, .. } => [a, b].into_iter().chain(block_inverses).collect(),
            Self::Trtri { a, block, .. } => [a].into_iter().chain(block).collect(),
            Self::Permute { a, axes } => [a].into_iter().chain(axes.iter()).collect(),
            Self::Einsum { of, .. } => of.iter().collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Op {
    Plain,
    Transpose,
    Adjoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Rhs {
    Matrix,
    Vector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Diag {
    NonUnit,
    Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Side {
    Left,
    Right,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Repeat {
    pub times: Option<Operand>,
    #[serde(rename = "while")]
    pub condition: Option<Operand>,
    pub at_most: Option<Operand>,
    pub index: Option<Text>,
    pub local: Vec<Text>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub outputs: Vec<Text>,
    pub carry: Named<Operand>,
    pub repeat: Option<Repeat>,
    pub keep: Vec<Text>,
    pub run: Vec<Text>,
}

impl Entry {
    /// The expressions of its carries and of its loop's condition.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        let condition = self.repeat.as_ref().and_then(|repeat| repeat.condition.as_ref());
        self.carry.iter().map(|(_, value)| value).chain(condition)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    pub order: Option<Order>,
    pub ld: Option<Operand>,
    pub item_stride: Option<Operand>,
    pub strides: Option<List<Operand>>,
    pub pointers: bool,
    pub overwrites: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

impl Document {
    /// Parses a plan. Its top-level `outputs`, `carry` and `repeat` are moved into the first entry, `main`.
    pub fn parse(source: &str) -> Checked<Self> {
        let options = ron::Options::default()
            .with_default_extension(Extensions::IMPLICIT_SOME)
            .with_recursion_limit(limits::NESTING);
        let mut plan: Self = options.from_str(source).map_err(|error| fault(source, &error))?;
        let first = plan.outputs.first().or(plan.carry.first().map(|(name, _)| name));
        let span = first.map_or(Span::of(&source[..0]), |name| name.span);
        if first.is_some() || plan.repeat.is_some() {
            if let Some((name, _)) = plan.entries.iter().find(|(name, _)| name.text == "main") {
                refuse!(name.span => "the top-level `outputs`, `carry` and `repeat` are already the entry `main`");
            }
            let (outputs, carry) = (std::mem::take(&mut plan.outputs), std::mem::take(&mut plan.carry));
            let main = Entry { outputs, carry, repeat: plan.repeat.take(), ..Entry::default() };
            plan.entries.0.insert(0, (Text { text: "main".into(), span }, main));
        }
        Ok(plan)
    }
}

fn fault(source: &str, error: &SpannedError) -> Fault {
    let offset = |Position { line, col }| {
        let start: usize = source.split_inclusive('\n').take(line - 1).map(str::len).sum();
        start + source[start..].chars().take(col - 1).map(char::len_utf8).sum::<usize>()
    };
    let (start, end) = (offset(error.span.start), offset(error.span.end));
    let unknown = |what: &str, found: &str, expected: &[&str]| {
        let (known, nearest) = (listed(expected.iter().copied()), offer(found, expected.iter().copied()));
        format!("unknown {what} `{found}`, expected one of {known}{nearest}")
    };
    let message = match &error.code {
        ron::Error::NoSuchStructField { expected, found, .. } => unknown("field", found, expected),
        ron::Error::NoSuchEnumVariant { expected, found, outer } => {
            unknown(&outer.as_deref().unwrap_or("name").to_lowercase(), found, expected)
        }
        ron::Error::ExceededRecursionLimit => "brackets are nested too deeply".into(),
        other => other.to_string(),
    };
    // RON's span is whatever it consumed last, which may be blank lines before the mistake.
    Fault { span: Some(Span::of(source[start.min(end)..end].trim_start())), message }
}
