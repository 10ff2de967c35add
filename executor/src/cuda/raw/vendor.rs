//! Makes the calls of cuBLAS and cuSOLVER that `cuda::vendor` describes.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::PoisonError;

use cudarc::cublas::sys::{self as blas, cublasHandle_t, cublasOperation_t, cublasStatus_t};
use cudarc::cusolver::sys::{self as solver, cusolverDnHandle_t, cusolverStatus_t};
use cudarc::driver::sys::CUresult;
use planner::schedule::{SolverCall, Vendor};
use planner::{BufferId, Dtype, Uplo};

use super::context::Owned;
use super::graph::CAPTURES;
use super::{Current, Library, Stream};
use crate::cuda::CudaError;
use crate::cuda::vendor::{Call, Items, Routine, Strided, Triangle};

/// Calls a library's function, and names it if it fails. With a dtype, picks among the function's four forms.
macro_rules! call {
    ($library:ident::$function:ident($($argument:expr),*)) => {
        match $library::$function($($argument),*) {
            status if status as u32 == 0 => Ok(()),
            status => Err(CudaError::Call { function: stringify!($function), reason: format!("{status:?}") }),
        }
    };
    ($dtype:expr => $library:ident::{$s:ident, $d:ident, $c:ident, $z:ident} $arguments:tt) => {
        match $dtype {
            Dtype::F32 => call!($library::$s $arguments),
            Dtype::F64 => call!($library::$d $arguments),
            Dtype::Cf32 => call!($library::$c $arguments),
            Dtype::Cf64 => call!($library::$z $arguments),
            other => Err(CudaError::Unsuitable(format!("{} has no form for {other}", stringify!($d)))),
        }
    };
}

const _: () = assert!(cublasStatus_t::CUBLAS_STATUS_SUCCESS as u32 == 0);
const _: () = assert!(cusolverStatus_t::CUSOLVER_STATUS_SUCCESS as u32 == 0);

/// The major and minor numbers of cuBLAS, or else of cuSOLVER.
pub fn library_version(library: Library) -> Result<(c_int, c_int), CudaError> {
    library.load()?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is loaded, and these calls need no device.
    unsafe {
        if library == Library::Blas {
            call!(blas::cublasGetProperty(blas::libraryPropertyType::MAJOR_VERSION, &mut major))?;
            call!(blas::cublasGetProperty(blas::libraryPropertyType::MINOR_VERSION, &mut minor))?;
        } else {
            call!(solver::cusolverGetProperty(solver::libraryPropertyType::MAJOR_VERSION, &mut major))?;
            call!(solver::cusolverGetProperty(solver::libraryPropertyType::MINOR_VERSION, &mut minor))?;
        }
    }
    Ok((major, minor))
}

fn between_captures<T>(destroy: impl FnOnce() -> T) -> CUresult {
    let _alone = CAPTURES.write().unwrap_or_else(PoisonError::into_inner);
    destroy();
    CUresult::CUDA_SUCCESS
}

/// A scalar of any dtype, aligned as cuBLAS's complex types are.
#[repr(C, align(16))]
struct Scalar([u64; 2]);

impl Scalar {
    const ZERO: Self = Self([0; 2]);

    /// Half precision is scaled in single.
    fn one(dtype: Dtype) -> Self {
        Self([if dtype.real() == Dtype::F64 { 1_f64.to_bits() } else { 1_f32.to_bits().into() }, 0])
    }

    fn pointer<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }
}

/// The pointers for one call of a library, which covers `items`.
struct Pointers<'a> {
    call: &'a Call,
    items: Items,
    address_of: &'a dyn Fn(BufferId) -> u64,
}

impl Pointers<'_> {
    fn first<T>(&self, array: Strided) -> *mut T {
        let offset = array.offset_bytes + array.stride_bytes * self.items.first as i64;
        (self.address_of)(array.buffer).wrapping_add_signed(offset) as *mut T
    }

    fn scratch<T>(&self, offset_bytes: usize) -> *mut T {
        ((self.address_of)(self.call.scratch) + offset_bytes as u64) as *mut T
    }

    /// One of the two tables that [`Call::tables`] asks for.
    fn table<T>(&self, which: usize) -> *mut T {
        self.scratch(Vendor::BLAS_BYTES + size_of::<u64>() * (which * self.call.items + self.items.first))
    }
}

fn operation(transposed: bool) -> cublasOperation_t {
    if transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

/// A cuBLAS handle. Calls that share one must not run at the same time.
#[derive(Debug)]
pub struct Blas(Owned<cublasHandle_t>);

impl Blas {
    pub fn new(cuda: &Current) -> Result<Self, CudaError> {
        Library::Blas.load()?;
        // The default arithmetic, which has no TF32, except that partial sums of f16 stay in f32.
        let math = blas::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        let mut handle = null_mut();
        // SAFETY: the library is loaded, and the handle is new.
        unsafe {
            call!(blas::cublasCreate_v2(&mut handle))?;
            let owned = cuda.own(handle, |handle| between_captures(|| blas::cublasDestroy_v2(handle)));
            call!(blas::cublasSetMathMode(handle, math)).map(|()| Self(owned))
        }
    }

    /// Puts a call that is not [`Call::is_solvers`] in a stream.
    pub fn enqueue(
        &self,
        _cuda: &Current,
        stream: Stream,
        call: &Call,
        address_of: &dyn Fn(BufferId) -> u64,
    ) -> Result<(), CudaError> {
        let (handle, workspace) = (self.0.handle, address_of(call.scratch) as *mut c_void);
        // SAFETY: the handle and the stream are live. The order matters: setting a stream forgets the workspace.
        unsafe {
            call!(blas::cublasSetStream_v2(handle, stream.handle().cast()))?;
            call!(blas::cublasSetWorkspace_v2(handle, workspace, Vendor::BLAS_BYTES))?;
        }
        call.shares().try_for_each(|items| self.enqueue_share(&Pointers { call, items, address_of }))
    }

    #[rustfmt::skip]
    fn enqueue_share(&self, at: &Pointers) -> Result<(), CudaError> {
        let (handle, dtype, count) = (self.0.handle, at.call.dtype, at.items.count);
        let (one, zero) = (Scalar::one(dtype), Scalar::ZERO);
        // SAFETY: the scalars are the only host memory, and cuBLAS copies them before it returns.
        unsafe {
            match at.call.routine {
                Routine::Gemm { m, n, k, a, b, c } => {
                    let ((data, compute), algorithm) = (gemm_types(dtype)?, blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
                    let (op_a, op_b) = (operation(a.transposed), operation(b.transposed));
                    let stride = |array: Strided| array.stride_bytes / dtype.bytes() as i64;
                    if count == 1 {
                        call!(blas::cublasGemmEx(
                            handle, op_a, op_b, m, n, k, one.pointer(), at.first(a.at), data, a.leading,
                            at.first(b.at), data, b.leading, zero.pointer(), at.first(c.at), data, c.leading,
                            compute, algorithm
                        ))
                    } else {
                        call!(blas::cublasGemmStridedBatchedEx(
                            handle, op_a, op_b, m, n, k, one.pointer(), at.first(a.at), data, a.leading, stride(a.at),
                            at.first(b.at), data, b.leading, stride(b.at), zero.pointer(),
                            at.first(c.at), data, c.leading, stride(c.at), count, compute, algorithm
                        ))
                    }
                }
                Routine::Getrf { n, a, pivots, info, .. } => call!(
                    dtype => blas::{cublasSgetrfBatched, cublasDgetrfBatched, cublasCgetrfBatched, cublasZgetrfBatched}
                    (handle, n, at.table(0), a.leading, at.first(pivots), at.first(info), count)
                ),
                Routine::Trsv { n, a, triangle, x, increment } => {
                    let (uplo, diag) = fill_and_diagonal(triangle);
                    call!(
                        dtype => blas::{cublasStrsv_v2, cublasDtrsv_v2, cublasCtrsv_v2, cublasZtrsv_v2}
                        (handle, uplo, operation(a.transposed), diag, n, at.first(a.at), a.leading,
                         at.first(x), increment)
                    )
                }
                Routine::Trsm { left, m, n, a, triangle, x } => {
                    use blas::cublasSideMode_t::{CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT};
                    let side = if left { CUBLAS_SIDE_LEFT } else { CUBLAS_SIDE_RIGHT };
                    let ((uplo, diag), op) = (fill_and_diagonal(triangle), operation(a.transposed));
                    if at.call.batched {
                        call!(
                            dtype => blas::{cublasStrsmBatched, cublasDtrsmBatched, cublasCtrsmBatched, cublasZtrsmBatched}
                            (handle, side, uplo, op, diag, m, n, one.pointer(), at.table(0), a.leading,
                             at.table(1), x.leading, count)
                        )
                    } else {
                        call!(
                            dtype => blas::{cublasStrsm_v2, cublasDtrsm_v2, cublasCtrsm_v2, cublasZtrsm_v2}
                            (handle, side, uplo, op, diag, m, n, one.pointer(), at.first(a.at), a.leading,
                             at.first(x.at), x.leading)
                        )
                    }
                }
                Routine::Potrf { .. } => unreachable!("potrf is cuSOLVER's"),
            }
        }
    }
}

fn gemm_types(dtype: Dtype) -> Result<(blas::cudaDataType, blas::cublasComputeType_t), CudaError> {
    use blas::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
    Ok(match dtype {
        Dtype::F16 => (blas::cudaDataType::CUDA_R_16F, CUBLAS_COMPUTE_32F),
        Dtype::F32 => (blas::cudaDataType::CUDA_R_32F, CUBLAS_COMPUTE_32F),
        Dtype::Cf32 => (blas::cudaDataType::CUDA_C_32F, CUBLAS_COMPUTE_32F),
        Dtype::F64 => (blas::cudaDataType::CUDA_R_64F, CUBLAS_COMPUTE_64F),
        Dtype::Cf64 => (blas::cudaDataType::CUDA_C_64F, CUBLAS_COMPUTE_64F),
        other => return Err(CudaError::Unsuitable(format!("gemm has no form for {other}"))),
    })
}

fn fill_and_diagonal(Triangle { uplo, unit }: Triangle) -> (blas::cublasFillMode_t, blas::cublasDiagType_t) {
    use blas::cublasDiagType_t::{CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT};
    use blas::cublasFillMode_t::{CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER};
    let fill = if uplo == Uplo::Lower { CUBLAS_FILL_MODE_LOWER } else { CUBLAS_FILL_MODE_UPPER };
    (fill, if unit { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT })
}

/// A cuSOLVER handle. Calls that share one must not run at the same time.
#[derive(Debug)]
pub struct Solver(Owned<cusolverDnHandle_t>);

impl Solver {
    const LOWER: solver::cublasFillMode_t = solver::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;

    pub fn new(cuda: &Current) -> Result<Self, CudaError> {
        // cuSOLVER links to cuBLAS, which the loader may not find unaided.
        Library::Blas.load()?;
        Library::Solver.load()?;
        let mut handle = null_mut();
        // SAFETY: the library is loaded, and the handle is new.
        unsafe {
            call!(solver::cusolverDnCreate(&mut handle))?;
            Ok(Self(cuda.own(handle, |handle| between_captures(|| solver::cusolverDnDestroy(handle)))))
        }
    }

    /// The workspace that a call on a dense matrix needs. Its sizes have been checked to fit an int.
    #[rustfmt::skip]
    pub fn workspace_bytes(&self, _cuda: &Current, call: SolverCall) -> Result<usize, CudaError> {
        let (handle, mut elements) = (self.0.handle, 0);
        let (SolverCall::Getrf(dtype, ..) | SolverCall::Potrf(dtype, _)) = call;
        // SAFETY: these functions do not read the matrix.
        unsafe {
            match call {
                SolverCall::Getrf(_, m, n) => call!(
                    dtype => solver::{
                        cusolverDnSgetrf_bufferSize, cusolverDnDgetrf_bufferSize,
                        cusolverDnCgetrf_bufferSize, cusolverDnZgetrf_bufferSize
                    }
                    (handle, m as c_int, n as c_int, null_mut(), m as c_int, &mut elements)
                ),
                SolverCall::Potrf(_, n) => call!(
                    dtype => solver::{
                        cusolverDnSpotrf_bufferSize, cusolverDnDpotrf_bufferSize,
                        cusolverDnCpotrf_bufferSize, cusolverDnZpotrf_bufferSize
                    }
                    (handle, Self::LOWER, n as c_int, null_mut(), n as c_int, &mut elements)
                ),
            }
        }?;
        let overflow = |_| CudaError::Unsuitable(format!("cuSOLVER's workspace for {call:?} overflows an int"));
        Ok(usize::try_from(elements).map_err(overflow)? * dtype.bytes())
    }

    /// Puts a call that [`Call::is_solvers`] in a stream. Its scratch has been checked to be large enough.
    pub fn enqueue(
        &self,
        _cuda: &Current,
        stream: Stream,
        call: &Call,
        address_of: &dyn Fn(BufferId) -> u64,
    ) -> Result<(), CudaError> {
        // SAFETY: the handle and the stream are live.
        unsafe { call!(solver::cusolverDnSetStream(self.0.handle, stream.handle().cast())) }?;
        call.shares().try_for_each(|items| self.enqueue_share(&Pointers { call, items, address_of }))
    }

    #[rustfmt::skip]
    fn enqueue_share(&self, at: &Pointers) -> Result<(), CudaError> {
        let (handle, dtype, workspace) = (self.0.handle, at.call.dtype, &at.call.solver_workspace);
        let elements = c_int::try_from(workspace.len() / dtype.bytes()).unwrap_or(c_int::MAX);
        // SAFETY: no host memory is passed.
        unsafe {
            match at.call.routine {
                Routine::Getrf { m, n, a, pivots, info } => call!(
                    dtype => solver::{cusolverDnSgetrf, cusolverDnDgetrf, cusolverDnCgetrf, cusolverDnZgetrf}
                    (handle, m, n, at.first(a.at), a.leading, at.scratch(workspace.start), at.first(pivots),
                     at.first(info))
                ),
                Routine::Potrf { n, a, info } if at.call.batched => call!(
                    dtype => solver::{
                        cusolverDnSpotrfBatched, cusolverDnDpotrfBatched,
                        cusolverDnCpotrfBatched, cusolverDnZpotrfBatched
                    }
                    (handle, Self::LOWER, n, at.table(0), a.leading, at.first(info), at.items.count)
                ),
                Routine::Potrf { n, a, info } => call!(
                    dtype => solver::{cusolverDnSpotrf, cusolverDnDpotrf, cusolverDnCpotrf, cusolverDnZpotrf}
                    (handle, Self::LOWER, n, at.first(a.at), a.leading, at.scratch(workspace.start), elements,
                     at.first(info))
                ),
                _ => unreachable!("the other routines are cuBLAS's"),
            }
        }
    }
}
