//! Tests of checking, from a plan's text to its model or its error.

mod graphs;
mod rejections;
mod types;

use crate::{Home, Model, Plan, PlanError, Settings};

fn check_with(text: &str, settings: &Settings) -> Result<Model, PlanError> {
    Plan::parse(text)?.check(settings)
}

fn check(text: &str) -> Result<Model, PlanError> {
    check_with(text, &Settings::default())
}

/// A plan with inputs of every kind, and then `rest` on line 2. The sizes `n` and `same` are equal by chance.
fn plan(rest: &str) -> String {
    let inputs = r#""a": (shape: ["batch", "n", "n"]), "tall": (shape: ["batch", 7, "n"]), "x": (shape: ["batch", "n"]),
        "y": (shape: ["same"]), "s": (shape: ["n", "n"], dtype: f32), "h": (shape: ["n", "n"], dtype: f16),
        "c": (shape: ["n", "n"], dtype: cf32), "i": (shape: ["n"], dtype: i32), "r": (shape: [], dtype: i32),
        "m": (shape: ["n"], dtype: bool), "none": (shape: ["batch", 0, 0])"#;
    format!(
        "Plan(sizes: {{\"batch\": 3, \"n\": 4, \"same\": \"2 * 2\"}}, inputs: {{{}}},\n{rest})",
        inputs.replace('\n', "")
    )
}

/// The types of a model's outputs, with spaces between.
fn outputs(model: &Model) -> String {
    let outputs = model.buffers.iter().filter(|buffer| buffer.home == Home::Output);
    outputs.map(|buffer| buffer.ty.to_string()).collect::<Vec<_>>().join(" ")
}
