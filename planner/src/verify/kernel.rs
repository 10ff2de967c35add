//! Checks that a kernel is well typed, and that every access is in range.

use std::collections::HashSet;

use super::{Checked, LARGEST, Unsound, buffer, is_one_to_one, within};
use crate::schedule::{Formula, Kernel, Place, Schedule, Stage, Term};
use crate::{Action, Affine, Dtype, Fold, Function, Type, Variable, count};

/// Checks one kernel. Other checks may then index by its numbers.
pub fn check(schedule: &Schedule, kernel: &Kernel) -> Checked {
    require!((1..=LARGEST).contains(&kernel.items()), "its batch is empty or too large");
    require!(!kernel.stages.is_empty(), "it has no stage");
    require!(kernel.tiles.iter().all(|tile| tile.bytes() <= LARGEST), "a tile is too large");
    let mut scope = Scope { schedule, kernel, written: vec![false; kernel.tiles.len()] };
    for (at, stage) in kernel.stages.iter().enumerate() {
        within(scope.stage(stage), || format!("stage {at} ({:?})", stage.action))?;
    }
    Ok(())
}

struct Scope<'a> {
    schedule: &'a Schedule,
    kernel: &'a Kernel,
    /// For each tile, whether an earlier stage wrote it.
    written: Vec<bool>,
}

impl<'a> Scope<'a> {
    fn ty(&self, place: Place) -> Checked<&'a Type> {
        match place {
            Place::Buffer(id) => Ok(&buffer(self.schedule, id)?.ty),
            Place::Tile(tile) => self.kernel.tiles.get(tile).ok_or_else(|| Unsound(format!("there is no tile {tile}"))),
        }
    }

    fn stage(&mut self, stage: &Stage) -> Checked {
        let Stage { action, operands, results, window } = stage;
        for (at, operand) in operands.iter().enumerate() {
            within(self.formula(operand), || format!("operand {at}"))?;
        }
        let types: Vec<Type> = operands.iter().map(Formula::ty).collect();
        let any_rank = matches!(action, Action::Copy | Action::Reduce { .. } | Action::Report(_));
        let ranks_suit = any_rank || types.iter().all(|ty| ty.shape.len() == action.item_rank());
        let expected = action.results(&Vec::from_iter(&types)).filter(|_| ranks_suit);
        let expected = expected.ok_or_else(|| Unsound(format!("it cannot take {types:?}")))?;
        require!(results.len() == expected.len(), "it has {} results and not {}", results.len(), expected.len());
        match *action {
            Action::Reduce { fold: Fold::Sum, .. } => {
                require!(!matches!(types[0].dtype, Dtype::F16 | Dtype::Bool), "it sums {}", types[0].dtype);
            }
            Action::Report(step) => {
                require!(step.0 < self.schedule.steps.len(), "there is no step {}", step.0);
            }
            _ => {}
        }
        if window.is_some() {
            let fills_a_buffer = *action == Action::Copy && matches!(results[..], [Some(Place::Buffer(_))]);
            require!(fills_a_buffer, "only a copy into a buffer has a window");
        }
        let mut places = HashSet::new();
        for (place, expected) in results.iter().zip(expected).filter_map(|(place, ty)| Some(((*place)?, ty))) {
            require!(places.insert(place), "two results go to {place:?}");
            self.result(stage, place, expected)?;
        }
        Ok(())
    }

    fn result(&mut self, stage: &Stage, place: Place, mut expected: Type) -> Checked {
        let found = self.ty(place)?;
        match place {
            Place::Tile(tile) => self.written[tile] = true,
            Place::Buffer(id) => {
                let strides = self.schedule.buffers[id.0].layout.strides.iter().map(|stride| stride.unsigned_abs());
                let apart = found.elements() == 0 || is_one_to_one(strides.zip(found.shape.iter().copied()));
                require!(apart, "it writes buffer {}, whose elements overlap", id.0);
                expected.shape.splice(..0, self.kernel.batch.iter().copied());
            }
        }
        if let Some(window) = &stage.window {
            let operand = &stage.operands[0];
            within(self.element(operand, operand.terms.len(), found, window), || "its window".to_owned())?;
            expected.shape.clone_from(&found.shape);
        }
        require!(*found == expected, "it writes {expected} to {place:?}, which holds {found}");
        Ok(())
    }

    fn formula(&self, formula: &Formula) -> Checked {
        require!(!formula.terms.is_empty(), "it has no term");
        require!(count(&formula.shape).saturating_mul(self.kernel.items()) <= LARGEST, "it is too large");
        (0..formula.terms.len()).try_for_each(|at| within(self.term(formula, at), || format!("term {at}")))
    }

    fn term(&self, formula: &Formula, at: usize) -> Checked {
        let (dtype, term) = &formula.terms[at];
        match term {
            Term::Constant(_) => {}
            Term::Index(index) | Term::Clamp { index, .. } | Term::Digit { index, .. } => {
                require!(is_integer(*dtype), "an index cannot be {dtype}");
                self.index(formula, at, index)?;
                if let Term::Clamp { length, .. } | Term::Digit { length, .. } = *term {
                    let most = if *dtype == Dtype::I32 { 1 << 31 } else { LARGEST };
                    require!((1..=most).contains(&length), "its length is {length}");
                }
                if let Term::Digit { divisor, .. } = *term {
                    require!((1..=LARGEST).contains(&divisor), "its divisor is {divisor}");
                    let natural = self.range(formula, index).is_some_and(|(low, _)| low >= 0);
                    require!(natural || formula.shape.contains(&0), "its index may be negative");
                }
            }
            Term::Load(place, index) => {
                let ty = self.ty(*place)?;
                require!(ty.dtype == *dtype, "it loads {dtype} from {place:?}, which holds {ty}");
                if let Place::Tile(tile) = *place {
                    require!(self.written[tile], "tile {tile} is read before it is written");
                }
                within(self.element(formula, at, ty, index), || format!("{place:?}"))?;
            }
            Term::Apply(function, operands) => {
                require!(operands.iter().all(|&operand| operand < at), "it uses a later term");
                let dtypes: Vec<Dtype> = operands.iter().map(|&operand| formula.terms[operand].0).collect();
                require!(gives(*function, &dtypes, *dtype), "{function:?} of {dtypes:?} does not give {dtype}");
            }
        }
        Ok(())
    }

    /// Checks that an index uses only the axes and the integer terms before `at`.
    fn index(&self, formula: &Formula, at: usize, index: &Affine) -> Checked {
        let tidy = index.parts.is_sorted_by(|a, b| a.0 < b.0) && index.parts.iter().all(|part| part.1 != 0);
        require!(tidy, "an index is not in its normal form");
        for &(variable, _) in &index.parts {
            let exists = match variable {
                Variable::Axis(axis) => axis < self.kernel.batch.len() + formula.shape.len(),
                Variable::Dynamic(term) => term < at && is_integer(formula.terms[term].0),
            };
            require!(exists, "an index uses {variable:?}, which is no axis or earlier integer");
        }
        Ok(())
    }

    /// Checks that `index` names an element of an array.
    fn element(&self, formula: &Formula, at: usize, array: &Type, index: &[Affine]) -> Checked {
        require!(index.len() == array.shape.len(), "{} indices do not suit {array}", index.len());
        for (axis, (index, &length)) in index.iter().zip(&array.shape).enumerate() {
            self.index(formula, at, index)?;
            let inside = self.range(formula, index).is_some_and(|(low, high)| low >= 0 && (high as usize) < length);
            require!(inside || formula.shape.contains(&0), "the index along axis {axis} of {array} is out of range");
        }
        Ok(())
    }

    fn range(&self, formula: &Formula, index: &Affine) -> Option<(i64, i64)> {
        index.range(|variable| formula.length_of(&self.kernel.batch, variable))
    }
}

fn is_integer(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::I32 | Dtype::I64)
}

/// Whether a function takes these operands and gives this result.
fn gives(function: Function, operands: &[Dtype], result: Dtype) -> bool {
    use Function::*;
    let dtype = match (function, operands) {
        (Cast, [_]) => return true,
        (Negative | Abs | Sqrt | Exp | Log | Sin | Cos | Real | Imag | Conj | Angle | IsFinite | Not, &[x]) => x,
        (Where, &[Dtype::Bool, x, y]) if x == y => x,
        (And | Or | Add | Subtract | Multiply | Divide | Power | FloorDivide | Remainder, &[x, y]) if x == y => x,
        (Less | LessEqual | Equal | NotEqual | Minimum | Maximum | Complex, &[x, y]) if x == y => x,
        _ => return false,
    };
    let defined = match function {
        Not | And | Or => !dtype.is_float(),
        Sqrt | Exp | Log | Sin | Cos | Divide => dtype.is_float(),
        FloorDivide | Remainder | Complex => !dtype.is_complex(),
        _ => true,
    };
    defined && function.result(dtype) == result
}
