//! The `laplan` binary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use executor::Array;
use executor::files::{self, NpzWriter};
use serde_json::Value;

use crate::reals;

const PLANS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../plans");

const SWAP: &str = r#"Plan(
    inputs: { "a": (shape: [1, 1]), "b": (shape: [1, 1]), "shift": (shape: [], default: Value(0)) },
    steps: { "lu": Getrf(a: "a"), "inverse": Getri(lu: "lu") },
    carry: { "a": "b + shift", "b": "inverse" },
)"#;

/// A folder with a plan in it, on a machine whose GPUs are hidden.
pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn new(text: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        fs::write(desk.path("plan.ron"), text).unwrap();
        desk
    }

    pub fn with(plan: &str) -> Self {
        Self::new(&fs::read_to_string(Path::new(PLANS).join(plan)).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_laplan"));
        command.args(arguments.split_whitespace()).current_dir(&self.0).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// Standard output if the status is 0, and otherwise standard error.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> String {
        let output = self.command(arguments).assert().code(status).get_output().clone();
        String::from_utf8(if status == 0 { output.stdout } else { output.stderr }).unwrap()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"), 0)).unwrap()
    }

    fn save(&self, file: &str, arrays: &[(&str, &[usize], &[f64])]) {
        let mut npz = NpzWriter::new(File::create(self.path(file)).unwrap());
        arrays.iter().for_each(|(name, shape, values)| npz.add(name, &Array::new(shape, values).unwrap()).unwrap());
        npz.finish().unwrap();
    }

    fn load(&self, file: &str, name: &str) -> Vec<f64> {
        reals(&files::open(&self.path(file), name, 0).unwrap().load().unwrap())
    }
}

#[test]
fn every_plan_runs_agrees_with_its_reference_and_plans_for_a_gpu() {
    for plan in fs::read_dir(PLANS).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        let desk = Desk::with(&plan);
        let report = desk.json("plan.ron --check");
        let outputs = report["outputs"].as_array().unwrap();
        assert!(!outputs.is_empty(), "{plan}");
        for output in outputs {
            let near = |key: &str| output["check"][key].as_f64().is_some_and(|distance| distance < 1e-7);
            assert!(output["not_finite"] == 0 && (near("relative") || near("absolute")), "{plan}: {output}");
        }
        let launches = &desk.json("explain plan.ron --target sm_90")["entries"]["main"]["launches"];
        assert!(!launches.as_array().unwrap().is_empty(), "{plan}");
    }
}

#[test]
fn arrays_set_sizes_and_a_later_input_wins() {
    let desk = Desk::with("lusolve.ron");
    desk.save("n=2.npz", &[("a", &[1, 2, 2], &[0.0, 2.0, 4.0, 0.0]), ("b", &[7], &[0.0; 7]), ("other", &[], &[0.0])]);
    let report = desk.json("plan.ron --input n=2.npz --input b=8 --output x.npy");
    assert_eq!((&report["backend"], &report["sizes"]["n"]), (&"cpu".into(), &2.into()));
    assert!(report["fallback"].is_string());
    assert_eq!(desk.load("x.npy", "x"), [2.0, 4.0]);
}

#[test]
fn mistakes_are_named_and_write_nothing() {
    let desk = Desk::with("lusolve.ron");
    desk.save("a.npz", &[("a", &[1, 1, 1], &[1e300])]);
    desk.save("unnamed.npz", &[("arr_0", &[1, 1], &[1.0])]);
    for (arguments, status, says) in [
        ("-i a.npz", 1, "input `b` was not supplied"),
        ("-i a.npz -i b=1 --size n=3", 1, "size `n` is 3"),
        ("-i a.npz -i b=1 --dtype f32", 1, "out of range as f32"),
        ("-i b=1+2j", 1, "imaginary"),
        ("-i unnamed.npz", 1, "arr_0"),
        ("-i a=unnamed.npz", 1, "expected 3 axes"),
        ("-i c=1", 1, "no input `c`"),
        ("-i a=absent.npy", 1, "cannot read absent.npy"),
        ("-i a.npz -i b=1 -o a.npz", 1, "would be lost"),
        ("-o plan.ron", 1, "would be lost"),
        ("-o absent/out.npz", 1, "cannot write absent/out.npz"),
        ("--entry other", 1, "no entry `other`"),
        ("--size batch=100000 --size n=8192", 1, "TiB of host memory"),
        ("--backend cuda", 1, "laplan doctor"),
        ("--dtype c64", 2, "cf32"),
        ("--replays 0", 2, "--replays"),
    ] {
        let message = desk.run(&format!("plan.ron -o out.npz {arguments}"), status);
        assert!(message.contains(says), "{arguments}: {message}");
        assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 3, "{arguments}");
    }
    assert!(Desk::new("Plan(\n  step: {})").run("plan.ron", 1).contains("plan.ron:2:"));
}

#[test]
fn a_run_resumes_and_a_failure_leaves_the_checkpoint() {
    let desk = Desk::new(SWAP);
    desk.run("plan.ron -i a=4 -i b=1 -i shift=-1 -o state.npz", 0);
    assert_eq!(["a", "b", "shift"].map(|name| desk.load("state.npz", name)[0]), [0.0, 0.25, -1.0]);
    let before = fs::read(desk.path("state.npz")).unwrap();
    assert!(desk.run("plan.ron -i state.npz -o ./state.npz", 3).contains("step `lu` failed in replay 0"));
    assert_eq!(fs::read(desk.path("state.npz")).unwrap(), before);
    assert!(desk.load("state.failed.npz", "b")[0].is_nan());
    desk.run("plan.ron -i state.npz -i a=2 -o state.npz --replays 2", 0);
    assert_eq!(desk.load("state.npz", "a"), [-0.5]);
}

#[test]
fn bench_saves_what_a_run_would_and_times_each_launch() {
    let desk = Desk::new(r#"Plan(inputs: { "x": (shape: [], default: Value(0)) }, carry: { "x": "x + 1" })"#);
    let report = desk.json("bench plan.ron --profile --replays 3 -o out.npz");
    assert_eq!(desk.load("out.npz", "x"), [3.0]);
    assert!(["us", "launch_to_sync_us", "prepare_ms"].iter().all(|key| report[key].as_f64().unwrap() > 0.0));
    assert_eq!(report["profile"].as_array().unwrap().len(), report["launches"]);
}

#[test]
fn the_checks_find_rounding_and_infinities() {
    let desk = Desk::new(
        r#"Plan(
            dtype: f32,
            inputs: { "x": (shape: [], default: Value(1e-9)) },
            steps: { "y": Expr("(1 + x) - 1"), "z": Expr("1 / y") },
            outputs: ["y", "z"],
        )"#,
    );
    let outputs = &desk.json("plan.ron --check")["outputs"];
    assert!(outputs[0]["check"]["relative"] == 1.0 && outputs[1]["check"]["mismatched"] == 1, "{outputs}");
    assert!(desk.run("plan.ron --check-numerics", 3).contains("step `z`"));
}

#[test]
fn a_closed_pipe_is_no_fault() {
    let desk = Desk::with("trsv.ron");
    for arguments in ["plan.ron --trace", "explain plan.ron", "doctor"] {
        let (_, writer) = std::io::pipe().unwrap();
        desk.command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).assert().code(0);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_builds_a_plan_that_runs_without_its_text() {
    let desk = Desk::new(SWAP);
    assert!(desk.run("build plan.ron -o swap.laplan --target sm_91", 1).contains("sm_90"));
    desk.run("build plan.ron -o swap.laplan --target sm_90", 0);
    fs::remove_file(desk.path("plan.ron")).unwrap();
    desk.run("swap.laplan -i a=4 -i b=1 -o out.npz", 0);
    assert_eq!(desk.load("out.npz", "b"), [0.25]);
}

#[test]
fn tuning_is_passed_over_on_the_cpu_and_refused_for_an_absent_gpu() {
    let desk = Desk::new(SWAP);
    desk.run("plan.ron --tune -i a=4 -i b=1 -o out.npz", 0);
    assert_eq!(desk.load("out.npz", "b"), [0.25]);
    assert!(desk.run("build plan.ron --tune -o swap.laplan", 1).contains("tuning needs a GPU"));
}

#[test]
#[cfg(not(feature = "mpi"))]
fn sharding_says_how_to_get_it() {
    assert!(Desk::with("invdet.ron").run("plan.ron --shard batch", 1).contains("--features mpi"));
}

/// A desk with an older `out.npz`, and a plan whose output takes a while to write.
#[cfg(unix)]
fn overwriting() -> Desk {
    let desk = Desk::new(r#"Plan(sizes: { "n": 1 }, steps: { "x": Expr("1.5 * arange(n)") }, outputs: ["x"])"#);
    fs::write(desk.path("out.npz"), "older").unwrap();
    desk
}

/// The lengths of the files beside those two.
#[cfg(unix)]
fn leftovers(desk: &Desk) -> Vec<u64> {
    let others = desk.0.path().read_dir().unwrap().flatten();
    let others = others.filter(|entry| !["plan.ron", "out.npz"].contains(&entry.file_name().to_str().unwrap()));
    others.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect()
}

#[cfg(unix)]
#[test]
fn a_full_disk_is_one_error_and_loses_nothing() {
    // The limit is 512 bytes, which is met in the array, or else in the archive's directory.
    for n in [100_000, 35] {
        let (desk, laplan) = (overwriting(), env!("CARGO_BIN_EXE_laplan"));
        let script = format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" plan.ron --backend cpu --size n={n} -o out.npz");
        let output = Command::new("sh").args(["-c", &script, laplan]).current_dir(&desk.0).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.starts_with("error: cannot write out.npz") && message.lines().count() == 1, "{message}");
        assert_eq!((fs::read(desk.path("out.npz")).unwrap(), leftovers(&desk)), (b"older".into(), vec![]));
    }
}

#[cfg(unix)]
#[test]
fn a_signal_while_writing_leaves_no_file_behind() {
    use std::os::unix::process::ExitStatusExt;
    let desk = overwriting();
    let mut command = desk.command("plan.ron --backend cpu --size n=30000000 -o out.npz");
    let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    while leftovers(&desk).iter().all(|&length| length == 0) {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it was seen to write");
    }
    // SAFETY: the child has not been waited for, so the number is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!((fs::read(desk.path("out.npz")).unwrap(), leftovers(&desk)), (b"older".into(), vec![]));
}
