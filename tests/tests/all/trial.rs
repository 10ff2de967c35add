//! A plan for each operation that makes its own operands and counts its own right answers.
//!
//! No large array crosses the bus. Operands and results are kept steps, so that the operation really loads and stores
//! them.

use executor::backend::Backend;
use executor::{Plan, cpu, cuda};
use planner::{Dtype, Options, Verified};
use tests::{Machine, plan};

/// The values of `batch`, `m`, `n` and `k`.
pub type Sizes = [usize; 4];

/// `a` is `[batch, m, n]`, and positive definite if it is square. `b` is `[batch, n, k]`. Both differ between items.
const OPERANDS: &str = r#"
    "t": Expr("(arange(batch) % 1021 + 1)[:, None, None] / 7"),
    "i": Expr("arange(m + 0)[:, None]"),
    "j": Expr("arange(n + 0)"),
    "a": Expr("cast(2 * (i == j) + cos((i % 1009 + 1) * (j % 1009 + 1) % 1013 * t) / (q + 1), DTYPE)"),
    "b": Expr("cast(sin(t + j[:, None] % 1019 + 0.37 * (arange(k) % 1009)), DTYPE)"),"#;

/// Steps over `a` and `b`, in which `$` stands for the operation's name.
#[derive(Clone, Copy)]
pub struct Operation {
    name: &'static str,
    pub steps: &'static str,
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
pub const SOLVES: [Operation; 3] = [
    operation("getrs", r#""$f": Getrf(a: "a[:, ::-1]"), "$": Getrs(lu: "$f", b: "b"),"#, &["$"], "a[:, ::-1] @ $0 - b"),
    operation("potrs", r#""$f": Potrf(a: "a"), "$": Potrs(factor: "$f", b: "b"),"#, &["$"], "a @ $0 - b"),
    operation("trsm", r#""$": Trsm(a: "a", b: "b", uplo: Upper),"#, &["$"], "triu(a) @ $0 - b"),
];
#[rustfmt::skip]
pub const INVERSES: [Operation; 4] = [
    operation("getri", r#""$f": Getrf(a: "a[:, ::-1]"), "$": Getri(lu: "$f"),"#, &["$"], "a[:, ::-1] @ ($0 @ b) - b"),
    operation("potri", r#""$f": Potrf(a: "a"), "$": Potri(factor: "$f"),"#, &["$"], "a @ ($0 @ b) - b"),
    operation("trtri", r#""$": Trtri(a: "a", uplo: Lower),"#, &["$"], "tril(a) @ ($0 @ b) - b"),
    operation("logdet", r#""$f": Getrf(a: "a"), "$g": Potrf(a: "a"), "$": Logdet(factor: "$f"), "$h": Logdet(factor: "$g"),"#,
        &["$.log_abs", "$h"], "($0 - $1)[:, None, None] / (n + 1) + 0 * b"),
];
pub const POTRF: Operation = operation("potrf", r#""$": Potrf(a: "a"),"#, &["$"], "$0 @ ($0.H @ b) - a @ b");
pub const EIGH: Operation =
    operation("eigh", r#""$": Eigh(a: "a"),"#, &["$.vectors", "$.values"], "$0 @ ($1[..., None] * ($0.H @ b)) - a @ b");
/// No row of `a` is swapped.
#[rustfmt::skip]
pub const GETRF: Operation = operation("getrf", r#""$": Getrf(a: "a"),"#, &["$.factors"],
    "(tril($0, -1)[..., :q] + eye(m + 0, q + 0)) @ (triu($0)[:, :q] @ b) - a @ b");
pub const QR: Operation = operation("qr", r#""$": Qr(a: "a"),"#, &["$.q", "$.r"], "$0 @ ($1 @ b) - a @ b");
pub const SVD: Operation =
    operation("svd", r#""$": Gesvd(a: "a"),"#, &["$.u", "$.s", "$.vh"], "$0 @ ($1[..., None] * ($2 @ b)) - a @ b");
#[rustfmt::skip]
pub const PIVOTED_QR: Operation = operation("pivoted", r#""$": Qr(a: "a", pivoting: true),"#, &["$.q", "$.r"],
    "sum(abs($0 @ $1) ** 2, (1, 2))[:, None, None] / sum(abs(a) ** 2, (1, 2))[:, None, None] - 1 + 0 * (a @ b)");
/// The squares of the values add up to those of the entries.
const SQUARES: &str = "(sum($0 ** 2, 1) / sum(abs(a) ** 2, (1, 2)))[:, None, None] - 1 + 0 * (a @ b)";
pub const SINGULAR_VALUES: Operation = operation("singular", r#""$": Gesvd(a: "a"),"#, &["$.s"], SQUARES);
pub const EIGENVALUES: Operation = operation("eigen", r#""$": Eigh(a: "a"),"#, &["$.values"], SQUARES);
#[rustfmt::skip]
pub const REARRANGEMENTS: [Operation; 2] = [
    operation("permute", r#""$": Permute(a: "a", axes: [2, 0, 1]), "$b": Permute(a: "$0", axes: [1, 2, 0]),"#, &["$"],
        "sum(abs($b - a), 2)[..., None] + 0 * arange(k)"),
    operation("product", "", &["a @ b"], "$0 - sum(a[..., None] * b[:, None], 2)"),
];

pub fn everything([_, m, n, _]: Sizes) -> Vec<Operation> {
    let square = [&SOLVES[..], &INVERSES, &[POTRF, EIGH]].concat();
    [if m == n { &square[..] } else { &[] }, &[GETRF, QR, SVD], &REARRANGEMENTS].concat()
}

/// A plan whose entries are `make`, `compute` and `main`, which counts the small residuals.
pub fn trial_plan(operations: &[Operation], dtype: Dtype, [batch, m, n, k]: Sizes) -> Plan {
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
    plan(&text, dtype, &[])
}

/// Such a plan's schedule, compiled.
pub struct Trial {
    pub schedule: Verified,
    pub context: String,
    code: Option<(cuda::Gpu, cuda::Cubins)>,
    right: usize,
}

impl Trial {
    pub fn new(machine: Machine, operations: &[Operation], dtype: Dtype, sizes: Sizes, options: &Options) -> Self {
        Self::of(machine, operations, dtype, sizes, machine.schedule(&trial_plan(operations, dtype, sizes), options))
    }

    pub fn of(machine: Machine, operations: &[Operation], dtype: Dtype, sizes: Sizes, schedule: Verified) -> Self {
        let (names, [batch, m, _, k]) = (Vec::from_iter(operations.iter().map(|operation| operation.name)), sizes);
        let code = (machine == Machine::Gpu).then(|| (cuda::Gpu::open(0).unwrap(), cuda::compile(&schedule).unwrap()));
        let context = format!("{names:?} in {dtype} at {sizes:?}");
        Self { schedule, context, code, right: operations.len() * batch * m * k }
    }

    pub fn entry(&self, name: &str) -> usize {
        self.schedule.programs.iter().position(|program| program.signature.name == name).unwrap()
    }

    /// Replays each entry once, and checks the count.
    pub fn run(&self) -> Box<dyn Backend> {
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

/// Works on each thing in a thread of its own, since most of the time goes into compiling.
pub fn side_by_side<T: Send, R: Send>(things: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(things.into_iter().map(|thing| scope.spawn(|| work(thing))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
