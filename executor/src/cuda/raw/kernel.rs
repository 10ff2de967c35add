//! Loads cubins and launches their kernels.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute, CUmodule};
use planner::schedule::Geometry;

use super::context::Owned;
use super::{Current, Stream};
use crate::cuda::CudaError;

/// A cubin on the device.
#[derive(Debug)]
pub struct Module(Owned<CUmodule>);

/// A kernel. It must not outlive its module.
#[derive(Debug)]
pub struct Function(CUfunction);

// SAFETY: it belongs to a context and not to a thread.
unsafe impl Send for Function {}

fn narrow(what: &str, count: usize) -> Result<u32, CudaError> {
    let fits = i32::try_from(count).map(i32::cast_unsigned);
    fits.map_err(|_| CudaError::Unsuitable(format!("a kernel asks for {count} {what}")))
}

impl Current {
    pub fn module(&self, cubin: &[u8]) -> Result<Module, CudaError> {
        let mut handle = null_mut();
        // SAFETY: the image is NVRTC's, and states its own length.
        let loaded = unsafe {
            driver!(cuModuleLoadData(&mut handle, cubin.as_ptr().cast()))
                .map(|()| self.own(handle, sys::cuModuleUnload))
        };
        loaded.map(Module).map_err(|error| {
            let cure = "if NVRTC is of a later CUDA than the driver, match them and empty the kernel cache";
            CudaError::Unsuitable(format!("{error}; {cure} (`laplan doctor` shows all three)"))
        })
    }

    /// Finds a kernel, and allows it this much dynamic shared memory.
    pub fn function(&self, module: &Module, name: &str, shared_bytes: usize) -> Result<Function, CudaError> {
        let (name, mut handle) = (CString::new(name).unwrap_or_default(), null_mut());
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let shared_bytes = narrow("bytes of shared memory", shared_bytes)?.cast_signed();
        // SAFETY: the module is live, and the name is terminated.
        unsafe {
            driver!(cuModuleGetFunction(&mut handle, module.0.handle, name.as_ptr()))?;
            driver!(cuFuncSetAttribute(handle, limit, shared_bytes))?;
        }
        Ok(Function(handle))
    }

    /// Launches a kernel with a value for each parameter. A narrower parameter takes the low bytes of its value.
    pub fn launch(
        &self,
        stream: Stream,
        function: &Function,
        geometry: Geometry,
        values: &[u64],
    ) -> Result<(), CudaError> {
        let (blocks, threads) = (narrow("blocks", geometry.blocks)?, narrow("threads", geometry.threads)?);
        let shared = narrow("bytes of shared memory", geometry.shared_bytes)?;
        let mut pointers: Vec<*mut c_void> = values.iter().map(|value| (&raw const *value).cast_mut().cast()).collect();
        let (function, stream, values) = (function.0, stream.handle(), pointers.as_mut_ptr());
        // SAFETY: the driver copies the values before it returns, and CUDA's hosts are little-endian.
        unsafe {
            if geometry.cooperative {
                driver!(cuLaunchCooperativeKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, values))
            } else {
                driver!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, values, null_mut()))
            }
        }
    }
}
