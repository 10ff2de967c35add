//! Turns one entry into launches and loops.

use foldhash::{HashMap, HashMapExt};

use super::budget::Room;
use super::passes::{self, Passes};
use super::sequence::{append, extend, looped};
use crate::graph::Graph;
use crate::lower::lower;
use crate::memory::{in_arena, may_overwrite, visit_launch, visit_program};
use crate::rewrite::rewrite;
use crate::schedule::{Launch, Program};
use crate::{Buffer, BufferId, Dtype, Home, Model, Options, Pass, Repeat, ScheduleError, StepId, Target, Type};

/// What every entry is planned from, and the buffers made so far.
pub struct Builder<'a> {
    pub model: &'a Model,
    pub target: &'a Target,
    pub options: &'a Options,
    pub buffers: Vec<Buffer>,
    /// Present while an entry is planned in chunks.
    pub room: Option<Room>,
}

impl Builder<'_> {
    /// The program of an entry that computes a graph.
    pub fn compute(&mut self, graph: &Graph, repeat: Option<&Repeat>) -> Result<Program, ScheduleError> {
        let Some(repeat) = repeat else {
            return self.fitted(&rewrite(graph, self.target, self.options));
        };
        // Rewriting comes before cutting, which would part a factorization from its readers.
        let mut graph = graph.clone();
        let condition = repeat.condition.map(|value| {
            let buffer = self.temporary("while", Type::new(Dtype::Bool, []));
            graph.step = graph.step_of(value.node);
            graph.write(buffer, value);
            buffer
        });
        let graph = rewrite(&graph, self.target, self.options);
        let Passes { mut before, pass, mut after } = passes::cut(self, graph, repeat, condition);
        self.save_and_restore(&repeat.local, &mut before, &mut after);
        let mut program = self.fitted(&before)?;
        append(&mut program, looped(self.fitted(&pass)?, repeat.counter, repeat.passes, condition));
        append(&mut program, self.fitted(&after)?);
        Ok(program)
    }

    /// The program of an entry that runs others, whose programs make up `pass`.
    pub fn run(&mut self, pass: Program, repeat: Option<&Repeat>) -> Result<Program, ScheduleError> {
        let Some(repeat) = repeat else { return Ok(pass) };
        let (mut before, mut after) = (Graph::default(), Graph::default());
        self.save_and_restore(&repeat.local, &mut before, &mut after);
        let mut program = self.straight(&before)?;
        append(&mut program, looped(pass, repeat.counter, repeat.passes, None));
        append(&mut program, self.straight(&after)?);
        Ok(program)
    }

    /// A copy of a program with workspace of its own, which can be placed to suit the program that it joins.
    pub fn instance(&mut self, program: &Program) -> Program {
        let (mut copy, mut fresh) = (program.clone(), HashMap::new());
        visit_program(&mut copy, &mut |id| {
            if in_arena(&self.buffers[id.0]) {
                *id = *fresh.entry(*id).or_insert_with(|| self.add(self.buffers[id.0].clone()));
            }
        });
        copy
    }

    /// A new dense buffer in the arena.
    pub fn temporary(&mut self, name: impl Into<String>, ty: Type) -> BufferId {
        self.add(Buffer::dense(name, ty, Home::Arena(0)))
    }

    /// A step's name.
    pub fn name(&self, step: StepId) -> &str {
        self.model.steps.get(step.0).map_or("", |step| &step.name)
    }

    fn add(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    fn save_and_restore(&mut self, local: &[BufferId], before: &mut Graph, after: &mut Graph) {
        for &input in local {
            let Buffer { name, ty, .. } = self.buffers[input.0].clone();
            if ty.elements() == 0 {
                continue;
            }
            let saved = self.temporary(format!("{name} (saved)"), ty);
            let step = self.model.entries.iter().find_map(|entry| carrier(&entry.pass, input)).unwrap_or_default();
            (before.step, after.step) = (step, step);
            self.copy(before, input, saved);
            self.copy(after, saved, input);
        }
    }

    fn copy(&self, graph: &mut Graph, from: BufferId, to: BufferId) {
        let value = graph.read(from, &self.buffers[from.0]);
        graph.write(to, value);
    }

    /// The launches of a graph, with no loop.
    pub fn straight(&mut self, graph: &Graph) -> Result<Program, ScheduleError> {
        let mut launches = self.lower(graph)?;
        let (mut first_write, mut last_read) = (HashMap::new(), HashMap::new());
        for (at, launch) in launches.iter().enumerate().filter(|_| !self.model.overwrites.is_empty()) {
            launch.writes().into_iter().for_each(|id| _ = first_write.entry(id).or_insert(at));
            last_read.extend(launch.reads().into_iter().map(|id| (id, at)));
        }
        let (mut copies, mut stand_ins) = (Graph::default(), HashMap::new());
        for &(output, input) in &self.model.overwrites {
            let (Some(&first), Some(&last)) = (first_write.get(&output), last_read.get(&input)) else { continue };
            if last > first || last == first && !may_overwrite(&launches[first], &self.buffers, input, output) {
                copies.step = launches[first].steps.last().copied().unwrap_or_default();
                let stand_in = self.stand_in(output);
                stand_ins.insert(output, stand_in);
                self.copy(&mut copies, stand_in, output);
            }
        }
        let mut divert = |id: &mut BufferId| *id = stand_ins.get(id).copied().unwrap_or(*id);
        launches.iter_mut().for_each(|launch| visit_launch(launch, &mut divert));
        let mut program = Program::default();
        extend(&mut program, launches.into_iter().chain(self.lower(&copies)?));
        Ok(program)
    }

    /// Workspace that holds an output until the input that it overwrites has been read. Launches were chosen for the
    /// output's layout, so it has the same wherever the arena allows.
    fn stand_in(&mut self, output: BufferId) -> BufferId {
        let Buffer { name, ty, layout, .. } = self.buffers[output.0].clone();
        let stand_in = self.temporary(name, ty);
        if layout.table_axes == 0 && layout.strides.iter().all(|&stride| stride >= 0) {
            self.buffers[stand_in.0].layout = layout;
        }
        stand_in
    }

    fn lower(&mut self, graph: &Graph) -> Result<Vec<Launch>, ScheduleError> {
        if graph.roots().next().is_none() {
            return Ok(Vec::new());
        }
        lower(graph, &mut self.buffers, &self.model.steps, self.target, self.options)
    }
}

/// The step in which a pass carries an input, if it does.
fn carrier(pass: &Pass, input: BufferId) -> Option<StepId> {
    let Pass::Compute(graph) = pass else { return None };
    graph.roots().find(|&id| passes::written(graph, id) == Some(input)).map(|id| graph.step_of(id))
}
