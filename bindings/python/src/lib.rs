//! `laplan._native`: plans and runs for the Python package, which knows the array libraries and keeps its promises
//! about streams. `laplan/_native.pyi` has the signatures.

mod dlpack;
mod error;
mod plan;
mod run;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{plan::Plan, run::Run};

    #[pyo3::pyfunction]
    fn search_folders(folders: Vec<std::path::PathBuf>) {
        executor::cuda::search_folders(folders);
    }
}
