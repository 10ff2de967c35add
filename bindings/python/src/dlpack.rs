//! Reads what a DLPack capsule says of an array. The capsule is not consumed, so the array lives as long as it does.

use std::ffi::c_void;

use executor::Dtype;
use executor::planner::{Buffer, Layout};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::UsageError;

/// `DLTensor`, which is also how a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means dense and row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`, in major version 1.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// An array that has a buffer's type, on its device.
pub struct View {
    pub address: u64,
    pub is_read_only: bool,
    /// Whether it is aligned, and has the buffer's strides too.
    pub has_layout: bool,
}

impl View {
    /// `gpu` is the run's, if it is not on the CPU.
    pub fn new(capsule: &Bound<'_, PyCapsule>, buffer: &Buffer, gpu: Option<usize>) -> PyResult<Self> {
        let refuse = |problem: String| Err(UsageError::new_err(format!("the array for `{}` {problem}", buffer.name)));
        // SAFETY: DLPack gives each of these names to one structure, which lasts as long as the capsule.
        let (tensor, flags) = unsafe {
            if capsule.is_valid_checked(Some(c"dltensor")) {
                (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0)
            } else {
                let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
                if versioned.cast::<u32>().read() != 1 {
                    return refuse("is of a later DLPack than version 1".into());
                }
                let versioned = versioned.cast::<Versioned>().as_ref();
                (&versioned.tensor, versioned.flags)
            }
        };
        // SAFETY: the shape has an entry for each axis, as have the strides unless they are null.
        let axes = |first: *const i64| unsafe {
            if tensor.rank > 0 { std::slice::from_raw_parts(first, tensor.rank as usize) } else { &[] }
        };

        let (ty, shape) = (&buffer.ty, axes(tensor.shape));
        match (gpu, tensor.device_type) {
            (None, CPU | CUDA_HOST) => {}
            (None, _) => return refuse("is not on the host, and the plan runs on the CPU".into()),
            (Some(gpu), CUDA | CUDA_MANAGED) if tensor.device_id as usize == gpu => {}
            (Some(gpu), _) => return refuse(format!("is not on GPU {gpu}, where the plan runs")),
        }
        if dtype(tensor) != Some(ty.dtype) || !shape.iter().map(|&length| length as usize).eq(ty.shape.iter().copied())
        {
            let found = dtype(tensor).map_or("of another dtype, with shape ", Dtype::name);
            return refuse(format!("is {found}{shape:?}, and the plan was prepared for {ty}"));
        }
        let dense = tensor.strides.is_null().then(|| Layout::row_major(&ty.shape).strides);
        let strides = dense.as_deref().unwrap_or_else(|| axes(tensor.strides));
        let mut pairs = strides.iter().zip(&buffer.layout.strides).zip(shape);
        let has_strides = ty.elements() == 0 || pairs.all(|((found, wanted), &length)| length == 1 || found == wanted);
        let address = (tensor.data as u64).wrapping_add(tensor.byte_offset);
        let has_layout = has_strides && address.is_multiple_of(ty.dtype.bytes() as u64);
        Ok(Self { address, is_read_only: flags & READ_ONLY != 0, has_layout })
    }
}

fn dtype(tensor: &Tensor) -> Option<Dtype> {
    Some(match (tensor.code, tensor.bits, tensor.lanes) {
        (0, 32, 1) => Dtype::I32,
        (0, 64, 1) => Dtype::I64,
        (2, 16, 1) => Dtype::F16,
        (2, 32, 1) => Dtype::F32,
        (2, 64, 1) => Dtype::F64,
        (5, 64, 1) => Dtype::Cf32,
        (5, 128, 1) => Dtype::Cf64,
        (6, 8, 1) => Dtype::Bool,
        _ => return None,
    })
}
