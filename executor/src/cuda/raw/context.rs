//! A device's primary context, and the handles that live in it.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUresult, cuInit};

use super::Library;
use crate::cuda::CudaError;

pub(super) fn check(function: &'static str, result: CUresult) -> Result<(), CudaError> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let error = DriverError(result);
    let words = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
    Err(CudaError::Call { function, reason: format!("{words} ({result:?})") })
}

/// The newest CUDA that the driver runs, as its major and minor numbers.
pub fn driver_version() -> Result<(c_int, c_int), CudaError> {
    Library::Driver.load()?;
    let mut version = 0;
    // SAFETY: the driver is loaded, and this call needs no `cuInit`.
    unsafe { driver!(cuDriverGetVersion(&mut version)) }?;
    match (version / 1000, version % 1000 / 10) {
        // Nested conditional nodes came with 12.4.
        (major, minor) if version < 12040 => Err(Library::Driver.missing(format!("runs only CUDA {major}.{minor}"))),
        numbers => Ok(numbers),
    }
}

/// Starts the driver, and counts its GPUs.
pub fn device_count() -> Result<usize, CudaError> {
    driver_version()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and it is initialized before it is asked.
    unsafe {
        match cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
            result => check("cuInit", result)?,
        }
        driver!(cuDeviceGetCount(&mut count))?;
    }
    Ok(count as usize)
}

/// A share in a device's primary context, which is the one that CUDA's runtime and PyTorch use.
#[derive(Clone, Debug)]
pub struct Context(Arc<Primary>);

#[derive(Debug)]
struct Primary {
    device: CUdevice,
    handle: CUcontext,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Primary {}
// SAFETY: as above.
unsafe impl Sync for Primary {}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and every handle in it held a share.
        let _ = unsafe { driver!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self, CudaError> {
        let count = device_count()?;
        if ordinal >= count {
            return Err(CudaError::NoDevice { ordinal, count });
        }
        let (mut device, mut handle) = (0, null_mut());
        // SAFETY: the driver is initialized.
        unsafe {
            driver!(cuDeviceGet(&mut device, ordinal as c_int))?;
            driver!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        }
        Ok(Self(Arc::new(Primary { device, handle })))
    }

    /// The product's name.
    pub fn name(&self) -> Result<String, CudaError> {
        let mut name = [0_u8; 256];
        // SAFETY: the length is the array's.
        unsafe { driver!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, self.0.device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// What the planner needs to know.
    pub fn facts(&self) -> Result<planner::Gpu, CudaError> {
        use CUdevice_attribute::*;
        let ask = |attribute| {
            let mut value = 0;
            // SAFETY: the device is valid.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, self.0.device)) }.map(|()| value as usize)
        };
        let major = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(planner::Gpu {
            architecture: (10 * major + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32,
            multiprocessors: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            resident_threads: ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            solver_bytes: Default::default(),
        })
    }

    /// Makes it the thread's context until the guard is dropped.
    pub fn enter(&self) -> Result<Current, CudaError> {
        let mut previous = null_mut();
        // SAFETY: the driver is initialized.
        unsafe { driver!(cuCtxGetCurrent(&mut previous)) }?;
        let pushed = previous != self.0.handle;
        if pushed {
            // SAFETY: the context is retained.
            unsafe { driver!(cuCtxPushCurrent_v2(self.0.handle)) }?;
        }
        Ok(Current { context: self.clone(), pushed, on_this_thread: PhantomData })
    }
}

/// Proof that a context is the thread's. Calls that need one are its methods.
pub struct Current {
    context: Context,
    pushed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this undoes the push in `enter`.
            let _ = unsafe { driver!(cuCtxPopCurrent_v2(&mut null_mut())) };
        }
    }
}

impl Current {
    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn handle(&self) -> CUcontext {
        self.context.0.handle
    }

    /// Takes charge of a handle.
    ///
    /// # Safety
    /// `destroy` may be called on it once, on any thread where this context is current.
    pub(super) unsafe fn own<H: Copy>(&self, handle: H, destroy: unsafe fn(H) -> CUresult) -> Owned<H> {
        Owned { context: self.context.clone(), handle, destroy }
    }
}

/// A handle that keeps its context alive, and is destroyed within it.
#[derive(Debug)]
pub(super) struct Owned<H: Copy> {
    context: Context,
    pub handle: H,
    destroy: unsafe fn(H) -> CUresult,
}

// SAFETY: CUDA's handles belong to a context and not to a thread.
unsafe impl<H: Copy> Send for Owned<H> {}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        if let Ok(_current) = self.context.enter() {
            // SAFETY: promised to `own`. Only a broken context fails here, and it has lost the handle anyway.
            unsafe { (self.destroy)(self.handle) };
        }
    }
}
