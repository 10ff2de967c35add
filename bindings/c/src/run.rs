//! Writing, binding, replaying and reading.

use std::ffi::{CString, c_char, c_void};
use std::task::Poll;

use executor::Error;
use executor::cuda::{self, Stream};
use executor::planner::schedule::Schedule;

use crate::boundary::{Problem, Status, free, guard, present, span, terminated, text};

/// A plan that is ready to replay.
pub struct Run {
    run: executor::Run,
    note: Option<CString>,
}

impl Run {
    pub(crate) fn new(run: executor::Run) -> Self {
        Self { note: run.fallback().or(run.replanned()).map(terminated), run }
    }
}

/// The caller's memory for an input or an output: on the GPU, or on the host if the run is on the CPU.
#[repr(C)]
pub struct Binding {
    /// The input or output.
    pub name: *const c_char,
    /// Its element whose indices are all 0. If its layout has `pointers`, a table of such pointers, one for each
    /// item, which every replay reads afresh.
    pub address: *const c_void,
}

impl Binding {
    pub(crate) unsafe fn read(&self, schedule: &Schedule) -> Result<(&str, cuda::Binding), Problem> {
        let (name, address) = (text("name", self.name)?, self.address as u64);
        let is_table = schedule.buffers.iter().any(|buffer| buffer.layout.table_axes > 0 && buffer.name == name);
        Ok((name, if is_table { cuda::Binding::Table(address) } else { cuda::Binding::Array(address) }))
    }
}

/// How an input or an output lies in memory. Its pointers are valid as long as the run.
#[repr(C)]
pub struct Layout {
    /// The dtype's name, such as "cf64".
    pub dtype: [c_char; 8],
    /// The number of axes.
    pub rank: usize,
    /// The length of each.
    pub shape: *const usize,
    /// The stride of each in bound memory, in elements.
    pub strides: *const i64,
    /// The size of a dense copy, which laplan_write and laplan_read take.
    pub dense_bytes: usize,
}

unsafe fn with(run: *mut Run, body: impl FnOnce(&mut executor::Run) -> Result<(), Problem>) -> Status {
    guard(|| body(&mut (*present("run", run)?).run))
}

/// Whether a run is on a GPU. False for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_on_gpu(run: *const Run) -> bool {
    run.as_ref().is_some_and(|run| run.run.gpu().is_some())
}

/// Why "auto" chose the CPU, or why a prebuilt plan was planned again. Null if neither happened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_note(run: *const Run) -> *const c_char {
    run.as_ref().and_then(|run| run.note.as_ref()).map_or(std::ptr::null(), |note| note.as_ptr())
}

/// Describes an input or an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_describe(run: *mut Run, name: *const c_char, layout: *mut Layout) -> Status {
    with(run, |run| {
        let buffer = run.buffer(run.array(text("name", name)?)?)?;
        let (ty, mut letters) = (&buffer.ty, buffer.ty.dtype.name().bytes());
        present("layout", layout)?.write(Layout {
            dtype: std::array::from_fn(|_| letters.next().unwrap_or(0) as c_char),
            rank: ty.shape.len(),
            shape: ty.shape.as_ptr(),
            strides: buffer.layout.strides.as_ptr(),
            dense_bytes: ty.bytes(),
        });
        Ok(())
    })
}

/// Copies dense row-major elements from the host into an input, after every replay so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_write(run: *mut Run, name: *const c_char, data: *const c_void, bytes: usize) -> Status {
    with(run, |run| Ok(run.write_bytes(run.array(text("name", name)?)?, &*span("data", data.cast(), bytes)?)?))
}

/// Waits, copies an output or an input to the host, dense and row-major, and then does laplan_check.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_read(run: *mut Run, name: *const c_char, data: *mut c_void, bytes: usize) -> Status {
    with(run, |run| {
        run.read_bytes(run.array(text("name", name)?)?, &mut *span("data", data.cast(), bytes)?)?;
        Ok(run.check()?)
    })
}

/// Makes later replays use the caller's memory, in the plan's `layouts`. If one binding is refused, none is made.
/// The memory must last until it is bound no longer and the replays that use it have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_bind(run: *mut Run, bindings: *const Binding, count: usize) -> Status {
    with(run, |run| {
        let bound = (*span("bindings", bindings, count)?).iter().map(|binding| {
            let (name, binding) = binding.read(run.schedule())?;
            Ok(run.array(name)?.with(binding))
        });
        let bound = bound.collect::<Result<Vec<_>, Problem>>()?;
        Ok(run.bind(bound)?)
    })
}

/// Makes later replays use the run's own memory again. If the array was bound, it is left with no value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_unbind(run: *mut Run, name: *const c_char) -> Status {
    with(run, |run| Ok(run.unbind(run.array(text("name", name)?)?)?))
}

/// The address of an array on the GPU, for the caller's kernels to use between replays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_address(run: *mut Run, name: *const c_char, address: *mut *mut c_void) -> Status {
    with(run, |run| {
        present("address", address)?.write(run.address(run.array(text("name", name)?)?)? as *mut c_void);
        Ok(())
    })
}

/// Makes later replays cover the first `count` items of the varying size, with no allocation and no wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_set_count(run: *mut Run, count: usize) -> Status {
    with(run, |run| Ok(run.set_count(count)?))
}

/// The same, in the order of a stream as for laplan_replay_on, for a graph that holds a recorded replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_set_count_on(run: *mut Run, count: usize, stream: *mut c_void) -> Status {
    with(run, |run| Ok(run.set_count_on(count, Stream::from_raw(stream))?))
}

/// Starts a replay of an entry, such as "main". On a GPU it does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_replay(run: *mut Run, entry: *const c_char) -> Status {
    with(run, |run| Ok(run.replay_entry(run.entry(text("entry", entry)?)?)?))
}

/// Starts a replay on a cudaStream_t of the primary context; null is the default stream. The stream must last until
/// the run has waited, or moved to another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_replay_on(run: *mut Run, entry: *const c_char, stream: *mut c_void) -> Status {
    with(run, |run| Ok(run.replay_on(run.entry(text("entry", entry)?)?, Stream::from_raw(stream))?))
}

/// Adds a replay to the graph that is being captured from a stream. The run, and the memory bound now, must outlive
/// that graph's launches, which must finish before the run is used in any other way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_record(run: *mut Run, entry: *const c_char, stream: *mut c_void) -> Status {
    with(run, |run| Ok(run.record(run.entry(text("entry", entry)?)?, Stream::from_raw(stream))?))
}

/// Waits for every replay so far, and takes the status: a failed item is reported once, as LAPLAN_STATUS_ITEM_FAILED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_check(run: *mut Run) -> Status {
    with(run, |run| Ok(run.check()?))
}

/// Looks at the status without waiting and without taking it. On a GPU one call asks, behind every replay so far,
/// and a later one sets `ready` and returns the answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_poll(run: *mut Run, ready: *mut bool) -> Status {
    with(run, |run| {
        let (ready, polled) = (present("ready", ready)?, run.poll_failure()?);
        ready.write(polled.is_ready());
        if let Poll::Ready(Some(failure)) = polled { Err(Error::Failed(failure).into()) } else { Ok(()) }
    })
}

/// Waits for a run's work and frees it. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_run_free(run: *mut Run) {
    free(run);
}
