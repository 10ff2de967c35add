//! The CPU back end: runs any schedule on the host, from its kernels alone.

mod available;
mod call;
mod evaluator;
mod formula;
mod functions;
mod kernel;
mod memory;
mod number;
mod scope;
mod sweep;
mod tiling;

use std::ops::Range;
use std::sync::Once;
use std::time::Instant;

pub(crate) use available::available_bytes;
use evaluator::{Evaluator, REGISTER_BYTES};
use kernel::{Compiled, Needs, Worker};
use memory::Memory;
use planner::schedule::{ALIGNMENT, Part, Schedule, Skip};
use planner::{BufferId, Home, Verified};

use crate::Error;
use crate::backend::{Backend, Spent, Status};

/// Allocates a schedule's memory on the host. The schedule may have been planned for any target.
pub fn prepare(schedule: &Verified) -> Result<Box<dyn Backend>, Error> {
    let available = available::available_bytes();
    let refusal = |needed| Error::OutOfMemory { memory: "host", needed, available };
    let (ranges, frames) = place_buffers(schedule);
    if frames > available {
        return Err(refusal(frames));
    }

    let programs = schedule.programs.iter().map(|program| {
        let kernels: Vec<_> =
            program.launches.iter().map(|launch| Compiled::new(launch, &schedule.buffers, &ranges)).collect();
        let needs = kernels.iter().fold(Needs::default(), |needs, kernel| needs.max(kernel.needs));
        Program { kernels, parts: program.parts.clone(), needs }
    });
    let programs: Vec<_> = programs.collect();
    let needs = programs.iter().fold(Needs::default(), |needs, program| needs.max(program.needs));

    let shared = frames.saturating_add(needs.frame_bytes);
    let each = needs.stack_bytes.saturating_add(needs.registers * REGISTER_BYTES);
    let needed = shared.saturating_add(each.saturating_mul(needs.threads));
    let allocate = || {
        let worker = |_| {
            let mut stack = Vec::new();
            stack.try_reserve_exact(needs.stack_bytes).ok()?;
            Some(Worker { evaluator: Evaluator::new(needs.rank, needs.registers), stack, failure: None })
        };
        Some((Memory::new(shared)?, (0..needs.threads).map(worker).collect::<Option<_>>()?))
    };
    let (memory, workers) = (needed <= available).then(allocate).flatten().ok_or_else(|| refusal(needed))?;

    static WARM_POOL: Once = Once::new();
    dense::warm_up();
    if needs.threads > 1 {
        WARM_POOL.call_once(|| rayon::spawn_broadcast(|_| dense::warm_up()));
    }
    let machine = Machine { memory, ranges, frames, workers, status: None, replays: 0 };
    Ok(Box::new(Cpu { programs, machine, arena_bytes: schedule.memory.workspace }))
}

/// The bytes of each buffer, with the arena first, and the bytes of them all, saturating.
fn place_buffers(schedule: &Schedule) -> (Vec<Range<usize>>, usize) {
    let aligned = |bytes: usize| bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
    let mut end = aligned(schedule.memory.workspace);
    let ranges = schedule.buffers.iter().map(|buffer| {
        let start = if let Home::Arena(offset) = buffer.home { offset } else { end };
        let range = start..start.saturating_add(buffer.bytes());
        if !matches!(buffer.home, Home::Arena(_)) {
            end = aligned(range.end);
        }
        range
    });
    (ranges.collect(), end)
}

struct Program {
    kernels: Vec<Compiled>,
    parts: Vec<Part>,
    needs: Needs,
}

/// Everything that a replay changes.
struct Machine {
    memory: Memory,
    /// The bytes of memory that each buffer takes.
    ranges: Vec<Range<usize>>,
    /// Where the frames begin.
    frames: usize,
    workers: Vec<Worker>,
    status: Option<Status>,
    replays: u64,
}

impl Machine {
    fn buffer(&mut self, buffer: BufferId) -> &mut [u8] {
        self.memory.exclusive(self.ranges[buffer.0].clone())
    }

    /// Replays a program, and adds each launch's time to `spent` unless that is empty.
    fn replay(&mut self, program: &Program, spent: &mut [Spent]) {
        // Entering the pool costs a sleep and a wake, so it is done once, and only if some launch gains by it.
        if program.needs.threads > 1 {
            rayon::scope(|_| self.run(&program.kernels, &program.parts, spent));
        } else {
            self.run(&program.kernels, &program.parts, spent);
        }
        self.replays += 1;
    }

    fn run(&mut self, kernels: &[Compiled], parts: &[Part], spent: &mut [Spent]) {
        for part in parts {
            match *part {
                Part::Launches(ref launches) => {
                    for launch in launches.clone() {
                        let timing = spent.get_mut(launch).map(|spent| (spent, Instant::now()));
                        let skipped = kernels[launch].skip.map_or(0, |Skip { idle, each }| {
                            each.saturating_mul(bytemuck::pod_read_unaligned::<u32>(self.buffer(idle)) as usize)
                        });
                        kernels[launch].run(&self.memory, self.frames, skipped, &mut self.workers);
                        if let Some((spent, start)) = timing {
                            (spent.us, spent.passes) =
                                (spent.us + start.elapsed().as_secs_f64() * 1e6, spent.passes + 1);
                        }
                    }
                    let first = self.workers.iter_mut().filter_map(|worker| worker.failure.take()).min();
                    let status = first.map(|(step, item, info)| Status { step, item, info, replay: self.replays });
                    self.status = self.status.or(status);
                }
                Part::Loop { ref body, counter, passes, condition } => {
                    self.buffer(counter).fill(0);
                    for finished in 1..=passes {
                        self.run(kernels, body, spent);
                        self.buffer(counter).copy_from_slice(&(finished as i32).to_ne_bytes());
                        if condition.is_some_and(|condition| self.buffer(condition) == [0]) {
                            break;
                        }
                    }
                }
            }
        }
    }
}

struct Cpu {
    programs: Vec<Program>,
    machine: Machine,
    arena_bytes: usize,
}

impl Backend for Cpu {
    fn write(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<(), Error> {
        crate::pages::copy(self.machine.buffer(buffer), bytes);
        Ok(())
    }

    fn read(&mut self, buffer: BufferId, bytes: &mut [u8]) -> Result<(), Error> {
        crate::pages::copy(bytes, self.machine.buffer(buffer));
        Ok(())
    }

    fn replay(&mut self, program: usize) -> Result<(), Error> {
        self.machine.replay(&self.programs[program], &mut []);
        Ok(())
    }

    fn wait(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn take_status(&mut self) -> Result<Option<Status>, Error> {
        Ok(self.machine.status.take())
    }

    fn fill_arena(&mut self, byte: u8) -> Result<(), Error> {
        self.machine.memory.exclusive(0..self.arena_bytes).fill(byte);
        Ok(())
    }

    fn profile(&mut self, program: usize) -> Result<Vec<Spent>, Error> {
        let mut spent = vec![Spent::default(); self.programs[program].kernels.len()];
        self.machine.replay(&self.programs[program], &mut spent);
        Ok(spent)
    }
}
