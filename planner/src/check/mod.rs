//! Syntax → model. Building the graph is what checks the plan.

use crate::{Dtype, Model};

/// A plan that has been parsed, with its sizes still open.
#[derive(Clone, Debug)]
pub struct Plan {}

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

/// A mistake in a plan.
#[derive(Clone, Debug, thiserror::Error)]
#[error("")]
pub struct PlanError {}

impl PlanError {
    /// The message with `file:line:column` and the source line.
    pub fn render(&self, _file: &str) -> String {
        todo!()
    }
}

impl Plan {
    /// Parses a plan.
    pub fn parse(_text: &str) -> Result<Self, PlanError> {
        todo!()
    }

    /// The inputs, in the order declared.
    pub fn inputs(&self) -> Vec<Declared> {
        todo!()
    }

    /// Checks the plan at these settings.
    pub fn check(&self, _settings: &Settings) -> Result<Model, PlanError> {
        todo!()
    }
}
