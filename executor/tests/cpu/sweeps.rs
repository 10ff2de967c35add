//! Copies, reductions, tiles, reports, loops and memory.

use executor::backend::Status;
use executor::{Complex64, Error};
use planner::schedule::{Formula, Part, Place, Stage, Term};
use planner::{Action, Affine, Dtype, Fold, Function, Home, Layout, StepId, Type, count};

use crate::harness::{Array, Builder, perform, stage};

fn counting(dtype: Dtype, shape: &[usize]) -> Array {
    Array::new(dtype, shape, (0..count(shape)).map(|at| (at % 2039) as f64))
}

fn unravel(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (position, length) in index.iter_mut().zip(shape).rev() {
        (flat, *position) = (flat / length, flat % length);
    }
    index
}

/// `transpose(a, axes)`, as a load and as an array.
fn transposed(builder: &mut Builder, a: &Array, axes: &[usize]) -> (Formula, Array) {
    let shape: Vec<_> = axes.iter().map(|&axis| a.ty.shape[axis]).collect();
    let index = (0..axes.len()).map(|axis| Affine::axis(axes.iter().position(|&from| from == axis).unwrap())).collect();
    let strides = Layout::row_major(&a.ty.shape).strides;
    let source =
        |flat| unravel(flat, &shape).iter().zip(axes).map(|(at, &axis)| at * strides[axis] as usize).sum::<usize>();
    let array = Array::new(a.ty.dtype, &shape, (0..count(&shape)).map(|flat| a.values[source(flat)]));
    (Formula { shape, terms: vec![(a.ty.dtype, Term::Load(builder.input(a), index))] }, array)
}

#[test]
fn permutations() {
    let cases: [(Dtype, &[usize], &[usize]); 6] = [
        (Dtype::F16, &[2, 3, 5], &[1, 2, 0]),
        (Dtype::Cf64, &[7, 3, 4, 5, 6], &[0, 3, 4, 2, 1]),
        (Dtype::F32, &[1, 70, 1, 33], &[3, 2, 1, 0]),
        (Dtype::F64, &[2; 12], &[11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]),
        (Dtype::I32, &[100_003, 2], &[1, 0]),
        (Dtype::F64, &[3, 0, 2], &[2, 1, 0]),
    ];
    for (dtype, shape, axes) in cases {
        let mut builder = Builder::default();
        let (load, want) = transposed(&mut builder, &counting(dtype, shape), axes);
        let output = builder.output(dtype, &want.ty.shape);
        builder.launch(&[], vec![], vec![stage(Action::Copy, vec![load], [output])]);
        assert_eq!(builder.result(output).values, want.values, "{shape:?}");
    }
}

#[test]
fn negative_and_column_major_strides() {
    let mut builder = Builder::default();
    let (input, output) = (builder.input(&counting(Dtype::F64, &[2, 3])), builder.output(Dtype::F64, &[2, 3]));
    builder.buffers[0].layout.strides = vec![3, -1];
    builder.buffers[1].layout = Layout::column_major(&[2, 3]);
    builder.launch(&[2, 3], vec![], vec![stage(Action::Copy, vec![builder.load(input, 2)], [output])]);
    assert_eq!(builder.result(output).reals(), [2.0, 5.0, 1.0, 4.0, 0.0, 3.0]);
}

#[test]
fn sums_along_any_axes() {
    let cases: [(&[usize], &[usize], usize); 6] = [
        (&[5, 3], &[0, 1], 1),
        (&[3, 100_001], &[0, 1], 1),
        (&[777, 301], &[1, 0], 1),
        (&[70_001, 3], &[1, 0], 1),
        (&[9, 50, 7, 11], &[1, 3, 0, 2], 2),
        (&[4, 0], &[0, 1], 1),
    ];
    for (shape, order, axes) in cases {
        let mut builder = Builder::default();
        let (load, a) = transposed(&mut builder, &counting(Dtype::I32, shape), order);
        let (kept, folded) = a.ty.shape.split_at(shape.len() - axes);
        let output = builder.output(Dtype::I32, kept);
        builder.launch(&[], vec![], vec![stage(Action::Reduce { fold: Fold::Sum, axes }, vec![load], [output])]);
        let sum = |at: usize| a.values[at * count(folded)..][..count(folded)].iter().sum::<Complex64>();
        assert_eq!(builder.result(output).values, (0..count(kept)).map(sum).collect::<Vec<_>>(), "{shape:?}");
    }
}

#[test]
fn sums_are_pairwise() {
    let tenths = Array::new(Dtype::F32, &[1_000_003], vec![0.1; 1_000_003]);
    let [sum] = perform(Action::Reduce { fold: Fold::Sum, axes: 1 }, &[&tenths]);
    assert!((sum.values[0].re / 100_000.3 - 1.0).abs() < 3e-7, "{sum:?}");
}

#[test]
fn extremes_pass_nan_on_and_start_from_the_limits() {
    let fold = |fold, a: &Array| perform::<1>(Action::Reduce { fold, axes: 1 }, &[a])[0].reals();
    let a = Array::new(Dtype::F16, &[2, 3], [-3.0, -1.0, -2.0, 1.0, f64::NAN, 2.0]);
    assert_eq!(format!("{:?}", [fold(Fold::Max, &a), fold(Fold::Min, &a)]), "[[-1.0, NaN], [-3.0, NaN]]");
    for (dtype, least, greatest) in [
        (Dtype::Bool, 0.0, 1.0),
        (Dtype::I32, i32::MIN.into(), i32::MAX.into()),
        (Dtype::F32, f64::NEG_INFINITY, f64::INFINITY),
    ] {
        let empty = counting(dtype, &[0]);
        assert_eq!([fold(Fold::Max, &empty), fold(Fold::Min, &empty)], [[least], [greatest]]);
    }
}

#[test]
fn run_time_indices_gather_and_scatter() {
    let mut builder = Builder::default();
    let source = builder.input(&counting(Dtype::F64, &[2, 3]));
    let start = builder.input(&Array::new(Dtype::I32, &[], [7.0]));
    let output = builder.output(Dtype::F64, &[2, 8]);
    // output[i, clamp(start) + j] = source.T.flat[j] + 10 i
    let terms = vec![
        (Dtype::I32, Term::Load(start, vec![])),
        (Dtype::I64, Term::Clamp { index: Affine::dynamic(0), length: 3 }),
        (Dtype::I32, Term::Digit { index: Affine::axis(1), divisor: 1, length: 2 }),
        (Dtype::I64, Term::Digit { index: Affine::axis(1), divisor: 2, length: 3 }),
        (Dtype::F64, Term::Load(source, vec![Affine::dynamic(2), Affine::dynamic(3)])),
        (Dtype::I32, Term::Index(Affine::default().plus(10, &Affine::axis(0)))),
        (Dtype::F64, Term::Apply(Function::Cast, vec![5])),
        (Dtype::F64, Term::Apply(Function::Add, vec![4, 6])),
    ];
    let copy = stage(Action::Copy, vec![Formula { shape: vec![6], terms }], [output]);
    let window = Some(vec![Affine::axis(0), Affine::dynamic(1).plus(1, &Affine::axis(1))]);
    builder.launch(&[2], vec![], vec![Stage { window, ..copy }]);
    let want = [[0.0, 0.0, 0.0, 3.0, 1.0, 4.0, 2.0, 5.0], [0.0, 0.0, 10.0, 13.0, 11.0, 14.0, 12.0, 15.0]];
    assert_eq!(builder.result(output).reals(), want.as_flattened());
}

#[test]
fn tiles_carry_each_item_through_its_stages() {
    for (batch, n) in [([1, 1], 3), ([2, 3], 4), ([7, 5], 3), ([3, 37], 1), ([300, 9], 6), ([3, 3], 128)] {
        let (mut builder, items) = (Builder::default(), count(&batch));
        let a = Array::random(Dtype::Cf64, &[items, n, n]);
        let input = builder.input(&Array::new(Dtype::Cf64, &[batch[0], batch[1], n, n], a.values.clone()));
        let output = builder.output(Dtype::Cf64, &[batch[0], batch[1], n]);
        let tile = |tile, axes: [usize; 2]| {
            let terms = vec![(Dtype::Cf64, Term::Load(Place::Tile(tile), axes.map(Affine::axis).to_vec()))];
            Formula { shape: vec![n, n], terms }
        };
        let mut adjoint = tile(0, [3, 2]);
        adjoint.terms.push((Dtype::Cf64, Term::Apply(Function::Conj, vec![0])));
        let stages = vec![
            stage(Action::Copy, vec![builder.load(input, 2)], [Place::Tile(0)]),
            stage(Action::Product, vec![adjoint, builder.load(input, 2)], [Place::Tile(1)]),
            stage(Action::Reduce { fold: Fold::Sum, axes: 1 }, vec![tile(1, [2, 3])], [output]),
        ];
        builder.launch(&batch, vec![Type::new(Dtype::Cf64, [n, n]); 2], stages);
        let want = a.adjoint().times(&a).times(&Array::new(Dtype::Cf64, &[items, n], vec![1.0; items * n]));
        Array::new(Dtype::Cf64, &[items, n], builder.result(output).values).assert_close(&want, 1e-13);
    }
}

#[test]
fn status_is_the_lowest_step_and_item_of_the_first_replay() {
    let mut builder = Builder::default();
    let mut report = |step, failures: &[(usize, f64)]| {
        let info = |item| failures.iter().find(|failure| failure.0 == item).map_or(0.0, |failure| failure.1);
        let input = builder.input(&Array::new(Dtype::I32, &[400, 500], (0..200_000).map(info)));
        builder.launch(&[400], vec![], vec![stage(Action::Report(StepId(step)), vec![builder.load(input, 1)], [])]);
    };
    report(1, &[(0, 9.0)]);
    report(0, &[(199_999, 1.0), (70_123, -1.0)]);
    let (mut backend, first) = (builder.run(), Status { step: StepId(0), item: 70_123, info: -1, replay: 0 });
    backend.replay(0).unwrap();
    assert_eq!([backend.take_status().unwrap(), backend.take_status().unwrap()], [Some(first), None]);
    assert_eq!(Vec::from_iter(backend.profile(0).unwrap().iter().map(|spent| spent.passes)), [1, 1]);
    assert_eq!(backend.take_status().unwrap(), Some(Status { replay: 2, ..first }));
}

#[test]
fn loops_stop_at_their_limit_or_their_condition() {
    for (passes, want) in [(3, 3.0), (50, 10.0)] {
        let mut builder = Builder::default();
        let total = builder.input(&Array::new(Dtype::I32, &[], [0.0]));
        let counter = builder.buffer(Type::new(Dtype::I32, []), Home::Arena(0));
        let condition = builder.buffer(Type::new(Dtype::Bool, []), Home::Arena(256));
        let with_counter = |function: Function, other| {
            let apply = (function.result(Dtype::I32), Term::Apply(function, vec![0, 1]));
            let terms = vec![(Dtype::I32, Term::Load(Place::Buffer(counter), vec![])), (Dtype::I32, other), apply];
            vec![Formula { shape: vec![], terms }]
        };
        let add = stage(Action::Copy, with_counter(Function::Add, Term::Load(total, vec![])), [total]);
        let test =
            stage(Action::Copy, with_counter(Function::Less, Term::Constant(4.0.into())), [Place::Buffer(condition)]);
        builder.launch(&[], vec![], vec![add, test]);
        builder.parts =
            vec![Part::Loop { body: vec![Part::Launches(0..1)], counter, passes, condition: Some(condition) }];
        assert_eq!(builder.result(total).reals(), [want]);
    }
}

#[test]
fn too_much_memory_is_refused() {
    let mut builder = Builder::default();
    builder.output(Dtype::F64, &[1 << 45]);
    let refusal = executor::cpu::prepare(&builder.schedule()).err();
    assert!(matches!(refusal, Some(Error::OutOfMemory { memory: "host", needed, .. }) if needed >= 8 << 45));
}
