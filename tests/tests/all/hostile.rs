//! Every operation at hostile sizes, with its memory watched, and replayed many times.
//!
//! The plans make their own operands and count their own right answers, so no large array crosses the bus. Operands
//! and results are kept steps, so that the operation really loads and stores them. `tests/sanitize` runs `watched`
//! under compute-sanitizer.

use std::fs::File;

use executor::backend::Backend;
use executor::cuda::source::generate;
use executor::{cpu, cuda};
use planner::schedule::{ALIGNMENT, Schedule};
use planner::{BufferId, Dtype, Home, Options, Verified, verify};
use tests::{FLOATS, Machine, on_machines, plan};

on_machines! {
    lengths_of_0_and_1: cpu = Cpu, planned = CpuForGpu;
    batch_above_65535: cpu = Cpu;
    half_a_million_right_hand_sides: cpu = Cpu;
    very_tall_and_very_wide: cpu = Cpu;
    same_bits_in_every_replay: cpu = Cpu;
    // Each of these needs up to 60 GB.
    huge_batch_on_chip: ;
    huge_batch_beyond_the_chip: ;
    huge_matrix: ;
    huge_right_hand_sides: ;
    huge_columns: ;
}

mod watched {
    use tests::{Machine, on_machines};

    fn in_part_of_a_warp(machine: Machine) {
        super::watch(machine, 0, [67, 5, 5, 3]);
    }

    fn in_a_warp(machine: Machine) {
        super::watch(machine, 3, [3, 13, 13, 1]);
    }

    fn in_a_block(machine: Machine) {
        super::watch(machine, 1, [2, 67, 67, 3]);
    }

    fn in_long_columns(machine: Machine) {
        super::watch(machine, 2, [2, 9001, 3, 1]);
    }

    fn beyond_the_chip(machine: Machine) {
        super::watch(machine, 1, [5, 261, 261, 7]);
    }

    on_machines! {
        in_part_of_a_warp: planned = CpuForGpu;
        in_a_warp: ;
        in_a_block: ;
        in_long_columns: ;
        beyond_the_chip: ;
    }
}

/// The values of `batch`, `m`, `n` and `k`.
type Sizes = [usize; 4];

/// `a` is `[batch, m, n]`, and positive definite if it is square. `b` is `[batch, n, k]`. Both differ between items.
const OPERANDS: &str = r#"
    "t": Expr("(arange(batch) % 1021 + 1)[:, None, None] / 7"),
    "i": Expr("arange(m + 0)[:, None]"),
    "j": Expr("arange(n + 0)"),
    "a": Expr("cast(2 * (i == j) + cos((i % 1009 + 1) * (j % 1009 + 1) % 1013 * t) / (q + 1), DTYPE)"),
    "b": Expr("cast(sin(t + j[:, None] % 1019 + 0.37 * (arange(k) % 1009)), DTYPE)"),"#;

/// Steps over `a` and `b`, in which `$` stands for the operation's name.
#[derive(Clone, Copy)]
struct Operation {
    name: &'static str,
    steps: &'static str,
    /// What is stored, as `$0`, `$1` and so on.
    results: &'static [&'static str],
    /// Should be 0, and has the shape of `a @ b`.
    residual: &'static str,
}

const fn operation(
    name: &'static str,
    steps: &'static str,
    results: &'static [&'static str],
    residual: &'static str,
) -> Operation {
    Operation { name, steps, results, residual }
}

#[rustfmt::skip]
const SOLVES: [Operation; 3] = [
    operation("getrs", r#""$f": Getrf(a: "a[:, ::-1]"), "$": Getrs(lu: "$f", b: "b"),"#, &["$"], "a[:, ::-1] @ $0 - b"),
    operation("potrs", r#""$f": Potrf(a: "a"), "$": Potrs(factor: "$f", b: "b"),"#, &["$"], "a @ $0 - b"),
    operation("trsm", r#""$": Trsm(a: "a", b: "b", uplo: Upper),"#, &["$"], "triu(a) @ $0 - b"),
];
#[rustfmt::skip]
const INVERSES: [Operation; 4] = [
    operation("getri", r#""$f": Getrf(a: "a[:, ::-1]"), "$": Getri(lu: "$f"),"#, &["$"], "a[:, ::-1] @ ($0 @ b) - b"),
    operation("potri", r#""$f": Potrf(a: "a"), "$": Potri(factor: "$f"),"#, &["$"], "a @ ($0 @ b) - b"),
    operation("trtri", r#""$": Trtri(a: "a", uplo: Lower),"#, &["$"], "tril(a) @ ($0 @ b) - b"),
    operation("logdet", r#""$f": Getrf(a: "a"), "$g": Potrf(a: "a"), "$": Logdet(factor: "$f"), "$h": Logdet(factor: "$g"),"#,
        &["$.log_abs", "$h"], "($0 - $1)[:, None, None] / (n + 1) + 0 * b"),
];
const POTRF: Operation = operation("potrf", r#""$": Potrf(a: "a"),"#, &["$"], "$0 @ ($0.H @ b) - a @ b");
const EIGH: Operation =
    operation("eigh", r#""$": Eigh(a: "a"),"#, &["$.vectors", "$.values"], "$0 @ ($1[..., None] * ($0.H @ b)) - a @ b");
/// No row of `a` is swapped.
#[rustfmt::skip]
const GETRF: Operation = operation("getrf", r#""$": Getrf(a: "a"),"#, &["$.factors"],
    "(tril($0, -1)[..., :q] + eye(m + 0, q + 0)) @ (triu($0)[:, :q] @ b) - a @ b");
const QR: Operation = operation("qr", r#""$": Qr(a: "a"),"#, &["$.q", "$.r"], "$0 @ ($1 @ b) - a @ b");
const SVD: Operation =
    operation("svd", r#""$": Gesvd(a: "a"),"#, &["$.u", "$.s", "$.vh"], "$0 @ ($1[..., None] * ($2 @ b)) - a @ b");
#[rustfmt::skip]
const REARRANGEMENTS: [Operation; 2] = [
    operation("permute", r#""$": Permute(a: "a", axes: [2, 0, 1]), "$b": Permute(a: "$0", axes: [1, 2, 0]),"#, &["$"],
        "sum(abs($b - a), 2)[..., None] + 0 * arange(k)"),
    operation("product", "", &["a @ b"], "$0 - sum(a[..., None] * b[:, None], 2)"),
];

fn everything([_, m, n, _]: Sizes) -> Vec<Operation> {
    let square = [&SOLVES[..], &INVERSES, &[POTRF, EIGH]].concat();
    [if m == n { &square[..] } else { &[] }, &[GETRF, QR, SVD], &REARRANGEMENTS].concat()
}

/// A plan's schedule, compiled. Its entries are `make`, `compute` and `main`, which counts the small residuals.
struct Trial {
    schedule: Verified,
    code: Option<(cuda::Gpu, cuda::Cubins)>,
    right: usize,
    context: String,
}

impl Trial {
    fn new(machine: Machine, operations: &[Operation], dtype: Dtype, sizes: Sizes, options: &Options) -> Self {
        let [batch, m, n, k] = sizes;
        // A wrong index errs by about 1. Rounding grows with the length of a sum.
        let tolerance = if dtype.real() == Dtype::F32 { 2e-3 } else { 1e-10 };
        let (mut steps, mut kept, mut counts) = (OPERANDS.replace("DTYPE", &dtype.to_string()), vec![], vec![]);
        for Operation { name, steps: own, results, residual } in operations {
            steps += &own.replace('$', name);
            for (at, result) in results.iter().enumerate() {
                steps += &format!(r#""{name}{at}": Expr("{}"),"#, result.replace('$', name));
                kept.push(format!("{name}{at}"));
            }
            let allowed = format!("{tolerance} * (1 + n / (q + 1))");
            counts.push(format!("sum(cast(abs({}) < {allowed}, f64))", residual.replace('$', name)));
        }
        let text = format!(
            r#"Plan(sizes: {{ "batch": {batch}, "m": {m}, "n": {n}, "k": {k}, "q": {} }},
                steps: {{ {steps} "right": Expr("{}") }}, outputs: ["right"],
                entries: {{ "make": (keep: ["a", "b"]), "compute": (keep: {kept:?}) }})"#,
            m.min(n),
            counts.join(" + ")
        );
        let names: Vec<_> = operations.iter().map(|operation| operation.name).collect();
        let gpu = (machine == Machine::Gpu).then(|| cuda::Gpu::open(0).unwrap());
        let schedule = machine.schedule(&plan(&text, dtype, &[]), options);
        let code = gpu.map(|gpu| (gpu, cuda::compile(&schedule).unwrap()));
        let context = format!("{names:?} in {dtype} at {sizes:?}");
        Self { schedule, code, right: operations.len() * batch * m * k, context }
    }

    fn entry(&self, name: &str) -> usize {
        self.schedule.programs.iter().position(|program| program.signature.name == name).unwrap()
    }

    /// Replays each entry once, and checks the count.
    fn run(&self) -> Box<dyn Backend> {
        let mut backend: Box<dyn Backend> = match &self.code {
            Some((gpu, cubins)) => Box::new(gpu.prepare(&self.schedule, cubins).unwrap()),
            None => cpu::prepare(&self.schedule).unwrap(),
        };
        ["make", "compute", "main"].into_iter().for_each(|name| backend.replay(self.entry(name)).unwrap());
        let (output, mut right) = (self.schedule.programs[self.entry("main")].signature.outputs[0], 0.0_f64);
        backend.read(output, bytemuck::bytes_of_mut(&mut right)).expect(&self.context);
        assert_eq!((right, backend.take_status().unwrap()), (self.right as f64, None), "{}", self.context);
        println!("{} is right", self.context);
        backend
    }
}

/// A trial of each operation alone. They are compiled side by side.
fn trials(machine: Machine, operations: &[Operation], dtype: Dtype, sizes: Sizes, options: &Options) -> Vec<Trial> {
    std::thread::scope(|scope| {
        let compile =
            |&operation: &Operation| scope.spawn(move || Trial::new(machine, &[operation], dtype, sizes, options));
        Vec::from_iter(operations.iter().map(compile)).into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits until no other trial is running, in any process. Two huge ones would not fit.
fn take_turn() -> File {
    let file = File::open(std::env::current_exe().unwrap()).unwrap();
    file.lock().unwrap();
    file
}

fn check(machine: Machine, operations: &[Operation], dtype: Dtype, sizes: Sizes) {
    // With no bound, so that nothing is walked in chunks.
    let options = Options { memory: Some(usize::MAX), ..Options::default() };
    for trial in trials(machine, operations, dtype, sizes, &options) {
        let _turn = take_turn();
        trial.run();
    }
}

fn lengths_of_0_and_1(machine: Machine) {
    let test = |sizes| drop(Trial::new(machine, &everything(sizes), Dtype::F32, sizes, &Options::default()).run());
    std::thread::scope(|scope| {
        for sizes in [[0, 3, 3, 1], [1, 0, 0, 1], [1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1], [1, 0, 1, 1]] {
            scope.spawn(move || test(sizes));
        }
    });
}

fn batch_above_65535(machine: Machine) {
    let sizes = [65_537, 3, 3, 2];
    check(machine, &everything(sizes), Dtype::Cf64, sizes);
}

fn half_a_million_right_hand_sides(machine: Machine) {
    check(machine, &SOLVES, Dtype::F64, [2, 3, 3, 530_001]);
    if machine == Machine::Gpu {
        check(machine, &SOLVES, Dtype::F32, [1, 270, 270, 530_001]);
    }
}

fn very_tall_and_very_wide(machine: Machine) {
    let long = if machine == Machine::Gpu { 5_000_011 } else { 70_001 };
    for sizes in [[2, long, 3, 1], [1, 3, long, 1]] {
        check(machine, &everything(sizes), Dtype::F64, sizes);
    }
}

fn huge_batch_on_chip(machine: Machine) {
    let sizes = [(1 << 25) + 67, 8, 8, 1];
    check(machine, &everything(sizes), Dtype::F32, sizes);
}

fn huge_batch_beyond_the_chip(machine: Machine) {
    let operations = [&SOLVES[..], &INVERSES[..1], &[POTRF, GETRF], &REARRANGEMENTS].concat();
    check(machine, &operations, Dtype::F32, [65_601, 182, 182, 1]);
    check(machine, &[&operations[..], &[QR]].concat(), Dtype::F32, [23_901, 300, 300, 1]);
}

fn huge_matrix(machine: Machine) {
    // No LU takes a matrix this large.
    check(machine, &[&REARRANGEMENTS, &[SOLVES[2], SOLVES[1]][..]].concat(), Dtype::F32, [1, 46_400, 46_400, 1]);
}

fn huge_right_hand_sides(machine: Machine) {
    check(machine, &[&SOLVES[..], &REARRANGEMENTS[1..]].concat(), Dtype::F32, [1, 4, 4, (1 << 29) + 3]);
}

fn huge_columns(machine: Machine) {
    check(machine, &[QR, SVD], Dtype::F32, [1, (1 << 29) + 3, 4, 1]);
}

/// Every operation as a branch of one graph, over a workspace that is by turns NaN and zero.
fn same_bits_in_every_replay(machine: Machine) {
    let on_gpu = [([67, 5, 5, 3], 1000), ([3, 67, 67, 3], 1000), ([2, 261, 261, 2], 100)];
    let cases = if machine == Machine::Gpu { &on_gpu[..] } else { &[([67, 5, 5, 3], 20), ([2, 70, 70, 2], 3)] };
    for (&(sizes, replays), dtype) in cases.iter().zip(FLOATS.into_iter().rev()) {
        let trial = Trial::new(machine, &everything(sizes), dtype, sizes, &Options::default());
        let mut backend = trial.run();
        let kept = || (0..).map(BufferId).zip(&trial.schedule.buffers).filter(|(_, buffer)| buffer.home == Home::State);
        let read = |backend: &mut dyn Backend| {
            let mut arrays: Vec<_> = kept().map(|(id, buffer)| (id, vec![0; buffer.bytes()])).collect();
            arrays.iter_mut().for_each(|(id, bytes)| backend.read(*id, bytes).unwrap());
            arrays
        };
        let first = read(&mut *backend);
        assert!(first.len() > 20);
        for replay in 0..replays {
            backend.fill_arena([0xff, 0][replay % 2]).and_then(|()| backend.replay(trial.entry("compute"))).unwrap();
            for ((id, found), (_, expected)) in read(&mut *backend).iter().zip(&first) {
                assert!(
                    found == expected,
                    "{} in replay {replay}: {}",
                    trial.schedule.buffers[id.0].name,
                    trial.context
                );
            }
        }
        println!("{replays} replays agree");
    }
}

/// Runs each operation twice. First no bytes of the arena are reused, so that what was never written is still
/// uninitialized. Then each buffer is an allocation of its own, so that an overrun leaves it.
fn watch(machine: Machine, dtype: usize, sizes: Sizes) {
    let options = Options { reuse: false, ..Options::default() };
    for trial in trials(machine, &everything(sizes), FLOATS[dtype], sizes, &options) {
        trial.run();
        let mut apart = Schedule::clone(&trial.schedule);
        let temporaries = apart.buffers.iter_mut().filter(|buffer| matches!(buffer.home, Home::Arena(_)));
        temporaries.for_each(|buffer| buffer.home = Home::State);
        // Scratch must stay in the arena, so each program's is packed against the end.
        for program in &trial.schedule.programs {
            let mut end = apart.memory.workspace;
            for BufferId(id) in program.launches.iter().filter_map(|launch| launch.scratch) {
                end = (end - apart.buffers[id].bytes()) / ALIGNMENT * ALIGNMENT;
                apart.buffers[id].home = Home::Arena(end);
            }
        }
        Trial { schedule: verify(apart).unwrap(), ..trial }.run();
    }
}

#[test]
fn a_matrix_that_the_vendors_cannot_index_is_refused() {
    for (step, result) in [("Potrf", "f"), ("Getrf", "f.factors")] {
        let text = format!(
            r#"Plan(inputs: {{ "a": (shape: [46341, 46341]) }}, steps: {{ "f": {step}(a: "a") }}, outputs: ["{result}"])"#
        );
        let schedule = plan(&text, Dtype::F32, &[]).schedule_for("sm_89").unwrap();
        assert!(cuda::compile(&schedule).unwrap_err().to_string().contains("cannot index the matrices of `f`"));
    }
}

#[test]
fn a_long_chain_takes_little_stack_and_makes_short_kernels() {
    for step in [r#"Expr("sin(X) * X + 1")"#, r#"Expr("X.T[::-1] + 1")"#, r#"Potrf(a: "X @ x0")"#] {
        let steps: String =
            (0..3000).map(|at| format!(r#""x{}": {},"#, at + 1, step.replace('X', &format!("x{at}")))).collect();
        let text = format!(r#"Plan(inputs: {{ "x0": (shape: [9, 8, 8]) }}, steps: {{ {steps} }}, outputs: ["x3000"])"#);
        let longest = move || {
            let schedule = plan(&text, Dtype::F64, &[]).schedule_for("sm_90").unwrap();
            let sources = schedule.programs[0].launches.iter().map(|launch| generate(&schedule, launch, false).text);
            sources.map(|text| text.len()).max().unwrap()
        };
        let bytes = std::thread::Builder::new().stack_size(256 << 10).spawn(longest).unwrap().join().unwrap();
        assert!(bytes < 256 << 10, "{step} makes a kernel of {bytes} bytes");
    }
}
