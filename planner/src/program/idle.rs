//! Makes a program leave out the idle items of a varying size.
//!
//! Copies into the caller's arrays, and reports, are masked, as folds already are. That alone makes results right,
//! whatever idle items hold. Launches whose idle items then reach nothing are marked, so that they can skip them.

use std::collections::HashSet;

use crate::memory::in_arena;
use crate::schedule::{Formula, Launch, Place, Program, Skip, Stage, Term};
use crate::{Action, Affine, Along, Buffer, BufferId, Dtype, Function, Split, Variable};

/// An index and a length, which say that something is needed only where the index is that of an active item.
type Guard<'a> = (&'a Affine, usize);

pub struct Idle<'a> {
    pub split: &'a Split,
    pub buffers: &'a [Buffer],
    /// The scalar that counts idle items.
    pub idle: BufferId,
}

impl Idle<'_> {
    pub fn leave_out(&self, program: &mut Program) {
        for launch in &mut program.launches {
            launch.kernel.stages.iter_mut().for_each(|stage| self.mask(&launch.kernel.batch, stage));
        }
        // The buffers of which more is needed than the active items of the first axis.
        let (mut whole, mut known) = (HashSet::new(), None);
        while known != Some(whole.len()) {
            known = Some(whole.len());
            for launch in program.launches.iter_mut().rev() {
                launch.skip = self.skip(launch, &whole);
                self.add_needs(launch, &mut whole);
            }
        }
    }

    /// For a stage that has an effect outside the program: where the size lies, and the index along it.
    fn effect(&self, batch: &[usize], stage: &Stage) -> Option<(Along, Affine)> {
        let along = match stage.action {
            Action::Report(step) => self.split.steps.get(&step),
            _ => stage.results.iter().flatten().find_map(|place| self.split.buffers.get(&place.buffer()?)),
        };
        along.map(|&along| (along, written(batch, stage).swap_remove(along.axis)))
    }

    fn mask(&self, batch: &[usize], stage: &mut Stage) {
        let Some((along, position)) = self.effect(batch, stage) else { return };
        let otherwise = match (stage.action, &stage.results[..]) {
            (Action::Report(_), _) => Term::Constant(0.0.into()),
            (Action::Copy, &[Some(place)]) => Term::Load(place, written(batch, stage)),
            _ => unreachable!("only copies write what has a varying size"),
        };
        let formula = &mut stage.operands[0];
        let (at, dtype) = (formula.terms.len(), formula.dtype());
        let constant = |value: usize| (Dtype::I32, Term::Constant((value as f64).into()));
        formula.terms.extend([
            (Dtype::I32, Term::Load(Place::Buffer(self.idle), Vec::new())),
            constant(along.width),
            (Dtype::I32, Term::Apply(Function::Multiply, vec![at, at + 1])),
            constant(self.split.items * along.width),
            (Dtype::I32, Term::Apply(Function::Subtract, vec![at + 3, at + 2])),
            (Dtype::I32, Term::Index(position)),
            (Dtype::Bool, Term::Apply(Function::Less, vec![at + 5, at + 4])),
            (dtype, otherwise),
            (dtype, Term::Apply(Function::Where, vec![at + 6, at - 1, at + 7])),
        ]);
    }

    /// The guard that a term is, if it has the form that masks do.
    fn guard<'f>(&self, formula: &'f Formula, term: usize) -> Option<Guard<'f>> {
        let operands = |term: usize, wanted: Function| match &formula.terms[term].1 {
            Term::Apply(function, operands) if *function == wanted => Some((operands[0], operands[1])),
            _ => None,
        };
        let (position, end) = operands(term, Function::Less)?;
        let (length, unused) = operands(end, Function::Subtract)?;
        let (idle, _) = operands(unused, Function::Multiply)?;
        match [position, length, idle].map(|term| &formula.terms[term].1) {
            [Term::Index(index), Term::Constant(length), Term::Load(place, _)] if place.buffer() == Some(self.idle) => {
                Some((index, length.re() as usize))
            }
            _ => None,
        }
    }

    fn skip(&self, launch: &Launch, whole: &HashSet<BufferId>) -> Option<Skip> {
        let (batch, items, first) = (&launch.kernel.batch, self.split.items, Affine::axis(0));
        let length = *batch.first().filter(|length| items > 1 && length.is_multiple_of(items))?;
        let is_private = |stage: &Stage| match self.effect(batch, stage) {
            Some((along, position)) => position == first && along.width * items == length,
            None if matches!(stage.action, Action::Report(_)) => false,
            None => stage.results.iter().flatten().filter_map(|place| place.buffer()).all(|id| {
                let (buffer, in_step) = (&self.buffers[id.0], stage.window.as_ref().is_none_or(|it| it[0] == first));
                in_arena(buffer) && !whole.contains(&id) && in_step && buffer.ty.shape[0] == length
            }),
        };
        launch
            .kernel
            .stages
            .iter()
            .all(is_private)
            .then(|| Skip { idle: self.idle, each: launch.kernel.items() / items })
    }

    fn add_needs(&self, launch: &Launch, whole: &mut HashSet<BufferId>) {
        let first = Affine::axis(0);
        let own = launch.skip.map(|_| (&first, launch.kernel.batch[0]));
        for stage in &launch.kernel.stages {
            for formula in &stage.operands {
                for ((_, term), guard) in formula.terms.iter().zip(self.guards(formula, stage.window.as_deref())) {
                    let Term::Load(Place::Buffer(id), index) = term else { continue };
                    let reached = index.first().zip(self.buffers[id.0].ty.shape.first().copied());
                    if reached != guard && reached != own || reached.is_none() {
                        whole.insert(*id);
                    }
                }
            }
        }
    }

    /// For each term, the guard behind which all its uses are, if there is one.
    fn guards<'f>(&self, formula: &'f Formula, window: Option<&[Affine]>) -> Vec<Option<Guard<'f>>> {
        let mut uses: Vec<Option<Option<Guard>>> = vec![None; formula.terms.len()];
        for term in dynamic(window.unwrap_or_default()).into_iter().chain([uses.len() - 1]) {
            uses[term] = Some(None);
        }
        for (at, (_, term)) in formula.terms.iter().enumerate().rev() {
            let (operands, chosen) = match term {
                Term::Constant(_) => continue,
                Term::Index(index) | Term::Clamp { index, .. } | Term::Digit { index, .. } => {
                    (dynamic(std::slice::from_ref(index)), None)
                }
                Term::Load(_, index) => (dynamic(index), None),
                Term::Apply(Function::Where, operands) => (operands.clone(), self.guard(formula, operands[0])),
                Term::Apply(_, operands) => (operands.clone(), None),
            };
            for (which, operand) in operands.into_iter().enumerate() {
                let guard = chosen.filter(|_| which == 1).or(uses[at].flatten());
                uses[operand] = Some(guard.filter(|_| uses[operand].is_none_or(|other| other == guard)));
            }
        }
        uses.into_iter().map(Option::flatten).collect()
    }
}

/// The index that a copy writes, or that a report numbers.
fn written(batch: &[usize], stage: &Stage) -> Vec<Affine> {
    stage.window.clone().unwrap_or_else(|| Affine::identity(&[batch, &stage.operands[0].shape].concat()))
}

/// The terms that an index uses.
fn dynamic(index: &[Affine]) -> Vec<usize> {
    let parts = index.iter().flat_map(|index| &index.parts);
    parts.filter_map(|part| if let Variable::Dynamic(term) = part.0 { Some(term) } else { None }).collect()
}
