//! The graph under construction, and what names stand for in it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::failure::Watch;
use super::indexing::Patch;
use super::number::Number;
use super::scope::{Meaning, Scope};
use super::step::{FAILED, Outcome, VALUE};
use super::term::{Array, Axis, Term, lengths};
use crate::graph::{Graph, Op, Value};
use crate::syntax::{Checked, limits, listed, offer, refuse};
use crate::{Buffer, BufferId, Dtype, Function, Home, Scalar, Type};

/// What all the graphs of a model add to.
#[derive(Default)]
pub struct Ledger {
    /// The inputs come first, in order.
    pub buffers: Vec<Buffer>,
    /// By step and field, the state that some entry reads. `None` is the flag that says the step has been kept.
    pub stored: BTreeMap<(usize, Option<usize>), BufferId>,
    pub nodes: usize,
}

impl Ledger {
    pub fn buffer(&mut self, name: impl Into<String>, ty: Type, home: Home) -> BufferId {
        self.buffers.push(Buffer::dense(name, ty, home));
        BufferId(self.buffers.len() - 1)
    }
}

/// Which names an expression may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Sizes,
    /// All of them, in a graph that is built only to check the steps.
    Survey,
    Entry(usize),
}

/// The loop of the entry being built.
#[derive(Clone, Copy)]
pub struct Counter {
    pub buffer: BufferId,
    pub passes: usize,
}

pub struct Builder<'a> {
    pub scope: &'a Scope<'a>,
    pub ledger: &'a mut Ledger,
    pub context: Context,
    pub graph: Graph,
    /// The dtype where a float is needed and none is met.
    pub real: Dtype,
    pub counter: Option<Counter>,
    /// The steps built so far. For one that another entry keeps, only the types mean anything.
    pub outcomes: HashMap<usize, Rc<Outcome>>,
    /// The results of `.at[...].set(...)`, so that a carry can write just the part.
    pub patches: HashMap<Value, Patch>,
    pub watch: Watch,
    /// How many nodes have been held against the limits.
    measured: usize,
}

impl<'a> Builder<'a> {
    pub fn new(scope: &'a Scope<'a>, ledger: &'a mut Ledger, context: Context) -> Self {
        let (graph, outcomes, patches, watch) = Default::default();
        Self { scope, ledger, context, graph, real: scope.real(), counter: None, outcomes, patches, watch, measured: 0 }
    }

    pub fn over_sizes(scope: &'a Scope<'a>, ledger: &'a mut Ledger) -> Self {
        Self::new(scope, ledger, Context::Sizes)
    }

    /// Holds the nodes added since the last call against the limits.
    pub fn measure(&mut self) -> Checked<()> {
        let added = self.graph.ids().len() - std::mem::replace(&mut self.measured, self.graph.ids().len());
        self.ledger.nodes += added;
        // A step that is used at all counts twice, so there is no need to go on to the limit.
        within_node_limit(self.ledger.nodes * if self.context == Context::Survey { 2 } else { 1 })?;
        self.graph.ids().rev().take(added).flat_map(|id| &self.graph.node(id).results).try_for_each(within_limits)
    }

    /// A value of the graph, with the names of its axes.
    pub fn typed(&self, value: Value, axes: Vec<Axis>) -> Array {
        debug_assert_eq!(self.graph.shape(value), lengths(&axes));
        Array { value, dtype: self.graph.dtype(value), axes, weak: false }
    }

    /// The same value throughout a shape.
    pub fn filled(&mut self, dtype: Dtype, shape: &[usize], value: impl Into<Scalar>) -> Value {
        self.graph.value(Op::Constant(value.into()), &[], Type::new(dtype, shape))
    }

    /// Ones on the diagonal of each matrix of a shape, and zeros elsewhere.
    pub fn identity(&mut self, dtype: Dtype, shape: &[usize]) -> Value {
        let item = &shape[shape.len() - 2..];
        let (row, column) = (self.graph.iota(item, 0), self.graph.iota(item, 1));
        let diagonal = self.graph.map(Function::Equal, &[row, column]);
        let identity = self.graph.cast(diagonal, dtype);
        self.graph.broadcast(identity, shape)
    }

    pub fn read(&mut self, buffer: BufferId) -> Value {
        self.graph.read(buffer, &self.ledger.buffers[buffer.0])
    }

    /// What a name alone stands for.
    pub fn lookup(&mut self, name: &str) -> Checked<Term> {
        let scope = self.scope;
        let visible = |meaning| self.context != Context::Sizes || matches!(meaning, Meaning::Size(_));
        let term = match (scope.meaning(name), Number::named(name)) {
            (Some(Meaning::Size(size)), _) => Term::Number(Number::Integer(scope.sizes[size].length as i64)),
            (Some(meaning), _) if !visible(meaning) => refuse!("only sizes can be used here, and `{name}` is not one"),
            (Some(Meaning::Input(input)), _) => {
                let value = self.read(BufferId(input));
                self.typed(value, scope.inputs[input].1.clone()).into()
            }
            (Some(Meaning::Step(step)), _) => self.public_field(step, None)?,
            (Some(Meaning::Index), _) => {
                let value = self.pass_number(name)?;
                self.typed(value, Vec::new()).into()
            }
            (None, Some(number)) => Term::Number(number),
            (None, None) => refuse!("unknown name `{name}`{}", scope.offer(name, visible)),
        };
        Ok(term)
    }

    fn pass_number(&mut self, name: &str) -> Checked<Value> {
        let Context::Entry(entry) = self.context else { return Ok(self.filled(Dtype::I32, &[], 0.0)) };
        let (entry_name, entry) = &self.scope.plan.entries[entry];
        match (self.counter, entry.repeat.as_ref().and_then(|repeat| repeat.index.as_ref())) {
            (Some(counter), Some(index)) if index.text == name => Ok(self.read(counter.buffer)),
            _ => refuse!("entry `{}` needs this, but has no loop whose `index` is `{name}`", entry_name.text),
        }
    }

    /// A field that plans can name, or the step's own value.
    pub fn public_field(&mut self, step: usize, name: Option<&str>) -> Checked<Term> {
        let outcome = self.outcomes[&step].clone();
        let step_name = &self.scope.steps[step].name.text;
        let fields = || listed(outcome.public());
        match name {
            Some(name) if outcome.has(name) => Ok(self.field(step, name)),
            None if outcome.position(VALUE).is_some() => Ok(self.field(step, VALUE)),
            None => refuse!("`{step_name}` is not one array; name one of its fields: {}", fields()),
            Some(name) if outcome.public().next().is_none() => refuse!("`{step_name}` has no fields, so no `{name}`"),
            Some(name) => {
                refuse!("`{step_name}` has no field `{name}`, only {}{}", fields(), offer(name, outcome.public()))
            }
        }
    }

    /// A field that the step is known to have. Reading floats means inheriting the failures that spoiled them.
    pub fn field(&mut self, step: usize, name: &str) -> Term {
        let outcome = self.outcomes[&step].clone();
        let term = self.load(step, &outcome, outcome.position(name).expect("the step has this field"));
        if term.dtype().is_float() {
            for position in (0..outcome.fields.len()).filter(|&position| outcome.fields[position].0 == FAILED) {
                if let Term::Array(failed) = self.load(step, &outcome, position) {
                    self.inherit(failed);
                }
            }
        }
        term
    }

    /// A field of a factorization.
    pub fn part(&mut self, step: usize, name: &str) -> Array {
        let Term::Array(array) = self.field(step, name) else { unreachable!("factorizations make arrays") };
        array
    }

    /// Whether this graph reads the step from what another entry stored.
    pub fn is_stored(&self, step: usize) -> bool {
        matches!(self.context, Context::Entry(entry) if self.scope.is_stored(step, entry))
    }

    fn load(&mut self, step: usize, outcome: &Outcome, position: usize) -> Term {
        match &outcome.fields[position] {
            (name, Term::Array(array)) if self.is_stored(step) => {
                let value = self.stored(step, Some(position), name, Type::new(array.dtype, array.shape()));
                array.with(value, array.axes.clone()).into()
            }
            (_, term) => term.clone(),
        }
    }

    /// Reads state of a kept step, which gets its buffer when it is first read.
    pub fn stored(&mut self, step: usize, position: Option<usize>, label: &str, ty: Type) -> Value {
        let buffer = self.ledger.stored.get(&(step, position)).copied().unwrap_or_else(|| {
            let name = format!("{}.{}", self.scope.steps[step].name.text, label.trim_start_matches('#'));
            self.ledger.buffer(name, ty, Home::State)
        });
        self.ledger.stored.insert((step, position), buffer);
        self.read(buffer)
    }
}

pub fn within_node_limit(nodes: usize) -> Checked<()> {
    if nodes > limits::NODES {
        refuse!("the plan's steps and entries expand to more than {} operations; use `repeat`", limits::NODES);
    }
    Ok(())
}

pub fn within_limits(ty: &Type) -> Checked<()> {
    if ty.shape.len() > limits::RANK {
        refuse!("this makes an array of {} axes, and the limit is {}", ty.shape.len(), limits::RANK);
    }
    if ty.shape.iter().any(|&length| length > limits::LENGTH) {
        refuse!("this makes an array {ty}, and an axis is at most {} long", limits::LENGTH);
    }
    let bytes = ty.shape.iter().fold(ty.dtype.bytes(), |bytes, &length| bytes.saturating_mul(length.max(1)));
    if bytes > limits::ARRAY_BYTES {
        refuse!("this makes an array {ty}, too large for the limit of {} TiB", limits::ARRAY_BYTES >> 40);
    }
    Ok(())
}
