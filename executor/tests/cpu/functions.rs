//! Functions of scalars, at the values where rules differ. What is wanted is what NumPy gives.

use executor::Complex64;
use planner::Dtype::{self, *};
use planner::Function::{self, *};
use planner::schedule::{Formula, Term};
use planner::{Action, Scalar};

use crate::harness::{Builder, stage};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn evaluate(function: Function, dtype: Dtype, operands: &[Complex64], result: Dtype) -> Complex64 {
    let mut terms: Vec<_> = operands.iter().map(|z| (dtype, Term::Constant(Scalar::new(z.re, z.im)))).collect();
    if function == Where {
        terms[0].0 = Bool;
    }
    terms.push((result, Term::Apply(function, (0..operands.len()).collect())));
    let mut builder = Builder::default();
    let output = builder.output(result, &[]);
    builder.launch(&[], vec![], vec![stage(Action::Copy, vec![Formula { shape: vec![], terms }], [output])]);
    builder.result(output).values[0]
}

#[test]
fn real_and_integer_functions() {
    let (least, greatest) = (f64::from(i32::MIN), f64::from(i32::MAX));
    let cases: &[(Function, Dtype, &[f64], f64)] = &[
        (Add, I32, &[greatest, 1.0], least),
        (Add, F16, &[2048.0, 1.0], 2048.0),
        (Add, Bool, &[1.0, 1.0], 1.0),
        (Subtract, F32, &[1.0, 4.0], -3.0),
        (Multiply, I64, &[65536.0, 65536.0], 4294967296.0),
        (Divide, F64, &[-1.0, 0.0], -INF),
        (Negative, F64, &[0.0], -0.0),
        (Abs, I32, &[least], least),
        (Sqrt, F32, &[-1.0], NAN),
        (Exp, F64, &[1.0], std::f64::consts::E),
        (Log, F16, &[0.0], -INF),
        (Sin, F64, &[std::f64::consts::FRAC_PI_2], 1.0),
        (Cos, F32, &[0.0], 1.0),
        (Angle, F64, &[-2.0], std::f64::consts::PI),
        (Imag, F32, &[NAN], 0.0),
        (IsFinite, F16, &[70000.0], 0.0),
        (Not, I32, &[5.0], -6.0),
        (Not, Bool, &[1.0], 0.0),
        (And, I32, &[6.0, -3.0], 4.0),
        (Or, Bool, &[0.0, 1.0], 1.0),
        (Power, I32, &[-3.0, 5.0], -243.0),
        (Power, I32, &[2.0, -1.0], 0.0),
        (Power, I32, &[-1.0, -3.0], -1.0),
        (Power, F64, &[NAN, 0.0], 1.0),
        (Power, F32, &[4.0, -0.5], 0.5),
        (FloorDivide, I32, &[-7.0, 2.0], -4.0),
        (FloorDivide, I32, &[least, -1.0], least),
        (FloorDivide, I32, &[7.0, 0.0], 0.0),
        (FloorDivide, F64, &[1.0, 0.1], 9.0),
        (FloorDivide, F64, &[-1.0, INF], -1.0),
        (Remainder, I32, &[7.0, -2.0], -1.0),
        (Remainder, I32, &[7.0, 0.0], 0.0),
        (Remainder, F64, &[-7.5, 2.0], 0.5),
        (Remainder, F32, &[4.0, -2.0], -0.0),
        (Less, F64, &[NAN, 1.0], 0.0),
        (LessEqual, I32, &[1.0, 1.0], 1.0),
        (Equal, F16, &[0.0, -0.0], 1.0),
        (NotEqual, F32, &[NAN, NAN], 1.0),
        (Minimum, F64, &[1.0, NAN], NAN),
        (Maximum, F32, &[NAN, 1.0], NAN),
        (Maximum, I32, &[-1.0, -2.0], -1.0),
        (Where, F64, &[0.0, NAN, 2.0], 2.0),
    ];
    for &(function, dtype, operands, want) in cases {
        let operands: Vec<_> = operands.iter().map(Complex64::from).collect();
        let got = evaluate(function, dtype, &operands, function.result(dtype)).re;
        assert!(
            got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
            "{function:?} of {operands:?} is {got}"
        );
    }
}

#[test]
fn complex_functions() {
    let z = Complex64::new;
    let cases: &[(Function, Dtype, &[Complex64], Complex64)] = &[
        (Divide, Cf64, &[z(1e308, 1e308), z(1e308, 1e308)], z(1.0, 0.0)),
        (Divide, Cf64, &[z(0.0, 4e-300), z(1e-300, -1e-300)], z(-2.0, 2.0)),
        (Divide, Cf32, &[z(1.0, -1.0), z(0.0, 0.0)], z(INF, -INF)),
        (Divide, Cf32, &[z(1.0, 2.0), z(0.0, INF)], z(0.0, 0.0)),
        (Multiply, Cf32, &[z(1.0, 2.0), z(3.0, 4.0)], z(-5.0, 10.0)),
        (Sqrt, Cf64, &[z(-4.0, -0.0)], z(0.0, -2.0)),
        (Sqrt, Cf64, &[z(-4.0, 4e-200)], z(1e-200, 2.0)),
        (Abs, Cf64, &[z(3.0, 4.0) * 2_f64.powi(900)], z(5.0, 0.0) * 2_f64.powi(900)),
        (Power, Cf64, &[z(0.0, 1.0), z(2.0, 0.0)], z(-1.0, 0.0)),
        (Power, Cf64, &[z(0.0, 0.0), z(0.5, 0.0)], z(0.0, 0.0)),
        (Log, Cf64, &[z(-1.0, 0.0)], z(0.0, std::f64::consts::PI)),
        (Exp, Cf64, &[z(-INF, 0.0)], z(0.0, 0.0)),
        (Conj, Cf32, &[z(1.0, 2.0)], z(1.0, -2.0)),
        (Complex, F16, &[z(1.0, 0.0), z(2.0, 0.0)], z(1.0, 2.0)),
    ];
    for &(function, dtype, operands, want) in cases {
        assert_eq!(evaluate(function, dtype, operands, function.result(dtype)), want, "{function:?} of {operands:?}");
    }
}

#[test]
fn casts() {
    let cases = [
        (F64, -2.7, I32, -2.0),
        (F32, 1e20, I32, i32::MAX.into()),
        (F64, NAN, I64, 0.0),
        (F64, NAN, Bool, 1.0),
        (I64, 4294967297.0, I32, 1.0),
        (I32, 256.0, Bool, 1.0),
        (I32, 2049.0, F16, 2048.0),
    ];
    for (from, value, to, want) in cases {
        assert_eq!(evaluate(Cast, from, &[value.into()], to).re, want, "{from} {value} to {to}");
    }
    assert_eq!([F32, Bool].map(|to| evaluate(Cast, Cf64, &[Complex64::I], to).re), [0.0, 1.0]);
}
