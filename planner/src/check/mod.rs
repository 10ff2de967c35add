//! Syntax → model. Building the graph is what checks the plan.
//!
//! Every step is first built once, so that unused ones are checked too and the types of kept ones are known. Each
//! entry then builds the steps that it needs into a graph of its own.

mod arrange;
mod builder;
mod contraction;
mod elementwise;
mod entries;
mod expression;
mod failure;
mod indexing;
mod inputs;
mod layouts;
mod lu;
mod number;
mod order;
mod scope;
mod spectral;
mod step;
mod term;
#[cfg(test)]
mod tests;
mod triangular;

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::syntax::{self, Document, Fault, limits};
use crate::{Division, Dtype, Model};

/// A plan that has been parsed, with its sizes still open.
#[derive(Clone, Debug)]
pub struct Plan {
    source: Arc<str>,
    document: Arc<Document>,
}

/// What a caller may override in a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// Sizes, by name.
    pub sizes: std::collections::BTreeMap<String, usize>,
    /// The element type of inputs that name none.
    pub dtype: Option<Dtype>,
    /// Whether to report the first step that reads or writes a NaN or an infinity.
    pub check_numerics: bool,
    /// Whether to make every float double precision and every layout dense, for a reference result.
    pub double: bool,
    /// A size whose items are not all computed together.
    pub division: Option<Division>,
}

/// An input as declared, for inferring sizes from the arrays that a user supplies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    /// Its name.
    pub name: String,
    /// For each axis, the size that it is declared as, if that is one name alone.
    pub axes: Vec<Option<String>>,
    /// The path of its `File` default.
    pub file: Option<String>,
}

/// A mistake in a plan. It displays as `line:column: message`; [`Self::render`] shows the source too.
#[derive(Clone, thiserror::Error)]
#[error("{}{message}", self.position().map(|(line, column)| format!("{line}:{column}: ")).unwrap_or_default())]
pub struct PlanError {
    message: String,
    source_text: Arc<str>,
    range: Option<Range<usize>>,
}

impl std::fmt::Debug for PlanError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl PlanError {
    fn new(source: &Arc<str>, Fault { span, mut message }: Fault) -> Self {
        // Messages quote the plan, and a mistaken string may be most of it.
        if let Some((cut, _)) = message.char_indices().nth(800) {
            message.replace_range(cut.., "...");
        }
        Self { message, source_text: source.clone(), range: span.map(|span| span.range(source)) }
    }

    /// The line and the column in characters, both from 1, if the mistake is at one place in the text.
    pub fn position(&self) -> Option<(usize, usize)> {
        let before = &self.source_text[..self.range.as_ref()?.start];
        Some((before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count() + 1))
    }

    /// The message with `file:line:column` and the source line. It begins with `error: `.
    pub fn render(&self, file: &str) -> String {
        let Some(range) = self.range.clone() else { return format!("error: {file}: {}", self.message) };
        let snippet = Snippet::source(&*self.source_text).path(file).annotation(AnnotationKind::Primary.span(range));
        Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).element(snippet)])
    }
}

impl Plan {
    /// The longest text that [`Self::parse`] accepts.
    pub const MAX_BYTES: usize = limits::PLAN_BYTES;

    /// Parses a plan. Mistakes inside its expressions are left for [`Self::check`].
    pub fn parse(text: &str) -> Result<Self, PlanError> {
        if text.len() > Self::MAX_BYTES {
            let message = format!("the plan is longer than the limit of {} MiB", Self::MAX_BYTES >> 20);
            return Err(PlanError::new(&"".into(), Fault { span: None, message }));
        }
        let source: Arc<str> = text.strip_prefix('\u{feff}').unwrap_or(text).into();
        let document = Document::parse(&source).map_err(|fault| PlanError::new(&source, fault))?;
        Ok(Self { source, document: Arc::new(document) })
    }

    /// The inputs, in the order declared.
    pub fn inputs(&self) -> Vec<Declared> {
        let sizes: std::collections::HashSet<&str> = self.document.sizes.iter().map(|(name, _)| &*name.text).collect();
        let size = |axis: &syntax::Operand| Some(sizes.get(axis.tree().ok()?.name()?)?.to_string());
        let declared = |(name, input): &(syntax::Text, syntax::Input)| Declared {
            name: name.text.clone(),
            axes: input.shape.iter().map(size).collect(),
            file: if let Some(syntax::Initial::File(path)) = &input.default { Some(path.clone()) } else { None },
        };
        self.document.inputs.iter().map(declared).collect()
    }

    /// Checks the plan at these settings.
    pub fn check(&self, settings: &Settings) -> Result<Model, PlanError> {
        entries::model(&self.document, settings).map_err(|fault| PlanError::new(&self.source, fault))
    }
}
