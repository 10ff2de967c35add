//! Device memory, and copies to and from the host.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::slice;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUdeviceptr, CUresult};
use rayon::prelude::*;

use super::context::{Owned, check};
use super::{Current, Event, Stream};
use crate::cuda::CudaError;

/// Device memory, aligned to 256 bytes.
#[derive(Debug)]
pub struct Allocation(Owned<CUdeviceptr>);

impl Allocation {
    pub fn address(&self) -> u64 {
        self.0.handle
    }
}

impl Current {
    pub fn free_bytes(&self) -> Result<usize, CudaError> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both point to integers.
        unsafe { driver!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// `None` if there is too little memory.
    pub fn allocate(&self, bytes: usize) -> Result<Option<Allocation>, CudaError> {
        let mut address = 0;
        // SAFETY: the allocation is new. The driver refuses a size of 0.
        unsafe {
            match sys::cuMemAlloc_v2(&mut address, bytes.max(1)) {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
                result => check("cuMemAlloc", result).map(|()| Some(Allocation(self.own(address, sys::cuMemFree_v2)))),
            }
        }
    }

    pub fn fill(&self, stream: Stream, address: u64, bytes: usize, value: u8) -> Result<(), CudaError> {
        // SAFETY: only device memory is touched.
        if bytes == 0 { Ok(()) } else { unsafe { driver!(cuMemsetD8Async(address, value, bytes, stream.handle())) } }
    }

    /// Copies to the device behind a stream's work, and waits.
    pub fn upload(&self, stream: Stream, to: u64, from: &[u8]) -> Result<(), CudaError> {
        if !from.is_empty() {
            // SAFETY: the slice is borrowed until the stream has finished with it.
            unsafe { driver!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream.handle())) }?;
        }
        self.synchronize(stream)
    }

    /// Copies from the device behind a stream's work, and waits.
    pub fn download(&self, stream: Stream, from: u64, to: &mut [u8]) -> Result<(), CudaError> {
        if !to.is_empty() {
            // SAFETY: the slice is borrowed until the stream has finished with it.
            unsafe { driver!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), stream.handle())) }?;
        }
        self.synchronize(stream)
    }
}

/// Page-locked host memory, which the device copies to and from while the host goes on.
#[derive(Debug)]
pub struct Mailbox {
    memory: Owned<*mut c_void>,
    bytes: usize,
    /// The end of the last copy.
    copied: Event,
}

impl Mailbox {
    pub fn new(cuda: &Current, bytes: usize) -> Result<Self, CudaError> {
        let mut pointer = null_mut();
        // SAFETY: the allocation is new, and `bytes` long.
        let memory = unsafe {
            driver!(cuMemHostAlloc(&mut pointer, bytes, 0))?;
            pointer.cast::<u8>().write_bytes(0, bytes);
            cuda.own(pointer, sys::cuMemFreeHost)
        };
        Ok(Self { memory, bytes, copied: cuda.event(false)? })
    }

    /// Starts to copy from the device, behind a stream's work.
    pub fn request(&mut self, cuda: &Current, stream: Stream, from: u64, bytes: usize) -> Result<(), CudaError> {
        assert!(bytes <= self.bytes);
        // SAFETY: it fits, and `contents` waits for the event.
        unsafe { driver!(cuMemcpyDtoHAsync_v2(self.memory.handle, from, bytes, stream.handle())) }?;
        cuda.mark(stream, &self.copied)
    }

    /// What was requested, if it has arrived.
    pub fn poll<T: Pod>(&mut self, cuda: &Current) -> Result<Option<T>, CudaError> {
        if !cuda.has_passed(&self.copied)? {
            return Ok(None);
        }
        Ok(Some(bytemuck::pod_read_unaligned(&self.contents(cuda)?[..size_of::<T>()])))
    }

    fn send(&mut self, cuda: &Current, stream: Stream, to: u64, from: &[u8]) -> Result<(), CudaError> {
        copy_in_parallel(&mut self.contents(cuda)?[..from.len()], from);
        // SAFETY: it fits, and `contents` waits for the event.
        unsafe { driver!(cuMemcpyHtoDAsync_v2(to, self.memory.handle, from.len(), stream.handle())) }?;
        cuda.mark(stream, &self.copied)
    }

    fn contents(&mut self, cuda: &Current) -> Result<&mut [u8], CudaError> {
        cuda.wait_for(&self.copied)?;
        // SAFETY: the memory is initialized, and no copy is in flight.
        Ok(unsafe { slice::from_raw_parts_mut(self.memory.handle.cast(), self.bytes) })
    }
}

/// Copies large arrays through two mailboxes: the host's threads work on one while the device works on the other.
/// The driver stages pageable memory too, but on one thread, which is slower than the bus.
#[derive(Debug, Default)]
pub struct Staging(Option<[Mailbox; 2]>);

impl Staging {
    const SLICE_BYTES: usize = 8 << 20;

    /// The mailboxes, if a copy is long enough to gain from them and the host can lock their pages.
    fn mailboxes(&mut self, cuda: &Current, bytes: usize) -> Option<&mut [Mailbox; 2]> {
        if bytes < Self::SLICE_BYTES {
            return None;
        }
        if self.0.is_none() {
            let new = || Mailbox::new(cuda, Self::SLICE_BYTES).ok();
            self.0 = Some([new()?, new()?]);
        }
        self.0.as_mut()
    }

    /// As [`Current::upload`].
    pub fn upload(&mut self, cuda: &Current, stream: Stream, to: u64, from: &[u8]) -> Result<(), CudaError> {
        let Some(mailboxes) = self.mailboxes(cuda, from.len()) else { return cuda.upload(stream, to, from) };
        for (index, slice) in from.chunks(Self::SLICE_BYTES).enumerate() {
            mailboxes[index % 2].send(cuda, stream, to + (index * Self::SLICE_BYTES) as u64, slice)?;
        }
        cuda.synchronize(stream)
    }

    /// As [`Current::download`].
    pub fn download(&mut self, cuda: &Current, stream: Stream, from: u64, to: &mut [u8]) -> Result<(), CudaError> {
        let bytes = to.len();
        let Some(mailboxes) = self.mailboxes(cuda, bytes) else { return cuda.download(stream, from, to) };
        mailboxes[0].request(cuda, stream, from, Self::SLICE_BYTES)?;
        for (index, slice) in to.chunks_mut(Self::SLICE_BYTES).enumerate() {
            let next = (index + 1) * Self::SLICE_BYTES;
            if next < bytes {
                let length = Self::SLICE_BYTES.min(bytes - next);
                mailboxes[(index + 1) % 2].request(cuda, stream, from + next as u64, length)?;
            }
            copy_in_parallel(slice, &mailboxes[index % 2].contents(cuda)?[..slice.len()]);
        }
        Ok(())
    }
}

fn copy_in_parallel(to: &mut [u8], from: &[u8]) {
    const SHARE_BYTES: usize = 256 << 10;
    to.par_chunks_mut(SHARE_BYTES).zip(from.par_chunks(SHARE_BYTES)).for_each(|(to, from)| to.copy_from_slice(from));
}
