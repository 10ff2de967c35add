//! The shapes, dtypes, sizes and layouts that plans come out with.

use super::{check, check_with, outputs, plan};
use crate::{BufferId, Declared, Dtype, Plan, Settings};

#[test]
fn expressions_have_numpys_types() {
    for (expression, expected) in [
        ("2 * n", "i32[]"),
        ("n / 2", "f64[]"),
        ("2 ** -1 + 1j", "cf64[]"),
        ("s * 0.5 + n", "f32[4, 4]"),
        ("s * [1, 2.5, pi, n]", "f32[4, 4]"),
        ("s * 1j", "cf32[4, 4]"),
        ("s + a", "f64[3, 4, 4]"),
        ("c * x[0]", "cf64[4, 4]"),
        ("h * i + m", "f16[4, 4]"),
        ("h + c", "cf32[4, 4]"),
        ("i / 2", "f64[4]"),
        ("i // 2 % 3 ** 2", "i32[4]"),
        ("m + m", "bool[4]"),
        ("m + 1", "i32[4]"),
        ("abs(c) > 1", "bool[4, 4]"),
        ("angle(c) + imag(s)", "f32[4, 4]"),
        ("where(m, 1, s)", "f32[4, 4]"),
        ("cast(a, complex)", "cf64[3, 4, 4]"),
        ("sum(m)", "i32[]"),
        ("sum(h, axis=0)", "f16[4]"),
        ("max(tall, (0, -1))", "f64[7]"),
        ("any(a, -1)", "bool[3, 4]"),
        ("tall.T", "f64[3, 4, 7]"),
        ("tall[-1, 1::2, None, ::-3]", "f64[3, 1, 2]"),
        ("tall[..., 5:2, r]", "f64[3, 0]"),
        ("tall[:, -100:100]", "f64[3, 7, 4]"),
        ("s.at[r, ::2].set(1)", "f32[4, 4]"),
        ("[[1, x[:, 0]], [0, 1], [r, 2]]", "f64[3, 3, 2]"),
        ("tall @ c", "cf64[3, 7, 4]"),
        ("eye(n) @ eye(n, 2)", "i32[4, 2]"),
        ("matvec(tall, i)", "f64[3, 7]"),
        ("vecdot(x[:, None], s)", "f64[3, 4]"),
        ("trace(h)", "f16[]"),
        ("diag(diagonal(tall))", "f64[3, 4, 4]"),
        ("reshape(tall, (-1, 2))", "f64[42, 2]"),
        ("concatenate((a, a[:, :0], tall), 1)", "f64[3, 11, 4]"),
        ("stack((s, h, c), -1)", "cf32[4, 4, 3]"),
        ("take_along_axis(x, i[None, :2], 1)", "f64[3, 2]"),
        ("arange(-2, n)", "i32[6]"),
        ("y[:] + 1", "f64[4]"),
    ] {
        let model = check(&plan(&format!(r#"steps: {{"e": Expr("{expression}")}}, outputs: ["e"]"#)));
        assert_eq!(outputs(&model.unwrap_or_else(|error| panic!("{expression}: {error}"))), expected, "{expression}");
    }
}

#[test]
fn operations_have_lapacks_types() {
    let factors = r#""lu": Getrf(a: "s"), "l": Potrf(a: "c", uplo: Upper), "empty": Getrf(a: "none")"#;
    for (operation, fields, expected) in [
        (r#"Getrf(a: "tall")"#, ".factors .pivots .info", "f64[3, 7, 4] i32[3, 4] i32[3]"),
        (r#"Getrf(a: "eye(n)")"#, ".factors", "f64[4, 4]"),
        (r#"Lu(factors: "a", pivots: "i")"#, ".pivots .info", "i32[3, 4] i32[3]"),
        (r#"Getri(lu: "lu")"#, " .info", "f32[4, 4] i32[]"),
        (r#"Getri(lu: "empty")"#, " .info", "f64[3, 0, 0] i32[3]"),
        (r#"Getrs(lu: "lu", b: "x", rhs: Vector, op: Adjoint)"#, " .info", "f64[3, 4] i32[3]"),
        (r#"Getrs(lu: "lu", b: "tall.T[..., :0]")"#, "", "f64[3, 4, 0]"),
        (r#"Logdet(factor: "lu")"#, " .log_abs .sign", "cf64[] f64[] f64[]"),
        (r#"Logdet(factor: "l")"#, " .sign", "f64[] cf64[]"),
        (r#"Logdet(factor: "empty")"#, "", "cf64[3]"),
        (r#"Potrs(factor: "l", b: "s")"#, "", "cf32[4, 4]"),
        (r#"Potri(factor: "a", uplo: Upper)"#, "", "f64[3, 4, 4]"),
        (r#"Trsm(a: "l", b: "tall", side: Right)"#, "", "cf64[3, 7, 4]"),
        (r#"Trtri(a: "a", uplo: Lower, block: 3)"#, " .info", "f64[3, 2, 3, 3] i32[3]"),
        (r#"Gesvd(a: "tall")"#, ".u .s .vh", "f64[3, 7, 4] f64[3, 4] f64[3, 4, 4]"),
        (r#"Gesvd(a: "tall.T * 1j", full: true)"#, ".u .s .vh", "cf64[3, 4, 4] f64[3, 4] cf64[3, 7, 7]"),
        (r#"Gesvd(a: "tall[..., :0]", full: true)"#, ".u .s", "f64[3, 7, 7] f64[3, 0]"),
        (r#"Qr(a: "tall.T", pivoting: true)"#, ".q .r .columns", "f64[3, 4, 4] f64[3, 4, 7] i32[3, 7]"),
        (r#"Eigh(a: "c")"#, ".values .vectors", "f32[4] cf32[4, 4]"),
        (r#"Permute(a: "tall", axes: [1, -1, 0])"#, "", "f64[7, 4, 3]"),
        (r#"Einsum(spec: "bki, ij, bj -> kb", of: ["tall", "s", "x"])"#, "", "f64[7, 3]"),
        (r#"Einsum(spec: "...ja,...ii", of: ["tall", "h"])"#, "", "f64[3, 4, 7]"),
    ] {
        let fields: Vec<String> = fields.split(' ').map(|field| format!("e{field}")).collect();
        let model = check(&plan(&format!(r#"steps: {{{factors}, "e": {operation}}}, outputs: {fields:?}"#)));
        assert_eq!(outputs(&model.unwrap_or_else(|error| panic!("{operation}: {error}"))), expected, "{operation}");
    }
}

const SIZED: &str = r#"Plan(
    dtype: f32,
    sizes: { "half": "-(-n // 2)", "n": 5, "rest": "(2 - n) % 4 + 2 ** 3 ** 0" },
    inputs: { "a": (shape: ["n", "half", "rest * 1"], default: File("a.npy")) },
    steps: { "b": Expr("a * 1j"), "c": Expr("cast(a, f16)"), "d": Expr("1 / n") },
    outputs: ["b", "c", "d"],
)"#;

#[test]
fn settings_override_sizes_and_dtypes() {
    assert_eq!(outputs(&check(SIZED).unwrap()), "cf32[5, 3, 3] f16[5, 3, 3] f32[]");
    let settings = Settings { sizes: [("n".into(), 8)].into(), dtype: Some(Dtype::Cf64), ..Settings::default() };
    assert_eq!(outputs(&check_with(SIZED, &settings).unwrap()), "cf64[8, 4, 4] f16[8, 4, 4] f64[]");
    let double = Settings { double: true, ..Settings::default() };
    assert_eq!(outputs(&check_with(SIZED, &double).unwrap()), "cf64[5, 3, 3] f64[5, 3, 3] f64[]");
    let misspelt = Settings { sizes: [("hlaf".into(), 8)].into(), ..Settings::default() };
    let error = check_with(SIZED, &misspelt).unwrap_err();
    assert_eq!(error.to_string(), "the plan has no size named `hlaf`; did you mean `half`?");
}

#[test]
fn inputs_say_which_axes_set_sizes() {
    let axes = vec![Some("n".into()), Some("half".into()), None];
    assert_eq!(Plan::parse(SIZED).unwrap().inputs(), [Declared { name: "a".into(), axes, file: Some("a.npy".into()) }]);
}

#[test]
fn plans_are_read_as_editors_save_them() {
    for text in [
        format!("\u{feff}{}", SIZED.replace('\n', "\r\n")),
        SIZED.replace("Plan(", "/* größe */ ("),
        format!("#![enable(implicit_some)]\n{}", SIZED.replace("dtype: f32", "dtype: Some( f32 /* single */ )")),
        SIZED.replace(r#""a * 1j""#, r##"r#"a * 1j"#"##).replace("1 / n", r"1 \u{2f}\n n"),
    ] {
        assert_eq!(outputs(&check(&text).unwrap()), "cf32[5, 3, 3] f16[5, 3, 3] f32[]");
    }
}

#[test]
fn layouts_become_strides() {
    for (name, layout, strides, table_axes) in [
        ("tall", "order: ColumnMajor", &[28, 1, 7][..], 0),
        ("tall", r#"order: ColumnMajor, ld: "7 + 2""#, &[36, 1, 9], 0),
        ("tall", "ld: 5, item_stride: 100, pointers: true", &[100, 5, 1], 1),
        ("x", "item_stride: 0", &[0, 1], 0),
        ("x", r#"strides: ["2 * n", -2], pointers: true"#, &[8, -2], 1),
    ] {
        let text = plan(&format!(r#"steps: {{"e": Expr("a")}}, outputs: ["e"], layouts: {{"{name}": ({layout})}}"#));
        let model = check(&text).unwrap();
        let found = &model.buffers.iter().find(|buffer| buffer.name == name).unwrap().layout;
        assert_eq!((&found.strides[..], found.table_axes), (strides, table_axes), "{layout}");
    }
}

#[test]
fn an_output_in_place_takes_the_layout_of_its_input() {
    let text = plan(r#"steps: {"e": Expr("-a")}, outputs: ["e"], layouts: {"e": (overwrites: "a"), "a": (ld: 6)}"#);
    let model = check(&text).unwrap();
    let output = model.entries[0].signature.outputs[0];
    assert_eq!(model.overwrites, [(output, BufferId(0))]);
    assert_eq!(model.buffers[output.0].layout.strides, [24, 6, 1]);
}
