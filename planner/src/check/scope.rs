//! What a plan declares: its names, its sizes, and how its steps depend on one another.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::Settings;
use super::builder::{Builder, Ledger};
use super::order::ordered;
use super::term::Axis;
use crate::Dtype;
use crate::split::Mark;
use crate::syntax::{At, Checked, Document, Operand, Operation, Span, Text, limits, listed, offer, refuse};

/// What a name stands for. Sizes and inputs are numbered as written, and steps after the steps they read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Size(usize),
    Input(usize),
    Step(usize),
    /// The pass number of a loop.
    Index,
}

pub struct StepScope<'a> {
    pub name: &'a Text,
    pub operation: &'a Operation,
    pub reads: Vec<usize>,
    pub tolerated: bool,
    /// Whether the plan looks at its `.factors` or `.pivots`, which must then be LAPACK's.
    pub exposed: bool,
    /// The entry that keeps it.
    pub keeper: Option<usize>,
}

pub struct Scope<'a> {
    pub plan: &'a Document,
    pub settings: &'a Settings,
    names: HashMap<&'a str, Meaning>,
    /// The dtype of inputs that name none.
    pub dtype: Dtype,
    pub sizes: Vec<Axis>,
    /// The name of a size whose axes have another length than its value, and that length.
    pub marked: Option<(&'a str, Mark)>,
    pub inputs: Vec<(Dtype, Vec<Axis>)>,
    pub steps: Vec<StepScope<'a>>,
}

impl<'a> Scope<'a> {
    /// Everything but the types of the inputs.
    pub fn new(plan: &'a Document, settings: &'a Settings, ledger: &mut Ledger) -> Checked<Self> {
        let (names, sizes) = (names(plan)?, vec![Axis::from(0); plan.sizes.len()]);
        let mut scope = Self {
            plan,
            settings,
            names,
            dtype: Dtype::F64,
            sizes,
            marked: None,
            inputs: Vec::new(),
            steps: Vec::new(),
        };
        if let Some(name) = &plan.dtype {
            scope.dtype = scope.dtype_named(&name.text).at(name.span)?;
        }
        match settings.dtype {
            Some(Dtype::I64) => refuse!("plans have no dtype `i64`"),
            Some(dtype) => scope.dtype = scope.widened(dtype),
            None => {}
        }
        scope.evaluate_sizes(ledger)?;
        scope.order_steps()?;
        scope.mark_steps()?;
        Ok(scope)
    }

    pub fn meaning(&self, name: &str) -> Option<Meaning> {
        self.names.get(name).copied()
    }

    /// Whether an entry reads a step from what another entry stored.
    pub fn is_stored(&self, step: usize, entry: usize) -> bool {
        self.steps[step].keeper.is_some_and(|keeper| keeper != entry)
    }

    /// An axis that is declared as a size.
    pub fn axis(&self, size: usize) -> Axis {
        let (axis, marked) = (&self.sizes[size], self.marked);
        let mark = marked.filter(|(name, _)| axis.size.as_deref() == Some(name));
        Axis { length: mark.map_or(axis.length, |(_, mark)| mark.0), ..axis.clone() }
    }

    /// Whether a length is that of the marked size, alone or merged with others.
    pub fn is_marked(&self, length: usize) -> bool {
        self.marked.is_some_and(|(_, mark)| mark.is_in(length))
    }

    pub fn size(&self, name: &str) -> Checked<usize> {
        let Some(Meaning::Size(size)) = self.meaning(name) else {
            refuse!("the plan has no size named `{name}`{}", self.offer(name, |it| matches!(it, Meaning::Size(_))))
        };
        Ok(size)
    }

    /// Offers the nearest name among those whose meaning is `wanted`.
    pub fn offer(&self, name: &str, wanted: impl Fn(Meaning) -> bool) -> String {
        offer(name, self.names.iter().filter(|(_, meaning)| wanted(**meaning)).map(|(name, _)| *name))
    }

    pub fn step(&self, name: &str) -> Checked<usize> {
        match self.meaning(name) {
            Some(Meaning::Step(step)) => Ok(step),
            Some(_) => refuse!("expected a step, which `{name}` is not; `Expr(\"{name}\")` makes one of it"),
            None => refuse!("no step is named `{name}`{}", self.offer(name, |it| matches!(it, Meaning::Step(_)))),
        }
    }

    pub fn input(&self, Text { text, span }: &Text) -> Checked<usize> {
        let Some(Meaning::Input(input)) = self.meaning(text) else {
            refuse!(*span => "no input is named `{text}`{}", self.offer(text, |it| matches!(it, Meaning::Input(_))))
        };
        Ok(input)
    }

    /// The step that an output names, and the field if it names one.
    pub fn output<'t>(&self, output: &'t Text) -> Checked<(usize, Option<&'t str>)> {
        let (step, field) = match output.text.rsplit_once('.') {
            Some((step, field)) if self.meaning(&output.text).is_none() => (step, Some(field)),
            _ => (&*output.text, None),
        };
        Ok((self.step(step).at(output.span)?, field))
    }

    /// The precision of the plan.
    pub fn real(&self) -> Dtype {
        if self.dtype.is_float() { self.dtype.real() } else { Dtype::F64 }
    }

    fn widened(&self, dtype: Dtype) -> Dtype {
        if self.settings.double { dtype.double() } else { dtype }
    }

    pub fn dtype_named(&self, name: &str) -> Checked<Dtype> {
        use Dtype::{Bool, Cf32, Cf64, F16, F32, F64, I32};
        let plain = [F16, F32, F64, Cf32, Cf64, I32, Bool].map(|dtype| (dtype.name(), dtype));
        let known = plain.into_iter().chain([("real", self.real()), ("complex", self.real().complex())]);
        if let Some((_, dtype)) = known.clone().find(|(known, _)| *known == name) {
            return Ok(self.widened(dtype));
        }
        if matches!(name, "c32" | "c64" | "c128" | "complex64" | "complex128") {
            refuse!(
                "Rust and NumPy count the bits of `{name}` differently; write `cf32` (two f32) or `cf64` (two f64)"
            );
        }
        refuse!("unknown dtype `{name}`, expected one of {}", listed(known.map(|(name, _)| name)))
    }

    /// What `select` makes of the names in some expressions, with their places.
    pub fn mentioned<'o>(
        &self,
        operands: impl IntoIterator<Item = &'o Operand>,
        select: impl Fn(Meaning, Option<&str>) -> Option<usize>,
    ) -> Checked<Vec<(usize, Span)>> {
        let mut found = Vec::new();
        for operand in operands {
            operand.tree()?.mentions(&mut |name, field, span| {
                found.extend(self.meaning(name).and_then(|meaning| select(meaning, field)).map(|index| (index, span)));
            });
        }
        Ok(found)
    }

    fn evaluate_sizes(&mut self, ledger: &mut Ledger) -> Checked<()> {
        let sizes = &self.plan.sizes;
        self.settings.sizes.keys().try_for_each(|name| self.size(name).map(drop))?;
        let size = |meaning, _: Option<&str>| if let Meaning::Size(size) = meaning { Some(size) } else { None };
        let needs: Vec<_> = sizes.iter().map(|(_, value)| self.mentioned([value], size)).collect::<Checked<_>>()?;
        for size in ordered(sizes, &needs)? {
            let (Text { text, span }, value) = &sizes[size];
            let length = match self.settings.sizes.get(text) {
                Some(&length) if length > limits::LENGTH => {
                    refuse!(*span => "`{text}` is set to {length}, and a size is at most {}", limits::LENGTH)
                }
                Some(&length) => length,
                None => Builder::over_sizes(self, ledger).length(value.tree()?)?.length,
            };
            self.sizes[size] = Axis { length, size: Some(text.as_str().into()) };
        }
        Ok(())
    }

    fn order_steps(&mut self) -> Checked<()> {
        let steps = &self.plan.steps;
        let needs: Vec<_> =
            steps.iter().map(|(_, step)| self.mentioned(step.operands(), step_of)).collect::<Checked<_>>()?;
        let mut numbers = vec![0; steps.len()];
        for (number, written) in ordered(steps, &needs)?.into_iter().enumerate() {
            let (name, operation) = &steps[written];
            let reads = needs[written].iter().map(|&(need, _)| numbers[need]).collect();
            numbers[written] = number;
            self.names.insert(&name.text, Meaning::Step(number));
            self.steps.push(StepScope { name, operation, reads, tolerated: false, exposed: false, keeper: None });
        }
        Ok(())
    }

    fn mark_steps(&mut self) -> Checked<()> {
        let plan = self.plan;
        distinct(&plan.tolerate)?;
        for name in &plan.tolerate {
            let step = self.step(&name.text).at(name.span)?;
            self.steps[step].tolerated = true;
        }
        let exposes = |field: Option<&str>| matches!(field, Some("factors" | "pivots"));
        let in_steps = plan.steps.iter().flat_map(|(_, step)| step.operands());
        let operands = in_steps.chain(plan.entries.iter().flat_map(|(_, entry)| entry.operands()));
        for (step, _) in
            self.mentioned(operands, |meaning, field| step_of(meaning, field).filter(|_| exposes(field)))?
        {
            self.steps[step].exposed = true;
        }
        for (number, (_, entry)) in plan.entries.iter().enumerate() {
            for output in &entry.outputs {
                let (step, field) = self.output(output)?;
                self.steps[step].exposed |= exposes(field);
            }
            for name in &entry.keep {
                let step = self.step(&name.text).at(name.span)?;
                if let Some(other) = self.steps[step].keeper.replace(number) {
                    refuse!(name.span => "`{}` is already kept by entry `{}`", name.text, plan.entries[other].0.text);
                }
            }
        }
        Ok(())
    }
}

/// Selects steps, for [`Scope::mentioned`].
pub fn step_of(meaning: Meaning, _field: Option<&str>) -> Option<usize> {
    if let Meaning::Step(step) = meaning { Some(step) } else { None }
}

/// Refuses the second use of a name.
pub fn distinct<'t>(names: impl IntoIterator<Item = &'t Text>) -> Checked<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => refuse!(name.span => "duplicate name `{}`", name.text),
        None => Ok(()),
    }
}

/// The names of a map, which are within limits.
fn keys<'t, T>(
    what: &str,
    items: &'t [(Text, T)],
    limit: usize,
) -> Checked<impl Iterator<Item = &'t Text> + use<'t, T>> {
    if let Some((name, _)) = items.get(limit) {
        refuse!(name.span => "a plan has at most {limit} {what}");
    }
    if let Some((name, _)) = items.iter().find(|(name, _)| !(1..=limits::NAME_BYTES).contains(&name.text.len())) {
        refuse!(name.span => "a name has from 1 to {} bytes", limits::NAME_BYTES);
    }
    Ok(items.iter().map(|(name, _)| name))
}

fn names(plan: &Document) -> Checked<HashMap<&str, Meaning>> {
    distinct(keys("entries", &plan.entries, limits::ENTRIES)?)?;
    let sizes = keys("sizes", &plan.sizes, limits::STEPS)?.zip((0..).map(Meaning::Size));
    let inputs = keys("inputs", &plan.inputs, limits::STEPS)?.zip((0..).map(Meaning::Input));
    let steps = keys("steps", &plan.steps, limits::STEPS)?.zip((0..).map(Meaning::Step));
    let indices =
        plan.entries.iter().filter_map(|(_, entry)| Some((entry.repeat.as_ref()?.index.as_ref()?, Meaning::Index)));
    let mut names = HashMap::new();
    for (name, meaning) in sizes.chain(inputs).chain(steps).chain(indices) {
        let earlier = match names.insert(&*name.text, meaning) {
            // Several loops may call their pass numbers by one name.
            None | Some(Meaning::Index) => continue,
            Some(Meaning::Size(_)) => "a size",
            Some(Meaning::Input(_)) => "an input",
            Some(Meaning::Step(_)) => "a step",
        };
        refuse!(name.span => "duplicate name `{}`: it is already {earlier}", name.text);
    }
    Ok(names)
}
