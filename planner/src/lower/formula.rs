//! A value as a formula: views become index arithmetic, and elementwise nodes become terms.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};

use crate::graph::{Graph, Op, Value};
use crate::schedule::{Formula, Place, Term};
use crate::{Affine, BufferId, Dtype, Layout, StepId, Type, Variable, count};

/// Builds one formula over the whole of a value, batch and all.
pub struct Builder<'a> {
    graph: &'a Graph,
    stored: &'a HashMap<Value, BufferId>,
    steps: &'a mut BTreeSet<StepId>,
    formula: Formula,
    terms: HashMap<(Dtype, Term), usize>,
    elements: HashMap<(Value, Vec<Affine>), usize>,
    /// For each term, whether it depends on memory.
    loaded: Vec<bool>,
}

/// A formula that loads each element of a buffer.
pub fn load(place: Place, ty: &Type) -> Formula {
    Formula { shape: ty.shape.clone(), terms: vec![(ty.dtype, Term::Load(place, Affine::identity(&ty.shape)))] }
}

impl<'a> Builder<'a> {
    /// Values in `stored` are loaded. The steps of the nodes that are recomputed are added to `steps`.
    pub fn new(graph: &'a Graph, stored: &'a HashMap<Value, BufferId>, steps: &'a mut BTreeSet<StepId>) -> Self {
        let formula = Formula { shape: Vec::new(), terms: Vec::new() };
        Self { graph, stored, steps, formula, terms: HashMap::new(), elements: HashMap::new(), loaded: Vec::new() }
    }

    pub fn formula(self, value: Value) -> Formula {
        self.windowed(&[value], None).0
    }

    /// The formula of `operands[0]`, and a window on an array of some shape, as `Op::Write` has them.
    pub fn windowed(
        mut self,
        operands: &[Value],
        window: Option<(&[Affine], &[usize])>,
    ) -> (Formula, Option<Vec<Affine>>) {
        self.formula.shape = self.graph.shape(operands[0]).to_vec();
        let at = Affine::identity(&self.formula.shape);
        let mut window = window.map(|(index, shape)| self.follow(index, shape, operands, &at));
        let root = self.element(operands[0], &at);
        self.formula.terms.push(self.formula.terms[root].clone());
        drop_dead_terms(&mut self.formula, window.as_deref_mut().unwrap_or_default());
        (self.formula, window)
    }

    fn term(&mut self, dtype: Dtype, term: Term) -> usize {
        *self.terms.entry((dtype, term)).or_insert_with_key(|key| {
            self.loaded.push(match &key.1 {
                Term::Load(..) => true,
                Term::Apply(_, operands) => operands.iter().any(|&operand| self.loaded[operand]),
                _ => false,
            });
            self.formula.terms.push(key.clone());
            self.formula.terms.len() - 1
        })
    }

    fn element(&mut self, value: Value, at: &[Affine]) -> usize {
        let key = (value, at.to_vec());
        if let Some(&term) = self.elements.get(&key) {
            return term;
        }
        let (graph, dtype) = (self.graph, self.graph.dtype(value));
        let node = graph.node(value.node);
        let term = match (self.stored.get(&value), &node.op) {
            (Some(&buffer), _) | (_, &Op::Read(buffer)) => {
                return self.term(dtype, Term::Load(Place::Buffer(buffer), key.1));
            }
            (_, Op::Constant(scalar)) => self.term(dtype, Term::Constant(*scalar)),
            (_, Op::Iota(axis)) => self.term(dtype, Term::Index(at[*axis].clone())),
            (_, Op::Index(index)) => {
                let from = self.follow(index, graph.shape(node.operands[0]), &node.operands, at);
                self.element(node.operands[0], &from)
            }
            (_, Op::Reshape) => {
                let from = self.reshaped(at, graph.shape(value), graph.shape(node.operands[0]));
                self.element(node.operands[0], &from)
            }
            (_, Op::Map(function)) => {
                let operands = node.operands.iter().map(|&operand| self.element(operand, at)).collect();
                self.term(dtype, Term::Apply(*function, operands))
            }
            (None, op) => unreachable!("the results of {op:?} are stored before they are read"),
        };
        // Constants and iotas are shared between steps that have nothing else in common.
        if self.loaded[term] {
            self.steps.insert(graph.step_of(value.node));
        }
        self.elements.insert(key, term);
        term
    }

    /// Where a node's `index` into an array of `shape` leads, for the node's element `at`.
    fn follow(&mut self, index: &[Affine], shape: &[usize], operands: &[Value], at: &[Affine]) -> Vec<Affine> {
        let along = |(index, &length): (&Affine, &usize)| {
            let index = index.substitute(|variable| match variable {
                Variable::Axis(axis) => at[axis].clone(),
                Variable::Dynamic(operand) => Affine::dynamic(self.element(operands[operand], at)),
            });
            self.clamped(index, length)
        };
        index.iter().zip(shape).map(along).collect()
    }

    fn clamped(&mut self, index: Affine, length: usize) -> Affine {
        let last = length.max(1) as i64 - 1;
        match index.range(|variable| self.formula.length_of(&[], variable)) {
            _ if last == 0 => Affine::default(),
            Some((low, high)) if low >= 0 && high <= last => index,
            Some((low, high)) if low == high => Affine::constant(low.clamp(0, last)),
            _ => Affine::dynamic(self.term(Dtype::I64, Term::Clamp { index, length })),
        }
    }

    /// The index in shape `from` of element `at` in shape `to`. Axes are matched in the shortest runs of equal
    /// size, so that only axes that are merged cost a division.
    fn reshaped(&mut self, at: &[Affine], to: &[usize], from: &[usize]) -> Vec<Affine> {
        let mut index = Vec::new();
        let mut start = 0;
        for end in 0..=to.len() {
            let Some(reach) = (index.len()..=from.len()).rfind(|&reach| count(&from[..reach]) == count(&to[..end]))
            else {
                continue;
            };
            let flat = Layout::row_major(&to[start..end]).offset(&at[start..end]);
            let run = &from[index.len()..reach];
            for (axis, &length) in run.iter().enumerate() {
                index.push(match length {
                    1 => Affine::default(),
                    _ if length == count(run) => flat.clone(),
                    _ => {
                        let digit = Term::Digit { index: flat.clone(), divisor: count(&run[axis + 1..]), length };
                        Affine::dynamic(self.term(Dtype::I64, digit))
                    }
                });
            }
            start = end;
        }
        index
    }
}

/// Keeps the terms that the last one, or the window, needs.
fn drop_dead_terms(formula: &mut Formula, window: &mut [Affine]) {
    let mut live = vec![false; formula.terms.len()];
    live[formula.terms.len() - 1] = true;
    for_each_dynamic(window, &mut |term| live[*term] = true);
    for (at, (_, term)) in formula.terms.iter_mut().enumerate().rev() {
        if live[at] {
            for_each_operand(term, &mut |operand| live[*operand] = true);
        }
    }
    let places: Vec<usize> =
        live.iter().scan(0, |kept, &live| Some(std::mem::replace(kept, *kept + usize::from(live)))).collect();
    let mut live = live.into_iter();
    formula.terms.retain(|_| live.next() == Some(true));
    formula.terms.iter_mut().for_each(|(_, term)| for_each_operand(term, &mut |operand| *operand = places[*operand]));
    for_each_dynamic(window, &mut |term| *term = places[*term]);
}

fn for_each_operand(term: &mut Term, visit: &mut impl FnMut(&mut usize)) {
    match term {
        Term::Constant(_) => {}
        Term::Index(index) | Term::Clamp { index, .. } | Term::Digit { index, .. } => {
            for_each_dynamic(std::slice::from_mut(index), visit);
        }
        Term::Load(_, index) => for_each_dynamic(index, visit),
        Term::Apply(_, operands) => operands.iter_mut().for_each(visit),
    }
}

fn for_each_dynamic(index: &mut [Affine], visit: &mut impl FnMut(&mut usize)) {
    for (variable, _) in index.iter_mut().flat_map(|index| &mut index.parts) {
        if let Variable::Dynamic(term) = variable {
            visit(term);
        }
    }
}
