//! Tasks for cuBLAS and cuSOLVER: operands in the layouts that they take, and their workspace.

use super::routines::Problem;
use super::task::List;
use crate::graph::{NodeId, Value};
use crate::schedule::{ALIGNMENT, Engine, Formula, Matrices, Place, SolverCall, Stage, Vendor};
use crate::{Action, Gpu, Layout, ScheduleError};

/// Fewer rows or columns than this leave much of each tile of a batched gemm empty.
const NARROW: usize = 64;

type Dense = fn(&[usize]) -> Layout;

impl List<'_> {
    pub fn vendor_call(&mut self, id: NodeId, action: Action, gpu: &Gpu) -> Result<(), ScheduleError> {
        let node = self.graph.node(id);
        let Problem { dtype, m, n, k, items, .. } = Problem::of(action, self.graph, &node.operands);
        if [m, n, k, items].into_iter().any(|length| i32::try_from(length).is_err()) {
            return Err(self.too_large(id, "cuBLAS and cuSOLVER count rows, columns and items in 32 bits"));
        }
        let (a, result) = (node.operands[0], |result| Value { node: id, result });
        let mut results = vec![None; node.results.len()];
        // A batched factorization gives each matrix one block, so it needs more items the larger they are.
        let (operands, batched, call, outputs): (_, _, _, &[usize]) = match action {
            Action::Product => (self.product(id, a, node.operands[1]), items > 1, None, &[]),
            Action::Getrf { exact } => {
                // cuBLAS compares complex pivots by modulus, where LAPACK and cuSOLVER take |re| + |im|.
                let batched = m == n && items >= (n / 64).max(4) && !(exact && dtype.is_complex());
                (
                    vec![self.overwritten(id, a, Layout::column_major)],
                    batched,
                    Some(SolverCall::Getrf(dtype, m, n)),
                    &[1, 4],
                )
            }
            Action::Potrf => {
                let batched = items >= (n / 256).max(2);
                (vec![self.overwritten(id, a, Layout::column_major)], batched, Some(SolverCall::Potrf(dtype, n)), &[1])
            }
            Action::Solve { .. } => {
                let triangle = self.readable(id, a, Layout::column_major, |_| true);
                (vec![triangle, self.overwritten(id, node.operands[1], Layout::row_major)], items > 1, None, &[])
            }
            _ => return Err(self.too_large(id, "no kernel takes a matrix of this size")),
        };
        results[0] = Some(Place::Buffer(self.stored[&result(0)]));
        for &output in outputs {
            results[output] = Some(Place::Buffer(self.dense(result(output), Layout::row_major)));
        }

        let vendor = Vendor { batched };
        let estimate = (m * n + (1 << 16)).saturating_mul(dtype.bytes());
        let solver_bytes =
            call.filter(|_| !batched).map_or(0, |call| *gpu.solver_bytes.get(&call).unwrap_or(&estimate));
        let scratch =
            self.scratch(id, Vendor::BLAS_BYTES + vendor.table_bytes(items) + solver_bytes.next_multiple_of(ALIGNMENT));
        self.push(id, Stage { action, operands, results, window: None }, Some((Engine::Vendor(vendor), scratch)));
        Ok(())
    }

    /// A matrix that every item shares makes one gemm, if the other operand's items continue each other: by
    /// rows when it is on the left, and by columns when it is on the right. Narrow items are copied so that they do.
    /// For wider ones a batched gemm is as fast, and needs no copy.
    fn product(&mut self, id: NodeId, a: Value, b: Value) -> Vec<Formula> {
        let Problem { m, n: k, k: columns, items, .. } = Problem::of(Action::Product, self.graph, &[a, b]);
        let [shared_a, shared_b] = [a, b].map(|x| items > 1 && self.shared_by_batch(x));
        let (by_rows, by_columns) = (shared_b && !shared_a && m < NARROW, shared_a && !shared_b && columns < NARROW);
        let left = self.readable(id, a, Layout::row_major, |found| {
            !by_rows || (!found.column_major && found.item_stride == found.leading * m as i64)
        });
        let layout: Dense = if by_columns { Layout::column_major } else { Layout::row_major };
        let right = self.readable(id, b, layout, |found| {
            !by_columns || (found.column_major && found.item_stride == found.leading * k as i64)
        });
        self.dense(Value { node: id, result: 0 }, layout);
        vec![left, right]
    }

    fn shared_by_batch(&mut self, x: Value) -> bool {
        let formula = self.formula(x);
        (0..formula.shape.len() - 2).all(|axis| !formula.varies_along(axis))
    }

    /// A buffer in exactly this layout to compute a value in.
    pub fn dense(&mut self, value: Value, layout: Dense) -> crate::BufferId {
        let wanted = layout(self.graph.shape(value));
        self.allocate(value, layout, |home| *home == wanted)
    }

    /// An operand where it lies, if a library can read it there and it `suits`. Otherwise a copy in `layout`, with
    /// one matrix if every item shares it.
    pub fn readable(&mut self, id: NodeId, x: Value, layout: Dense, suits: impl Fn(Matrices) -> bool) -> Formula {
        let mut formula = self.formula(x);
        let shape = formula.shape.clone();
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        if (Formula { shape: matrix.to_vec(), ..formula.clone() }).as_matrices(batch, self.buffers).is_some_and(suits) {
            return formula;
        }
        if self.shared_by_batch(x) {
            formula.shape[..batch.len()].fill(1);
        }
        let buffer = self.temporary(id, formula.ty(), layout(&formula.shape));
        Formula { shape: shape.clone(), ..self.copy(id, formula, buffer) }
    }

    /// A copy of an operand, in the buffer of the node's first result.
    fn overwritten(&mut self, id: NodeId, x: Value, layout: Dense) -> Formula {
        let (formula, buffer) = (self.formula(x), self.dense(Value { node: id, result: 0 }, layout));
        self.copy(id, formula, buffer)
    }
}
