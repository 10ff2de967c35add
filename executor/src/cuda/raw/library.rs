//! Finds and loads NVIDIA's libraries, so that cudarc, which panics when it cannot, always can.

use std::cell::OnceCell;
use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::cuda::CudaError;

/// A shared library that is loaded when first needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Driver,
    Nvrtc,
    Blas,
    Solver,
}

impl Library {
    /// Its name in NVIDIA's documentation.
    pub fn name(self) -> &'static str {
        match self {
            Self::Driver => "the NVIDIA driver",
            Self::Nvrtc => "NVRTC",
            Self::Blas => "cuBLAS",
            Self::Solver => "cuSOLVER",
        }
    }

    /// The stem of its file's name, and the newest of its functions that is called.
    fn signature(self) -> (&'static str, &'static str) {
        match self {
            Self::Driver => (if cfg!(windows) { "nvcuda" } else { "cuda" }, "cuStreamBeginCaptureToGraph"),
            Self::Nvrtc => ("nvrtc", "nvrtcGetCUBIN"),
            Self::Blas => ("cublas", "cublasSetWorkspace_v2"),
            Self::Solver => ("cusolver", "cusolverDnZpotrfBatched"),
        }
    }

    /// The error for a problem that installing the library anew would cure.
    pub fn missing(self, problem: impl Into<String>) -> CudaError {
        macro_rules! from_toolkit_or {
            ($package:literal) => {
                concat!(
                    "install the CUDA toolkit (12.4 or later) and set CUDA_HOME, or `pip install ",
                    $package,
                    "` (with `-cu12` for a driver before 580) and add its lib folder to LD_LIBRARY_PATH"
                )
            };
        }
        let cure = match self {
            Self::Driver => "install NVIDIA's driver, release 550 or later, or start the container with `--gpus all`",
            Self::Nvrtc => from_toolkit_or!("nvidia-cuda-nvrtc"),
            Self::Blas => from_toolkit_or!("nvidia-cublas"),
            Self::Solver => from_toolkit_or!("nvidia-cusolver"),
        };
        CudaError::Missing { library: self.name(), problem: problem.into(), cure }
    }

    /// Loads it for the life of the process.
    pub fn load(self) -> Result<&'static libloading::Library, CudaError> {
        static LOADED: [OnceLock<Result<libloading::Library, CudaError>>; 4] = [const { OnceLock::new() }; 4];
        LOADED[self as usize].get_or_init(|| self.find()).as_ref().map_err(Clone::clone)
    }

    fn find(self) -> Result<libloading::Library, CudaError> {
        let (stem, newest) = self.signature();
        let names = cudarc::get_lib_name_candidates(stem);
        // The loader's words on a file that is there, and lacks a library of its own.
        let obstacle = OnceCell::new();
        let open_in = |folder: &Path| {
            names.iter().find_map(|name| match open(&folder.join(name)) {
                Err(reason) if !reason.contains(name) => obstacle.set(reason).ok().and(None),
                opened => opened.ok(),
            })
        };
        let by_name = || open_in(Path::new(""));
        let in_folder = |folder: PathBuf| {
            // The loader matches a name against those of the libraries that it holds, so cudarc now finds this one.
            let _held = open_in(&folder)?;
            if self == Self::Nvrtc {
                // NVRTC asks the loader for its other half by name alone.
                let is_half = |path: &PathBuf| starts_with(path, "libnvrtc-builtins.so.");
                children(&folder).filter(is_half).for_each(|half| std::mem::forget(open(&half)));
            }
            by_name()
        };
        let library = by_name().or_else(|| usual_folders().into_iter().find_map(in_folder));
        let library = library.ok_or_else(|| match obstacle.get() {
            Some(reason) => self.missing(format!("could not be loaded ({reason})")),
            None => self.missing(format!("was not found ({})", names[0])),
        })?;
        // SAFETY: the symbol is only looked up.
        let is_recent = unsafe { library.get::<*const ()>(newest) }.is_ok();
        if is_recent { Ok(library) } else { Err(self.missing("is too old")) }
    }
}

static ADDED_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds folders to search for NVIDIA's libraries, after the loader's own and before the usual places. Each library is
/// searched for once, when it is first needed.
pub fn search_folders(folders: impl IntoIterator<Item = PathBuf>) {
    ADDED_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).extend(folders);
}

fn open(path: &Path) -> Result<libloading::Library, String> {
    // SAFETY: NVIDIA's libraries may be loaded at any time, on any thread.
    unsafe { libloading::Library::new(path) }.map_err(|error| error.source().unwrap_or(&error).to_string())
}

/// Where toolkits, Python environments and container runtimes put the libraries.
fn usual_folders() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let fixed = ["/usr/local/cuda", "/opt/cuda", "/usr/local/nvidia", "/usr/lib/wsl"].map(Into::into);
    let mut folders = ADDED_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for root in named.chain(fixed).map(PathBuf::from).filter(|root| root.is_absolute()) {
        folders.extend([root.join("lib64"), root.join("lib")]);
        for python in children(&root.join("lib")).filter(|path| starts_with(path, "python")) {
            folders.extend(children(&python.join("site-packages/nvidia")).map(|package| package.join("lib")));
        }
    }
    folders
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}
