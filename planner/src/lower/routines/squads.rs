//! Grids for `Svd`, `Eigh` and `Qr`: squads of blocks, which each take one item after another through a workspace
//! of their own. The kernels assert that they were given enough memory.

use super::Problem;
use crate::schedule::{ALIGNMENT, Geometry, Grid};
use crate::{Action, Gpu};

/// What a squad's barrier takes at the start of the scratch.
const COUNTER_BYTES: usize = 256;
/// Padding between the arrays of a workspace.
const PADDING_BYTES: usize = 256;
/// Columns in a strip, and reflectors in a panel.
const STRIP: usize = 16;
/// Rows of a strip that a warp takes at once.
const CHUNK: usize = 32;
/// Rows up to which one block factors a strip sooner than a squad takes its reflectors one at a time.
const STRIP_ROWS: usize = 4096;
/// The order up to which one block condenses and decomposes a matrix sooner than many do.
const LONE_ORDER: usize = 112;
/// The most threads in a block that takes reflectors one at a time. Each has 128 registers.
const COLUMN_THREADS: usize = 512;
/// Registers of those that hold part of a column. As many again hold a reflector.
const COLUMN_REGISTERS: usize = 32;

struct Squad {
    blocks: usize,
    threads: usize,
    /// For each thread.
    registers: usize,
    shared_bytes: usize,
    work_bytes: usize,
    /// The kernel's last template arguments.
    blocking: Vec<usize>,
}

/// `None` for a tall `Svd` too, which is expanded into a QR and a square one.
pub fn grid(problem: &Problem, gpu: &Gpu) -> Option<(Grid, usize)> {
    let &Problem { action, m, n, items, .. } = problem;
    // Rows and columns are counted in an `int`, with room to round up. No GPU holds more entries than this.
    if m.max(n) > 1 << 30 || m * n > 1 << 40 {
        return None;
    }
    // A strip is wasted on few columns, and its one block on very long ones.
    let squad = match action {
        Action::Qr { pivoting: false, .. } if 2 * n > STRIP && m <= STRIP_ROWS.max(8 * n) => by_strips(problem, gpu),
        Action::Qr { .. } => by_columns(problem, gpu),
        _ if m == n => condensing(problem, gpu)?,
        _ => return None,
    };
    let Squad { blocks, threads, registers, shared_bytes, .. } = squad;
    let work_bytes = (squad.work_bytes + PADDING_BYTES).next_multiple_of(ALIGNMENT);
    let resident_blocks = resident(gpu, threads, registers, shared_bytes);
    let (squads, cooperative) = (items.min(gpu.multiprocessors * resident_blocks / blocks), blocks > 1);
    let resident_blocks = resident_blocks.min((squads * blocks).div_ceil(gpu.multiprocessors));
    let geometry = Geometry { blocks: squads * blocks, threads, shared_bytes, resident_blocks, cooperative };
    let zeroed_bytes = if cooperative { squads * COUNTER_BYTES } else { 0 };
    let blocking = [vec![threads, blocks, work_bytes], squad.blocking].concat();
    Some((Grid { zeroed_bytes, ..Grid::new(geometry, blocking) }, (work_bytes + COUNTER_BYTES).checked_mul(squads)?))
}

/// How many blocks fit on a multiprocessor.
fn resident(gpu: &Gpu, threads: usize, registers: usize, shared_bytes: usize) -> usize {
    // Shared memory is allotted in units of 128 bytes.
    gpu.blocks_with(shared_bytes.next_multiple_of(128)).min((64 << 10) / (threads * registers))
}

/// Lines that follow `before` bytes of a block's shared memory, as far as they fit, and spill into the workspace.
struct Stash {
    /// Where those in shared memory end.
    shared_bytes: usize,
    spilled_bytes: usize,
}

impl Stash {
    fn new(gpu: &Gpu, before: usize, lines: usize, line_bytes: usize) -> Self {
        let resident = lines.min((gpu.shared_bytes - before) / line_bytes);
        Self { shared_bytes: before + resident * line_bytes, spilled_bytes: (lines - resident) * line_bytes + 16 }
    }
}

/// What a block needs in order to apply panels to a strip.
struct Strips {
    threads: usize,
    registers: usize,
    strip: Stash,
    /// All the panels of one side.
    panel_bytes: usize,
}

impl Strips {
    fn of(problem: &Problem, gpu: &Gpu) -> Self {
        let &Problem { dtype, m, n, .. } = problem;
        let (threads, chunks) = ((m * 4 / 3).next_power_of_two().clamp(64, 256), m.div_ceil(CHUNK));
        let square_bytes = STRIP * STRIP * dtype.double().bytes();
        // The squad's sums, then each warp's part of a product and their total.
        let before = threads + (chunks.min(threads / 32) + 1) * square_bytes;
        Self {
            threads,
            registers: if dtype.is_complex() { 168 } else { 128 },
            strip: Stash::new(gpu, before, chunks, STRIP * CHUNK * dtype.bytes()),
            panel_bytes: m.min(n).div_ceil(STRIP) * (STRIP * (chunks * CHUNK + 1) * dtype.bytes() + square_bytes),
        }
    }
}

/// QR without pivoting.
fn by_strips(problem: &Problem, gpu: &Gpu) -> Squad {
    let Strips { threads, registers, strip: Stash { shared_bytes, spilled_bytes }, panel_bytes } =
        Strips::of(problem, gpu);
    let slots = gpu.multiprocessors * resident(gpu, threads, registers, shared_bytes);
    let blocks = (slots / problem.items).clamp(1, widest(problem).div_ceil(STRIP));
    let work_bytes = panel_bytes + blocks * spilled_bytes;
    Squad { blocks, threads, registers, shared_bytes, work_bytes, blocking: vec![shared_bytes] }
}

/// The columns of A or of Q, whichever has more.
fn widest(&Problem { action, m, n, .. }: &Problem) -> usize {
    if matches!(action, Action::Qr { full: true, .. }) { m.max(n) } else { n }
}

/// QR one reflector at a time.
fn by_columns(problem: &Problem, gpu: &Gpu) -> Squad {
    let &Problem { dtype, m, n, items, .. } = problem;
    // Threads that share a column, or a slice of a long one, and the entries that each of them holds.
    let tallest = COLUMN_REGISTERS / problem.words();
    let lanes = m.div_ceil(tallest).next_power_of_two().clamp(8, COLUMN_THREADS);
    let height = m.div_ceil(lanes).min(tallest);
    let slices = m.div_ceil(lanes * height);
    let parts = slices * widest(problem);
    let (threads, registers) = ((parts * lanes).clamp(64, COLUMN_THREADS).next_power_of_two(), 128);
    let slots = gpu.multiprocessors * resident(gpu, threads, registers, threads);
    let blocks = (slots / items).clamp(1, (parts * lanes).div_ceil(threads));
    // The matrix, an inner product for each part, and the reflectors; then the norms, scales and order.
    let work_bytes = (m * n + parts + 3 * m.min(n)) * dtype.bytes() + n * (52 * slices + 8);
    Squad { blocks, threads, registers, shared_bytes: threads, work_bytes, blocking: vec![lanes, height] }
}

/// `Eigh`, and the SVD of a square matrix.
fn condensing(problem: &Problem, gpu: &Gpu) -> Option<Squad> {
    let &Problem { action, dtype, n, items, .. } = problem;
    let Strips { threads, registers, strip, panel_bytes } = Strips::of(problem, gpu);
    let (sides, row_bytes) = (if action == Action::Svd { 2 } else { 1 }, (n * dtype.bytes()).next_multiple_of(16));

    // A barrier across blocks costs about as much as reaching two thirds of a block's rows in the workspace.
    // Each turn at the batch then takes as few items as it can, and shares all the multiprocessors among them.
    let fewest = (sides * n * row_bytes).div_ceil(3 * gpu.shared_bytes).min(gpu.multiprocessors);
    let at_once = items.div_ceil(items.div_ceil(gpu.multiprocessors / fewest));
    let share = (gpu.multiprocessors / at_once).min(n.div_ceil(threads / 32));
    let fits_one = sides * (n + 8) * row_bytes <= gpu.shared_bytes;
    let blocks = if fits_one && (n <= LONE_ORDER || share < 4) { 1 } else { share };

    let lanes = if blocks > 1 { 32 } else { (row_bytes / 256).next_power_of_two().clamp(8, 32) };
    let held = n.div_ceil(blocks).div_ceil(threads / lanes).next_power_of_two().min(4);
    let bundles = sides * n.div_ceil(blocks).div_ceil(held);
    // A block counts its entries in an `int`.
    i32::try_from(bundles * held * row_bytes / dtype.bytes()).ok()?;
    let vectors = Stash::new(gpu, threads, 2 * sides + if blocks > 1 { 1 } else { 3 }, row_bytes);
    let rows = Stash::new(gpu, vectors.shared_bytes, bundles, held * row_bytes);
    let shared_bytes = rows.shared_bytes.max(strip.shared_bytes);

    // Besides the panels: two levels' vectors, what is pooled, and under 150 bytes for each pole with its root.
    let side_bytes = panel_bytes + 2 * n.next_multiple_of(STRIP).pow(2) * dtype.real().bytes();
    let block_bytes = 4 + strip.spilled_bytes.max(vectors.spilled_bytes + rows.spilled_bytes);
    let work_bytes = sides * side_bytes + 4 * row_bytes + 150 * n + blocks * block_bytes;
    Some(Squad { blocks, threads, registers, shared_bytes, work_bytes, blocking: vec![shared_bytes, lanes, held] })
}
