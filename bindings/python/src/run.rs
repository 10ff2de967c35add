//! A run, which keeps alive the arrays and the stream that it uses.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::task::Poll;

use executor::cuda::Stream;
use executor::planner::{BufferId, Home, explain};
use executor::{Array, Error, Handle, Type, Untyped};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyCapsule;

use crate::dlpack::View;
use crate::error::{UsageError, detached, raise};
use crate::plan::dtype_named;

/// The name, dtype, shape and strides; whether it is an input, is written, and has `pointers`.
type Described = (String, &'static str, Vec<usize>, Vec<i64>, bool, bool, bool);

#[pyclass(module = "laplan._native")]
pub struct Run {
    /// Python's classes must be `Sync`. It is never locked, since every method borrows the run exclusively.
    /// It is dropped first, and waits for its work.
    run: Mutex<executor::Run>,
    #[pyo3(get)]
    gpu: Option<usize>,
    capsules: BTreeMap<String, Py<PyCapsule>>,
    /// What keeps alive the stream that the run was last on.
    stream_owner: Option<Py<PyAny>>,
}

impl Run {
    pub fn new(run: executor::Run, gpu: usize) -> Self {
        Self { gpu: run.gpu().map(|_| gpu), run: run.into(), capsules: BTreeMap::new(), stream_owner: None }
    }

    fn run(&mut self) -> &mut executor::Run {
        self.run.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_written(&mut self, name: &str) -> bool {
        let run = &*self.run();
        let mut written = run.entries().flat_map(|entry| entry.outputs.iter().chain(&entry.carries));
        written.any(|id| run.schedule().buffers[id.0].name == name)
    }

    fn view(&mut self, name: &str, capsule: &Bound<'_, PyCapsule>) -> PyResult<(Handle<Untyped>, View)> {
        let (gpu, run) = (self.gpu, self.run());
        let handle = run.array(name).map_err(raise)?;
        Ok((handle, View::new(capsule, run.buffer(handle).map_err(raise)?, gpu)?))
    }

    /// The address of an array in a buffer's layout, which a replay or a copy may write.
    fn address(
        &mut self,
        name: &str,
        capsule: &Bound<'_, PyCapsule>,
        is_read: bool,
    ) -> PyResult<(Handle<Untyped>, u64)> {
        let (handle, view) = self.view(name, capsule)?;
        if !view.has_layout {
            let strides = &self.run().buffer(handle).map_err(raise)?.layout.strides;
            let message = format!("the array for `{name}` must be aligned, and have the plan's strides, {strides:?}");
            Err(UsageError::new_err(message))
        } else if view.is_read_only && !is_read && self.is_written(name) {
            Err(UsageError::new_err(format!("the array for `{name}` is read-only, and the plan writes it")))
        } else {
            Ok((handle, view.address))
        }
    }

    /// Moves to a stream, which is a handle or has one as `ptr`, unless it is being captured. Says if it is.
    fn enter(&mut self, owner: &Bound<'_, PyAny>) -> PyResult<(Stream, bool)> {
        let handle = if owner.is_instance_of::<pyo3::types::PyInt>() { owner.clone() } else { owner.getattr("ptr")? };
        let stream = Stream::from_raw(std::ptr::with_exposed_provenance_mut(handle.extract()?));
        let cuda = self.run().cuda().map_err(raise)?;
        // SAFETY: its owner is alive.
        let is_captured = unsafe { cuda.is_captured(stream) }.map_err(raise)?;
        if !is_captured {
            // SAFETY: its owner is kept until the run has moved on.
            unsafe { cuda.join(stream) }.map_err(raise)?;
            self.stream_owner = Some(owner.clone().unbind());
        }
        Ok((stream, is_captured))
    }
}

fn contiguous(bytes: &PyBuffer<u8>) -> PyResult<*mut [u8]> {
    if !bytes.is_c_contiguous() {
        return Err(UsageError::new_err("the bytes are not contiguous"));
    }
    let start = std::ptr::NonNull::new(bytes.buf_ptr().cast()).unwrap_or(std::ptr::NonNull::dangling());
    Ok(std::ptr::slice_from_raw_parts_mut(start.as_ptr(), bytes.len_bytes()))
}

#[pymethods]
impl Run {
    fn note(&mut self) -> Option<&str> {
        let run = &*self.run();
        run.fallback().or(run.replanned())
    }

    fn sizes(&mut self) -> Vec<(String, usize)> {
        self.run().sizes().to_vec()
    }

    fn describe(&mut self, name: &str) -> PyResult<Described> {
        let (is_written, run) = (self.is_written(name), self.run());
        let buffer = run.array(name).and_then(|handle| run.buffer(handle)).map_err(raise)?.clone();
        let (ty, layout, is_input) = (buffer.ty, buffer.layout, buffer.home == Home::Input);
        Ok((buffer.name, ty.dtype.name(), ty.shape, layout.strides, is_input, is_written, layout.table_axes > 0))
    }

    /// The outputs of an entry, and then the inputs that it carries.
    fn results(&mut self, entry: &str) -> PyResult<Vec<&str>> {
        let run = &*self.run();
        let signature = &run.entry(entry).and_then(|entry| run.program(entry)).map_err(raise)?.signature;
        let name = |id: &BufferId| &run.schedule().buffers[id.0].name[..];
        Ok(signature.outputs.iter().chain(&signature.carries).map(name).collect())
    }

    fn explain(&mut self) -> String {
        explain::text(self.run().schedule())
    }

    fn svg(&mut self) -> String {
        explain::svg(self.run().schedule())
    }

    /// Copies dense elements of any dtype into the run's own memory for an input.
    fn write(
        &mut self,
        py: Python<'_>,
        name: &str,
        dtype: &str,
        shape: Vec<usize>,
        data: PyBuffer<u8>,
    ) -> PyResult<()> {
        self.unbind(name)?;
        // SAFETY: the buffer is held. As with NumPy's own functions, no other thread may write it meanwhile.
        let (ty, bytes, run) = (Type::new(dtype_named(dtype)?, shape), unsafe { &*contiguous(&data)? }, self.run());
        detached(py, || {
            let handle = run.array(name)?;
            if *run.ty(handle)? == ty {
                run.write_bytes(handle, bytes)
            } else {
                run.write_array(name, &Array::from_bytes(ty, bytes)?)
            }
        })
    }

    fn read(&mut self, py: Python<'_>, name: &str, data: PyBuffer<u8>) -> PyResult<()> {
        if data.readonly() {
            return Err(UsageError::new_err("the bytes are read-only"));
        }
        // SAFETY: the buffer is held, and the package passes only arrays that it has just made.
        let (bytes, run) = (unsafe { &mut *contiguous(&data)? }, self.run());
        detached(py, || run.read_bytes(run.array(name)?, bytes))
    }

    /// Whether an array has the plan's strides. One of another type or device is an error.
    fn has_layout(&mut self, name: &str, capsule: &Bound<'_, PyCapsule>) -> PyResult<bool> {
        Ok(self.view(name, capsule)?.1.has_layout)
    }

    fn bind(&mut self, arrays: Vec<(PyBackedStr, Bound<'_, PyCapsule>)>) -> PyResult<()> {
        let bound =
            arrays.iter().map(|(name, capsule)| self.address(name, capsule, false).map(|(handle, at)| handle.at(at)));
        let bound = bound.collect::<PyResult<Vec<_>>>()?;
        // SAFETY: each has its buffer's device, type and layout, and is kept while it is bound. Once it is let go,
        // its library reuses the memory only behind the work on its stream.
        unsafe { self.run().bind(bound) }.map_err(raise)?;
        self.capsules.extend(arrays.into_iter().map(|(name, capsule)| (name.to_string(), capsule.unbind())));
        Ok(())
    }

    fn unbind(&mut self, name: &str) -> PyResult<()> {
        let run = self.run();
        run.array(name).and_then(|handle| run.unbind(handle)).map_err(raise)?;
        self.capsules.remove(name);
        Ok(())
    }

    fn write_on(&mut self, name: &str, capsule: &Bound<'_, PyCapsule>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let ((handle, address), (stream, _)) = (self.address(name, capsule, true)?, self.enter(stream)?);
        self.unbind(name)?;
        // SAFETY: as in `bind` and `enter`.
        unsafe { self.run().write_on(handle, address, stream) }.map_err(raise)
    }

    fn read_on(&mut self, name: &str, capsule: &Bound<'_, PyCapsule>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let ((handle, address), (stream, _)) = (self.address(name, capsule, false)?, self.enter(stream)?);
        // SAFETY: as in `bind` and `enter`.
        unsafe { self.run().read_on(handle, address, stream) }.map_err(raise)
    }

    /// Puts the run's work in the order of a stream's. True if the stream is being captured.
    fn join(&mut self, stream: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(self.enter(stream)?.1)
    }

    fn set_count(&mut self, count: usize) -> PyResult<()> {
        self.run().set_count(count).map_err(raise)
    }

    /// True if the replay was recorded into a capture.
    fn replay(&mut self, py: Python<'_>, entry: &str, stream: Option<&Bound<'_, PyAny>>) -> PyResult<bool> {
        let (stream, run) = (stream.map(|stream| self.enter(stream)).transpose()?, self.run());
        detached(py, || {
            let entry = run.entry(entry)?;
            match stream {
                None => run.replay_entry(entry),
                // SAFETY: as in `enter`.
                Some((stream, false)) => unsafe { run.replay_on(entry, stream) },
                // SAFETY: the package keeps a recorded run until it is closed.
                Some((stream, true)) => unsafe { run.record(entry, stream) },
            }
        })?;
        Ok(matches!(stream, Some((_, true))))
    }

    fn wait(&mut self, py: Python<'_>) -> PyResult<()> {
        let run = self.run();
        detached(py, || run.wait())
    }

    fn check(&mut self, py: Python<'_>) -> PyResult<()> {
        let run = self.run();
        detached(py, || run.check())
    }

    fn poll(&mut self) -> PyResult<bool> {
        match self.run().poll_failure().map_err(raise)? {
            Poll::Ready(Some(failure)) => Err(raise(Error::Failed(failure))),
            polled => Ok(polled.is_ready()),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // The executor would wait too, but with the GIL held.
        Python::try_attach(|py| self.wait(py).ok());
    }
}
