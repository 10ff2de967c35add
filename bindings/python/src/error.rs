//! The executor's errors as Python's exceptions.

use executor::cuda::CudaError as Cuda;
use executor::{Error, Failure};
use pyo3::exceptions::PyMemoryError;
use pyo3::marker::Ungil;
use pyo3::prelude::*;

pyo3::import_exception!(laplan, CudaError);
pyo3::import_exception!(laplan, ItemFailed);
pyo3::import_exception!(laplan, PlanError);
pyo3::import_exception!(laplan, UsageError);

pub fn raise(error: Error) -> PyErr {
    let (message, mut root) = (error.to_string(), error);
    while let Error::Input { error, .. } = root {
        root = *error;
    }
    match root {
        Error::Failed(Failure { step, item, info, replay, .. }) => {
            ItemFailed::new_err((message, step, item, info, replay))
        }
        Error::Plan { .. } | Error::Schedule(_) | Error::Unusable { .. } => PlanError::new_err(message),
        Error::File { reason, .. } => std::io::Error::new(reason.kind(), message).into(),
        Error::OutOfMemory { .. } | Error::Allocation(_) => PyMemoryError::new_err(message),
        Error::Cuda(Cuda::Memory { .. } | Cuda::Stream(_)) => UsageError::new_err(message),
        Error::Cuda(_) | Error::Recompile { .. } => CudaError::new_err(message),
        _ => UsageError::new_err(message),
    }
}

/// Does the executor's work with the GIL released.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Ungil) -> PyResult<T> {
    py.detach(work).map_err(raise)
}
