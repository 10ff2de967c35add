//! `--shard` under `mpirun`, over shared memory and loopback only.

use std::fs;
use std::process::Command;

use executor::Array;
use executor::files::{self, Npz, NpzWriter};

use crate::command_line::Desk;

/// Runs one group of ranks for each count and arguments, and returns the status and standard error.
fn mpirun(desk: &Desk, groups: &[(usize, &str)]) -> (Option<i32>, String) {
    let mut command = Command::new("mpirun");
    let options = "--allow-run-as-root --oversubscribe --bind-to none --timeout 120 --mca plm isolated --mca pml ob1 \
                   --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo";
    command.args(options.split_whitespace()).current_dir(desk.path(""));
    // Jobs that start together would race to make one session folder.
    command.env("TMPDIR", desk.path(""));
    for (at, (ranks, arguments)) in groups.iter().enumerate() {
        command.args((at > 0).then_some(":")).args(["-n", &ranks.to_string(), env!("CARGO_BIN_EXE_laplan")]);
        command.args(arguments.split_whitespace());
    }
    let output = command.output().expect("these tests need mpirun");
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// Asserts that ranks write what one process does on the CPU, and end as it does.
fn compare(desk: &Desk, backend: &str, arguments: &str, ranks: &[usize], status: i32) {
    let (alone, size) = arguments.split_once("--shard").unwrap();
    let said = desk.run(&format!("plan.ron {alone} -o one.npz"), status);
    let expected = Npz::open(&desk.path("one.npz")).unwrap();
    for &ranks in ranks {
        let context = format!("plan.ron {alone} --shard {size} --backend {backend} -o {ranks}.npz");
        let (code, errors) = mpirun(desk, &[(ranks, &context)]);
        assert_eq!(code, Some(status), "{context}: {errors}");
        assert_eq!(errors.matches(&said).count(), usize::from(status != 0), "{context}: {errors}");
        let found = Npz::open(&desk.path(&format!("{ranks}.npz"))).unwrap();
        assert_eq!(found.names(), expected.names());
        for name in found.names() {
            let [found, expected] =
                [&found, &expected].map(|npz| npz.array(name).unwrap().load().unwrap().into_owned());
            assert_eq!(found.ty(), expected.ty(), "{name}: {context}");
            let largest = expected.values().map(|x| x.norm()).filter(|x| x.is_finite()).fold(0.0, f64::max);
            for (x, y) in found.values().zip(expected.values()) {
                let agrees = x == y || x.is_nan() && y.is_nan() || (x - y).norm() <= 1e-11 * largest;
                assert!(agrees, "{name} has {x} for {y}: {context}");
            }
        }
    }
}

/// With a size that does not divide evenly, and with more ranks than items.
fn examples(backend: &str) {
    let cases =
        [("dyson", "frequencies=8", "k", 47), ("dyson_mu", "frequencies=8", "k", 7), ("invdet", "n=5", "batch", 101)];
    std::thread::scope(|scope| {
        for (name, sizes, size, many) in cases {
            for (items, ranks) in [(many, &[1, 2, 3][..]), (2, &[3])] {
                let arguments = format!("--size {sizes},{size}={items} --shard {size}");
                scope.spawn(move || compare(&Desk::with(&format!("{name}.ron")), backend, &arguments, ranks, 0));
            }
        }
    });
}

#[test]
fn examples_on_the_cpu() {
    examples("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn examples_on_the_gpu() {
    examples("cuda");
}

#[test]
fn state_and_nested_entries() {
    compare(&Desk::with("newton.ron"), "cpu", "--size cells=5 --replays 2 --shard cells", &[2], 0);
    compare(&Desk::with("dyson_mu.ron"), "cpu", "--size k=1,frequencies=8 --shard k", &[2], 0);
    compare(&Desk::with("dyson.ron"), "cpu", "--size k=41,frequencies=32 --memory 100KiB --shard k", &[2], 0);
    compare(&Desk::with("kalman_track.ron"), "cpu", "--size batch=5,times=3 --shard batch", &[2], 0);
}

/// Item [1, 4] is singular in replay 1, and item [0, 0] in replay 2.
const FOLDS: &str = r#"Plan(
    sizes: { "n": 2, "k": 5 },
    inputs: { "x": (shape: ["n", "k"]), "clock": (shape: [], default: Value(0)) },
    steps: {
        "lu": Getrf(a: "(x - clock)[:, :, None, None]"),
        "inverse": Getri(lu: "lu"),
        "spread": Expr("max(abs(x - sum(x, 1)[:, None] / k), 1) - min(x * arange(k), 1)"),
        "gram": Expr("x @ x.T"),
        "counted": Expr("[sum(arange(k)), sum(arange(n)), sum(x > 4), any(x > 8), all(x > 1)]"),
        "spoiled": Expr("max(where(x == 1, nan, x), 1)"),
    },
    outputs: ["inverse", "spread", "gram", "counted", "spoiled"],
    carry: { "clock": "clock + 1" },
)"#;

fn folds() -> Desk {
    let (desk, x) = (Desk::new(FOLDS), Array::new(&[2, 5], &[2, 3, 4, 5, 6, 7, 8, 9, 10, 1]).unwrap());
    files::write_npy(&mut fs::File::create(desk.path("x.npy")).unwrap(), &x).unwrap();
    let mut npz = NpzWriter::new(fs::File::create(desk.path("x.npz")).unwrap());
    npz.add("x", &x).and_then(|()| npz.finish()).unwrap();
    // The same bytes, taken as columns.
    let mut bytes = fs::read(desk.path("x.npy")).unwrap();
    let at = bytes.windows(5).position(|word| word == b"False").unwrap();
    bytes[at..][..5].copy_from_slice(b"True ");
    fs::write(desk.path("fortran.npy"), bytes).unwrap();
    desk
}

#[test]
fn folds_of_every_kind_over_files_of_every_kind() {
    for input in ["x=x.npy", "x.npz", "x=fortran.npy"] {
        compare(&folds(), "cpu", &format!("-i {input} --shard k"), &[3], 0);
    }
}

#[test]
fn a_failure_is_named_once_by_its_place_in_the_whole() {
    let desk = folds();
    assert!(desk.run("plan.ron -i x.npz --replays 3", 3).contains("item [1, 4] in replay 1"));
    compare(&desk, "cpu", "-i x.npz --replays 3 --shard k", &[3], 3);
}

#[test]
fn a_rank_that_cannot_go_on_ends_the_job() {
    let desk = folds();
    let large = Array::new(&[2, 5], &[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1e300]).unwrap();
    files::write_npy(&mut fs::File::create(desk.path("large.npy")).unwrap(), &large).unwrap();
    for (first, last, says) in [
        ("-i x.npz", "-i x=absent.npy", "rank 2: cannot read absent.npy"),
        ("-i x=large.npy --dtype f32", "-i x=large.npy --dtype f32", "element [1, 4], 1e300"),
        ("-i x.npz -o absent/out.npz", "-i x.npz", "cannot write absent/out.npz"),
        ("-i x=2", "-i x=2 --size n=3", "the same plan"),
        ("-i x.npz --shard n", "-i x.npz --shard n", "step `gram` ties the items of `n`"),
    ] {
        let [first, last] = [first, last].map(|own| format!("plan.ron --backend cpu --shard k -o out.npz {own}"));
        let (code, errors) = mpirun(&desk, &[(2, &first), (1, &last)]);
        assert!(code == Some(1) && errors.contains(says) && errors.matches("error:").count() == 1, "{errors}");
        assert!(!desk.path("out.npz").exists());
    }
}
