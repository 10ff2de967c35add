//! The types and defaults of inputs.

use super::builder::{Builder, Ledger, within_limits};
use super::scope::Scope;
use super::step::Outcome;
use super::term::{Axis, lengths, shown};
use crate::syntax::{self, At, Checked, Operand, refuse};
use crate::{Buffer, BufferId, Dtype, Entry, Home, Initial, Input, Model, Pass, Signature, Step, Type};

/// Gives the inputs their types in `scope`, and the first buffers of `ledger`.
pub fn declare(scope: &mut Scope<'_>, ledger: &mut Ledger) -> Checked<Vec<Input>> {
    let (plan, mut inputs) = (scope.plan, Vec::new());
    for (name, input) in plan.inputs.iter() {
        let dtype = input.dtype.as_ref().map_or(Ok(scope.dtype), |it| scope.dtype_named(&it.text).at(it.span))?;
        let mut sizes = Builder::over_sizes(scope, ledger);
        let axes: Vec<Axis> = input.shape.iter().map(|axis| sizes.length(axis.tree()?)).collect::<Checked<_>>()?;
        let ty = Type::new(dtype, lengths(&axes));
        within_limits(&ty).at(name.span)?;
        let default = match input.default.as_ref().filter(|_| scope.marked.is_none()) {
            None => None,
            Some(syntax::Initial::Normal { seed }) => Some(Initial::Normal(*seed)),
            Some(syntax::Initial::Uniform { seed }) => Some(Initial::Uniform(*seed)),
            Some(syntax::Initial::PositiveDefinite { seed }) => match ty.shape[..] {
                [.., m, n] if m == n => Some(Initial::PositiveDefinite(*seed)),
                _ => {
                    refuse!(name.span => "`PositiveDefinite` makes square matrices, and the shape is {}", shown(&axes))
                }
            },
            Some(syntax::Initial::File(path)) => Some(Initial::File(path.clone())),
            Some(syntax::Initial::Value(value)) => {
                Some(Initial::Value(Box::new(computed(scope, ledger, &name.text, value, dtype, &axes).at(value.span)?)))
            }
        };
        inputs.push(Input { buffer: ledger.buffer(&name.text, ty, Home::Input), default });
        scope.inputs.push((dtype, axes));
    }
    Ok(inputs)
}

/// The model of a `Value` default. It is worked out in double precision, whatever the plan's, and rounded once.
fn computed(
    scope: &Scope<'_>,
    ledger: &mut Ledger,
    name: &str,
    value: &Operand,
    dtype: Dtype,
    axes: &[Axis],
) -> Checked<Model> {
    let mut builder = Builder::over_sizes(scope, ledger);
    builder.real = Dtype::F64;
    let term = builder.evaluate(value.tree()?)?;
    let value = builder.assignable(&term, dtype, axes)?;
    builder.conclude(&mut Outcome::default(), false);
    builder.graph.write(BufferId(0), value);
    let signature = Signature { name: "main".into(), outputs: vec![BufferId(0)], ..Signature::default() };
    Ok(Model {
        sizes: Vec::new(),
        buffers: vec![Buffer::dense(name, Type::new(dtype, lengths(axes)), Home::Output)],
        inputs: Vec::new(),
        overwrites: Vec::new(),
        steps: vec![Step { name: format!("default of {name}"), batch: Vec::new(), definite: false }],
        entries: vec![Entry { signature, pass: Pass::Compute(builder.graph), repeat: None }],
        split: None,
    })
}
