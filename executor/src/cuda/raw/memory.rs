//! Device memory, and copies to and from the host.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::slice;
use std::sync::Mutex;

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

    pub fn set(&self, stream: Stream, address: u64, value: u32) -> Result<(), CudaError> {
        // SAFETY: only device memory is touched.
        unsafe { driver!(cuMemsetD32Async(address, value, 1, stream.handle())) }
    }

    pub fn copy(&self, stream: Stream, from: u64, to: u64, bytes: usize) -> Result<(), CudaError> {
        // SAFETY: only device memory is touched.
        if bytes == 0 { Ok(()) } else { unsafe { driver!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.handle())) } }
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
        self.contents(cuda)?[..from.len()].copy_from_slice(from);
        // SAFETY: it fits, and `contents` waits for the event.
        unsafe { driver!(cuMemcpyHtoDAsync_v2(to, self.memory.handle, from.len(), stream.handle())) }?;
        cuda.mark(stream, &self.copied)
    }

    /// Copies from the device behind a stream's work, and waits.
    pub fn fetch(&mut self, cuda: &Current, stream: Stream, from: u64, to: &mut [u8]) -> Result<(), CudaError> {
        self.request(cuda, stream, from, to.len())?;
        self.collect(cuda, to)
    }

    /// Waits for what was requested.
    fn collect(&mut self, cuda: &Current, to: &mut [u8]) -> Result<(), CudaError> {
        to.copy_from_slice(&self.contents(cuda)?[..to.len()]);
        Ok(())
    }

    fn contents(&mut self, cuda: &Current) -> Result<&mut [u8], CudaError> {
        cuda.wait_for(&self.copied)?;
        // SAFETY: the memory is initialized, and no copy is in flight.
        Ok(unsafe { slice::from_raw_parts_mut(self.memory.handle.cast(), self.bytes) })
    }
}

/// Copies large arrays on several threads, each with two mailboxes, so that it works on one while the bus works on
/// the other. The driver stages pageable memory too, but on one thread, which is several times slower than the bus.
#[derive(Debug, Default)]
pub struct Staging(Vec<[Mailbox; 2]>);

impl Staging {
    const SLICE_BYTES: usize = 2 << 20;
    const MOST_THREADS: usize = 16;

    /// As [`Current::upload`].
    pub fn upload(&mut self, cuda: &Current, stream: Stream, to: u64, from: &[u8]) -> Result<(), CudaError> {
        if !self.is_worthwhile(cuda, from.len()) {
            return cuda.upload(stream, to, from);
        }
        self.share(cuda, stream, to, from.chunks(Self::SLICE_BYTES), |pair, cuda, slices| {
            for (to, slice) in slices {
                pair.reverse();
                pair[0].send(cuda, stream, to, slice)?;
            }
            Ok(())
        })
    }

    /// As [`Current::download`].
    pub fn download(&mut self, cuda: &Current, stream: Stream, from: u64, to: &mut [u8]) -> Result<(), CudaError> {
        if !self.is_worthwhile(cuda, to.len()) {
            return cuda.download(stream, from, to);
        }
        self.share(cuda, stream, from, to.chunks_mut(Self::SLICE_BYTES), |pair, cuda, slices| {
            let mut awaited = None;
            for (from, slice) in slices {
                pair.reverse();
                pair[0].request(cuda, stream, from, slice.len())?;
                awaited.replace(slice).map_or(Ok(()), |earlier| pair[1].collect(cuda, earlier))?;
            }
            awaited.map_or(Ok(()), |last| pair[0].collect(cuda, last))
        })
    }

    /// Gets as many mailboxes as a copy can keep busy, or as the host will lock pages for.
    fn is_worthwhile(&mut self, cuda: &Current, bytes: usize) -> bool {
        let pairs = bytes / (2 * Self::SLICE_BYTES);
        if pairs < 2 {
            return false;
        }
        let wanted = pairs.min(Self::MOST_THREADS).min(rayon::current_num_threads());
        let mailbox = || Mailbox::new(cuda, Self::SLICE_BYTES).ok();
        let more = (self.0.len()..wanted).map_while(|_| Some([mailbox()?, mailbox()?]));
        self.0.extend(more);
        self.0.len() > 1
    }

    fn share<Slice>(
        &mut self,
        cuda: &Current,
        stream: Stream,
        address: u64,
        slices: impl Iterator<Item = Slice> + Send,
        copy: impl Fn(&mut [Mailbox; 2], &Current, &mut dyn Iterator<Item = (u64, Slice)>) -> Result<(), CudaError> + Sync,
    ) -> Result<(), CudaError> {
        // Otherwise every thread would spin for as long as the earlier work runs.
        cuda.synchronize(stream)?;
        let (context, queue) = (cuda.context(), Mutex::new((address..).step_by(Self::SLICE_BYTES).zip(slices)));
        let next = || queue.lock().ok()?.next();
        self.0.par_iter_mut().try_for_each(|pair| copy(pair, &context.enter()?, &mut std::iter::from_fn(next)))?;
        cuda.synchronize(stream)
    }
}
