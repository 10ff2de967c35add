//! CUDA C++ → cubin.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::Library;
use crate::cuda::CudaError;

fn check(function: &'static str, result: nvrtcResult) -> Result<(), CudaError> {
    result.result().map_err(|_| CudaError::Call { function, reason: format!("{result:?}") })
}

/// NVRTC's major and minor numbers.
pub fn version() -> Result<(c_int, c_int), CudaError> {
    Library::Nvrtc.load()?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is loaded.
    check("nvrtcVersion", unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
    Ok((major, minor))
}

struct Program(nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it was created, and is destroyed once.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

impl Program {
    /// # Safety
    /// `copy` writes as many bytes as `measure` says.
    unsafe fn output(
        &self,
        function: &'static str,
        measure: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, CudaError> {
        let mut length = 0;
        // SAFETY: the program is live, and the vector is long enough.
        unsafe {
            check(function, measure(self.0, &mut length))?;
            let mut bytes = vec![0_u8; length];
            check(function, copy(self.0, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

/// The cubin, and the compiler's log.
pub fn compile(name: &str, text: &str, options: &[String]) -> Result<(Vec<u8>, String), CudaError> {
    let rejected = |log: String| CudaError::Compile { kernel: name.to_owned(), log };
    let terminated = |text: &str| CString::new(text).map_err(|error| rejected(error.to_string()));
    let mut options = options.iter().map(|option| terminated(option)).collect::<Result<Vec<_>, _>>()?;
    // It would lift the whole process's limit for a while. Callers give it a deep stack instead.
    options.push(c"--modify-stack-limit=false".into());
    if version()? >= (12, 9) {
        // Its own cache would start the driver, and keep a second copy of what ours holds.
        options.push(c"--no-cache".into());
    }
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (text, file, mut handle) = (terminated(text)?, terminated(&format!("{name}.cu"))?, null_mut());
    // SAFETY: the library is loaded, every string is terminated and outlives the program, and each output is
    // fetched with its own pair of functions.
    unsafe {
        let created = sys::nvrtcCreateProgram(&mut handle, text.as_ptr(), file.as_ptr(), 0, null(), null());
        let program = check("nvrtcCreateProgram", created).map(|()| Program(handle))?;
        let result = sys::nvrtcCompileProgram(program.0, options.len() as c_int, options.as_ptr());
        let log = program.output("nvrtcGetProgramLog", sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
        match result {
            nvrtcResult::NVRTC_SUCCESS => {
                Ok((program.output("nvrtcGetCUBIN", sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?, log))
            }
            nvrtcResult::NVRTC_ERROR_INVALID_OPTION | nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE => {
                Err(Library::Nvrtc.missing(format!("is incomplete, or older than the GPU ({})", log.trim())))
            }
            _ => Err(rejected(log)),
        }
    }
}
