//! One plan over the ranks of an MPI job, each with a share of one size.
//!
//! Every exchange begins with a roll call. A rank that has failed answers the next one from [`Job::finish`], wherever
//! the others are, so they learn of it and none waits for ever.

mod sharded;

use std::sync::{Arc, OnceLock};

use ::mpi::Threading;
use ::mpi::collective::SystemOperation;
use ::mpi::environment::Universe;
use ::mpi::topology::SimpleCommunicator;
use ::mpi::traits::{Communicator, CommunicatorCollectives, Destination, Equivalence, Source};
use planner::{Division, Type};

use crate::{Array, Device, Error, Part, Plan, Run};

/// MPI counts elements in an `int`, so longer messages go in pieces of this many.
const PIECE: usize = 1 << 27;

/// This process's part in an MPI job. All ranks make the same calls in the same order, on it and on its runs.
pub struct Job {
    roll: Roll,
    rank_on_node: usize,
    _universe: Universe,
}

/// The lowest rank that has failed, and the status that it gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The rank, which is the one to say why.
    pub rank: usize,
    /// Its status.
    pub status: u8,
}

/// Whether the job still goes on.
#[derive(Clone, Default)]
struct Roll(Arc<OnceLock<Verdict>>);

impl Roll {
    /// Waits for every rank, unless one is known to have failed. `status` is this one's, if it has.
    fn call(&self, status: Option<u8>) -> Option<Verdict> {
        if self.0.get().is_none() {
            let own = status.map_or(i64::MAX, |status| i64::from(world().rank()) << 8 | i64::from(status));
            let [least] = least([own]);
            if least != i64::MAX {
                self.0.get_or_init(|| Verdict { rank: (least >> 8) as usize, status: least as u8 });
            }
        }
        self.0.get().copied()
    }

    fn all_well(&self) -> Result<(), Error> {
        self.call(None).map_or(Ok(()), |verdict| Err(Error::Peer(verdict.rank)))
    }
}

fn world() -> SimpleCommunicator {
    SimpleCommunicator::world()
}

/// The least of each element over the ranks.
fn least<T: Equivalence + Copy, const N: usize>(own: [T; N]) -> [T; N] {
    let mut least = own;
    world().all_reduce_into(&own[..], &mut least[..], SystemOperation::min());
    least
}

impl Job {
    /// Joins the job that started this process, or makes one of this process alone.
    ///
    /// # Safety
    /// The job and its runs are used only on this thread, which is the main one, and no run is used after the job ends.
    pub unsafe fn join() -> Result<Self, Error> {
        let (universe, _) = ::mpi::initialize_with_threading(Threading::Funneled)
            .ok_or(Error::Misuse("MPI has been started before"))?;
        let rank_on_node = world().split_shared(0).rank() as usize;
        Ok(Self { roll: Roll::default(), rank_on_node, _universe: universe })
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        world().rank() as usize
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        world().size() as usize
    }

    /// How many lower ranks are on this node.
    pub fn rank_on_node(&self) -> usize {
        self.rank_on_node
    }

    /// As [`Plan::allocate`], for this rank's share of a size. The run's arrays hold that share, its reductions go over
    /// all ranks, and its failures are the whole job's.
    pub fn allocate(&self, plan: &Plan, size: &str, device: &Device) -> Result<Run, Error> {
        let division = Division { size: size.into(), rank: Some((self.rank(), self.ranks())) };
        let run = plan.clone().divide(division).allocate(device)?;
        // Files may differ from node to node, and ranks that exchanged arrays of unlike lengths could hang.
        let dtypes: Vec<_> = run.inputs().map(|input| input.ty.dtype).collect();
        let hash = blake3::hash(format!("{:?}", (plan.text(), run.sizes(), dtypes, size)).as_bytes());
        let own: i64 = bytemuck::pod_read_unaligned(&hash.as_bytes()[..size_of::<i64>()]);
        self.all_well()?;
        if least([own, !own]) != [own, !own] {
            return Err(Error::Misuse("the ranks do not all have the same plan, sizes and dtype"));
        }
        Ok(run.wrapped(|inner, schedule, split| {
            Box::new(sharded::Sharded::new(inner, schedule, split, self.roll.clone()))
        }))
    }

    /// Waits for every rank. It is an error if one has failed.
    pub fn all_well(&self) -> Result<(), Error> {
        self.roll.all_well()
    }

    /// As [`Run::read_array`], except that rank 0 gets the whole array.
    pub fn gather(&self, run: &mut Run, name: &str) -> Result<Array, Error> {
        let own = run.read_array(name)?;
        let Some((along, items)) = run.along(name) else { return Ok(own) };
        let Type { dtype, shape } = own.ty().clone();
        let part = |rank| Part::new(&shape, along, items, &Division::share(items, rank, self.ranks()));
        if self.rank() != 0 {
            self.all_well()?;
            own.bytes().chunks(PIECE).for_each(|piece| world().process_at_rank(0).send(piece));
            return Ok(own);
        }
        // No share is larger than the first, so each in turn arrives where that was.
        let (mut whole, mut share) = (Array::zeros(Type::new(dtype, part(0).whole))?, own);
        self.all_well()?;
        for (rank, part) in (0..self.ranks()).map(part).enumerate() {
            let mut bytes = &mut share.bytes_mut()[..Type::new(dtype, part.shape()).bytes()];
            for piece in bytes.chunks_mut(PIECE).filter(|_| rank > 0) {
                world().process_at_rank(rank as i32).receive_into(piece);
            }
            for run in part.runs(dtype.bytes()) {
                let next;
                (next, bytes) = bytes.split_at_mut(run.len());
                whole.bytes_mut()[run].copy_from_slice(next);
            }
        }
        Ok(whole)
    }

    /// Ends this rank's work, with a status if it failed, and says whether any rank did. Dropping the job then waits
    /// for the others, so a message printed before that is not cut off.
    pub fn finish(&self, status: Option<u8>) -> Option<Verdict> {
        self.roll.call(status)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Finalizing would wait for ranks that are waiting for this one.
        if std::thread::panicking() {
            world().abort(101);
        }
    }
}
