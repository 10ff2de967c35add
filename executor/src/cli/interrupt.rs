//! Removes the file that is half written when a signal ends the command.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The latest temporary file. Once that has been renamed, removing it does nothing.
static TEMPORARY: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

/// Has Ctrl-C, a hangup or a scheduler's termination remove this file first.
pub fn remove_on_signal(path: &Path) {
    let Ok(path) = CString::new(path.as_os_str().as_encoded_bytes()) else { return };
    // Never freed, since a handler may be reading it. A command writes only a few files.
    if !TEMPORARY.swap(path.into_raw(), Ordering::SeqCst).is_null() {
        return;
    }
    for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGTERM] {
        // SAFETY: the handler calls only what is safe in one.
        unsafe {
            let before = libc::signal(signal, remove_and_end as *const () as libc::sighandler_t);
            // Under nohup, a hangup ends nothing.
            if before != libc::SIG_DFL {
                libc::signal(signal, before);
            }
        }
    }
}

extern "C" fn remove_and_end(signal: c_int) {
    // SAFETY: the path was set before the handler, and all three calls are async-signal-safe.
    unsafe {
        libc::unlink(TEMPORARY.load(Ordering::SeqCst));
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
