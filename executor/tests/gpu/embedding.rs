//! The caller's memory, streams, graphs and contexts.

use std::ptr::null_mut;
use std::sync::Arc;
use std::task::Poll;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, result, sys};
use executor::cuda::{Binding, Stream};
use executor::{Plan, Run};

use crate::{DOUBLING, FAILING, device, prepare, share_gpu, values};

/// A program with CUDA work of its own.
struct Caller(Arc<CudaStream>);

impl Caller {
    fn new() -> Self {
        let context = CudaContext::new(0).unwrap();
        // SAFETY: each array is used on one stream. Tracking would put events in captures.
        unsafe { context.disable_event_tracking() };
        Self(context.new_stream().unwrap())
    }

    fn stream(&self) -> Stream {
        Stream::from_raw(self.0.cu_stream().cast())
    }

    fn upload<T: cudarc::driver::DeviceRepr>(&self, elements: &[T]) -> (CudaSlice<T>, u64) {
        let array = self.0.clone_htod(elements).unwrap();
        self.0.synchronize().unwrap();
        let address = array.device_ptr(&self.0).0;
        (array, address)
    }

    fn download(&self, array: &CudaSlice<f64>) -> Vec<f64> {
        let elements = self.0.clone_dtoh(array).unwrap();
        self.0.synchronize().unwrap();
        elements
    }

    /// # Safety
    /// The caller outlives the run, as does all that is bound.
    unsafe fn replay(&self, run: &mut Run) {
        // SAFETY: as promised.
        unsafe { run.replay_on(run.entry("main").unwrap(), self.stream()) }.unwrap();
    }
}

fn inverting(layouts: &str) -> String {
    format!(
        r#"Plan(
            inputs: {{ "a": (shape: [2, 2, 2], default: Value("[[[1, 2], [0, 4]], [[2, 0], [1, 1]]]")) }},
            steps: {{ "lu": Getrf(a: "a"), "inverse": Getri(lu: "lu") }},
            outputs: ["inverse"],
            layouts: {{ {layouts} }},
        )"#
    )
}

const MATRICES: [f64; 8] = [1.0, 2.0, 0.0, 4.0, 2.0, 0.0, 1.0, 1.0];
const INVERSES: [f64; 8] = [1.0, -0.5, 0.0, 0.25, 0.5, 0.0, -0.5, 1.0];
/// No byte of it is 0 or 1, so even a `bool` written over it shows.
const GAP: f64 = -77.7;

#[test]
#[ignore = "needs a GPU"]
fn counts_take_effect_in_stream_order() {
    let (_shared, caller) = (share_gpu(), Caller::new());
    let text = r#"Plan(
        sizes: { "k": 5000 },
        inputs: { "x": (shape: ["k"], default: Value(0)), "pole": (shape: [], default: Value(4)) },
        steps: { "lu": Getrf(a: "(x - pole)[:, None, None]") },
        carry: { "x": "x + 1 + 0 * lu.info" },
    )"#;
    let mut run = Plan::parse(text).unwrap().varying("k").prepare(&device()).unwrap();
    let main = run.entry("main").unwrap();
    for count in [4000, 0] {
        run.set_count(count).unwrap();
        run.replay().unwrap();
    }
    run.set_count(3000).unwrap();
    // SAFETY: the caller outlives the run, and its graph is launched on the stream that has the run's latest work.
    unsafe {
        caller.replay(&mut run);
        caller.0.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        run.record(main, caller.stream()).unwrap();
        let graph = caller.0.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
        for count in [2000, 1001, 0, 1] {
            run.set_count_on(count, caller.stream()).unwrap();
            graph.launch().unwrap();
        }
        run.wait().unwrap();
    }
    let expected =
        (0..5000).map(|item| [4000, 3000, 2000, 1001, 1].iter().filter(|&&count| item < count).count() as f64);
    assert_eq!(values(&mut run, "x"), Vec::from_iter(expected));
    // Replays in which every block was idle are counted too.
    let failure = run.take_failure().unwrap().unwrap();
    assert_eq!((failure.item, failure.replay), (vec![0], 6));
}

#[test]
#[ignore = "needs a GPU"]
fn rebinding_moves_later_replays_only() {
    let (_shared, caller) = (share_gpu(), Caller::new());
    let inputs = [1.0, 2.0, 4.0].map(|scale| caller.upload(&MATRICES.map(|x| scale * x)));
    let outputs = [(); 3].map(|()| caller.upload(&[GAP; 8]));
    let mut run = prepare(&inverting(""));
    let (a, inverse) = (run.input::<f64>("a").unwrap(), run.output::<f64>("inverse").unwrap());
    // SAFETY: the arrays and the stream outlive the run.
    unsafe {
        for (input, output) in inputs.iter().zip(&outputs) {
            run.bind([a.at(input.1), inverse.at(output.1)]).unwrap();
            caller.replay(&mut run);
        }
        let refusal = run.bind([a.at(inputs[0].1), inverse.at(inputs[0].1)]).unwrap_err();
        assert!(refusal.to_string().contains("overlaps"), "{refusal}");
        caller.replay(&mut run);
    }
    for (scale, output) in [1.0, 2.0, 4.0].into_iter().zip(&outputs) {
        assert_eq!(caller.download(&output.0), INVERSES.map(|x| x / scale));
    }
    assert_eq!(values(&mut run, "inverse"), INVERSES.map(|x| x / 4.0));
}

#[test]
#[ignore = "needs a GPU"]
fn padded_items_behind_pointers_keep_their_padding() {
    let (_shared, caller) = (share_gpu(), Caller::new());
    // The second item comes first in memory, and only the elements are aligned.
    let stored = |m: [f64; 8]| [GAP, m[4], m[6], GAP, m[5], m[7], GAP, m[0], m[2], GAP, m[1], m[3], GAP];
    let (input, output) = (caller.upload(&stored(MATRICES)), caller.upload(&[GAP; 13]));
    let table = caller.upload(&[output.1 + 7 * 8, output.1 + 8]);
    let layout = "(order: ColumnMajor, ld: 3, pointers: true)";
    let mut run = prepare(&inverting(&format!(r#""a": {layout}, "inverse": {layout}"#)));
    run.replay().unwrap();
    assert_eq!(values(&mut run, "inverse"), INVERSES, "through the run's own tables");

    let (a, inverse) = (run.input::<f64>("a").unwrap(), run.output::<f64>("inverse").unwrap());
    // SAFETY: the arrays and the stream outlive the run.
    unsafe {
        let items = Binding::Items(vec![input.1 + 7 * 8, input.1 + 8]);
        run.bind([a.with(items), inverse.with(Binding::Table(table.1))]).unwrap();
        caller.replay(&mut run);
    }
    assert_eq!(caller.download(&output.0), stored(INVERSES));
}

#[test]
#[ignore = "needs a GPU"]
fn an_output_overwrites_its_input_at_negative_strides() {
    let (_shared, caller) = (share_gpu(), Caller::new());
    let (array, start) = caller.upload(&Vec::from_iter(MATRICES.into_iter().rev()));
    let mut run =
        prepare(&inverting(r#""a": (strides: [-4, -2, -1]), "inverse": (strides: [-4, -2, -1], overwrites: "a")"#));
    let (a, inverse) = (run.input::<f64>("a").unwrap(), run.output::<f64>("inverse").unwrap());
    // SAFETY: the array and the stream outlive the run.
    unsafe {
        run.bind([a.at(start + 7 * 8), inverse.at(start + 7 * 8)]).unwrap();
        caller.replay(&mut run);
    }
    assert_eq!(caller.download(&array), Vec::from_iter(INVERSES.into_iter().rev()));
    assert_eq!(values(&mut run, "inverse"), INVERSES);
}

#[test]
#[ignore = "needs a GPU"]
fn a_supplied_workspace_and_carried_input_are_used_in_place() {
    let (_shared, caller) = (share_gpu(), Caller::new());
    let compile = || Plan::parse(DOUBLING).unwrap().compile(&device()).unwrap();
    let bytes = compile().workspace_bytes();
    let (x, workspace) = (caller.upload(&[5.0, 6.0, 7.0]), caller.upload(&vec![GAP; bytes.div_ceil(8) + 1]));
    let arrays = [("x", Binding::Array(x.1))];
    // SAFETY: the arrays and the stream outlive the run.
    unsafe {
        let short = compile().allocate_in(&arrays, Some((workspace.1, bytes - 1))).unwrap_err();
        assert!(short.to_string().contains("workspace"), "{short}");
        caller.replay(&mut compile().allocate_in(&arrays, Some((workspace.1, bytes))).unwrap());
    }
    assert_eq!(caller.download(&x.0), [160.0, 192.0, 224.0]);
    let workspace = caller.download(&workspace.0);
    assert!(workspace.iter().any(|&x| x != GAP) && workspace.last() == Some(&GAP));
}

#[test]
#[ignore = "needs a GPU"]
fn replays_stay_in_order_across_streams_and_leave_the_context_alone() {
    let (_shared, callers) = (share_gpu(), [Caller::new(), Caller::new()]);
    let streams = [callers[0].stream(), callers[1].stream(), Stream::from_raw(null_mut())];
    let plan = r#"Plan(
        inputs: { "x": (shape: [4000000], default: Value(0)) },
        entries: { "main": (carry: { "x": "x + 1" }), "negate": (carry: { "x": "3 - x" }) },
    )"#;
    // A new thread has no context.
    let found = std::thread::spawn(move || {
        let mut run = prepare(plan);
        let entries = ["main", "negate", "main", "main"].map(|name| run.entry(name).unwrap());
        for (entry, stream) in entries.into_iter().cycle().zip(streams.into_iter().cycle()).take(4 * 25) {
            // SAFETY: the streams outlive the thread.
            unsafe { run.replay_on(entry, stream) }.unwrap();
            assert_eq!(result::ctx::get_current().unwrap(), None);
        }
        values(&mut run, "x")
    });
    // Each round takes x to 4 - x.
    assert!(found.join().unwrap().iter().all(|&x| x == 4.0));
}

#[test]
#[ignore = "needs a GPU"]
fn a_loop_is_recorded_into_the_callers_graph() {
    let (_shared, caller) = (share_gpu(), Caller::new());
    let (start, mut x, mut end) = (caller.upload(&[1.0, 2.0, 3.0]), caller.upload(&[GAP; 3]), caller.upload(&[GAP; 3]));
    let mut run = prepare(DOUBLING);
    let (main, goal) = (run.entry("main").unwrap(), run.input::<f64>("goal").unwrap());
    // SAFETY: the arrays and the stream outlive the run, and the run outlives the graph.
    let graph = unsafe {
        run.bind([run.input::<f64>("x").unwrap().at(x.1)]).unwrap();
        assert!(run.record(main, caller.stream()).unwrap_err().to_string().contains("not being captured"));
        caller.0.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        caller.0.memcpy_dtod(&start.0, &mut x.0).unwrap();
        (0..2).for_each(|_| run.record(main, caller.stream()).unwrap());
        caller.0.memcpy_dtod(&x.0, &mut end.0).unwrap();
        caller.0.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap()
    };
    for (target, scale) in [(100.0, 256.0), (10.0, 32.0), (1e300, 2_f64.powi(40))] {
        run.write(goal, &[target]).unwrap();
        graph.launch().unwrap();
        assert_eq!(caller.download(&end.0), [scale, 2.0 * scale, 3.0 * scale]);
    }
    assert_eq!(run.take_failure().unwrap().unwrap().replay, 4, "the device counts the caller's launches");
}

#[test]
#[ignore = "needs a GPU"]
fn polling_sees_a_failure_and_leaves_it() {
    let (_shared, mut run) = (share_gpu(), prepare(FAILING));
    let answer = |run: &mut Run| loop {
        if let Poll::Ready(failure) = run.poll_failure().unwrap() {
            return failure;
        }
    };
    assert_eq!(answer(&mut run), None);
    (0..4).for_each(|_| run.replay().unwrap());
    let failure = answer(&mut run);
    assert_eq!(failure.as_ref().map(|failure| failure.replay), Some(2));
    assert_eq!(run.take_failure().unwrap(), failure);
    assert_eq!(answer(&mut run), None);
}

#[test]
#[ignore = "needs a GPU"]
fn a_replay_on_a_threads_own_stream_is_waited_for_on_another_thread() {
    let text =
        r#"Plan(inputs: { "x": (shape: [1], default: Value(0)) }, carry: { "x": "x + 1" }, repeat: (times: 20000))"#;
    let (_shared, mut run) = (share_gpu(), prepare(text));
    let per_thread = Stream::from_raw(std::ptr::without_provenance_mut(2));
    // SAFETY: the stream lives as long as this thread.
    unsafe { run.replay_on(run.entry("main").unwrap(), per_thread) }.unwrap();
    assert_eq!(std::thread::spawn(move || values(&mut run, "x")).join().unwrap(), [20000.0]);
}
