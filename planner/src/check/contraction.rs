//! Sums of products over labelled axes: `@`, `matvec`, `vecdot` and `Einsum`.

use super::builder::Builder;
use super::term::{Array, Axis, Kind, Term, batched, broadcast, lengths};
use crate::graph::Value;
use crate::syntax::{At, Checked, Operand, Text, limits, refuse};
use crate::{Action, Affine, Dtype, Function, count};

/// Above this many terms in a sum, a matrix shared by a batch of vectors is too large to stay on chip beside an
/// item, and the batch is better treated as the rows of one matrix product.
const LONG_SUM: usize = 128;

/// An array whose axes are named by indices into a contraction's lengths.
#[derive(Clone)]
struct Labelled {
    value: Value,
    labels: Vec<usize>,
}

struct Contraction {
    /// By label.
    lengths: Vec<usize>,
    /// The result has the labels below this, in order.
    rank: usize,
    /// The labels below this are a batch.
    batch: usize,
}

impl Contraction {
    fn shape(&self, labels: &[usize]) -> Vec<usize> {
        labels.iter().map(|&label| self.lengths[label]).collect()
    }

    /// The labels of `factors` that the result or one of `others` still needs, in order.
    fn surviving(&self, factors: &[&Labelled], others: &[Labelled]) -> Vec<usize> {
        let needed = |label: &usize| *label < self.rank || others.iter().any(|other| other.labels.contains(label));
        (0..self.lengths.len())
            .filter(|label| factors.iter().any(|x| x.labels.contains(label)) && needed(label))
            .collect()
    }

    /// The two factors to multiply next: the cheapest pair, among those that share an axis if any do.
    fn cheapest(&self, factors: &[Labelled]) -> (usize, usize) {
        let cost = |&(i, j): &(usize, usize)| {
            let (a, b) = (&factors[i].labels, &factors[j].labels);
            let all: Vec<usize> = a.iter().chain(b.iter().filter(|label| !a.contains(label))).copied().collect();
            (all.len() == a.len() + b.len(), count(&self.shape(&all)))
        };
        (1..factors.len()).flat_map(|j| (0..j).map(move |i| (i, j))).min_by_key(cost).unwrap_or((0, 1))
    }
}

impl Builder<'_> {
    pub fn matmul(&mut self, terms: &[Term]) -> Checked<Array> {
        let arrays = self.promote(terms, Kind::Bool)?;
        let (a, b) = (&arrays[0], &arrays[1]);
        let (Ok((left, m, k)), Ok((right, rows, n))) = (a.matrices(), b.matrices()) else {
            refuse!("`@` takes matrices, found {a} and {b}; for vectors there are `matvec` and `vecdot`")
        };
        let k = k.require(rows, || format!("the columns of {a} must match the rows of {b}"))?;
        self.over_batch(&arrays, &broadcast(left, right)?, &[m, n, &k], [&[0, 2], &[2, 1]])
    }

    pub fn matvec(&mut self, terms: &[Term]) -> Checked<Array> {
        let arrays = self.promote(terms, Kind::Bool)?;
        let (a, x) = (&arrays[0], &arrays[1]);
        let ((left, m, n), (right, length)) = (a.matrices()?, x.vectors()?);
        let n = n.require(length, || format!("the columns of {a} must match the last axis of {x}"))?;
        self.over_batch(&arrays, &broadcast(left, right)?, &[m, &n], [&[0, 1], &[1]])
    }

    pub fn vecdot(&mut self, terms: &[Term]) -> Checked<Array> {
        let mut arrays = self.promote(terms, Kind::Bool)?;
        arrays[0].value = self.graph.map(Function::Conj, &[arrays[0].value]);
        let (x, y) = (&arrays[0], &arrays[1]);
        let ((left, m), (right, n)) = (x.vectors()?, y.vectors()?);
        let n = m.require(n, || format!("the last axes of {x} and {y} must match"))?;
        self.over_batch(&arrays, &broadcast(left, right)?, &[&n], [&[0], &[0]])
    }

    /// Contracts two arrays over the last of the `item` axes. `uses` says which of those each array ends with.
    fn over_batch(&mut self, arrays: &[Array], batch: &[Axis], item: &[&Axis], uses: [&[usize]; 2]) -> Checked<Array> {
        let labels = arrays.iter().zip(uses).map(|(x, uses)| {
            let leading = batch.len() + uses.len() - x.axes.len()..batch.len();
            leading.chain(uses.iter().map(|axis| batch.len() + axis)).collect()
        });
        let axes = batched(batch, item);
        Ok(self.contract(arrays, labels.collect(), &axes, axes.len() - 1, batch.len()))
    }

    pub fn einsum(&mut self, spec: &Text, of: &[Operand]) -> Checked<Array> {
        if !(1..=limits::EINSUM_OPERANDS).contains(&of.len()) {
            refuse!("`Einsum` takes from 1 to {} operands", limits::EINSUM_OPERANDS);
        }
        let terms = self.evaluate_all(of.iter().map(Operand::tree).collect::<Checked<Vec<_>>>()?)?;
        let arrays = self.promote(&terms, Kind::Bool)?;
        let (letters, mut order) = subscripts(&spec.text, &arrays).at(spec.span)?;
        let (rank, batch) = (order.len(), order.iter().take_while(|it| matches!(it, Letter::Dots(_))).count());
        let mut axes = vec![Axis::from(1); rank];
        let mut labels = vec![Vec::new(); arrays.len()];
        for (operand, x) in arrays.iter().enumerate() {
            for (letter, axis) in letters[operand].iter().zip(&x.axes) {
                let label = order.iter().position(|known| known == letter).unwrap_or_else(|| {
                    order.push(*letter);
                    axes.push(1.into());
                    order.len() - 1
                });
                let repeated = labels[operand].iter().position(|&earlier| earlier == label);
                let earlier = repeated.map_or(&axes[label], |at| &x.axes[at]);
                let Some(both) =
                    axes[label].broadcast(axis).filter(|_| repeated.is_none() || earlier.same(axis).is_some())
                else {
                    refuse!(of[operand].span => "{letter} of {x} differs from its earlier use: {}", axis.mismatch(earlier))
                };
                axes[label] = both;
                labels[operand].push(label);
            }
        }
        Ok(self.contract(&arrays, labels, &axes, rank, batch))
    }

    /// The product of arrays of one dtype, summed over the labels from `rank` on. `axes` is by label.
    fn contract(
        &mut self,
        arrays: &[Array],
        labels: Vec<Vec<usize>>,
        axes: &[Axis],
        rank: usize,
        batch: usize,
    ) -> Array {
        let plan = Contraction { lengths: lengths(axes), rank, batch };
        let dtype = arrays[0].dtype;
        let mut factors = Vec::new();
        for (x, labels) in arrays.iter().zip(labels) {
            // An axis that is only broadcast is dropped, and an axis that is repeated becomes a diagonal.
            let full = |label: &usize| {
                x.axes.iter().zip(&labels).any(|(axis, at)| at == label && axis.length == plan.lengths[*label])
            };
            let own: Vec<usize> = (0..labels.len())
                .filter(|&at| !labels[..at].contains(&labels[at]))
                .map(|at| labels[at])
                .filter(full)
                .collect();
            let value = self.graph.cast(x.value, if dtype == Dtype::Bool { Dtype::I32 } else { dtype });
            factors.push(Labelled { value: self.aligned(&plan, &Labelled { value, labels }, &own), labels: own });
        }
        for _ in 0..factors.len() {
            let x = factors.remove(0);
            let kept = plan.surviving(&[&x], &factors);
            factors.push(if kept.len() == x.labels.len() { x } else { self.summed(&plan, &[&x], kept) });
        }
        while factors.len() > 1 {
            let (i, j) = plan.cheapest(&factors);
            let (b, a) = (factors.remove(j), factors.remove(i));
            let kept = plan.surviving(&[&a, &b], &factors);
            let product = self.product(&plan, &a, &b, &kept);
            factors.insert(i, product.unwrap_or_else(|| self.summed(&plan, &[&a, &b], kept)));
        }
        let value = self.aligned(&plan, &factors[0], &(0..rank).collect::<Vec<_>>());
        arrays[0].with(self.graph.cast(value, dtype), axes[..rank].to_vec())
    }

    /// A view of `x` with these labels: broadcast along those it lacks, and at 0 along those not listed.
    fn aligned(&mut self, plan: &Contraction, x: &Labelled, labels: &[usize]) -> Value {
        let along = |label| labels.iter().position(|it| it == label).map_or_else(Affine::default, Affine::axis);
        self.graph.view(x.value, &plan.shape(labels), x.labels.iter().map(along).collect())
    }

    /// The elementwise product of one or two factors, summed over all labels but `kept`.
    fn summed(&mut self, plan: &Contraction, factors: &[&Labelled], kept: Vec<usize>) -> Labelled {
        let (dtype, mut all) = (self.graph.dtype(factors[0].value), kept.clone());
        all.extend(factors[0].labels.iter().filter(|label| !kept.contains(label)));
        let wide = if dtype == Dtype::F16 { Dtype::F32 } else { dtype };
        let terms: Vec<Value> = factors
            .iter()
            .map(|x| {
                let value = self.aligned(plan, x, &all);
                self.graph.cast(value, wide)
            })
            .collect();
        let terms = if let [only] = terms[..] { only } else { self.graph.map(Function::Multiply, &terms) };
        let sum = self.sum(terms, all.len() - kept.len());
        Labelled { value: self.graph.cast(sum, dtype), labels: kept }
    }

    /// `a` and `b` as a batch of matrix products, if they make one with several rows, columns and terms.
    fn product(&mut self, plan: &Contraction, a: &Labelled, b: &Labelled, kept: &[usize]) -> Option<Labelled> {
        let mut inner: Vec<usize> = a.labels.iter().copied().filter(|label| !kept.contains(label)).collect();
        // A marked size is outermost wherever axes merge, so that each of its items stays in one piece.
        inner.sort_by_key(|&label| !self.scope.is_marked(plan.lengths[label]));
        let k = count(&plan.shape(&inner));
        if k <= 1 || k > limits::LENGTH || !self.graph.dtype(a.value).is_float() {
            return None;
        }
        let first = if k > LONG_SUM { 0 } else { plan.batch };
        let free = |other: &Labelled, label: usize| {
            label >= first && plan.lengths[label] > 1 && !other.labels.contains(&label)
        };
        let last_free = |other| kept.iter().copied().rfind(|&label| free(other, label));
        let (of_a, of_b) = (last_free(b)?, last_free(a)?);
        // The operand with the later axis gives the columns, so that the result needs no transposing.
        let (left, right, row, mut columns) =
            if of_a < of_b { (a, b, of_a, vec![of_b]) } else { (b, a, of_b, vec![of_a]) };
        // Axes that are adjacent in both the operand and the result merge with no copy.
        let before = |labels: &[usize], label| labels.windows(2).find(|pair| pair[1] == label).map(|pair| pair[0]);
        while let Some(label) = before(kept, columns[0])
            && before(&right.labels, columns[0]) == Some(label)
            && free(left, label)
            && !self.scope.is_marked(plan.lengths[columns[0]])
            && count(&plan.shape(&columns)).saturating_mul(plan.lengths[label]) <= limits::LENGTH
        {
            columns.insert(0, label);
        }
        let batch: Vec<usize> =
            kept.iter().copied().filter(|label| *label != row && !columns.contains(label)).collect();
        let mut matrices = |x: &Labelled, rows: &[usize], columns: &[usize]| {
            // Merging comes before broadcasting, so that any copy it needs is of the operand alone.
            let own: Vec<usize> = batch.iter().copied().filter(|label| x.labels.contains(label)).collect();
            let value = self.aligned(plan, x, &[&own[..], rows, columns].concat());
            let item = [count(&plan.shape(rows)), count(&plan.shape(columns))];
            let value = self.graph.reshape(value, &[&plan.shape(&own)[..], &item].concat());
            let index = (0..batch.len()).filter(|&axis| own.contains(&batch[axis])).chain(batch.len()..batch.len() + 2);
            self.graph.view(value, &[&plan.shape(&batch)[..], &item].concat(), index.map(Affine::axis).collect())
        };
        let operands = [matrices(left, &[row], &inner), matrices(right, &inner, &columns)];
        let [value] = self.graph.act(Action::Product, &operands);
        let labels = [batch, vec![row], columns].concat();
        Some(Labelled { value: self.graph.reshape(value, &plan.shape(&labels)), labels })
    }
}

/// An axis in an `Einsum`'s spec.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Letter {
    /// One of the axes that `...` stands for, counted from the last.
    Dots(usize),
    Named(char),
}

impl std::fmt::Display for Letter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Self::Named(letter) = self { write!(f, "axis `{letter}`") } else { f.write_str("an axis under `...`") }
    }
}

/// The axes of each operand and of the result.
fn subscripts(spec: &str, arrays: &[Array]) -> Checked<(Vec<Vec<Letter>>, Vec<Letter>)> {
    let spec: String = spec.split_whitespace().collect();
    let (operands, result) =
        spec.split_once("->").map_or((&*spec, None), |(operands, result)| (operands, Some(result)));
    if operands.split(',').count() != arrays.len() {
        refuse!("the spec has {} operands, and `of` has {}", operands.split(',').count(), arrays.len());
    }
    let expand = |term: &str, dots: usize| {
        let (before, after, dots) =
            term.split_once("...").map_or((term, "", 0), |(before, after)| (before, after, dots));
        if let Some(other) = before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
            refuse!("expected letters and at most one `...` in each part of the spec, found `{other}`");
        }
        let dots = (0..dots).rev().map(Letter::Dots);
        Ok(before.chars().map(Letter::Named).chain(dots).chain(after.chars().map(Letter::Named)).collect::<Vec<_>>())
    };
    let (mut letters, mut most_dots) = (Vec::new(), 0);
    for (term, x) in operands.split(',').zip(arrays) {
        let dots = x.axes.len().saturating_sub(expand(term, 0)?.len());
        let own = expand(term, dots)?;
        if own.len() != x.axes.len() {
            refuse!("`{term}` names {} axes, and its operand is {x}", own.len());
        }
        most_dots = most_dots.max(dots);
        letters.push(own);
    }
    let uses = |letter: Letter| letters.iter().flatten().filter(|other| **other == letter).count();
    let result = match result {
        Some(term) if most_dots > 0 && !term.contains("...") => refuse!("the result needs the `...` of the operands"),
        Some(term) => expand(term, most_dots)?,
        None => {
            let once = ('A'..='Z').chain('a'..='z').map(Letter::Named).filter(|&letter| uses(letter) == 1);
            expand("...", most_dots)?.into_iter().chain(once).collect()
        }
    };
    for (at, &letter) in result.iter().enumerate() {
        if uses(letter) == 0 || result[..at].contains(&letter) {
            refuse!("{letter} must be in an operand, and in the result only once");
        }
    }
    Ok((letters, result))
}
