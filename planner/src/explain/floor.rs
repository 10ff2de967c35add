//! The least work that a launch can do, which its measured time is held against.

use std::collections::{BTreeMap, HashSet};

use crate::schedule::{Formula, Kernel, Launch, Place, Schedule, Stage, Term};
use crate::{Action, Affine, BufferId, Function, Variable, count};

/// The least work that a launch can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Floor {
    /// Bytes to and from memory, each counted once in each direction.
    pub bytes: f64,
    /// Real floating-point operations, by the leading terms of the textbook algorithms.
    pub flops: f64,
}

/// The least traffic and arithmetic of one run of a launch.
pub fn floor(schedule: &Schedule, launch: &Launch) -> Floor {
    let kernel = &launch.kernel;
    let mut loaded: BTreeMap<BufferId, f64> = BTreeMap::new();
    let (mut seen, mut stored) = (HashSet::new(), 0.0);
    for stage in &kernel.stages {
        for (at, operand) in stage.operands.iter().enumerate() {
            let share = if needs_one_triangle(kernel, stage, at) { triangle_share(operand) } else { 1.0 };
            for (place, index) in operand.loads().filter(|load| seen.insert(*load)) {
                let Place::Buffer(id) = place else { continue };
                *loaded.entry(id).or_default() += share * reach(kernel, operand, index);
            }
        }
        for id in stage.results.iter().flatten().filter_map(|place| place.buffer()) {
            let window = stage.window.as_ref().map(|_| kernel.items() * stage.operands[0].ty().bytes());
            stored += window.unwrap_or(schedule.buffers[id.0].ty.bytes()) as f64;
        }
    }
    let bytes_of = |(id, elements): (BufferId, f64)| {
        let buffer = &schedule.buffers[id.0];
        (elements * buffer.ty.dtype.bytes() as f64).min(buffer.ty.bytes().min(buffer.bytes()) as f64)
    };
    Floor {
        bytes: stored + loaded.into_iter().map(bytes_of).sum::<f64>(),
        flops: kernel.items() as f64 * kernel.stages.iter().map(flops).sum::<f64>(),
    }
}

/// How many elements a load can reach over the whole launch.
fn reach(kernel: &Kernel, formula: &Formula, index: &[Affine]) -> f64 {
    let variables: HashSet<Variable> = index.iter().flat_map(|index| &index.parts).map(|part| part.0).collect();
    let lengths = variables.into_iter().filter_map(|variable| formula.length_of(&kernel.batch, variable));
    lengths.map(|length| length as f64).product::<f64>().min((kernel.items() * count(&formula.shape)) as f64)
}

/// Whether an operand is read as a triangle, or only fills a tile that is.
fn needs_one_triangle(kernel: &Kernel, stage: &Stage, operand: usize) -> bool {
    let is_triangle = |stage: &Stage, at: usize| {
        at == 0 && matches!(stage.action, Action::Potrf | Action::Eigh | Action::Solve { .. })
    };
    let (Action::Copy, [Some(tile @ Place::Tile(_))]) = (stage.action, &stage.results[..]) else {
        return is_triangle(stage, operand);
    };
    kernel.stages.iter().all(|reader| {
        let mut operands = reader.operands.iter().enumerate();
        operands.all(|(at, formula)| is_triangle(reader, at) || formula.loads().all(|(place, _)| place != *tile))
    })
}

fn triangle_share(formula: &Formula) -> f64 {
    formula.shape.last().map_or(1.0, |&n| (n + 1) as f64 / (2 * n.max(1)) as f64)
}

/// The arithmetic of one item.
fn flops(stage: &Stage) -> f64 {
    let length = |operand: usize, axis: usize| {
        stage.operands.get(operand).and_then(|formula| formula.shape.get(axis)).map_or(1.0, |&length| length as f64)
    };
    let (m, n, columns, dtype) = (length(0, 0), length(0, 1), length(1, 1), stage.operands[0].dtype());
    let k = m.min(n);
    let elimination = 2.0 * m * n * k - (m + n) * k * k + 2.0 / 3.0 * k.powi(3);
    let complex_factor = if dtype.is_complex() { 4.0 } else { 1.0 };
    let action = match stage.action {
        _ if !dtype.is_float() => 0.0,
        Action::Copy | Action::Order | Action::Report(_) => 0.0,
        Action::Reduce { .. } | Action::LogProduct => count(&stage.operands[0].shape) as f64,
        Action::Product => complex_factor * 2.0 * m * n * columns,
        Action::Getrf { .. } => complex_factor * elimination,
        Action::Invert => complex_factor * 2.0 * n.powi(3),
        Action::Potrf | Action::Lauum | Action::Solve { triangular: true, .. } => complex_factor * n.powi(3) / 3.0,
        Action::Solve { .. } => complex_factor * n * n * columns,
        // Twice an elimination to factor, and as much again to form Q.
        Action::Qr { .. } => complex_factor * 4.0 * elimination,
        Action::Svd => complex_factor * (6.0 * m * n * n + 20.0 * n.powi(3)),
        Action::Eigh => complex_factor * 9.0 * n.powi(3),
    };
    action + stage.operands.iter().map(elementwise_flops).sum::<f64>()
}

fn elementwise_flops(formula: &Formula) -> f64 {
    let each = formula.terms.iter().filter(|(dtype, _)| dtype.is_float()).map(|(dtype, term)| match term {
        Term::Apply(Function::Add | Function::Subtract, _) if dtype.is_complex() => 2.0,
        Term::Apply(Function::Multiply | Function::Divide, _) if dtype.is_complex() => 6.0,
        Term::Apply(Function::Add | Function::Subtract | Function::Multiply | Function::Divide, _) => 1.0,
        _ => 0.0,
    });
    each.sum::<f64>() * count(&formula.shape) as f64
}
