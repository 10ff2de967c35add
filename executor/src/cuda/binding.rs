//! The caller's device memory, and whether a schedule can use it. Addresses are only compared here, never read.

use std::borrow::Cow;
use std::collections::BTreeMap;

use planner::schedule::{ALIGNMENT, Grid, Place, Schedule};
use planner::{Buffer, BufferId, Home, Type, count};

use super::CudaError;

/// Device memory of the caller's for an input or an output, in that buffer's layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binding {
    /// The address of the element whose indices are all 0.
    Array(u64),
    /// For a layout with `pointers`: the address of each item. The run copies them to a table of its own.
    Items(Vec<u64>),
    /// For a layout with `pointers`: the address of the caller's table on the device. It is read by each replay, so
    /// its entries may change in between, and cannot be checked.
    Table(u64),
}

/// The memory that the caller supplies from the start, so that the run never allocates its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Supplied {
    /// Inputs and outputs.
    pub buffers: BTreeMap<BufferId, Binding>,
    /// The address and length of a workspace: at least `schedule.memory.workspace` bytes, aligned to [`ALIGNMENT`].
    /// It holds nothing from one replay to the next.
    pub workspace: Option<(u64, usize)>,
}

/// How many pointers a buffer's table holds, if it has one.
pub fn table_length(buffer: &Buffer) -> Option<usize> {
    (buffer.layout.table_axes > 0).then(|| count(&buffer.ty.shape[..buffer.layout.table_axes]))
}

/// What one address of a binding names: an item if the layout has `pointers`, and otherwise the whole.
pub fn item_of(buffer: &Buffer) -> Cow<'_, Buffer> {
    if buffer.layout.table_axes == 0 {
        return Cow::Borrowed(buffer);
    }
    let mut item = buffer.clone();
    item.ty = Type::new(buffer.ty.dtype, &buffer.ty.shape[buffer.layout.table_axes..]);
    item.layout.strides.drain(..buffer.layout.table_axes);
    Cow::Owned(item)
}

pub fn refuse(name: &str, problem: impl Into<String>) -> CudaError {
    CudaError::Memory { name: name.into(), problem: problem.into() }
}

/// Bytes that an array, one item of it, its table or the workspace covers, gaps included.
struct Extent<'a> {
    start: u64,
    end: u64,
    name: &'a str,
    /// The buffer, item and address, for an array or an item.
    holds: Option<(BufferId, usize, u64)>,
    written: bool,
}

impl<'a> Extent<'a> {
    fn new(name: &'a str, address: u64, alignment: usize, before: usize, bytes: usize) -> Result<Self, CudaError> {
        if !address.is_multiple_of(alignment as u64) {
            return Err(refuse(name, format!("is at {address:#x}, which is not a multiple of {alignment} bytes")));
        }
        let start = address.checked_sub(before as u64).filter(|&start| start > 0 || bytes == 0);
        let (start, end) = start
            .and_then(|start| Some((start, start.checked_add(bytes as u64)?)))
            .ok_or_else(|| refuse(name, format!("cannot lie at {address:#x}")))?;
        Ok(Self { start, end, name, holds: None, written: false })
    }
}

impl Supplied {
    /// Refuses memory that is misaligned, of the wrong kind or size, or shared with memory that a replay writes.
    pub(crate) fn check(&self, schedule: &Schedule) -> Result<(), CudaError> {
        let mut extents = Vec::new();
        if let Some((address, bytes)) = self.workspace {
            let needed = schedule.memory.workspace;
            if bytes < needed {
                return Err(refuse("workspace", format!("is {bytes} bytes long, and the plan needs {needed}")));
            }
            extents.push(Extent { written: true, ..Extent::new("workspace", address, ALIGNMENT, 0, needed)? });
        }
        for (&id, binding) in &self.buffers {
            add_extents(schedule, id, binding, &mut extents)?;
        }
        extents.retain(|extent| extent.start < extent.end);
        extents.sort_unstable_by_key(|extent| extent.start);

        let in_place = |output: &Extent, input: &Extent| match (output.holds, input.holds) {
            (Some(to), Some(from)) => (to.1, to.2) == (from.1, from.2) && schedule.overwrites.contains(&(to.0, from.0)),
            _ => false,
        };
        // The extents that may reach the next one. Those that are only read are passed over until one is written.
        let (mut read, mut written): (Vec<&Extent>, Vec<&Extent>) = Default::default();
        for extent in &extents {
            written.retain(|earlier| earlier.end > extent.start);
            if extent.written {
                read.retain(|earlier| earlier.end > extent.start);
            }
            let mut rivals = written.iter().chain(if extent.written { &read[..] } else { &[] });
            if let Some(rival) = rivals.find(|rival| !in_place(extent, rival) && !in_place(rival, extent)) {
                return Err(refuse(extent.name, format!("overlaps that of `{}`", rival.name)));
            }
            if extent.written { &mut written } else { &mut read }.push(extent);
        }
        Ok(())
    }
}

/// That of an element, or of two neighbours where a blocked factorization moves them together.
fn alignment(schedule: &Schedule, id: BufferId) -> usize {
    let Type { dtype, shape } = &schedule.buffers[id.0].ty;
    let mut launches = schedule.programs.iter().flat_map(|program| &program.launches);
    let in_pairs = shape.last().is_some_and(|columns| columns.is_multiple_of(2))
        && launches
            .any(|launch| launch.engine.is_blocked() && launch.kernel.stages[0].results[0] == Some(Place::Buffer(id)));
    if in_pairs { Grid::BLOCKED_ALIGNMENT.min(2 * dtype.bytes()) } else { dtype.bytes() }
}

fn add_extents<'a>(
    schedule: &'a Schedule,
    id: BufferId,
    binding: &Binding,
    extents: &mut Vec<Extent<'a>>,
) -> Result<(), CudaError> {
    let buffer = schedule.buffers.get(id.0).filter(|buffer| matches!(buffer.home, Home::Input | Home::Output));
    let buffer = buffer.ok_or_else(|| refuse(&format!("buffer {}", id.0), "is not that of an input or an output"))?;
    let name = &buffer.name[..];
    let addresses = match (binding, table_length(buffer)) {
        (Binding::Array(address), None) => std::slice::from_ref(address),
        (Binding::Items(addresses), Some(items)) if addresses.len() == items => addresses,
        (Binding::Items(addresses), Some(items)) => {
            return Err(refuse(name, format!("needs {items} addresses, and {} were given", addresses.len())));
        }
        (&Binding::Table(address), Some(items)) => {
            extents.push(Extent::new(name, address, size_of::<u64>(), 0, items.saturating_mul(size_of::<u64>()))?);
            return Ok(());
        }
        (_, Some(_)) => return Err(refuse(name, "must be given item by item, since its layout has `pointers`")),
        (_, None) => return Err(refuse(name, "must be given as one array, since its layout has no `pointers`")),
    };

    let item = item_of(buffer);
    let (alignment, before, bytes) = (alignment(schedule, id), item.origin_bytes(), item.bytes());
    let carried = schedule.programs.iter().any(|program| program.signature.carries.contains(&id));
    let written = buffer.home == Home::Output || carried;
    for (index, &address) in addresses.iter().enumerate() {
        let extent = Extent::new(name, address, alignment, if bytes == 0 { 0 } else { before }, bytes)?;
        extents.push(Extent { holds: Some((id, index, address)), written, ..extent });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use planner::schedule::Memory;
    use planner::{Dtype, Layout, Target};

    use super::Binding::{Array, Items, Table};
    use super::*;

    const A: usize = 0;
    const B: usize = 1;
    const OVERWRITES_A: usize = 2;
    const POINTERS: usize = 3;
    const REVERSED: usize = 4;

    /// Every buffer is two items of 32 bytes. The message is empty if the memory is accepted.
    fn refusal(buffers: &[(usize, Binding)], workspace: Option<(u64, usize)>) -> String {
        let buffer = |name: &str, home, strides: [i64; 2], table_axes| Buffer {
            layout: Layout { strides: strides.into(), table_axes },
            ..Buffer::dense(name, Type::new(Dtype::F64, [2, 4]), home)
        };
        let schedule = Schedule {
            target: Target::Cpu,
            buffers: vec![
                buffer("a", Home::Input, [4, 1], 0),
                buffer("b", Home::Input, [4, 1], 0),
                buffer("x", Home::Output, [4, 1], 0),
                buffer("p", Home::Output, [4, 1], 1),
                buffer("r", Home::Output, [-4, 1], 0),
            ],
            overwrites: vec![(BufferId(OVERWRITES_A), BufferId(A))],
            steps: vec![],
            programs: vec![],
            memory: Memory { workspace: 512, ..Memory::default() },
        };
        let buffers = buffers.iter().map(|(id, binding)| (BufferId(*id), binding.clone())).collect();
        Supplied { buffers, workspace }.check(&schedule).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn accepts_neighbours_shared_inputs_and_work_in_place() {
        for buffers in [
            &[(B, Array(1024)), (OVERWRITES_A, Array(1088)), (REVERSED, Array(1184))][..],
            &[(A, Array(1024)), (B, Array(1032))],
            &[(A, Array(1024)), (OVERWRITES_A, Array(1024))],
            &[(POINTERS, Items(vec![1056, 1024]))],
            &[(POINTERS, Table(1024)), (OVERWRITES_A, Array(1040))],
        ] {
            assert_eq!(refusal(buffers, Some((512, 512))), "", "{buffers:?}");
        }
    }

    #[test]
    fn refuses_the_rest_by_name() {
        for (buffers, expected) in [
            (&[(A, Array(1028))][..], "`a` is at 0x404, which is not a multiple of 8"),
            (&[(A, Array(0))], "`a` cannot lie at 0x0"),
            (&[(A, Array(u64::MAX - 7))], "`a` cannot lie at"),
            (&[(A, Array(1024)), (OVERWRITES_A, Array(1032))], "`x` overlaps that of `a`"),
            (&[(B, Array(1080)), (OVERWRITES_A, Array(1024))], "`b` overlaps that of `x`"),
            (&[(A, Array(1024)), (B, Array(1024)), (OVERWRITES_A, Array(1024))], "`b`"),
            (&[(A, Array(1024)), (REVERSED, Array(1112))], "`r` overlaps that of `a`"),
            (&[(POINTERS, Items(vec![1024, 1048]))], "`p` overlaps that of `p`"),
            (&[(POINTERS, Table(1024)), (OVERWRITES_A, Array(1032))], "`x` overlaps that of `p`"),
            (&[(POINTERS, Items(vec![1024]))], "needs 2 addresses, and 1 were given"),
            (&[(POINTERS, Array(1024))], "item by item"),
            (&[(A, Table(1024))], "as one array"),
            (&[(A, Array(1016))], "`a` overlaps that of `workspace`"),
            (&[(9, Array(1024))], "not that of an input or an output"),
        ] {
            let found = refusal(buffers, Some((512, 512)));
            assert!(found.contains(expected), "{buffers:?}: {found}");
        }
        assert!(refusal(&[], Some((512, 511))).contains("is 511 bytes long, and the plan needs 512"));
        assert!(refusal(&[], Some((640, 512))).contains("not a multiple of 256"));
    }
}
