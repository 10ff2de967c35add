//! Mistakes in a plan, and where they are.

use std::ops::Range;

use super::limits;

/// A stretch of a plan's text. It holds addresses, because serde lends out slices and not offsets; the text that
/// was parsed stays where it is for as long as its spans are in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    /// Where a slice of the plan's text lies.
    pub fn of(slice: &str) -> Self {
        Self { start: slice.as_ptr().addr(), end: slice.as_ptr().addr() + slice.len() }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    /// Part of this span, by offsets into it.
    pub fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start, end: self.start + range.end }
    }

    /// Its length in bytes.
    pub fn bytes(self) -> usize {
        self.end - self.start
    }

    /// Its offsets into the text that was parsed.
    pub fn range(self, source: &str) -> Range<usize> {
        let base = source.as_ptr().addr();
        self.start - base..self.end - base
    }
}

/// A mistake. It is often found where its position is not known, and given one on the way out.
#[derive(Clone, Debug)]
pub struct Fault {
    pub span: Option<Span>,
    pub message: String,
}

pub type Checked<T> = Result<T, Fault>;

/// Returns a [`Fault`] with a formatted message, at a span if one comes first, as `span => "..."`.
macro_rules! refuse {
    ($span:expr => $($message:tt)+) => {
        return Err($crate::syntax::Fault { span: Some($span), message: format!($($message)+) })
    };
    ($($message:tt)+) => {
        return Err($crate::syntax::Fault { span: None, message: format!($($message)+) })
    };
}
pub(crate) use refuse;

pub trait At {
    /// Places a fault that has no position yet.
    fn at(self, span: Span) -> Self;
}

impl<T> At for Checked<T> {
    fn at(self, span: Span) -> Self {
        self.map_err(|fault| Fault { span: fault.span.or(Some(span)), ..fault })
    }
}

/// The end of a message that offers the candidate nearest to `name`, or nothing if none is near.
pub fn offer<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    if name.len() > limits::NAME_BYTES {
        return String::new();
    }
    let (name, reach) = (name.to_lowercase(), name.len() / 3 + 1);
    let near = candidates.into_iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= reach);
    let scored = near.map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate));
    match scored.min() {
        Some((distance, nearest)) if distance <= reach => format!("; did you mean `{nearest}`?"),
        _ => String::new(),
    }
}

/// Names in backquotes, with commas between.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
