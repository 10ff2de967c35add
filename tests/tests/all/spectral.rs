//! `Gesvd`, `Eigh` and `Qr` by their defining identities, on matrices that are hard for them, on chip and above.

use num_complex::Complex64;
use planner::{Dtype, Options, TeamChoice, info};
use tests::{FLOATS, Machine, Outcome, on_machines, plan};

use crate::trial::side_by_side;

on_machines! {
    svd_on_chip: emulated = Emulator, busy = BusyEmulator;
    eigh_on_chip: emulated = Emulator, busy = BusyEmulator;
    qr_on_chip: emulated = Emulator, busy = BusyEmulator;
    qr_on_every_team: busy = BusyEmulator;
    long_columns: emulated = Emulator, busy = BusyEmulator;
    tall_svd: planned = CpuForGpu;
    qr_by_squads: emulated = Emulator, busy = BusyEmulator;
    svd_by_squads: emulated = Emulator, busy = BusyEmulator;
    eigh_by_squads: busy = BusyEmulator;
    close_eigenvalues: busy = BusyEmulator;
    rows_that_spill: small = SmallEmulator;
    // Too slow to emulate.
    hard_svd_by_squads: ;
    hard_eigh_by_squads: ;
    hard_qr_by_squads: ;
    large_cluster: ;
    some_results_alone: emulated = Emulator;
    qr_has_lapacks_signs_and_order: emulated = Emulator;
    diagonal_matrices_are_exact: emulated = Emulator;
    neighbours_change_no_bit: busy = BusyEmulator;
}

const GAUSSIAN: &str = "g";
const ONES: &str = "0 * g + 1";
/// Gaussian; graded by columns and by rows; of rank 1, 0 and about half; huge, tiny, and with equal values.
const HARD: [&str; 9] = [
    GAUSSIAN,
    "g * 10 ** (-6 * j / n)",
    "g * 10 ** (-6 * i / m)",
    ONES,
    "0 * g",
    "g * (i % 2)",
    "2.0 ** 80 * (0 * g + (i == j))",
    "2.0 ** -100 * g",
    "0 * g + (i + j == n - 1)",
];
/// These follow the finite matrices of every batch.
const FAILING: [&str; 2] = ["g / ((i < m - 1) | (j > 0))", "g + 0 * real(g) / (i + j)"];

/// A dense matrix, by rows.
#[derive(Clone)]
struct Matrix(Vec<Vec<Complex64>>);

impl Matrix {
    fn new(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Complex64) -> Self {
        Self((0..rows).map(|i| (0..columns).map(|j| entry(i, j)).collect()).collect())
    }

    /// One item of an array. A vector is a row.
    fn of(outcome: &Outcome, name: &str, item: usize) -> Self {
        let (array, shape) = (outcome.array(name), &outcome.array(name).ty().shape);
        let (rows, columns) = (if shape.len() == 3 { shape[1] } else { 1 }, shape[shape.len() - 1]);
        Self::new(rows, columns, |i, j| array.get((item * rows + i) * columns + j))
    }

    fn shape(&self) -> (usize, usize) {
        (self.0.len(), self.0[0].len())
    }

    fn adjoint(&self) -> Self {
        Self::new(self.shape().1, self.shape().0, |i, j| self.0[j][i].conj())
    }

    /// `self diag(weights) other`, over as many terms as there are weights.
    fn product(&self, weights: &[Complex64], other: &Self) -> Self {
        let entry = |i: usize, j: usize| (0..weights.len()).map(|k| self.0[i][k] * weights[k] * other.0[k][j]).sum();
        Self::new(self.shape().0, other.shape().1, entry)
    }

    /// Asserts a relative distance, in the Frobenius norm, of a few times what LAPACK reaches.
    fn assert_near(&self, expected: &Self, dtype: Dtype, context: &str) {
        let epsilon = if dtype.real() == Dtype::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let pairs = || self.0.iter().flatten().zip(expected.0.iter().flatten());
        let (distance, norm) =
            pairs().fold((0.0, 0.0), |(d, n): (f64, f64), (x, y)| (d.hypot((x - y).norm()), n.hypot(y.norm())));
        assert!(distance <= 40.0 * epsilon * norm, "{} epsilons: {context}", distance / norm / epsilon);
    }

    fn assert_orthonormal(&self, dtype: Dtype, context: &str) {
        let (rows, columns) = self.shape();
        let identity = Self::new(columns, columns, |i, j| f64::from(i == j).into());
        // In runs, or the rounding of this sum would be the larger error.
        let runs =
            self.0.chunks(32).map(|run| Self(run.to_vec())).map(|run| run.adjoint().product(&ones(run.0.len()), &run));
        let gram = runs.reduce(|a, b| Self::new(columns, columns, |i, j| a.0[i][j] + b.0[i][j])).unwrap();
        gram.assert_near(&identity, dtype, &format!("{rows} × {columns} is not orthonormal: {context}"));
    }
}

fn ones(length: usize) -> Vec<Complex64> {
    vec![Complex64::ONE; length]
}

/// A batch of `m × n` matrices.
#[derive(Clone, Copy, Debug)]
struct Case {
    machine: Machine,
    dtype: Dtype,
    m: usize,
    n: usize,
    matrices: &'static [&'static str],
    team: Option<TeamChoice>,
}

fn case(machine: Machine, dtype: Dtype, m: usize, n: usize) -> Case {
    Case { machine, dtype, m, n, matrices: &HARD, team: None }
}

impl Case {
    fn on(self, matrices: &'static [&'static str]) -> Self {
        Self { matrices, ..self }
    }

    /// Runs a step `f` on the batch `a`, and checks that the failing items fail, alone, in each of these fields.
    fn run(self, step: &str, fields: &[&str]) -> Outcome {
        let (matrices, finite) = ([self.matrices, &FAILING].concat().join(", "), self.matrices.len());
        let names: Vec<String> = fields.iter().map(|field| format!("f.{field}")).collect();
        let (rows, outputs) = (if self.m == self.n { "n" } else { "m" }, names.join(r#"", ""#));
        let text = format!(
            r#"Plan(
                sizes: {{ "m": 1, "n": 1 }},
                inputs: {{ "g": (shape: ["{rows}", "n"], default: Normal(seed: 1)) }},
                steps: {{
                    "i": Expr("arange({rows})[:, None]"),
                    "j": Expr("arange(n)"),
                    "a": Expr("stack(({matrices}), 0)"),
                    "f": {step},
                }},
                outputs: ["a", "f.info", "{outputs}"],
            )"#
        );
        let plan = plan(&text, self.dtype, &[("m", self.m), ("n", self.n)]);
        let outcome = self.machine.run(&plan, &Options { team: self.team, ..Options::default() });

        let infos: Vec<i32> = outcome.array("f.info").values().map(|x| x.re as i32).collect();
        assert_eq!(infos, [vec![0; finite], vec![info::NOT_FINITE; 2]].concat(), "{self:?}");
        for (name, item) in names.iter().flat_map(|name| [(name, finite), (name, finite + 1)]) {
            let in_range = |x: &Complex64| (0.0..self.n as f64).contains(&x.re);
            let is_right = |x: &Complex64| if name == "f.columns" { in_range(x) } else { x.is_nan() };
            assert!(Matrix::of(&outcome, name, item).0.iter().flatten().all(is_right), "{name}[{item}]: {self:?}");
        }
        outcome
    }

    /// Calls `check` for each finite item, with its matrix, its fields, and a description.
    fn each<const N: usize>(self, step: &str, fields: [&str; N], check: impl Fn(Matrix, [Matrix; N], &str)) {
        let outcome = self.run(step, &fields);
        for (item, matrix) in self.matrices.iter().enumerate() {
            let results = fields.map(|field| Matrix::of(&outcome, &format!("f.{field}"), item));
            let Self { machine, dtype, m, n, team, .. } = self;
            check(
                Matrix::of(&outcome, "a", item),
                results,
                &format!("{step} of {matrix}, {dtype}[{m}, {n}], {machine:?}, {team:?}"),
            );
        }
    }

    fn svd(self, full: bool) {
        self.each(&format!(r#"Gesvd(a: "a", full: {full})"#), ["u", "s", "vh"], |a, [u, s, vh], context| {
            assert!(s.0[0].is_sorted_by(|x, y| x.re >= y.re && y.re >= 0.0), "{context}");
            u.product(&s.0[0], &vh).assert_near(&a, self.dtype, context);
            u.assert_orthonormal(self.dtype, context);
            vh.adjoint().assert_orthonormal(self.dtype, context);
        });
    }

    fn eigh(self) {
        self.each(r#"Eigh(a: "a", uplo: Lower)"#, ["values", "vectors"], |a, [values, vectors], context| {
            let mirrored = |i: usize, j: usize| if i > j { a.0[i][j] } else { a.0[j][i].conj() };
            let hermitian =
                Matrix::new(self.n, self.n, |i, j| if i == j { a.0[i][i].re.into() } else { mirrored(i, j) });
            assert!(values.0[0].is_sorted_by(|x, y| x.re <= y.re), "{context}");
            vectors.product(&values.0[0], &vectors.adjoint()).assert_near(&hermitian, self.dtype, context);
            vectors.assert_orthonormal(self.dtype, context);
        });
    }

    fn qr(self) {
        let check = |a: &Matrix, q: &Matrix, r: &Matrix, context: &str| {
            assert!(
                r.0.iter().enumerate().all(|(i, row)| row[..i].iter().all(|x| x.norm() == 0.0) && row[i].im == 0.0),
                "{context}"
            );
            q.product(&ones(r.0.len()), r).assert_near(a, self.dtype, context);
            q.assert_orthonormal(self.dtype, context);
        };
        self.each(r#"Qr(a: "a")"#, ["q", "r"], |a, [q, r], context| check(&a, &q, &r, context));
        self.each(r#"Qr(a: "a", pivoting: true)"#, ["q", "r", "columns"], |a, [q, r, columns], context| {
            let mut order: Vec<usize> = columns.0[0].iter().map(|x| x.re as usize).collect();
            check(&Matrix::new(self.m, self.n, |i, j| a.0[i][order[j]]), &q, &r, context);
            let diagonal: Vec<f64> = (0..r.0.len()).map(|k| r.0[k][k].norm()).collect();
            assert!(diagonal.is_sorted_by(|x, y| x * 1.001 + 1e-6 * diagonal[0] >= *y), "{context}");
            order.sort_unstable();
            assert!(order.into_iter().eq(0..self.n), "{context}");
        });
    }
}

fn svd_on_chip(machine: Machine) {
    use Dtype::*;
    for (dtype, m, n, full) in
        [(F32, 3, 3, false), (Cf64, 1, 1, false), (Cf32, 60, 2, false), (Cf64, 6, 21, true), (F64, 17, 17, false)]
    {
        case(machine, dtype, m, n).svd(full);
    }
}

fn eigh_on_chip(machine: Machine) {
    for (dtype, n) in [(Dtype::Cf32, 1), (Dtype::F64, 4), (Dtype::Cf64, 7), (Dtype::F32, 18)] {
        case(machine, dtype, n, n).eigh();
    }
}

fn qr_on_chip(machine: Machine) {
    for (dtype, m, n) in [(Dtype::F32, 6, 6), (Dtype::F64, 5, 9), (Dtype::Cf32, 1, 2), (Dtype::Cf64, 70, 13)] {
        case(machine, dtype, m, n).qr();
    }
}

fn qr_on_every_team(machine: Machine) {
    for (rows, columns) in [(1, 1), (1, 8), (8, 1), (32, 2), (2, 32)] {
        Case { team: Some(TeamChoice { rows, columns, panels: false }), ..case(machine, Dtype::F32, 7, 5) }.qr();
    }
}

/// Too long for a block to hold, so that each is cut into slices.
fn long_columns(machine: Machine) {
    case(machine, Dtype::Cf64, 4200, 3).on(&[GAUSSIAN, "g * (j == 1)"]).qr();
}

/// It goes through QR, and the square factor is on chip in the first case and not in the second.
fn tall_svd(machine: Machine) {
    case(machine, Dtype::Cf64, 4200, 3).on(&[GAUSSIAN, "g * (j == 1)"]).svd(false);
    case(machine, Dtype::F32, 70, 90).on(&[GAUSSIAN, "g * (i % 2)", "0 * g"]).svd(true);
}

/// The first is too tall for a strip to fit in shared memory.
fn qr_by_squads(machine: Machine) {
    case(machine, Dtype::Cf64, 810, 20).on(&[GAUSSIAN]).qr();
    case(machine, Dtype::Cf64, 9, 1500).on(&["g * (i % 2)"]).qr();
}

/// A bidiagonal matrix with a zero diagonal has several poles at 0.
fn svd_by_squads(machine: Machine) {
    case(machine, Dtype::F64, 49, 49).on(&[GAUSSIAN, ONES, "0 * g + (j == i + 1) * (i % 3)"]).svd(false);
}

fn eigh_by_squads(machine: Machine) {
    case(machine, Dtype::Cf32, 35, 35).eigh();
}

/// Wilkinson's matrices, barely joined; a cluster within rounding error; and halves with the same eigenvalues.
const CLOSE: [&str; 3] = [
    "0 * g + (i == j) * abs(i % 21 - 10) + (i == j + 1) * where(i % 21 == 0, 1e-9, 1)",
    "(i == j) + 1e-16 * g",
    "0 * g + 2 * (i == j) - 1 * (i == j + 1)",
];

fn close_eigenvalues(machine: Machine) {
    case(machine, Dtype::F64, 64, 64).on(&CLOSE).eigh();
}

/// Two blocks share the matrix, and each has more rows than its shared memory holds.
fn rows_that_spill(machine: Machine) {
    case(machine, Dtype::Cf64, 170, 170).on(&["g * (i % 8 == j % 8)"]).eigh();
}

fn hard_svd_by_squads(machine: Machine) {
    side_by_side(FLOATS, |dtype| case(machine, dtype, 180, 171).svd(true));
}

fn hard_eigh_by_squads(machine: Machine) {
    side_by_side(FLOATS, |dtype| {
        case(machine, dtype, 50, 50).eigh();
        case(machine, dtype, 170, 170).eigh();
        case(machine, dtype, 257, 257).on(&CLOSE).eigh();
    });
}

fn hard_qr_by_squads(machine: Machine) {
    side_by_side(FLOATS, |dtype| case(machine, dtype, 700, 94).qr());
}

/// The null space of a matrix of ones is one large cluster.
fn large_cluster(machine: Machine) {
    case(machine, Dtype::F32, 600, 600).on(&[ONES]).svd(false);
}

fn some_results_alone(machine: Machine) {
    let steps = [
        (r#"Gesvd(a: "a")"#, "s"),
        (r#"Eigh(a: "a.H", uplo: Upper)"#, "values"),
        (r#"Qr(a: "a", pivoting: true)"#, "r"),
    ];
    let by_squads = steps.into_iter().zip([(33, 33), (33, 33), (4200, 3)]);
    for ((step, field), (m, n)) in steps.into_iter().zip([(9, 6), (6, 6), (9, 6)]).chain(by_squads) {
        let case = case(machine, Dtype::Cf64, m, n).on(&[GAUSSIAN]);
        let expected = Case { machine: Machine::Cpu, ..case }.run(step, &[field]);
        let [found, expected] =
            [case.run(step, &[field]), expected].map(|outcome| Matrix::of(&outcome, &format!("f.{field}"), 0));
        found.assert_near(&expected, Dtype::Cf64, step);
    }
}

fn real_parts(outcome: &Outcome, name: &str) -> Vec<f64> {
    outcome.array(name).values().map(|x| x.re).collect()
}

fn on_values(machine: Machine, shape: [usize; 2], values: &str, steps: &str, outputs: &str) -> Outcome {
    let text = format!(
        r#"Plan(inputs: {{ "a": (shape: {shape:?}, default: Value("{values}")) }}, steps: {{ {steps} }}, outputs: [{outputs}])"#
    );
    machine.run(&plan(&text, Dtype::F64, &[]), &Options::default())
}

fn qr_has_lapacks_signs_and_order(machine: Machine) {
    // The first swap sends column 0 to the end, so of the two left with norm 1, column 1 comes first.
    let steps = r#""f": Qr(a: "a", pivoting: true)"#;
    let outcome =
        on_values(machine, [4, 3], "[[0, 0, 3], [0, 0, 4], [1, 0, 0], [0, 1, 0]]", steps, r#""f.r", "f.columns""#);
    assert_eq!(real_parts(&outcome, "f.columns"), [2.0, 1.0, 0.0]);
    assert_eq!(real_parts(&outcome, "f.r"), [-5.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 1.0]);
}

fn diagonal_matrices_are_exact(machine: Machine) {
    let steps = r#""d": Gesvd(a: "a"), "e": Eigh(a: "a", uplo: Lower)"#;
    let outcome =
        on_values(machine, [5, 5], "diag([2, 0, -3, 2.0 ** -100, 2])", steps, r#""d.s", "e.values", "e.vectors""#);
    let tiny = 0.5_f64.powi(100);
    assert_eq!(real_parts(&outcome, "d.s"), [3.0, 2.0, 2.0, tiny, 0.0]);
    assert_eq!(real_parts(&outcome, "e.values"), [-3.0, 0.0, tiny, 2.0, 2.0]);
    let vectors = [3, 1, 0, 2, 4].map(|one| [0, 1, 2, 3, 4].map(|k| f64::from(k == one)));
    assert_eq!(real_parts(&outcome, "e.vectors"), vectors.concat());
}

/// Items share a warp, and the one that takes the most sweeps keeps it going.
fn neighbours_change_no_bit(machine: Machine) {
    let fields = ["u", "s", "vh"];
    let batches: [&[&str]; 2] = [&[GAUSSIAN, "0 * g"], &[GAUSSIAN, ONES]];
    let team = Some(TeamChoice { rows: 1, columns: 4, panels: false });
    let outcomes = batches
        .map(|batch| Case { team, ..case(machine, Dtype::F64, 7, 7).on(batch) }.run(r#"Gesvd(a: "a")"#, &fields));
    for name in fields.map(|field| format!("f.{field}")) {
        assert!(Matrix::of(&outcomes[0], &name, 0).0 == Matrix::of(&outcomes[1], &name, 0).0, "{name}");
    }
}
