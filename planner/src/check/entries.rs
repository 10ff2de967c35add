//! Entries: their outputs, carries, loops and kept steps, and the model that they make up.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

use super::builder::{Builder, Context, Counter, Ledger, within_node_limit};
use super::order::ordered;
use super::scope::{Scope, distinct, step_of};
use super::step::{Factor, Outcome};
use super::term::{Term, lengths};
use super::{Settings, inputs, layouts};
use crate::graph::{Node, Op, Value};
use crate::split::{self, Coupling, Mark};
use crate::syntax::{self, At, Checked, Document, Fault, Operand, Span, Text, limits, offer, refuse};
use crate::{
    BufferId, Division, Dtype, Entry, Function, Home, Model, Pass, Repeat, Signature, Step, StepId, Type, info,
};

type Outcomes = HashMap<usize, Rc<Outcome>>;

pub fn model(plan: &Document, settings: &Settings) -> Checked<Model> {
    let mut ledger = Ledger::default();
    let mut scope = Scope::new(plan, settings, &mut ledger)?;
    let mut model = assemble(&mut scope, ledger)?;
    if let Some(division) = &settings.division {
        model = divided(&mut scope, model, division)?;
    }
    let carried = model.entries.iter().flat_map(|entry| entry.signature.carries.iter().copied()).collect();
    let mut ledger = Ledger { buffers: model.buffers, ..Ledger::default() };
    let overwrites = layouts::apply(&scope, &mut ledger, &carried)?;
    Ok(Model { buffers: ledger.buffers, overwrites, ..model })
}

/// The model with dense layouts.
fn assemble(scope: &mut Scope<'_>, mut ledger: Ledger) -> Checked<Model> {
    let inputs = inputs::declare(scope, &mut ledger)?;
    let (scope, plan) = (&*scope, scope.plan);
    let mut survey = Builder::new(scope, &mut ledger, Context::Survey);
    let mut costs = Vec::new();
    for (step, declared) in scope.steps.iter().enumerate() {
        let before = survey.ledger.nodes;
        let what = || format!("step `{}`", declared.name.text);
        survey
            .step(step)
            .map_err(|fault| if scope.marked.is_some() { coupling(scope, what(), fault.span) } else { fault })?;
        costs.push(survey.ledger.nodes - before);
    }
    let surveyed = survey.outcomes;
    foresee_size(scope, &costs, ledger.nodes)?;
    if plan.entries.is_empty() {
        refuse!("the plan does nothing: it has no `outputs`, `carry` or `entries`");
    }
    let steps = scope.steps.iter().enumerate().map(|(step, declared)| Step {
        name: declared.name.text.clone(),
        batch: lengths(&surveyed[&step].batch),
        definite: matches!(surveyed[&step].factor, Some(Factor::Cholesky(_))),
    });
    let mut assembly =
        Assembly { scope, steps: steps.collect(), surveyed, outputs: HashMap::new(), kept: HashMap::new() };
    let mut entries = assembly.entries(&mut ledger).map_err(|fault| match (scope.marked, assembly.steps.last()) {
        (Some(_), Some(step)) => coupling(scope, format!("step `{}`", step.name), fault.span),
        _ => fault,
    })?;
    assembly.store_kept(&ledger, &mut entries);
    let sizes = plan.sizes.iter().zip(&scope.sizes).map(|((name, _), size)| (name.text.clone(), size.length)).collect();
    let (buffers, steps) = (ledger.buffers, assembly.steps);
    Ok(Model { sizes, buffers, inputs, overwrites: Vec::new(), steps, entries, split: None })
}

/// Refuses entries that must pass the limit, given the nodes that each step adds, before any is built.
fn foresee_size(scope: &Scope<'_>, costs: &[usize], mut nodes: usize) -> Checked<()> {
    scope.plan.entries.iter().enumerate().try_for_each(|(entry, (name, _))| {
        let built = needed_by(scope, entry)?.into_iter().filter(|&step| !scope.is_stored(step, entry));
        nodes += built.map(|step| costs[step]).sum::<usize>();
        within_node_limit(nodes).at(name.span)
    })
}

/// The steps that an entry needs, back to those that other entries keep.
fn needed_by(scope: &Scope<'_>, number: usize) -> Checked<Vec<usize>> {
    let (entry, mut needed) = (&scope.plan.entries[number].1, vec![false; scope.steps.len()]);
    scope.mentioned(entry.operands(), step_of)?.into_iter().for_each(|(step, _)| needed[step] = true);
    for name in entry.outputs.iter().chain(&entry.keep) {
        needed[scope.output(name)?.0] = true;
    }
    for step in (0..needed.len()).rev() {
        if needed[step] && !scope.is_stored(step, number) {
            scope.steps[step].reads.iter().for_each(|&earlier| needed[earlier] = true);
        }
    }
    Ok((0..needed.len()).filter(|&step| needed[step]).collect())
}

/// Checks a sound plan again with one size marked. Whatever fails now has relied on that size's length.
fn divided<'a>(scope: &mut Scope<'a>, whole: Model, division: &'a Division) -> Checked<Model> {
    let items = scope.sizes[scope.size(&division.size)?].length;
    let mark = Mark::new(&whole, items);
    scope.marked = Some((&division.size, mark));
    scope.inputs.clear();
    let mut model = Model { inputs: whole.inputs, ..assemble(scope, Ledger::default())? };
    split::apply(&mut model, division, mark, items).map_err(|found| match found {
        Coupling::Step(StepId(step)) => {
            coupling(scope, format!("step `{}`", model.steps[step].name), scope.steps.get(step).map(|it| it.name.span))
        }
        Coupling::Buffer(buffer) => coupling(scope, format!("`{}`", model.buffers[buffer.0].name), None),
    })?;
    scope.marked = None;
    Ok(model)
}

fn coupling(scope: &Scope<'_>, what: String, span: Option<Span>) -> Fault {
    let size = scope.marked.map_or("", |(name, _)| name);
    let message = format!(
        "{what} ties the items of `{size}` to each other, or to an axis not declared as `{size}`; a size that varies \
         or is sharded can only be a batch axis, or be reduced or contracted"
    );
    Fault { span, message }
}

struct Assembly<'a> {
    scope: &'a Scope<'a>,
    steps: Vec<Step>,
    surveyed: Outcomes,
    /// Entries that list the same output share its buffer.
    outputs: HashMap<&'a str, BufferId>,
    /// Each kept step in the graph of its keeper.
    kept: Outcomes,
}

impl<'a> Assembly<'a> {
    fn entries(&mut self, ledger: &mut Ledger) -> Checked<Vec<Entry>> {
        let written = &self.scope.plan.entries;
        let names = || written.iter().map(|(name, _)| &*name.text);
        let find = |Text { text, span }: &Text| match names().position(|name| name == text) {
            Some(entry) => Ok((entry, *span)),
            None => refuse!(*span => "no entry is named `{text}`{}", offer(text, names())),
        };
        let runs: Vec<Vec<_>> =
            written.iter().map(|(_, entry)| entry.run.iter().map(find).collect()).collect::<Checked<_>>()?;
        let (mut entries, mut replayed) = (vec![None; written.len()], vec![0; written.len()]);
        for number in ordered(written, &runs)? {
            let (name, entry) = &written[number];
            let run: Vec<usize> = runs[number].iter().map(|&(other, _)| other).collect();
            replayed[number] = run.iter().map(|&other| 1 + replayed[other]).sum();
            if replayed[number] > limits::RUNS {
                refuse!(name.span => "one pass replays more than {} entries; use `repeat`", limits::RUNS);
            }
            let counter =
                entry.repeat.as_ref().map(|repeat| self.counter(ledger, name, repeat)).transpose().at(name.span)?;
            let (mut signature, pass, condition) = if run.is_empty() {
                self.compute(ledger, number, counter)?
            } else {
                let signatures =
                    run.iter().filter_map(|&other| entries[other].as_ref()).map(|it: &Entry| &it.signature);
                (sequence(entry, signatures).at(name.span)?, Pass::Run(run), None)
            };
            signature.name.clone_from(&name.text);
            let local = self.local(entry.repeat.as_ref().map_or(&[], |repeat| &repeat.local), &signature)?;
            let repeat = counter.map(|Counter { buffer, passes }| Repeat { passes, counter: buffer, condition, local });
            entries[number] = Some(Entry { signature, pass, repeat });
        }
        Ok(entries.into_iter().flatten().collect())
    }

    fn counter(&self, ledger: &mut Ledger, entry: &Text, repeat: &syntax::Repeat) -> Checked<Counter> {
        let ((Some(limit), None, None) | (None, Some(_), Some(limit))) =
            (&repeat.times, &repeat.condition, &repeat.at_most)
        else {
            let span =
                [&repeat.condition, &repeat.at_most].into_iter().flatten().next().map_or(entry.span, |it| it.span);
            refuse!(span => "`repeat` takes either `times`, or `while` and `at_most`")
        };
        let mut sizes = Builder::over_sizes(self.scope, ledger);
        sizes.length(limit.tree()?)?;
        let passes = sizes.integer(limit.tree()?)? as usize;
        if passes == 0 {
            refuse!(limit.span => "a loop makes at least 1 pass, and this is 0");
        }
        let name = repeat.index.as_ref().map_or_else(|| format!("pass of {}", entry.text), |index| index.text.clone());
        Ok(Counter { buffer: ledger.buffer(name, Type::new(Dtype::I32, []), Home::Arena(0)), passes })
    }

    fn local(&self, names: &[Text], signature: &Signature) -> Checked<Vec<BufferId>> {
        distinct(names)?;
        let local = names.iter().map(|name| match BufferId(self.scope.input(name)?) {
            input if signature.carries.contains(&input) => Ok(input),
            _ => refuse!(name.span => "`{}` is not carried by entry `{}`, so it cannot be local", name.text, signature.name),
        });
        local.collect()
    }

    /// Builds an entry's graph, and the condition of its loop.
    fn compute(
        &mut self,
        ledger: &mut Ledger,
        number: usize,
        counter: Option<Counter>,
    ) -> Checked<(Signature, Pass, Option<Value>)> {
        let scope = self.scope;
        let (name, entry) = &scope.plan.entries[number];
        distinct(&entry.outputs)?;
        distinct(entry.carry.iter().map(|(name, _)| name))?;
        let mut builder = Builder::new(scope, ledger, Context::Entry(number));
        builder.counter = counter;
        let mut signature = self.needed_steps(&mut builder, number)?;
        for output in &entry.outputs {
            let (step, field) = scope.output(output)?;
            builder.graph.step = StepId(step);
            let array = builder.public_field(step, field).and_then(|term| builder.settle(&term)).at(output.span)?;
            let new = || builder.ledger.buffer(&output.text, Type::new(array.dtype, array.shape()), Home::Output);
            let buffer = *self.outputs.entry(&output.text).or_insert_with(new);
            builder.graph.write(buffer, array.value);
            signature.outputs.push(buffer);
        }
        let mut read = vec![false; scope.inputs.len()];
        for (input, value) in entry.carry.iter() {
            self.begin(&mut builder, format!("carry {}", input.text));
            let input = scope.input(input)?;
            read[input] = builder.carry(input, value).at(value.span)?;
            signature.carries.push(BufferId(input));
        }
        let condition = match (counter, entry.repeat.as_ref().and_then(|repeat| repeat.condition.as_ref())) {
            (Some(counter), Some(condition)) => Some(self.condition(&mut builder, &name.text, condition, counter)?),
            _ => None,
        };
        builder.measure().at(name.span)?;

        // Which fields of a kept step are stored is known only once every entry is built, so all count here.
        let kept = signature.keeps.iter().flat_map(|step| &builder.outcomes[&step.0].fields);
        let kept =
            kept.filter_map(|(_, term)| if let Term::Array(array) = term { Some(array.value.node) } else { None });
        let (graph, needed) = (&builder.graph, builder.graph.needed_by(builder.graph.roots().chain(kept)));
        for id in graph.ids().filter(|id| needed[id.index()]) {
            if let Op::Read(BufferId(buffer)) = graph.node(id).op
                && buffer < read.len()
            {
                read[buffer] = true;
            }
        }
        signature.reads = (0..read.len()).filter(|&input| read[input]).map(BufferId).collect();
        self.kept.extend(signature.keeps.iter().map(|step| (step.0, builder.outcomes[&step.0].clone())));
        Ok((signature, Pass::Compute(builder.graph), condition))
    }

    /// Builds the steps that an entry needs.
    fn needed_steps(&self, builder: &mut Builder<'_>, entry: usize) -> Checked<Signature> {
        let (scope, mut signature) = (self.scope, Signature::default());
        for step in needed_by(scope, entry)? {
            if builder.is_stored(step) {
                builder.graph.step = StepId(step);
                let kept = builder.stored(step, None, "kept", Type::new(Dtype::Bool, []));
                let missing = builder.graph.map(Function::Not, &[kept]);
                builder.report_where(missing, info::NOT_KEPT, &self.steps[step].batch);
                builder.outcomes.insert(step, self.surveyed[&step].clone());
                signature.needs.push(StepId(step));
            } else {
                builder.step(step)?;
                signature.keeps.extend(scope.steps[step].keeper.map(|_| StepId(step)));
            }
        }
        Ok(signature)
    }

    /// Starts a step that the plan does not declare.
    fn begin(&mut self, builder: &mut Builder<'_>, name: String) {
        (builder.graph.step, builder.watch) = (StepId(self.steps.len()), Default::default());
        self.steps.push(Step { name, batch: Vec::new(), definite: false });
    }

    fn condition(
        &mut self,
        builder: &mut Builder<'_>,
        entry: &str,
        condition: &Operand,
        counter: Counter,
    ) -> Checked<Value> {
        self.begin(builder, format!("while of {entry}"));
        let going = builder.array(condition.tree()?)?;
        if going.dtype != Dtype::Bool || !going.axes.is_empty() {
            refuse!(condition.span => "expected a scalar bool, found {going}; compare, and reduce with `any` or `all`");
        }
        builder.conclude(&mut Outcome::default(), false);
        if let Some(nan) = builder.compares_nan(going.value) {
            builder.report_where(nan, info::LOOP_NAN, &[]);
        }
        // A later step, so that a NaN is named ahead of the limit that it led to.
        self.begin(builder, format!("repeat of {entry}"));
        let pass = builder.read(counter.buffer);
        let last = builder.graph.map_with(Function::Equal, pass, (counter.passes - 1) as f64);
        let unfinished = builder.graph.map(Function::And, &[last, going.value]);
        builder.report_where(unfinished, info::LOOP_LIMIT, &[]);
        Ok(going.value)
    }

    /// Has each keeper write what the other entries turned out to read.
    fn store_kept(&self, ledger: &Ledger, entries: &mut [Entry]) {
        for (&(step, field), &buffer) in &ledger.stored {
            let keeper = self.scope.steps[step].keeper.map(|keeper| &mut entries[keeper].pass);
            let Some(Pass::Compute(graph)) = keeper else { unreachable!("a stored step has a keeper that computes") };
            graph.step = StepId(step);
            let value = match field.map(|field| &self.kept[&step].fields[field].1) {
                Some(Term::Array(array)) => array.value,
                _ => graph.constant(Dtype::Bool, 1.0),
            };
            graph.write(buffer, value);
        }
    }
}

impl Builder<'_> {
    /// Writes an input's next value, and says whether that leaves part of the old one.
    fn carry(&mut self, input: usize, value: &Operand) -> Checked<bool> {
        let ((dtype, axes), buffer) = (&self.scope.inputs[input], BufferId(input));
        let term = self.watching_names(|this| this.evaluate(value.tree()?))?;
        let value = self.assignable(&term, *dtype, axes)?;
        let patch =
            self.patches.get(&value).filter(|it| self.graph.node(it.whole.node).op == Op::Read(buffer)).cloned();
        let partial = patch.is_some();
        let (window, operands) = patch.map_or((None, vec![value]), |patch| (Some(patch.window), patch.operands));
        self.watch_value(operands[0]);
        self.graph.add(Node::write(buffer, window, &operands));
        self.conclude(&mut Outcome::default(), false);
        Ok(partial)
    }
}

/// The signature of an entry that replays others.
fn sequence<'s>(entry: &syntax::Entry, parts: impl Iterator<Item = &'s Signature>) -> Checked<Signature> {
    if !(entry.outputs.is_empty() && entry.carry.is_empty() && entry.keep.is_empty()) {
        refuse!(
            "an entry with `run` has no `outputs`, `carry` or `keep` of its own; put them in an entry that it runs"
        );
    }
    if entry.repeat.as_ref().is_some_and(|repeat| repeat.condition.is_some() || repeat.index.is_some()) {
        refuse!("an entry with `run` computes nothing itself, so its `repeat` has no `while` or `index`");
    }
    let (mut whole, mut seen) = (Signature::default(), HashSet::new());
    for part in parts.filter(|part| seen.insert(&part.name)) {
        let kept: HashSet<StepId> = whole.keeps.iter().copied().collect();
        merge(&mut whole.needs, part.needs.iter().filter(|step| !kept.contains(step)));
        merge(&mut whole.keeps, &part.keeps);
        merge(&mut whole.reads, &part.reads);
        merge(&mut whole.outputs, &part.outputs);
        merge(&mut whole.carries, &part.carries);
    }
    Ok(whole)
}

/// Appends what a list does not have yet.
fn merge<'t, T: Copy + Eq + Hash + 't>(list: &mut Vec<T>, more: impl IntoIterator<Item = &'t T>) {
    let mut seen: HashSet<T> = list.iter().copied().collect();
    list.extend(more.into_iter().filter(|item| seen.insert(**item)));
}
