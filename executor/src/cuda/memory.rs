//! Where each buffer of a run lies on the device.

use std::collections::BTreeMap;

use planner::schedule::Schedule;
use planner::{Buffer, BufferId, Home};

use super::CudaError;
use super::binding::{Binding, Supplied, refuse, table_length};
use super::raw::{Allocation, Current, Stream};
use super::script::Argument;
use super::status::Record;
use crate::Error;

/// A run's memory: its own, and what it knows of the caller's.
#[derive(Debug)]
pub struct Memory {
    /// What kernels are passed for each buffer: the address of element 0, or of the table.
    pointers: Vec<u64>,
    pub arena: u64,
    /// The status, then the script's counters.
    pub status: u64,
    /// The run's own table for each buffer that has one.
    tables: BTreeMap<BufferId, u64>,
    /// The first byte of each buffer that the run allocated.
    starts: BTreeMap<BufferId, u64>,
    pub supplied: Supplied,
    _allocations: Vec<Allocation>,
}

fn table_bytes(buffer: &Buffer) -> usize {
    table_length(buffer).unwrap_or(0).saturating_mul(size_of::<u64>())
}

/// The bytes outside the arena that a run allocates, saturating.
pub fn array_bytes(buffers: &[Buffer], supplied: &Supplied) -> usize {
    let outside = buffers.iter().enumerate().filter(|(_, buffer)| !matches!(buffer.home, Home::Arena(_)));
    let own = |index, buffer: &Buffer| if supplied.buffers.contains_key(&BufferId(index)) { 0 } else { buffer.bytes() };
    outside.flat_map(|(index, buffer)| [own(index, buffer), table_bytes(buffer)]).fold(0, usize::saturating_add)
}

impl Memory {
    /// Allocates and zeroes what the caller has not supplied.
    pub fn new(
        cuda: &Current,
        stream: Stream,
        schedule: &Schedule,
        counters: usize,
        supplied: Supplied,
    ) -> Result<Self, Error> {
        supplied.check(schedule)?;
        let arena_bytes = if supplied.workspace.is_some() { 0 } else { schedule.memory.workspace };
        let needed = array_bytes(&schedule.buffers, &supplied).saturating_add(arena_bytes);
        let available = cuda.free_bytes()?;
        let too_little = || Error::OutOfMemory { memory: "GPU", needed, available };
        if needed > available {
            return Err(too_little());
        }
        let mut allocations = Vec::new();
        let mut allocate = |bytes| {
            let allocation = cuda.allocate(bytes)?.ok_or_else(too_little)?;
            Ok::<_, Error>(allocations.push_mut(allocation).address())
        };

        let numbers: Vec<i32> = (0..counters as i32).collect();
        let first_bytes = [bytemuck::bytes_of(&Record::NEW), bytemuck::cast_slice(&numbers)].concat();
        let status = allocate(first_bytes.len())?;
        cuda.upload(stream, status, &first_bytes)?;
        let arena = supplied.workspace.map_or_else(|| allocate(arena_bytes), |(address, _)| Ok(address))?;

        let (mut pointers, mut tables, mut starts) =
            (vec![0; schedule.buffers.len()], BTreeMap::new(), BTreeMap::new());
        for (index, buffer) in schedule.buffers.iter().enumerate() {
            if table_length(buffer).is_some() {
                tables.insert(BufferId(index), allocate(table_bytes(buffer))?);
            }
            if let Home::Arena(offset) = buffer.home {
                pointers[index] = arena + (offset + buffer.origin_bytes()) as u64;
            } else if !supplied.buffers.contains_key(&BufferId(index)) {
                let start = allocate(buffer.bytes())?;
                cuda.fill(stream, start, buffer.bytes(), 0)?;
                starts.insert(BufferId(index), start);
            }
        }

        let own = starts.iter().map(|(&id, &start)| (id, own_binding(&schedule.buffers[id.0], start)));
        let bindings: Vec<_> = own.chain(supplied.buffers.clone()).collect();
        let mut memory = Self { pointers, arena, status, tables, starts, supplied, _allocations: allocations };
        for (id, binding) in &bindings {
            memory.point(cuda, stream, *id, binding)?;
        }
        Ok(memory)
    }

    /// Aims a buffer at memory that has been checked. True if kernels must now be passed another pointer.
    pub fn point(
        &mut self,
        cuda: &Current,
        stream: Stream,
        id: BufferId,
        binding: &Binding,
    ) -> Result<bool, CudaError> {
        let pointer = match binding {
            Binding::Array(address) | Binding::Table(address) => *address,
            Binding::Items(addresses) => {
                cuda.upload(stream, self.tables[&id], bytemuck::cast_slice(addresses))?;
                self.tables[&id]
            }
        };
        Ok(std::mem::replace(&mut self.pointers[id.0], pointer) != pointer)
    }

    /// Forgets the caller's memory for a buffer, if it has any, and returns the run's own to aim it at.
    pub fn release(&mut self, schedule: &Schedule, id: BufferId) -> Result<Option<Binding>, CudaError> {
        let buffer = &schedule.buffers[id.0];
        let start = self.starts.get(&id);
        let start = start.ok_or_else(|| refuse(&buffer.name, "was supplied at the start, so the run has none"))?;
        Ok(self.supplied.buffers.remove(&id).map(|_| own_binding(buffer, *start)))
    }

    pub fn pointer(&self, buffer: BufferId) -> u64 {
        self.pointers[buffer.0]
    }

    pub fn value(&self, argument: Argument) -> u64 {
        match argument {
            Argument::Value(value) => value,
            Argument::Status => self.status,
            Argument::Buffer(buffer, offset) => self.pointer(buffer).wrapping_add_signed(offset),
            Argument::Counter(index) => self.status + (size_of::<Record>() + index * size_of::<i32>()) as u64,
        }
    }

    /// Where a copy of all `bytes` of a buffer begins.
    pub fn start(&self, schedule: &Schedule, id: BufferId, bytes: usize) -> Result<u64, CudaError> {
        let buffer = &schedule.buffers[id.0];
        if bytes != buffer.bytes() {
            return Err(refuse(&buffer.name, format!("is {} bytes long, not {bytes}", buffer.bytes())));
        }
        match (self.supplied.buffers.get(&id), self.starts.get(&id)) {
            (None, Some(&start)) => Ok(start),
            (Some(Binding::Items(_) | Binding::Table(_)), _) => {
                Err(refuse(&buffer.name, "is the caller's, item by item, so the caller must copy it"))
            }
            _ => Ok(self.pointer(id).wrapping_sub(buffer.origin_bytes() as u64)),
        }
    }
}

/// A buffer as it lies in an allocation of its own.
pub fn own_binding(buffer: &Buffer, start: u64) -> Binding {
    let origin = start + buffer.origin_bytes() as u64;
    if table_length(buffer).is_none() {
        return Binding::Array(origin);
    }
    let axes = buffer.ty.shape.iter().zip(&buffer.layout.strides).take(buffer.layout.table_axes);
    Binding::Items(axes.fold(vec![origin], |outer, (&length, &stride)| {
        let stride_bytes = stride.wrapping_mul(buffer.ty.dtype.bytes() as i64);
        let along =
            |first: u64| (0..length as i64).map(move |at| first.wrapping_add_signed(at.wrapping_mul(stride_bytes)));
        outer.into_iter().flat_map(along).collect()
    }))
}
