//! Cholesky factors, and everything that is solved by substitution.

use super::builder::Builder;
use super::step::{Factor, INFO, Outcome, VALUE};
use super::term::{Array, Axis, Term, batched, broadcast, lengths, shown};
use crate::graph::{self, Value};
use crate::syntax::{At, Checked, Diag, Op, Operand, Rhs, Side, refuse};
use crate::{Action, Affine, Dtype, Function, Uplo};

/// The field of a `Potrf` step that holds L as the back end left it, with anything above the diagonal.
pub const LOWER: &str = "#lower";

/// Triangular matrices. Transposing and conjugating are put off, so that two of either cancel.
#[derive(Clone)]
pub struct Triangle {
    pub stored: Array,
    /// The triangle of `stored` that is read.
    pub uplo: Uplo,
    pub unit: bool,
    transposed: bool,
    conjugated: bool,
    /// The `info` of the factorization that made it, which is then the source of any failure.
    inherited: Option<Value>,
    pub batch: Vec<Axis>,
    pub n: Axis,
}

impl Triangle {
    pub fn new(stored: Array, uplo: Uplo, unit: bool, inherited: Option<Value>) -> Checked<Self> {
        let (batch, n) = stored.square().map(|(batch, n)| (batch.to_vec(), n))?;
        Ok(Self { stored, uplo, unit, transposed: false, conjugated: false, inherited, batch, n })
    }

    pub fn under(mut self, op: Option<Op>) -> Self {
        self.transposed ^= matches!(op, Some(Op::Transpose | Op::Adjoint));
        self.conjugated ^= op == Some(Op::Adjoint);
        self
    }

    /// The triangle that is read once any transposing is done.
    fn side(&self) -> Uplo {
        if self.transposed { self.uplo.flipped() } else { self.uplo }
    }

    /// Of a Cholesky factor in either triangle, L.
    fn lower(self) -> Self {
        let op = (self.side() == Uplo::Upper).then_some(Op::Adjoint);
        self.under(op)
    }
}

/// Right-hand sides, as matrices that have not yet been broadcast to the batch.
pub struct Sides {
    pub value: Value,
    /// The batch of the solution, and then its own axes.
    pub batch: Vec<Axis>,
    item: Vec<Axis>,
}

impl Builder<'_> {
    pub fn potrf(&mut self, a: &Operand, uplo: Uplo) -> Checked<Outcome> {
        let a = self.matrices_to_factor(a, Some(uplo))?;
        let (batch, n) = a.square()?;
        let [lower, info] = self.factorize(Action::Potrf, &[a.value]);
        let (clean, failed) =
            (self.graph.triangle(lower, Uplo::Lower), self.graph.map_with(Function::NotEqual, info, 0.0));
        let clean = self.graph.poison(clean, failed);
        let factor = if uplo == Uplo::Lower { clean } else { self.graph.adjoint(clean) };
        let fields =
            [(VALUE, factor), (LOWER, lower)].map(|(name, x)| (name, self.typed(x, batched(batch, &[&n, &n]))));
        let outcome = Outcome::new(fields, self.typed(info, batch.to_vec()), Some(a.value));
        Ok(Outcome { factor: Some(Factor::Cholesky(uplo)), ..outcome })
    }

    /// A triangular operand.
    pub fn triangle(&mut self, a: &Operand, uplo: Option<Uplo>, diag: Option<Diag>) -> Checked<Triangle> {
        let unit = diag == Some(Diag::Unit);
        if let Some((step, Factor::Cholesky(made))) = self.factor(a)? {
            if let Some(stated) = uplo.filter(|&stated| stated != made) {
                refuse!(a.span => "this Cholesky factor is `{made:?}`, not `{stated:?}`; leave `uplo` out, and see `op`");
            }
            let triangle = Triangle::new(self.part(step, LOWER), Uplo::Lower, unit, Some(self.part(step, INFO).value))?;
            return Ok(triangle.under((made == Uplo::Upper).then_some(Op::Adjoint)));
        }
        let stored = self.array(a.tree()?)?;
        let Some(uplo) = uplo else {
            refuse!(a.span => "state `uplo: Lower` or `uplo: Upper`; only a `Potrf` step brings its own")
        };
        let triangle = Triangle::new(stored, uplo, unit, None).at(a.span)?;
        self.watch_matrices(triangle.stored.value, Some(uplo), unit);
        Ok(triangle)
    }

    pub fn potrs(&mut self, factor: &Operand, b: &Operand, uplo: Option<Uplo>, rhs: Option<Rhs>) -> Checked<Outcome> {
        let l = self.triangle(factor, uplo, None)?.lower();
        self.substitution(&[l.clone(), l.under(Some(Op::Adjoint))], b, rhs)
    }

    /// (L Lᴴ)⁻¹ = L⁻ᴴ L⁻¹.
    pub fn potri(&mut self, factor: &Operand, uplo: Option<Uplo>) -> Checked<Outcome> {
        let l = self.triangle(factor, uplo, None)?.lower();
        let (inverse, info) = self.inverse(&l)?;
        // Each sum then ends at the diagonal. Were that large term first, every later one would be rounded against it.
        let shape = lengths(&inverse.axes);
        let (mut index, rows) = (Affine::identity(&shape), shape.len() - 2);
        index[rows] = Affine::constant(l.n.length as i64 - 1).plus(-1, &index[rows]);
        let reversed = self.graph.view(inverse.value, &shape, index);
        let adjoint = self.graph.adjoint(reversed);
        let [value] = self.factorize(Action::Lauum, &[adjoint, reversed]);
        Ok(self.solved(&l, Array { value, ..inverse }, info, &l.batch))
    }

    pub fn trsm(&mut self, a: Triangle, b: &Operand, side: Option<Side>) -> Checked<Outcome> {
        if side != Some(Side::Right) {
            return self.substitution(&[a], b, None);
        }
        // X A = B is Aᵀ Xᵀ = Bᵀ.
        let (a, given) = (a.under(Some(Op::Transpose)), self.array(b.tree()?)?);
        given
            .matrices()
            .and_then(|(_, _, n)| a.n.require(n, || format!("the columns of {given} must match `a`")))
            .at(b.span)?;
        let transposed = self.transposed(&given)?;
        let sides = self.sides(&a, transposed.into(), None).at(b.span)?;
        let (x, info) = self.substitute(std::slice::from_ref(&a), sides.value, &sides.batch);
        let x = self.solution(x, &sides);
        let x = self.transposed(&x)?;
        Ok(self.solved(&a, x, info, &sides.batch))
    }

    pub fn trtri(&mut self, a: &Triangle, block: Option<&Operand>) -> Checked<Outcome> {
        let Some(block) = block else {
            let (inverse, info) = self.inverse(a)?;
            return Ok(self.solved(a, inverse, info, &a.batch));
        };
        let width = self.length(block.tree()?)?;
        if width.length == 0 {
            refuse!(block.span => "a block is at least 1 wide");
        }
        let axes = batched(&a.batch, &[&a.n.length.div_ceil(width.length).into(), &width, &width]);
        let (shape, rank, step) = (lengths(&axes), a.batch.len(), width.length as i64);
        let dtype = self.working_dtype(&[a.stored.clone().into()])?;
        let whole = self.graph.cast(a.stored.value, dtype);
        let within = [1, 2].map(|axis| Affine::axis(rank + axis).plus(step, &Affine::axis(rank)));
        let mut blocks = self.graph.view(whole, &shape, (0..rank).map(Affine::axis).chain(within).collect());
        if !a.n.length.is_multiple_of(width.length) {
            let [block, row, column] = [0, 1, 2].map(|axis| self.graph.iota(&shape[rank..], axis));
            let start = self.graph.map_with(Function::Multiply, block, step as f64);
            let furthest = self.graph.map(Function::Maximum, &[row, column]);
            let furthest = self.graph.map(Function::Add, &[start, furthest]);
            let inside = self.graph.map_with(Function::Less, furthest, a.n.length as f64);
            let padding = self.identity(dtype, &shape);
            blocks = self.graph.map(Function::Where, &[inside, blocks, padding]);
        }
        let (batch, stored) = (axes[..=rank].to_vec(), self.typed(blocks, axes));
        let (mut inverses, _) = self.inverse(&Triangle { stored, batch, n: width, ..a.clone() })?;
        let diagonal = self.graph.diagonal(whole);
        let info =
            if a.unit { self.filled(Dtype::I32, &shape[..rank], 0.0) } else { self.graph.diagonal_info(diagonal) };
        let failed = self.graph.map_with(Function::NotEqual, info, 0.0);
        inverses.value = self.graph.poison(inverses.value, failed);
        Ok(self.solved(a, inverses, info, &a.batch))
    }

    /// Checks supplied inverses of diagonal blocks. Substitution is as fast as using them, and more accurate.
    pub fn block_inverses(&mut self, a: &Triangle, inverses: &Operand) -> Checked<()> {
        let given = self.array(inverses.tree()?)?;
        match given.square()? {
            ([batch @ .., blocks], width) if width.length > 0 && blocks.length == a.n.length.div_ceil(width.length) => {
                broadcast(batch, &a.batch).map(drop)
            }
            _ => refuse!("expected `[..., ceil(n / block), block, block]` where n is {}, found {given}", a.n),
        }
    }

    /// A step that solves with each triangle in turn.
    pub fn substitution(&mut self, triangles: &[Triangle], b: &Operand, rhs: Option<Rhs>) -> Checked<Outcome> {
        let (a, term) = (&triangles[0], self.evaluate(b.tree()?)?);
        let sides = self.sides(a, term, rhs).at(b.span)?;
        let (x, info) = self.substitute(triangles, sides.value, &sides.batch);
        let x = self.solution(x, &sides);
        Ok(self.solved(a, x, info, &sides.batch))
    }

    /// Checks right-hand sides against the matrices that they go with.
    pub fn sides(&mut self, a: &Triangle, b: Term, rhs: Option<Rhs>) -> Checked<Sides> {
        let dtype = self.working_dtype(&[a.stored.clone().into(), b.clone()])?;
        let (b, vector) = (self.convert(&b, dtype)?, rhs == Some(Rhs::Vector));
        let form = if vector {
            "vectors, `[..., n]`"
        } else {
            "matrices, `[..., n, k]` (for vectors, use `Trsv` or `rhs: Vector`)"
        };
        let differ = || format!("`b` is {b}, and for {} it must be {form}", shown(&a.stored.axes));
        let Some(split) = b.axes.len().checked_sub(if vector { 1 } else { 2 }) else { refuse!("{}", differ()) };
        let mut item = b.axes[split..].to_vec();
        item[0] = item[0].require(&a.n, differ)?;
        let batch = broadcast(&a.batch, &b.axes[..split])?;
        self.watch_value(b.value);
        let value = if vector { self.column(b.value) } else { b.value };
        Ok(Sides { value, batch, item })
    }

    /// Vectors as matrices of one column: the very matrices, if the vectors are those of an earlier solve.
    fn column(&mut self, x: Value) -> Value {
        let (node, shape) = (self.graph.node(x.node), [self.graph.shape(x), &[1]].concat());
        match (&node.op, &node.operands[..]) {
            (graph::Op::Index(index), &[source])
                if self.graph.shape(source) == shape && *index == Affine::identity(&shape) =>
            {
                source
            }
            _ => self.graph.spread(x, &shape, 0),
        }
    }

    /// Solves with each triangle in turn, over a batch. The `info` is that of the first.
    pub fn substitute(&mut self, triangles: &[Triangle], b: Value, batch: &[Axis]) -> (Value, Value) {
        let (dtype, batch) = (self.graph.dtype(b), lengths(batch));
        let mut triangular = b == self.identity(dtype, &[triangles[0].n.length; 2]);
        let over_batch = |this: &mut Self, x: Value| {
            let shape = this.graph.shape(x);
            let shape = [&batch, &shape[shape.len() - 2..]].concat();
            this.graph.broadcast(x, &shape)
        };
        let (mut x, mut infos) = (over_batch(self, b), Vec::new());
        for triangle in triangles {
            let a = triangle.stored.value;
            let a = if triangle.conjugated { self.graph.map(Function::Conj, &[a]) } else { a };
            let a = self.graph.cast(a, dtype);
            let a = if triangle.transposed { self.graph.transpose(a) } else { a };
            let a = over_batch(self, a);
            triangular &= triangle.side() == triangles[0].side();
            let action = Action::Solve { uplo: triangle.side(), unit: triangle.unit, triangular };
            let [solved, info] = self.factorize(action, &[a, x]);
            x = solved;
            infos.push(info);
        }
        (x, infos[0])
    }

    /// Solved matrices in the form that their right-hand sides were given in.
    pub fn solution(&mut self, x: Value, sides: &Sides) -> Array {
        let (axes, index) = ([&sides.batch[..], &sides.item].concat(), Affine::identity(self.graph.shape(x)));
        let value = if sides.item.len() == 1 { self.graph.view(x, &lengths(&axes), index) } else { x };
        self.typed(value, axes)
    }

    fn inverse(&mut self, a: &Triangle) -> Checked<(Array, Value)> {
        let dtype = self.working_dtype(&[a.stored.clone().into()])?;
        let identity = self.identity(dtype, &[a.n.length; 2]);
        let (inverse, info) = self.substitute(std::slice::from_ref(a), identity, &a.batch);
        Ok((self.typed(inverse, batched(&a.batch, &[&a.n, &a.n])), info))
    }

    /// The outcome of a step that solved with `a`, with `info` as its own unless `a` brings one.
    pub fn solved(&mut self, a: &Triangle, mut x: Array, info: Value, batch: &[Axis]) -> Outcome {
        let info = self.graph.broadcast(a.inherited.unwrap_or(info), &lengths(batch));
        if a.unit && a.inherited.is_some() {
            // With the diagonal unread, the first row would not meet a failed factor's NaN.
            let failed = self.graph.map_with(Function::NotEqual, info, 0.0);
            x.value = self.graph.poison(x.value, failed);
        }
        Outcome::new([(VALUE, x)], self.typed(info, batch.to_vec()), a.inherited.is_none().then_some(a.stored.value))
    }
}
