//! A changing batch: a replay of the first items gives what a plan of that size does, and leaves the rest alone.

use executor::{Array, Device, Error, Plan};
use planner::{Dtype, Home, Options, Type};
use tests::{Machine, Outcome, example, on_machines, plan};

on_machines! {
    simulations: emulated = BusyEmulator, cpu = Cpu;
    folds: emulated = Emulator, cpu = Cpu;
    libraries: cpu = CpuForGpu;
}

/// What idle items of outputs hold. Those of inputs hold NaN, or −1.
const UNTOUCHED: u8 = 1;

/// Each byte of an array, and whether it is of the first `count` of `items` along an axis.
fn bytes(array: &Array, axis: usize, count: usize, items: usize) -> impl Iterator<Item = (u8, bool)> {
    let row = Type::new(array.ty().dtype, &array.ty().shape[axis..]).bytes();
    array.bytes().iter().enumerate().map(move |(at, &byte)| (byte, at % row < row / items * count))
}

fn first(array: &Array, axis: usize, count: usize, items: usize) -> Array {
    let mut ty = array.ty().clone();
    ty.shape[axis] = ty.shape[axis] / items * count;
    let kept = bytes(array, axis, count, items).filter_map(|(byte, active)| active.then_some(byte));
    Array::from_bytes(ty, &Vec::from_iter(kept)).unwrap()
}

fn compare(machine: Machine, whole: &Plan, options: &Options, (size, items): (&str, usize), count: usize) {
    let (mut varying, mut small) = (whole.clone(), whole.clone());
    let model = varying.size(size, items).varying(size).model().unwrap();
    let (split, mut source) = (model.split.as_ref().unwrap(), varying.prepare(&Device::Cpu).unwrap());
    let mut writes = vec![(split.idle.unwrap(), ((items - count) as i32).to_ne_bytes().to_vec())];
    let axis_of =
        |name: &str| split.buffers.iter().find(|(id, _)| model.buffers[id.0].name == name).map(|(_, along)| along.axis);
    for input in whole.inputs() {
        let mut array = source.read_array(&input.name).unwrap();
        let mut part = array.clone();
        if let Some(axis) = axis_of(&input.name) {
            part = first(&array, axis, count, items);
            let spoiled = bytes(&array, axis, count, items).map(|(byte, active)| if active { byte } else { 0xff });
            array = Array::from_bytes(array.ty().clone(), &Vec::from_iter(spoiled)).unwrap();
        }
        varying.supply(&input.name, Box::new(array)).unwrap();
        small.supply(&input.name, Box::new(part)).unwrap();
    }
    let outputs = split.buffers.keys().filter(|id| model.buffers[id.0].home == Home::Output);
    writes.extend(outputs.map(|&id| (id, vec![UNTOUCHED; model.buffers[id.0].bytes()])));

    let context = format!("{machine:?}, {count} of {items} {size}");
    let Outcome { mut arrays, status } = machine.run_after(&varying, options, writes);
    for (name, array) in &mut arrays {
        let Some(axis) = axis_of(name) else { continue };
        let was = if whole.input(name).is_ok() { 0xff } else { UNTOUCHED };
        assert!(bytes(array, axis, count, items).all(|(byte, active)| active || byte == was), "{name}: {context}");
        *array = first(array, axis, count, items);
    }
    Outcome { arrays, status }.assert_close(&Machine::Cpu.run(&small, &Options::default()), 1e5, &context);
}

fn simulations(machine: Machine) {
    let check = |name: &str, dtype: Dtype, sizes: &[(&str, usize)], size, counts: &[usize]| {
        let plan = plan(&example(name), dtype, sizes);
        counts.iter().for_each(|&count| compare(machine, &plan, &Options::default(), size, count));
    };
    check("invdet", Dtype::F64, &[("n", 3)], ("batch", 700), &[0, 129, 700]);
    check("kalman_track", Dtype::F64, &[("times", 4)], ("batch", 4), &[3]);
    check("newton", Dtype::F64, &[], ("cells", 300), &[0, 7]);
    check("dyson", Dtype::Cf64, &[("frequencies", 5)], ("k", 5), &[2]);
    check("afqmc", Dtype::Cf64, &[("m", 4), ("n", 2), ("fields", 3)], ("walkers", 3), &[1]);
    check("permute", Dtype::F32, &[("n", 13)], ("batch", 5), &[2]);
}

/// `n` is as long as `k`, and so are the sums over each. Item 5 is singular.
const FOLDS: &str = r#"Plan(
    sizes: { "k": 9, "n": 9 },
    inputs: { "x": (shape: ["n", "k"], default: Normal(seed: 1)), "a": (shape: ["k", 2, 2], default: Normal(seed: 2)) },
    steps: {
        "counted": Expr("[sum(arange(k)), sum(arange(n))]"),
        "gram": Expr("x @ x.T"),
        "mixed": Einsum(spec: "nk,kij,kil->njl", of: ["x", "a", "a"]),
        "centred": Expr("x - max(x, 1)[:, None]"),
        "rows": Expr("2 * reshape(a, (-1, 2))"),
        "lu": Getrf(a: "where(arange(k) == 5, 0, 1)[:, None, None] * a"),
        "inverse": Getri(lu: "lu"),
    },
    outputs: ["counted", "gram", "mixed", "centred", "rows", "inverse"],
)"#;

fn folds(machine: Machine) {
    for (items, count) in [(9, 5), (9, 6), (1, 1), (3, 2)] {
        compare(machine, &plan(FOLDS, Dtype::F64, &[]), &Options::default(), ("k", items), count);
    }
}

#[test]
fn outputs_in_any_layout_are_left_alone() {
    let text = r#"Plan(
        sizes: { "k": 4 },
        inputs: { "a": (shape: ["k", 40, 40], default: Normal(seed: 1)), "b": (shape: ["k", 2, 2], default: Value(1)) },
        steps: { "x": Expr("a.T"), "y": Expr("b @ b"), "z": Expr("2 * b") },
        outputs: ["x", "y", "z"],
        layouts: { "x": (overwrites: "a"), "y": (order: ColumnMajor, ld: 3, pointers: true), "z": (overwrites: "b") },
    )"#;
    for machine in [Machine::Cpu, Machine::Emulator] {
        compare(machine, &plan(text, Dtype::F64, &[]), &Options::default(), ("k", 4), 3);
    }
}

fn libraries(machine: Machine) {
    let options = Options::default();
    compare(machine, &plan(&example("invdet"), Dtype::F64, &[("n", 300)]), &options, ("batch", 5), 2);
    // The signs of singular vectors differ between back ends.
    let svd = example("svd").replace(r#""svd.u", "svd.s", "svd.vh""#, r#""svd.s""#);
    compare(machine, &plan(&svd, Dtype::F64, &[]), &options, ("batch", 3), 1);
    compare(machine, &plan(FOLDS, Dtype::F64, &[("n", 300)]), &options, ("k", 2000), 4);
    let budget = Options { memory: Some(100 << 10), ..options };
    compare(machine, &plan(&example("dyson"), Dtype::Cf64, &[("frequencies", 32)]), &budget, ("k", 41), 23);
}

#[test]
fn kernels_skip_idle_items_unless_a_fold_needs_them() {
    let skips = |name: &str, size: &str| {
        let schedule = plan(&example(name), Dtype::Cf64, &[]).varying(size).schedule_for("sm_90").unwrap();
        Vec::from_iter(schedule.programs[0].launches.iter().map(|launch| launch.skip.map(|skip| skip.each)))
    };
    assert_eq!(skips("invdet", "batch"), [Some(1)]);
    assert!(matches!(skips("dyson", "k")[..], [.., Some(128), None]), "{:?}", skips("dyson", "k"));
}

#[test]
fn other_coupling_names_the_step() {
    let with = |step: &str| {
        let inputs = r#""x": (shape: ["k", 4]), "y": (shape: [4]), "i": (shape: ["k", 4], dtype: i32)"#;
        let text = format!(
            r#"Plan(sizes: {{ "k": 4 }}, inputs: {{ {inputs} }}, steps: {{ "bad": {step} }}, outputs: ["bad"])"#
        );
        let mut plan = Plan::parse(&text).unwrap();
        plan.model().unwrap();
        plan.varying("k").model().unwrap_err().to_string()
    };
    let expressions = [
        "x[0]",
        "x[1:]",
        "x[::-1]",
        "x.at[-1].set(0)",
        "x @ x.T",
        "x[:, 0] + y",
        "reshape(x.T, (-1,))",
        "concatenate((x, x), 0)",
        "take_along_axis(x, i, 0)",
    ];
    for step in expressions.map(|it| format!("Expr({it:?})")).iter().chain([&r#"Potrf(a: "x")"#.into()]) {
        assert!(with(step).contains("step `bad` ties the items of `k`"), "{}", with(step));
    }
}

#[test]
fn counts_are_checked() {
    let mut plan = plan(&example("invdet"), Dtype::F64, &[("batch", 3), ("n", 2)]);
    assert!(matches!(plan.prepare(&Device::Cpu).unwrap().set_count(1), Err(Error::Misuse(_))));
    let mut run = plan.varying("batch").prepare(&Device::Cpu).unwrap();
    assert!(matches!(run.set_count(4), Err(Error::Count { count: 4, most: 3 })));
    assert!(plan.varying("bach").model().unwrap_err().to_string().contains("no size named `bach`"));
}
