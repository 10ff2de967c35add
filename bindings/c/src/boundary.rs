//! What crosses the boundary: pointers on the way in, and errors and panics on the way out.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use executor::Error;
use executor::cuda::CudaError;

/// What a call came to. After anything but LAPLAN_STATUS_OK, laplan_message says more.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum Status {
    /// It worked.
    Ok = 0,
    /// An item of the batch failed, and laplan_last_failure says which. The other items' results are good.
    ItemFailed = 1,
    /// The plan has a mistake, is damaged, or cannot be scheduled.
    BadPlan = 2,
    /// An argument is wrong, or the call came out of order.
    BadCall = 3,
    /// A file could not be read.
    File = 4,
    /// The host or the GPU has too little memory.
    OutOfMemory = 5,
    /// CUDA could not be used, or refused a call.
    Cuda = 6,
    /// Laplan has a bug. Free the plan or run that it was given.
    Internal = 7,
}

/// The first item that failed since status was last taken.
#[repr(C)]
pub struct Failure {
    /// The step that reported it.
    pub step: *const c_char,
    /// The item's index, from 0, along each batch axis of that step.
    pub item: *const usize,
    /// How many such axes there are.
    pub rank: usize,
    /// LAPACK's positive `info`, or a negative code for another cause.
    pub info: i32,
    /// How many replays had finished before the one that failed.
    pub replay: u64,
}

pub(crate) enum Problem {
    Executor(Error),
    Argument(String),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Executor(error)
    }
}

#[derive(Default)]
struct Report {
    message: CString,
    /// With the name of its step.
    failure: Option<(CString, executor::Failure)>,
}

thread_local! {
    static LAST: RefCell<Report> = RefCell::default();
}

pub(crate) fn terminated(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

fn status(error: &Error) -> Status {
    match error {
        Error::Failed(_) => Status::ItemFailed,
        Error::Plan { .. } | Error::Schedule(_) | Error::Unusable { .. } => Status::BadPlan,
        Error::File { .. } => Status::File,
        Error::OutOfMemory { .. } | Error::Allocation(_) => Status::OutOfMemory,
        Error::Cuda(CudaError::Memory { .. } | CudaError::Stream(_)) => Status::BadCall,
        Error::Cuda(_) | Error::Recompile { .. } => Status::Cuda,
        Error::Input { error, .. } => status(error),
        _ => Status::BadCall,
    }
}

/// Runs the body of a function, and records how it failed.
pub(crate) fn guard(body: impl FnOnce() -> Result<(), Problem>) -> Status {
    let (status, message, failure) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(Problem::Executor(Error::Failed(failure)))) => (Status::ItemFailed, failure.to_string(), Some(failure)),
        Ok(Err(Problem::Executor(error))) => (status(&error), error.to_string(), None),
        Ok(Err(Problem::Argument(message))) => (Status::BadCall, message, None),
        Err(panic) => {
            let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            (Status::Internal, format!("Laplan has a bug: {}", words.unwrap_or("it panicked")), None)
        }
    };
    let failure = failure.map(|failure| (terminated(&failure.step), failure));
    // A call from a destructor, as the thread ends, has nowhere to leave its message.
    let _ = LAST.try_with(|last| last.replace(Report { message: terminated(&message), failure }));
    status
}

/// What went wrong in this thread's last call that failed. It is valid until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn laplan_message() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// The item behind this thread's last error, valid as long as the message. `step` is null if it was another error.
#[unsafe(no_mangle)]
pub extern "C" fn laplan_last_failure() -> Failure {
    let found = LAST.try_with(|last| {
        let last = last.borrow();
        let (step, executor::Failure { item, info, replay, .. }) = last.failure.as_ref()?;
        Some(Failure { step: step.as_ptr(), item: item.as_ptr(), rank: item.len(), info: *info, replay: *replay })
    });
    found.ok().flatten().unwrap_or(Failure {
        step: std::ptr::null(),
        item: std::ptr::null(),
        rank: 0,
        info: 0,
        replay: 0,
    })
}

pub(crate) fn present<T>(name: &str, pointer: *const T) -> Result<*mut T, Problem> {
    if pointer.is_null() { Err(Problem::Argument(format!("`{name}` is null"))) } else { Ok(pointer.cast_mut()) }
}

pub(crate) unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str, Problem> {
    let text = CStr::from_ptr(present(name, pointer)?).to_str();
    text.map_err(|error| Problem::Argument(format!("`{name}` is not UTF-8 ({error})")))
}

/// The pointer may be null if the length is 0.
pub(crate) fn span<T>(name: &str, pointer: *const T, length: usize) -> Result<*mut [T], Problem> {
    if length.saturating_mul(size_of::<T>()) > isize::MAX as usize {
        return Err(Problem::Argument(format!("`{name}` cannot be {length} long")));
    }
    let start = if length == 0 { std::ptr::dangling_mut() } else { present(name, pointer)? };
    Ok(std::ptr::slice_from_raw_parts_mut(start, length))
}

/// Gives the caller a new object, or null.
pub(crate) unsafe fn create<T>(name: &str, place: *mut *mut T, make: impl FnOnce() -> Result<T, Problem>) -> Status {
    guard(|| {
        present(name, place)?.write(std::ptr::null_mut());
        place.write(Box::into_raw(Box::new(make()?)));
        Ok(())
    })
}

pub(crate) unsafe fn free<T>(object: *mut T) {
    if !object.is_null() {
        guard(|| {
            drop(Box::from_raw(object));
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert!(matches!(guard(|| panic!("out of {}", "range".to_owned())), Status::Internal));
        assert_eq!(unsafe { CStr::from_ptr(laplan_message()) }, c"Laplan has a bug: out of range");
    }
}
