//! Streams, and the events that order and time them.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUevent_record_flags, CUresult, CUstream, CUstream_flags};

use super::context::{Owned, check};
use super::{Current, Library};
use crate::cuda::CudaError;

/// A `cudaStream_t` or `CUstream`, which are the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// Names a stream without taking charge of it. Null is the legacy default stream.
    pub fn from_raw(handle: *mut c_void) -> Self {
        Self(handle.expose_provenance())
    }

    /// Whether it is `CU_STREAM_PER_THREAD`, which is another stream on each thread.
    pub(crate) fn is_per_thread(self) -> bool {
        self.0 == 2
    }

    pub(super) fn handle(self) -> CUstream {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// A stream that does not synchronize with the default one.
#[derive(Debug)]
pub struct OwnedStream(Owned<CUstream>);

impl OwnedStream {
    pub fn get(&self) -> Stream {
        Stream::from_raw(self.0.handle.cast())
    }
}

/// A point in a stream's work.
#[derive(Debug)]
pub struct Event(Owned<CUevent>);

impl Current {
    pub fn stream(&self) -> Result<OwnedStream, CudaError> {
        let mut handle = null_mut();
        // SAFETY: the handle is new.
        unsafe {
            driver!(cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            Ok(OwnedStream(self.own(handle, sys::cuStreamDestroy_v2)))
        }
    }

    /// Refuses a stream of another context.
    pub fn admit(&self, stream: Stream) -> Result<(), CudaError> {
        let mut context = null_mut();
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamGetCtx(stream.handle(), &mut context)) }?;
        let foreign = CudaError::Stream("is not of this GPU's primary context");
        if context == self.handle() { Ok(()) } else { Err(foreign) }
    }

    pub fn synchronize(&self, stream: Stream) -> Result<(), CudaError> {
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamSynchronize(stream.handle())) }
    }

    pub fn event(&self, timed: bool) -> Result<Event, CudaError> {
        let flags = if timed { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_DISABLE_TIMING };
        let mut handle = null_mut();
        // SAFETY: the handle is new.
        unsafe {
            driver!(cuEventCreate(&mut handle, flags as u32))?;
            Ok(Event(self.own(handle, sys::cuEventDestroy_v2)))
        }
    }

    /// Moves an event to the present end of a stream.
    pub fn mark(&self, stream: Stream, event: &Event) -> Result<(), CudaError> {
        // SAFETY: both are live.
        unsafe { driver!(cuEventRecord(event.0.handle, stream.handle())) }
    }

    /// Adds a node that records the event to a capture, where `mark` would only note a dependency.
    pub fn mark_in_graph(&self, stream: Stream, event: &Event) -> Result<(), CudaError> {
        let flags = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        // SAFETY: both are live.
        unsafe { driver!(cuEventRecordWithFlags(event.0.handle, stream.handle(), flags)) }
    }

    /// Makes a stream's later work wait for an event.
    pub fn follow(&self, stream: Stream, event: &Event) -> Result<(), CudaError> {
        // SAFETY: both are live.
        unsafe { driver!(cuStreamWaitEvent(stream.handle(), event.0.handle, 0)) }
    }

    pub(super) fn wait_for(&self, event: &Event) -> Result<(), CudaError> {
        // SAFETY: the event is live.
        unsafe { driver!(cuEventSynchronize(event.0.handle)) }
    }

    pub(super) fn has_passed(&self, event: &Event) -> Result<bool, CudaError> {
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(event.0.handle) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        }
    }

    /// The time between two timed events that have passed.
    pub fn microseconds(&self, start: &Event, end: &Event) -> Result<f64, CudaError> {
        // cudarc binds only the second version of this function, which drivers before 12.8 lack.
        const NAME: &str = "cuEventElapsedTime";
        type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
        let mut milliseconds = 0.0;
        // SAFETY: the type is that of cuda.h, and the events are live.
        check(NAME, unsafe {
            let elapsed = Library::Driver.load()?.get::<Elapsed>(NAME);
            let elapsed = elapsed.map_err(|_| Library::Driver.missing(format!("lacks {NAME}")))?;
            elapsed(&mut milliseconds, start.0.handle, end.0.handle)
        })?;
        Ok(f64::from(milliseconds) * 1e3)
    }
}
