//! The host's view of the record of failures in `kernels/status.cuh`.

use std::mem::offset_of;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use planner::StepId;

use crate::backend::Status;

/// `Status` as the device holds it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    ticks: u64,
    when: u64,
    what: u64,
    /// Orders the parts and passes of a replay.
    pub epoch: u32,
    padding: u32,
}

impl Record {
    /// Before any replay.
    pub const NEW: Self = Self { ticks: 0, when: !0, what: !0, epoch: 0, padding: 0 };

    /// The bytes that are all ones while nothing has failed.
    pub const FAILURE: Range<usize> = offset_of!(Self, when)..offset_of!(Self, epoch);

    /// The first failure, if there has been one.
    pub fn failure(self) -> Option<Status> {
        (self.when != !0).then_some(Status {
            step: StepId((self.what >> 49) as usize),
            item: (self.what >> 16 & ((1 << 33) - 1)) as usize,
            info: (self.what as i16).into(),
            replay: self.when >> 32,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacks_what_a_kernel_reports() {
        assert_eq!(Record::NEW.failure(), None);
        let record = Record { when: 7 << 32 | 3, what: 900 << 49 | 5_000_000_000 << 16 | 0xfffe, ..Record::NEW };
        assert_eq!(record.failure(), Some(Status { step: StepId(900), item: 5_000_000_000, info: -2, replay: 7 }));
    }
}
