//! What each routine needs of a GPU. This mirrors the device functions in the executor's `cuda/kernels`.

mod blocked;
mod dense;
mod panels;
mod product;
mod spectral;
mod squads;
mod strips;

use super::stored::under_views;
use crate::graph::{Graph, Node, Op, Value};
use crate::schedule::{Grid, Stage};
use crate::{Action, Affine, Dtype, Gpu, Options, Target, TeamChoice, Type, Variable, count};

/// What counts as on chip for a CPU: a share of a core's second-level cache.
pub const HOST_TILE_BYTES: usize = 512 << 10;

/// A routine at one size. Its first operand is `m × n`, or `1 × n` if a vector; its second, if any, has `k` columns.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub action: Action,
    pub dtype: Dtype,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub items: usize,
    /// Whether an operand is known to be broadcast over the whole batch.
    pub shares_operand: bool,
}

/// How a routine uses a team.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fit {
    /// As in `StagePlacement`.
    pub rows: usize,
    pub columns: usize,
    pub panels: bool,
    /// Shared memory for each item, apart from its tiles.
    pub scratch_bytes: usize,
    /// An estimate of what each thread needs in order not to spill.
    pub registers: usize,
}

/// The most registers that each thread of a team can have.
pub fn register_limit(threads: usize) -> usize {
    ((64 << 10) / threads).min(255)
}

impl Problem {
    pub fn of(action: Action, graph: &Graph, operands: &[Value]) -> Self {
        let first = graph.ty(operands[0]);
        let batch = &first.shape[..first.shape.len() - action.item_rank()];
        let is_within_item = |index: &Affine| index.parts.iter().all(|part| part.0 >= Variable::Axis(batch.len()));
        let is_shared =
            |x: &Value| matches!(&graph.node(x.node).op, Op::Index(index) if index.iter().all(is_within_item));
        let problem = Self::new(action, first, operands.get(1).map(|&second| graph.shape(second)), count(batch));
        Self { shares_operand: operands.iter().any(is_shared), ..problem }
    }

    pub fn of_stage(stage: &Stage, items: usize) -> Self {
        Self::new(stage.action, &stage.operands[0].ty(), stage.operands.get(1).map(|second| &second.shape[..]), items)
    }

    fn new(action: Action, first: &Type, second: Option<&[usize]>, items: usize) -> Self {
        let mut item = first.shape.iter().rev().take(action.item_rank()).copied();
        let (n, m) = (item.next().unwrap_or(1), item.next().unwrap_or(1));
        Self {
            action,
            dtype: first.dtype,
            m,
            n,
            k: second.and_then(<[_]>::last).copied().unwrap_or(0),
            items,
            shares_operand: false,
        }
    }

    /// Registers that one element takes.
    pub fn words(&self) -> usize {
        self.dtype.bytes().div_ceil(4)
    }

    /// Whether a node is computed as a stage that can share a kernel.
    pub fn stays_on_chip(graph: &Graph, node: &Node, target: &Target, is_output: bool) -> bool {
        let Op::Act(action) = node.op else { return true };
        let problem = Self::of(action, graph, &node.operands);
        let is_supplied = |x: &Value| matches!(graph.node(under_views(graph, x.node)).op, Op::Read(_));
        let supplied = node.operands.iter().take(if action == Action::Product { 2 } else { 1 }).all(is_supplied);
        let alone = matches!(target, Target::Cuda(gpu) if supplied && dense::is_better_alone(&problem, gpu, is_output));
        !action.is_routine() || (problem.fits_on_chip(target) && !alone)
    }

    /// Whether a node is left to cuBLAS or cuSOLVER.
    pub fn goes_to_vendor(graph: &Graph, node: &Node, target: &Target, options: &Options) -> bool {
        let (&Op::Act(action), Target::Cuda(gpu)) = (&node.op, target) else { return false };
        !Self::stays_on_chip(graph, node, target, false)
            && Self::of(action, graph, &node.operands).grid(gpu, options).is_none()
    }

    /// Whether its work is no more than a matrix's size, so that it makes do with any team.
    pub fn is_light(&self) -> bool {
        self.action.item_rank() == 1 || (matches!(self.action, Action::Solve { .. }) && self.k == 1)
    }

    /// Whether one team can hold an item, with its operands and all its results in tiles.
    pub fn fits_on_chip(&self, target: &Target) -> bool {
        let first = Type::new(self.dtype, &[self.m, self.n][2 - self.action.item_rank()..]);
        let operands = [first, Type::new(self.dtype, [self.n, self.k])];
        let operands = &operands[..if self.k == 0 { 1 } else { 2 }];
        let results = self.action.results(&operands.iter().collect::<Vec<_>>()).unwrap_or_default();
        let bytes = |types: &[Type]| types.iter().map(super::tiles::most_bytes).fold(0, usize::saturating_add);
        let (operands, results) = (if self.action.item_rank() == 2 { bytes(operands) } else { 0 }, bytes(&results));
        let tiles = if self.absorbs_operand() { operands.max(results) } else { operands.saturating_add(results) };
        match target {
            Target::Cpu => tiles <= HOST_TILE_BYTES,
            Target::Cuda(gpu) => (5..=10)
                .filter_map(|power| self.fit(1 << power, gpu, None))
                .any(|fit| tiles.saturating_add(fit.scratch_bytes + 32) <= gpu.shared_bytes),
        }
    }

    /// Whether it has its operand in registers before it writes a result, so that their tiles can share bytes.
    pub fn absorbs_operand(&self) -> bool {
        matches!(self.action, Action::Getrf { .. } | Action::Invert | Action::Potrf) || self.is_spectral()
    }

    /// Whether an operand in memory is first copied into a tile.
    pub fn stages_operand(&self) -> bool {
        match self.action {
            Action::LogProduct | Action::Order => false,
            // Neighbouring lanes hold neighbouring columns, and the sweeps dwarf the loads.
            Action::Svd | Action::Eigh => false,
            _ => true,
        }
    }

    fn is_spectral(&self) -> bool {
        matches!(self.action, Action::Svd | Action::Eigh | Action::Qr { .. })
    }

    /// The team that it runs best on: a power of two, at most 1024.
    pub fn threads(&self, gpu: &Gpu) -> usize {
        let dense = || panels::threads(self, gpu).unwrap_or_else(|| dense::threads(self, gpu));
        if self.is_spectral() { spectral::threads(self, gpu) } else { dense() }
    }

    /// How it uses a team of this many threads, if it can.
    pub fn fit(&self, threads: usize, gpu: &Gpu, choice: Option<TeamChoice>) -> Option<Fit> {
        if self.is_spectral() {
            return spectral::fit(self, threads, choice).filter(|fit| fit.registers <= register_limit(threads));
        }
        let wants_panels = choice.map_or_else(|| panels::threads(self, gpu).is_some(), |choice| choice.panels);
        panels::fit(self, threads, gpu).filter(|_| wants_panels).or_else(|| dense::fit(self, threads, choice))
    }

    /// Our kernel for an item too large for a team, with its bytes of scratch. `None` leaves it to the vendor.
    pub fn grid(&self, gpu: &Gpu, options: &Options) -> Option<(Grid, usize)> {
        let other = || if self.is_spectral() { squads::grid(self, gpu) } else { dense::grid(self, gpu) };
        blocked::grid(self, gpu, options).or_else(|| product::grid(self, gpu, options)).or_else(other)
    }

    /// Whether that kernel is a blocked one.
    pub fn is_blocked(&self, target: &Target, options: &Options) -> bool {
        matches!(target, Target::Cuda(gpu) if blocked::grid(self, gpu, options).is_some())
    }
}
