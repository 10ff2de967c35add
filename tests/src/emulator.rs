//! Runs a GPU's schedule on the host: its generated source is compiled by the host's C++ compiler, over
//! `emulator.h`. Each buffer outside the arena is an allocation of its own.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::process::Command;

use executor::backend::Status;
use executor::cuda::Record;
use executor::cuda::source::{Source, generate};
use libloading::Library;
use planner::schedule::{Engine, Launch, Part, Schedule};
use planner::{BufferId, Home};

type Body = unsafe extern "C" fn(*const *mut c_void);
type Launcher = unsafe extern "C" fn(Body, *const *mut c_void, u32, u32, u32, u32) -> i32;

/// A schedule with its kernels compiled for the host.
pub struct Emulator<'a> {
    schedule: &'a Schedule,
    library: Library,
    /// For each launch of the program, the number of its kernel and its parameters.
    kernels: Vec<(usize, Vec<BufferId>)>,
    program: usize,
    /// One for each buffer, then the arena. The words keep them aligned.
    memory: Vec<Vec<u128>>,
    record: Record,
}

impl<'a> Emulator<'a> {
    /// Compiles one program, which must call no vendor's library. All memory starts as NaN, and state as zeros.
    pub fn new(schedule: &'a Schedule, program: usize) -> Self {
        let mut distinct: BTreeMap<(String, String), usize> = BTreeMap::new();
        let kernels = schedule.programs[program].launches.iter().map(|launch| {
            let (Source { name, text, parameters }, next) = (generate(schedule, launch, false), distinct.len());
            (*distinct.entry((name, text)).or_insert(next), parameters)
        });
        let kernels = kernels.collect();
        let own = schedule.buffers.iter().map(|buffer| match buffer.home {
            Home::Arena(_) => Vec::new(),
            home => vec![if home == Home::State { 0 } else { !0 }; buffer.bytes().div_ceil(16)],
        });
        let memory = own.chain([vec![!0; schedule.memory.workspace.div_ceil(16)]]).collect();
        Self { schedule, library: compile(&distinct), kernels, program, memory, record: Record::NEW }
    }

    /// A buffer's bytes, in its layout.
    pub fn bytes(&mut self, id: BufferId) -> &mut [u8] {
        let buffer = &self.schedule.buffers[id.0];
        let (allocation, start) =
            if let Home::Arena(start) = buffer.home { (self.memory.len() - 1, start) } else { (id.0, 0) };
        &mut bytemuck::cast_slice_mut(&mut self.memory[allocation])[start..][..buffer.bytes()]
    }

    /// Replays the program once, and returns its first failure.
    pub fn replay(&mut self) -> Option<Status> {
        self.parts(&self.schedule.programs[self.program].parts);
        std::mem::replace(&mut self.record, Record::NEW).failure()
    }

    fn parts(&mut self, parts: &[Part]) {
        for part in parts {
            match part {
                Part::Launches(range) => {
                    range.clone().for_each(|at| self.launch(at, &self.schedule.programs[self.program].launches[at]));
                    self.record.epoch += 1;
                }
                Part::Loop { body, counter, passes, condition } => {
                    for pass in 0.. {
                        self.bytes(*counter).copy_from_slice(&(pass as i32).to_ne_bytes());
                        if pass == *passes || (pass > 0 && condition.is_some_and(|flag| self.bytes(flag)[0] == 0)) {
                            break;
                        }
                        self.parts(body);
                    }
                }
            }
        }
    }

    fn launch(&mut self, at: usize, launch: &Launch) {
        if let (Engine::Grid(grid), Some(scratch)) = (&launch.engine, launch.scratch) {
            self.bytes(scratch)[..grid.zeroed_bytes].fill(0);
        }
        let (kernel, parameters) = self.kernels[at].clone();
        let mut tables: Vec<Vec<*mut u8>> = Vec::new();
        let mut arguments: Vec<*mut c_void> = vec![(&raw mut self.record).cast(), std::ptr::null_mut()];
        for id in parameters {
            let buffer = &self.schedule.buffers[id.0];
            let origin = self.bytes(id).as_mut_ptr().wrapping_add(buffer.origin_bytes());
            let items = crate::offsets(&buffer.ty.shape[..buffer.layout.table_axes], &buffer.layout.strides);
            tables.push(
                items.iter().map(|item| origin.wrapping_offset(item * buffer.ty.dtype.bytes() as isize)).collect(),
            );
            arguments.push(if buffer.layout.table_axes > 0 {
                tables[tables.len() - 1].as_ptr().cast_mut().cast()
            } else {
                origin.cast()
            });
        }
        let geometry = launch.engine.geometry().expect("the emulator has no vendor's library");
        let together = if geometry.cooperative { geometry.blocks } else { 1 };
        let [blocks, together, threads, shared] =
            [geometry.blocks, together, geometry.threads, geometry.shared_bytes].map(|x| x as u32);
        // SAFETY: the symbols have these types in `emulator.h` and `compile`, and the verified schedule stays within
        // the buffers that are passed.
        let fault = unsafe {
            let launcher = self.library.get::<Launcher>("launch").unwrap();
            launcher(
                *self.library.get::<Body>(&format!("body{kernel}")).unwrap(),
                arguments.as_ptr(),
                blocks,
                together,
                threads,
                shared,
            )
        };
        assert!(fault == 0, "launch {at} {}", if fault == 1 { "deadlocks" } else { "writes beyond its shared memory" });
    }
}

fn compile(kernels: &BTreeMap<(String, String), usize>) -> Library {
    let wrapped = kernels.iter().map(|((name, text), number)| {
        format!(
            "#define {name} kernel{number}\nnamespace space{number} {{\n{text}}}\n#undef {name}\n\
             extern \"C\" void body{number}(void** arguments) {{ call(space{number}::kernel{number}, arguments); }}\n"
        )
    });
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("kernels.cpp"), folder.path().join("kernels.so"));
    std::fs::write(&source, wrapped.fold(include_str!("emulator.h").to_string(), |text, kernel| text + &kernel))
        .unwrap();
    let flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-fno-gnu-unique", "-o"];
    let done = Command::new("g++").args(flags).args([&library, &source]).output().expect("these tests need g++");
    assert!(done.status.success(), "{}: {}", folder.keep().display(), String::from_utf8_lossy(&done.stderr));
    // SAFETY: the library has no initializers.
    unsafe { Library::new(library) }.unwrap()
}
