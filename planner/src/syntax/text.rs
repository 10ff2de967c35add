//! The leaves of a plan's RON, which remember where they were written.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use ron::value::RawValue;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{Checked, Expr, Span, expression, limits};

/// A string, or a value without quotes, such as `3` or `f32`, as it was written.
#[derive(Debug)]
pub struct Text {
    pub text: String,
    /// Without the quotes.
    pub span: Span,
}

impl Text {
    /// Where part of the text lies. Escapes shift what follows them, so with any it is the whole string.
    pub fn part(&self, range: Range<usize>) -> Span {
        if self.span.bytes() == self.text.len() { self.span.part(range) } else { self.span }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = <&RawValue>::deserialize(deserializer)?.trim().get_ron();
        let quoted = written.trim_start_matches(['r', '#']).trim_end_matches('#');
        Ok(match quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) => Self { text: ron::from_str(written).map_err(Error::custom)?, span: Span::of(inner) },
            None => Self { text: written.into(), span: Span::of(written) },
        })
    }
}

/// An expression. A syntax error waits here until it is asked for, because serde's errors cannot carry a position.
#[derive(Debug)]
pub struct Operand {
    tree: Box<Checked<Expr>>,
    pub span: Span,
}

impl Operand {
    pub fn tree(&self) -> Checked<&Expr> {
        self.tree.as_ref().as_ref().map_err(Clone::clone)
    }
}

impl<'de> Deserialize<'de> for Operand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(deserializer)?;
        Ok(Self { tree: Box::new(expression::parse(&text)), span: text.span })
    }
}

/// A list that is refused as soon as it passes the limit, and not after megabytes of it have been parsed.
#[derive(Debug)]
pub struct List<T>(Vec<T>);

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let items = std::iter::from_fn(|| list.next_element().transpose()).take(limits::STEPS + 1);
                match items.collect::<Result<Vec<_>, _>>()? {
                    items if items.len() <= limits::STEPS => Ok(List(items)),
                    _ => Err(Error::custom(format!("a list may have at most {} entries", limits::STEPS))),
                }
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}

/// A map in the order written, with any duplicates still in it.
#[derive(Debug)]
pub struct Named<T>(pub Vec<(Text, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for Named<T> {
    type Target = [(Text, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Pairs<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a map from names")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Named)
            }
        }

        deserializer.deserialize_map(Pairs(PhantomData))
    }
}
