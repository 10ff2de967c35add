//! The typed interface.

use std::task::Poll;

use executor::{Array, Device, Error, Plan, Run};

use crate::reals;

fn prepare(text: &str) -> Run {
    Plan::parse(text).unwrap().prepare(&Device::Cpu).unwrap()
}

const SUM: &str = r#"Plan(
    inputs: { "a": (shape: [2], default: Normal(seed: 1)), "b": (shape: [2], default: Uniform(seed: 2)),
              "scale": (shape: [], default: Value(2)) },
    steps: { "sum": Expr("a + scale * b"), "positive": Expr("a > 0") },
    outputs: ["sum", "positive"],
)"#;

#[test]
fn misuse_is_an_error() {
    let (mut run, other) = (prepare(SUM), prepare(SUM));
    let (a, sum) = (run.input::<f64>("a").unwrap(), run.output::<f64>("sum").unwrap());
    assert!(matches!(run.input::<f32>("a"), Err(Error::Dtype { .. })));
    assert!(matches!(run.output::<f64>("a"), Err(Error::Unknown { .. })));
    assert!(matches!(run.write(a, &[1.0]), Err(Error::Length { found: 1, .. })));
    assert!(matches!(run.write(sum, &[1.0; 2]), Err(Error::Misuse(_))));
    assert!(matches!(run.read(sum, &mut [0.0; 2]), Err(Error::NotComputed(_))));
    assert!(matches!(run.write(other.input("a").unwrap(), &[1.0; 2]), Err(Error::Misuse(_))));
    assert!(matches!(run.replay_entry(other.entry("main").unwrap()), Err(Error::Misuse(_))));
    assert!(matches!(run.address(a), Err(Error::Misuse(_))));
}

#[test]
fn random_defaults_never_meet_the_callers_arrays() {
    let mut run = prepare(SUM);
    run.write(run.input("scale").unwrap(), &[0.0]).unwrap();
    run.replay().unwrap();
    assert_eq!(run.read_array("sum").unwrap(), run.read_array("a").unwrap());
    run.write(run.input("a").unwrap(), &[1.0, -1.0]).unwrap();
    assert!(matches!(run.replay(), Err(Error::StillRandom { input, .. }) if input == "b"));
    run.write_array("b", &Array::new(&[2], &[3, 4]).unwrap()).unwrap();

    let mut run = std::thread::spawn(move || run.replay().map(|()| run)).join().unwrap().unwrap();
    let mut positive = [false, true];
    run.read(run.output("positive").unwrap(), &mut positive).unwrap();
    assert_eq!(positive, [true, false]);
}

#[test]
fn host_data_is_row_major_whatever_the_layout() {
    let mut run = prepare(
        r#"Plan(
            inputs: { "a": (shape: [2, 2, 3]), "x": (shape: [2, 3]) },
            steps: { "y": Expr("matvec(a, x)") },
            outputs: ["y"],
            layouts: { "a": (order: ColumnMajor, ld: 5, pointers: true), "x": (strides: [0, -1]), "y": (strides: [-1, 3]) },
        )"#,
    );
    let (a, x) = (run.input("a").unwrap(), run.input("x").unwrap());
    run.write(a, &Vec::from_iter((0..12).map(f64::from))).unwrap();
    assert!(matches!(run.write(x, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Err(Error::Aliased(_))));
    run.write(x, &[100.0, 10.0, 1.0, 100.0, 10.0, 1.0]).unwrap();
    run.replay().unwrap();
    assert_eq!(reals(&run.read_array("y").unwrap()), [12.0, 345.0, 678.0, 1011.0]);
}

#[test]
fn a_failure_is_named_and_stays_until_it_is_read() {
    let mut run =
        prepare(r#"Plan(inputs: { "a": (shape: [2, 3, 1, 1]) }, steps: { "l": Potrf(a: "a") }, outputs: ["l"])"#);
    let (a, l, mut roots) = (run.input("a").unwrap(), run.output::<f64>("l").unwrap(), [0.0; 6]);
    assert!(matches!(run.replay(), Err(Error::Missing(_))));
    for fourth in [4.0, -1.0, 9.0] {
        run.write(a, &[1.0, 1.0, 1.0, fourth, 1.0, 1.0]).and_then(|()| run.replay()).unwrap();
    }
    let Ok(Poll::Ready(Some(polled))) = run.poll_failure() else { panic!("no failure was polled") };
    let message = "step `l` failed for item [1, 0] in replay 1: the matrix is not positive definite";
    assert!(polled.to_string().starts_with(message), "{polled}");
    assert!(matches!(run.read(l, &mut roots), Err(Error::Failed(failure)) if failure == polled));
    assert_eq!(roots[3], 3.0);
    run.read(l, &mut roots).unwrap();
}

#[test]
fn a_prebuilt_plan_takes_its_file_defaults_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let text = r#"Plan(
        sizes: { "n": 9 },
        inputs: { "x": (shape: ["n"], default: File("x.mtx")) },
        steps: { "y": Expr("n * x") },
        outputs: ["y"],
    )"#;
    std::fs::write(folder.path().join("plan.ron"), text).unwrap();
    std::fs::write(folder.path().join("x.mtx"), "%%MatrixMarket matrix array real general\n2 1\n3\n4\n").unwrap();
    let bytes = Plan::load(folder.path().join("plan.ron")).unwrap().build(&[]).unwrap();
    folder.close().unwrap();

    let y = |plan: &Plan| {
        let mut run = plan.prepare(&Device::Cpu).unwrap();
        reals(&run.replay().and_then(|()| run.read_array("y")).unwrap())
    };
    let mut plan = Plan::from_bytes(&bytes).unwrap();
    assert_eq!(y(&plan), [6.0, 8.0]);
    assert_eq!(y(plan.supply("x", Box::new(Array::new(&[3], &[1, 2, 3]).unwrap())).unwrap()), [3.0, 6.0, 9.0]);
}

#[test]
fn host_memory_is_bound_on_the_cpu_and_keeps_its_padding() {
    let mut run = prepare(
        r#"Plan(
            inputs: { "a": (shape: [2, 2, 2]), "total": (shape: [2]) },
            steps: { "twice": Expr("2 * a") },
            outputs: ["twice"],
            carry: { "total": "total + a[:, 0, 1]" },
            layouts: { "twice": (order: ColumnMajor, ld: 3, pointers: true), "total": (strides: [-2]) },
        )"#,
    );
    let [a, total, twice] = ["a", "total", "twice"].map(|name| run.array(name).unwrap());
    let (mut matrices, mut totals, mut items) = ([1., 2., 3., 4., 5., 6., 7., 8.], [20., -1., 10.], [[-1_f64; 5]; 2]);
    let address = |elements: &mut [f64]| elements.as_mut_ptr().expose_provenance() as u64;
    let table = [address(&mut items[1]), address(&mut items[0])];
    let table = executor::cuda::Binding::Table(table.as_ptr().expose_provenance() as u64);
    // SAFETY: each holds its layout, and is not touched until the replays are over.
    unsafe { run.bind([a.at(address(&mut matrices)), total.at(address(&mut totals) + 16), twice.with(table)]) }
        .unwrap();
    (0..2).for_each(|_| run.replay().unwrap());
    assert_eq!(items, [[10., 14., -1., 12., 16.], [2., 6., -1., 4., 8.]]);
    assert_eq!(totals, [32., -1., 14.]);
    run.unbind(a).unwrap();
    assert!(matches!(run.replay(), Err(Error::Missing(_))));
}
