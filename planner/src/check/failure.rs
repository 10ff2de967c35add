//! Which failures a step reports.
//!
//! The status keeps the failure of the lowest step, so a step that inherits NaN from one that reported needs no
//! care. Only a tolerated failure has to be traced, so that the steps after it do not report it in its place.

use std::collections::HashSet;

use super::builder::Builder;
use super::step::{FAILED, Outcome, VALUE};
use super::term::{Array, Axis, Term, fit, lengths};
use crate::graph::{Op, Value};
use crate::syntax::Checked;
use crate::{Dtype, Fold, Function, Uplo, info};

/// What has been noticed while building one step.
#[derive(Default)]
pub struct Watch {
    /// A bool scalar: whether a run-time index is out of range.
    bad_index: Option<Value>,
    /// Where the floats read are spoiled by tolerated failures, one array for each batch shape.
    inherited: Vec<Array>,
    /// What checking numerics looks at.
    floats: Vec<Value>,
    /// Whether that includes each array named, and not just the operands of linear algebra.
    names: bool,
}

impl Builder<'_> {
    /// Whether any element of a bool array holds.
    fn anywhere(&mut self, x: Value) -> Value {
        self.graph.reduce(Fold::Max, x, self.graph.shape(x).len())
    }

    fn either(&mut self, a: Option<Value>, b: Value) -> Value {
        a.filter(|&a| a != b).map_or(b, |a| self.graph.map(Function::Or, &[a, b]))
    }

    /// `code` where `condition` holds, and `otherwise`, or 0, elsewhere.
    fn code(&mut self, condition: Value, code: i32, otherwise: Option<Value>) -> Value {
        let otherwise = otherwise.unwrap_or_else(|| self.graph.constant(Dtype::I32, 0.0));
        self.graph.replace(condition, f64::from(code), otherwise)
    }

    /// Reports a failure of the current step wherever `condition` holds.
    pub fn report_where(&mut self, condition: Value, code: i32, batch: &[usize]) {
        let info = self.code(condition, code, None);
        let info = self.graph.broadcast(info, batch);
        self.graph.report(self.graph.step, info);
    }

    pub fn note_bad_index(&mut self, bad: Value) {
        let bad = self.anywhere(bad);
        self.watch.bad_index = Some(self.either(self.watch.bad_index, bad));
    }

    pub fn inherit(&mut self, failed: Array) {
        match self.watch.inherited.iter().position(|known| known.axes == failed.axes) {
            Some(at) => {
                self.watch.inherited[at].value = self.either(Some(self.watch.inherited[at].value), failed.value);
            }
            None => self.watch.inherited.push(failed),
        }
    }

    /// Has checking numerics look at a value.
    pub fn watch_value(&mut self, value: Value) {
        if self.scope.settings.check_numerics && self.graph.dtype(value).is_float() {
            self.watch.floats.push(value);
        }
    }

    /// Has checking numerics look at matrices, or at just the triangle that is read.
    pub fn watch_matrices(&mut self, mut a: Value, uplo: Option<Uplo>, unit: bool) {
        if let Some(uplo) = uplo.filter(|_| self.scope.settings.check_numerics) {
            let inward = if uplo == Uplo::Lower { -1 } else { 1 };
            a = self.triangular_part(a, uplo, inward * i64::from(unit));
        }
        self.watch_value(a);
    }

    /// Has checking numerics look at every array that `build` names.
    pub fn watching_names<T>(&mut self, build: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        self.watch.names = true;
        build(self)
    }

    pub fn watch_name(&mut self, term: &Term) {
        if let (true, Term::Array(array)) = (self.watch.names, term) {
            self.watch_value(array.value);
        }
    }

    /// Ends a step: reports what it should, and records in `outcome` what later steps must not report.
    pub fn conclude(&mut self, outcome: &mut Outcome, tolerated: bool) {
        let batch = lengths(&outcome.batch);
        let own = outcome.tested.zip(outcome.info());
        let mut report = None;
        if tolerated {
            if let Some((_, info)) = own {
                let failed = self.graph.map_with(Function::NotEqual, info, 0.0);
                self.inherit(self.typed(failed, outcome.batch.clone()));
            }
            if let Some(bad) = self.watch.bad_index {
                self.inherit(self.typed(bad, Vec::new()));
            }
        } else {
            report = own.map(|(tested, info)| self.without_inherited(info, tested, &outcome.batch));
            if let Some(bad) = self.watch.bad_index {
                report = Some(self.code(bad, info::BAD_INDEX, report));
            }
        }
        for (name, term) in &outcome.fields {
            if let (true, Term::Array(array)) = (*name == VALUE || outcome.has(name), term) {
                self.watch_value(array.value);
            }
        }
        let Watch { inherited, floats, .. } = std::mem::take(&mut self.watch);
        if let Some(found) = self.not_finite_among(&floats, &batch) {
            let numerics = self.code(found, info::NUMERICS, None);
            report = Some(report.map_or(numerics, |info| {
                let sound = self.graph.map_with(Function::Equal, info, 0.0);
                self.graph.map(Function::Where, &[sound, numerics, info])
            }));
        }
        if let Some(info) = report {
            let info = self.graph.broadcast(info, &batch);
            self.graph.report(self.graph.step, info);
        }
        outcome.fields.extend(inherited.into_iter().map(|failed| (FAILED, failed.into())));
    }

    /// `info`, cleared where a tolerated failure came before and NaN did reach the `tested` matrices. A plan that
    /// replaces what failed and then fails again is still told so.
    fn without_inherited(&mut self, info: Value, tested: Value, batch: &[Axis]) -> Value {
        let mut upstream = None;
        for failed in self.watch.inherited.clone() {
            let failed = if fit(&failed.axes, batch).is_ok() { failed.value } else { self.anywhere(failed.value) };
            upstream = Some(self.either(upstream, failed));
        }
        let Some(upstream) = upstream else { return info };
        let reached = self.graph.any_not_finite(tested, 2);
        let excused = self.graph.map(Function::And, &[upstream, reached]);
        self.graph.replace(excused, 0.0, info)
    }

    /// Whether any of `floats` is NaN or infinite, item by item for those that have the batch.
    fn not_finite_among(&mut self, floats: &[Value], batch: &[usize]) -> Option<Value> {
        floats.iter().fold(None, |found, &x| {
            let shape = self.graph.shape(x);
            let here = self.graph.any_not_finite(x, shape.strip_prefix(batch).unwrap_or(shape).len());
            Some(self.either(found, here))
        })
    }

    /// Whether any comparison that a bool is made from has a NaN on either side.
    pub fn compares_nan(&mut self, condition: Value) -> Option<Value> {
        // Integers are followed too, for `sum(x > tolerance) > 0`, but not into the tests that make up an `info`.
        let infos = self.outcomes.iter().filter(|(step, _)| !self.is_stored(**step));
        let infos = infos.filter_map(|(_, outcome)| outcome.info());
        let (mut open, mut seen, mut found) = (vec![condition], infos.collect::<HashSet<_>>(), None);
        while let Some(value) = open.pop() {
            let node = self.graph.node(value.node).clone();
            let compares =
                matches!(node.op, Op::Map(Function::Less | Function::LessEqual | Function::Equal | Function::NotEqual));
            for x in node.operands {
                let is_number = matches!(self.graph.node(x.node).op, Op::Constant(scalar) if !scalar.re().is_nan());
                if !self.graph.dtype(x).is_float() {
                    open.extend(seen.insert(x).then_some(x));
                } else if compares && !is_number && seen.insert(x) {
                    let nan = self.graph.map(Function::NotEqual, &[x, x]);
                    let nan = self.anywhere(nan);
                    found = Some(self.either(found, nan));
                }
            }
        }
        found
    }
}
