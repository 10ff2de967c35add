//! The CPU back end with the caller's memory bound to it, so that one program serves with and without a GPU.
//!
//! The back end keeps its own memory. Bound elements are copied in before they are read, and out once written.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance, with_exposed_provenance_mut};

use planner::{BufferId, Verified};

use crate::backend::{Backend, Spent, Status};
use crate::cuda::{Binding, Supplied, item_of, own_binding};
use crate::{Error, cpu};

pub(super) struct Host {
    backend: Box<dyn Backend>,
    schedule: Verified,
    bound: Supplied,
    /// A bound buffer's bytes, on their way.
    staging: Vec<u8>,
}

impl Host {
    pub fn new(schedule: &Verified) -> Result<Self, Error> {
        let backend = cpu::prepare(schedule)?;
        Ok(Self { backend, schedule: schedule.clone(), bound: Supplied::default(), staging: Vec::new() })
    }

    /// # Safety
    /// As for [`crate::cuda::Run::bind`], with memory that the host can reach.
    pub unsafe fn bind(&mut self, bindings: Vec<(BufferId, Binding)>) -> Result<(), Error> {
        let mut bound = self.bound.clone();
        bound.buffers.extend(bindings);
        bound.check(&self.schedule)?;
        self.bound = bound;
        Ok(())
    }

    /// True if it was bound.
    pub fn unbind(&mut self, id: BufferId) -> bool {
        self.bound.buffers.remove(&id).is_some()
    }

    /// Copies a buffer's elements from the caller's memory or to it, if it is bound.
    fn transfer(&mut self, id: BufferId, inward: bool) -> Result<(), Error> {
        let buffer = &self.schedule.buffers[id.0];
        let Some(binding) = self.bound.buffers.get(&id).filter(|_| buffer.ty.elements() > 0) else { return Ok(()) };
        self.staging.resize(buffer.bytes(), 0);
        if !inward {
            self.backend.read(id, &mut self.staging)?;
        }
        let (item, size) = (item_of(buffer), buffer.ty.dtype.bytes());
        let axes = item.ty.shape.iter().zip(&item.layout.strides).filter(|(length, _)| **length > 1);
        let mut axes: Vec<_> = axes.map(|(&length, &stride)| (length, stride * size as i64)).collect();
        axes.sort_unstable_by_key(|&(_, stride)| std::cmp::Reverse(stride.abs()));
        let mut run_bytes = size;
        while let Some((length, _)) = axes.pop_if(|&mut (_, stride)| stride == run_bytes as i64) {
            run_bytes *= length;
        }
        let staged = own_binding(buffer, self.staging.as_mut_ptr().expose_provenance() as u64);
        let items = buffer.ty.elements() / item.ty.elements();
        // SAFETY: the staging is as long as the buffer, and the caller vouched for the rest in `bind`.
        unsafe {
            for (&ours, &theirs) in addresses(&staged, items).iter().zip(addresses(binding, items)) {
                let (from, to) = if inward { (theirs, ours) } else { (ours, theirs) };
                copy_runs(&axes, run_bytes, from, to);
            }
        }
        if inward { self.backend.write(id, &self.staging) } else { Ok(()) }
    }

    fn around<T>(
        &mut self,
        program: usize,
        replay: impl FnOnce(&mut dyn Backend) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.bound.buffers.is_empty() {
            return replay(&mut *self.backend);
        }
        let signature = self.schedule.programs[program].signature.clone();
        let written = || signature.outputs.iter().chain(&signature.carries);
        // Outputs go in too, since a replay need not write every item.
        let touched = std::collections::BTreeSet::from_iter(signature.reads.iter().chain(written()));
        touched.into_iter().try_for_each(|&id| self.transfer(id, true))?;
        let result = replay(&mut *self.backend)?;
        written().try_for_each(|&id| self.transfer(id, false)).map(|()| result)
    }
}

/// # Safety
/// A table is aligned, and holds this many addresses.
unsafe fn addresses(binding: &Binding, items: usize) -> &[u64] {
    match binding {
        Binding::Array(address) => std::slice::from_ref(address),
        Binding::Items(addresses) => addresses,
        // SAFETY: as promised.
        &Binding::Table(table) => unsafe { std::slice::from_raw_parts(with_exposed_provenance(table as usize), items) },
    }
}

/// Copies `run_bytes` at each index of some axes, which are each a length and a stride in bytes.
///
/// # Safety
/// Every such run of bytes can be read from `from` and written at `to`.
unsafe fn copy_runs(axes: &[(usize, i64)], run_bytes: usize, from: u64, to: u64) {
    let Some((&(length, stride), inner)) = axes.split_first() else {
        let (from, to) = (with_exposed_provenance::<u8>(from as usize), with_exposed_provenance_mut(to as usize));
        // SAFETY: as promised.
        return unsafe { copy_nonoverlapping(from, to, run_bytes) };
    };
    for offset in (0..length as i64).map(|index| index * stride) {
        // SAFETY: as promised.
        unsafe { copy_runs(inner, run_bytes, from.wrapping_add_signed(offset), to.wrapping_add_signed(offset)) };
    }
}

impl Backend for Host {
    fn write(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<(), Error> {
        self.backend.write(buffer, bytes)?;
        self.transfer(buffer, false)
    }

    fn read(&mut self, buffer: BufferId, bytes: &mut [u8]) -> Result<(), Error> {
        self.transfer(buffer, true)?;
        self.backend.read(buffer, bytes)
    }

    fn replay(&mut self, program: usize) -> Result<(), Error> {
        self.around(program, |backend| backend.replay(program))
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.backend.wait()
    }

    fn take_status(&mut self) -> Result<Option<Status>, Error> {
        self.backend.take_status()
    }

    fn fill_arena(&mut self, byte: u8) -> Result<(), Error> {
        self.backend.fill_arena(byte)
    }

    fn profile(&mut self, program: usize) -> Result<Vec<Spent>, Error> {
        self.around(program, |backend| backend.profile(program))
    }
}
