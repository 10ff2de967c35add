//! Elementwise functions, views, reductions and layouts in generated kernels.

use planner::{Dtype, Options};
use tests::{Machine, example, on_machines, plan};

on_machines! {
    functions: emulated = Emulator;
    views_and_reductions: emulated = Emulator, busy = BusyEmulator, cpu = Cpu;
    transpositions: emulated = Emulator;
    layouts: emulated = Emulator, cpu = Cpu;
}

/// A plan with an output for each expression.
fn with_expressions(inputs: &str, expressions: &[&str]) -> String {
    let steps: String =
        expressions.iter().enumerate().map(|(at, text)| format!(r#""e{at}": Expr("{text}"), "#)).collect();
    let outputs: String = (0..expressions.len()).map(|at| format!(r#""e{at}", "#)).collect();
    format!("Plan(inputs: {{ {inputs} }}, steps: {{ {steps} }}, outputs: [{outputs}])")
}

fn functions(machine: Machine) {
    let inputs = r#""x": (shape: [50], default: Normal(seed: 1)), "y": (shape: [50], default: Normal(seed: 2)),
                    "i": (shape: [50], dtype: i32, default: Value("arange(50) - 25"))"#;
    let any = "[-x, sqrt(x), exp(x), log(x), sin(x), cos(x), conj(x), x + y, x - y, x * y, x / y, abs(x) ** y, abs(x), imag(x), angle(x)]";
    let real = "[x // y, x % y, minimum(x, y), maximum(sqrt(x), y), where((x < y) & ~(x >= 1) | (x == y), x, 0)]";
    let integers = "[i // 4, i % -4, i // (i % 3), i % (i % 3), i ** (i % 5), abs(i), ~i & 13 | 64, cast(1e9 * real(x), i32), isfinite(log(real(x)))]";
    for (dtype, expressions) in [(Dtype::F64, &[any, real, integers][..]), (Dtype::F16, &[real]), (Dtype::Cf32, &[any])]
    {
        machine.check(
            &plan(&with_expressions(inputs, expressions), dtype, &[]),
            &Options::default(),
            8.0,
            dtype.name(),
        );
    }
}

fn views_and_reductions(machine: Machine) {
    let inputs = r#""a": (shape: [3, 6, 6], default: Normal(seed: 1)), "long": (shape: [1500, 7], default: Normal(seed: 2)),
                    "r": (shape: [], dtype: i32, default: Value(2))"#;
    let expressions = [
        "a[:, r, ::-1] + a[-1, 1:4, r - 1][:, None]",
        "reshape(a.T, (4, 27))",
        "concatenate((tril(a), a[:, :, :2]), -1).at[:, r].set(0)",
        "take_along_axis(a, (arange(6)[None, None] + r) % 6, -1)",
        "a / sum(abs(a), (1, 2))[:, None, None] + max(a, 0) + trace(a)[1]",
        "sum(long, 0)",
        "min(long, 1)",
        "sum(long * long) + any(long > 3) + sum(long > 0)",
        "sum(a[:, :0], 1)",
    ];
    machine.check(&plan(&with_expressions(inputs, &expressions), Dtype::F32, &[]), &Options::default(), 30.0, "views");
}

fn transpositions(machine: Machine) {
    let cases: [(&[usize], &[usize], Dtype); 4] = [
        (&[2, 31, 5, 31], &[0, 3, 2, 1], Dtype::F32),
        (&[130, 1, 70, 3], &[2, 1, 0, 3], Dtype::F16),
        (&[2; 12], &[11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0], Dtype::Cf64),
        (&[4099, 2], &[1, 0], Dtype::F64),
    ];
    for (shape, axes, dtype) in cases {
        let text = format!(
            r#"Plan(inputs: {{ "a": (shape: {shape:?}, default: Normal(seed: 1)) }}, steps: {{ "p": Permute(a: "a", axes: {axes:?}) }}, outputs: ["p"])"#
        );
        machine.check(&plan(&text, dtype, &[]), &Options::default(), 0.0, &text);
    }
}

fn layouts(machine: Machine) {
    let layouts = r#"layouts: {
        "a": (order: ColumnMajor, ld: "n + 3", pointers: true),
        "inverse": (strides: ["-n * n", 1, "-n"]),
    }, outputs:"#;
    let [plain, strided] = [example("invdet"), example("invdet").replace("outputs:", layouts)]
        .map(|text| machine.run(&plan(&text, Dtype::F64, &[("n", 6), ("batch", 9)]), &Options::default()));
    strided.assert_close(&plain, 0.0, "layouts");
}
