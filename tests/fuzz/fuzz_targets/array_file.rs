//! Any bytes are refused, or give an array of the shape in their header. Start from .mtx, .npy and .npz files.
#![no_main]

use executor::files;
use executor::planner::count;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    // A few bytes can declare a huge sparse matrix. Elements are loaded only once a plan's memory has been allocated.
    if let Ok(source) = files::open(file.path(), "a", bytes.len() % 4)
        && count(source.shape()) < 1 << 20
        && let Ok(array) = source.load()
    {
        assert_eq!(array.ty().shape, source.shape());
    }
});
