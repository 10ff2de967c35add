//! Steps that call a routine of the `dense` crate, with the copies that bring its operands and take its results away.

use std::mem::MaybeUninit;
use std::ops::Range;

use dense::{Element, Job, Matrix, Routine};
use planner::schedule::{Formula, Place, Stage, Term};
use planner::{Action, Dtype, Function, Type, Uplo, Variable, info};

use super::evaluator::Evaluator;
use super::kernel::Step;
use super::memory::{Memory, overlap};
use super::scope::{Address, Scope, span};
use super::sweep::Sweep;

const _: () = assert!(
    dense::NOT_FINITE == info::NOT_FINITE
        && dense::NO_CONVERGENCE == info::NO_CONVERGENCE
        && dense::BAD_PIVOT == info::BAD_PIVOT
);

/// The routine for a stage, unless it is a sweep.
pub fn routine(stage: &Stage, interleaved: bool) -> Option<Routine> {
    let wanted = |result: usize| stage.results[result].is_some();
    let job = match stage.action {
        Action::Copy | Action::Reduce { .. } | Action::Report(_) => return None,
        Action::Product | Action::Lauum => Job::Product,
        Action::Getrf { .. } => Job::Getrf,
        Action::Invert => Job::Invert,
        Action::Order => Job::Order,
        Action::Potrf => Job::Potrf,
        Action::Solve { uplo, unit, .. } => Job::Solve { lower: uplo == Uplo::Lower, unit },
        Action::LogProduct => Job::LogProduct,
        Action::Svd => Job::Svd { vectors: wanted(0) || wanted(2) },
        Action::Eigh => Job::Eigh { vectors: wanted(1) },
        Action::Qr { pivoting, .. } => Job::Qr { pivoting, form_q: wanted(0) },
    };
    let element = match stage.operands[0].dtype() {
        Dtype::F64 => Element::F64,
        Dtype::Cf32 => Element::Cf32,
        Dtype::Cf64 => Element::Cf64,
        _ => Element::F32,
    };
    let can_conjugate = |operand| !interleaved && matches!((job, operand), (Job::Product, _) | (Job::Solve { .. }, 0));
    let conjugated = [0, 1].map(|operand| can_conjugate(operand) && is_conjugate(&stage.operands[operand]));
    Some(Routine { job, element, interleaved, conjugated })
}

fn is_conjugate(formula: &Formula) -> bool {
    formula.dtype().is_complex() && matches!(&formula.terms[..], [_, (_, Term::Apply(Function::Conj, _))])
}

/// The strides that a routine gives an array of this shape.
pub fn strides(routine: Routine, shape: &[usize]) -> Vec<usize> {
    routine.strides(as_matrix(shape, 1))[..shape.len()].to_vec()
}

fn as_matrix(values: &[usize], missing: usize) -> [usize; 2] {
    [0, 1].map(|axis| values.get(axis).copied().unwrap_or(missing))
}

/// An array where a routine can use it.
#[derive(Default)]
struct Array {
    /// That of its first element.
    address: Address,
    shape: [usize; 2],
    strides: [usize; 2],
    bytes: usize,
}

impl Array {
    /// The elements at `address` over an item of this shape, if a routine can read them where they lie.
    fn new(scope: &Scope, mut address: Address, shape: &[usize]) -> Option<Self> {
        let (rank, [rows, columns]) = (scope.batch.len(), as_matrix(shape, 1));
        let stride = |axis| usize::try_from(address.stride(rank + axis)).ok().map(|stride| stride / scope.lanes);
        let strides = match [stride(0)?, stride(1)?] {
            _ if rows == 1 && columns == 1 => [1, 1],
            [1, _] if columns == 1 => [1, rows],
            [down, _] if columns == 1 => [down, 1],
            [_, 1] if rows == 1 && scope.lanes == 1 => [columns, 1],
            [_, right] if rows == 1 => [1, right],
            strides => strides,
        };
        address.offset.parts.retain(|part| matches!(part.0, Variable::Axis(axis) if scope.batch.get(axis) > Some(&1)));
        let usable = if scope.lanes > 1 {
            address.in_frame && address.offset.parts.is_empty()
        } else {
            (strides[0] == 1 && strides[1] >= rows) || (strides[1] == 1 && strides[0] >= columns) || rows * columns == 0
        };
        let bytes = span(&[rows, columns], &strides).saturating_mul(scope.lanes * address.width);
        usable.then_some(Self { address, shape: [rows, columns], strides, bytes })
    }

    fn of_tile(scope: &Scope, tile: Place, shape: &[usize]) -> Self {
        Self::new(scope, scope.address(tile, &scope.whole(tile, shape)), shape)
            .expect("tiles are laid out for routines")
    }

    fn range(&self, at: &Evaluator) -> Range<usize> {
        let start = self.address.at(&at.position, at.frame) as usize * self.address.width;
        if self.bytes == 0 { 0..0 } else { start..start + self.bytes }
    }

    fn over<S>(&self, values: S) -> Matrix<S> {
        Matrix { values, shape: self.shape, strides: self.strides }
    }
}

/// A routine and its arrays.
pub struct Call {
    routine: Routine,
    reads: [Array; 2],
    writes: [Array; 5],
    /// In the frame.
    scratch: Range<usize>,
    /// What it needs of a worker's stack.
    pub stack_bytes: usize,
}

impl Call {
    /// Adds the steps of a stage. `written` is the memory of every buffer that the kernel writes.
    pub fn compile(
        scope: &mut Scope,
        stage: &Stage,
        routine: Routine,
        written: &[Range<usize>],
        steps: &mut Vec<Step>,
    ) {
        let mut operands: Vec<_> =
            stage.operands.iter().map(|operand| cast(operand.clone(), Dtype::F16, Dtype::F32)).collect();
        let types: Vec<_> = operands.iter().map(Formula::ty).collect();
        let results = stage.action.results(&types.iter().collect::<Vec<_>>()).expect("the schedule is verified");
        let (scratch_bytes, stack_bytes) = routine.workspace_bytes(as_matrix(&types[0].shape, 1));
        let scratch = scope.reserve(scratch_bytes);
        let scratch = scratch..scratch.saturating_add(scratch_bytes);

        let (mut writes, mut places, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for (ty, result) in results.iter().zip(&stage.results) {
            let narrowed = stage.operands[0].dtype() == Dtype::F16;
            let direct =
                result.filter(|_| !narrowed).and_then(|place| Some((place, writable(scope, routine, place, ty)?)));
            let (place, array) = direct.unwrap_or_else(|| {
                let tile = scope.tile(ty, strides(routine, &ty.shape));
                if let Some(place) = *result {
                    let load = Formula {
                        shape: ty.shape.clone(),
                        terms: vec![(ty.dtype, Term::Load(tile, scope.whole(tile, &ty.shape)))],
                    };
                    after.push(copy(scope, &if narrowed { cast(load, Dtype::F32, Dtype::F16) } else { load }, place));
                }
                (tile, Array::of_tile(scope, tile, &ty.shape))
            });
            places.push(place);
            writes.push(array);
        }

        for (operand, _) in operands.iter_mut().zip(routine.conjugated).filter(|(_, conjugated)| *conjugated) {
            operand.terms.pop();
        }
        match routine.job {
            Job::Product | Job::Order | Job::LogProduct => {}
            Job::Getrf | Job::Potrf | Job::Solve { .. } => {
                steps.extend(operands.pop().map(|last| copy(scope, &last, places[0])))
            }
            Job::Invert | Job::Svd { .. } | Job::Eigh { .. } | Job::Qr { .. } => {
                let tile = scope.tile(&types[0], strides(routine, &types[0].shape));
                steps.push(copy(scope, &operands.remove(0), tile));
                writes.insert(0, Array::of_tile(scope, tile, &types[0].shape));
            }
        }
        let reads: Vec<_> = operands.iter().map(|operand| readable(scope, routine, operand, written, steps)).collect();
        steps.push(Step::Call(Box::new(Self {
            routine,
            reads: padded(reads),
            writes: padded(writes),
            scratch,
            stack_bytes,
        })));
        steps.append(&mut after);
    }

    /// Runs for the group at which `at` stands.
    pub fn run(&self, memory: &Memory, at: &Evaluator, stack: &mut [MaybeUninit<u8>], threads: usize) {
        let (reads, [w0, w1, w2, w3, w4]) = (&self.reads, self.writes.each_ref().map(|array| array.range(at)));
        let scratch = at.frame + self.scratch.start..at.frame + self.scratch.end;
        let ([a, b], [scratch, writes @ ..]) =
            memory.lend(reads.each_ref().map(|array| array.range(at)), [scratch, w0, w1, w2, w3, w4]);
        let mut writes = writes.into_iter();
        let writes = self.writes.each_ref().map(|array| array.over(writes.next().unwrap_or_default()));
        self.routine.run([reads[0].over(a), reads[1].over(b)], writes, scratch, stack, threads);
    }
}

/// A result's own place, if the routine can work there.
fn writable(scope: &Scope, routine: Routine, place: Place, ty: &Type) -> Option<Array> {
    let array = Array::new(scope, scope.address(place, &scope.whole(place, &ty.shape)), &ty.shape)?;
    match place {
        Place::Tile(tile) => scope.tiles[tile].strides == strides(routine, &ty.shape),
        // Any other routine may share this memory with an operand that has yet to be copied.
        Place::Buffer(_) => matches!(routine.job, Job::Product) && array.bytes == ty.bytes(),
    }
    .then_some(array)
}

/// An operand where it lies if that will do, and otherwise a copy of it.
fn readable(
    scope: &mut Scope,
    routine: Routine,
    operand: &Formula,
    written: &[Range<usize>],
    steps: &mut Vec<Step>,
) -> Array {
    let in_place = operand.as_load().and_then(|(place, index)| {
        let changes = place.buffer().is_some_and(|id| written.iter().any(|range| overlap(range, &scope.ranges[id.0])));
        Array::new(scope, scope.address(place, index), &operand.shape).filter(|_| !changes)
    });
    in_place.unwrap_or_else(|| {
        let mut layout = strides(routine, &operand.shape);
        if let (&[rows, columns], 1) = (&operand.shape[..], scope.main_load(operand).stride(scope.batch.len()))
            && !routine.interleaved
        {
            layout = strides(routine, &[columns, rows]).into_iter().rev().collect();
        }
        let tile = scope.tile(&operand.ty(), layout);
        steps.push(copy(scope, operand, tile));
        Array::of_tile(scope, tile, &operand.shape)
    })
}

fn copy(scope: &Scope, formula: &Formula, place: Place) -> Step {
    Step::Sweep(Box::new(Sweep::copy(scope, formula, scope.address(place, &scope.whole(place, &formula.shape)))))
}

/// Converts a formula if it is of dtype `from`.
fn cast(mut formula: Formula, from: Dtype, to: Dtype) -> Formula {
    if formula.dtype() == from {
        formula.terms.push((to, Term::Apply(Function::Cast, vec![formula.terms.len() - 1])));
    }
    formula
}

fn padded<const N: usize>(arrays: Vec<Array>) -> [Array; N] {
    let mut arrays = arrays.into_iter();
    std::array::from_fn(|_| arrays.next().unwrap_or_default())
}
