//! Launch → kernel text. A pure function: it needs no GPU and no CUDA library.
//!
//! The algorithms are the templates in `kernels/`. What is generated is only their calls, and the functions through
//! which they read operands and write results. No text of the user's reaches it but letters and digits of step names.

mod formula;
mod grid;
mod position;
mod routine;
mod teams;

use std::collections::BTreeSet;

use planner::schedule::{Engine, Launch, Schedule, Skip, Teams};
use planner::{BufferId, Dtype};

/// The text of one kernel, with every header that it needs pasted in.
///
/// Its parameters are `Status*` (see `kernels/status.cuh`), the `unsigned` number of its part within the program,
/// and then a pointer for each of `parameters`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The `extern "C"` name, made of the names of its steps.
    pub name: String,
    /// CUDA C++17.
    pub text: String,
    /// The buffers that it is passed.
    pub parameters: Vec<BufferId>,
}

const PRELUDE: &str = concat!(
    include_str!("../kernels/platform.cuh"),
    include_str!("../kernels/scalar.cuh"),
    include_str!("../kernels/status.cuh"),
    include_str!("../kernels/team.cuh"),
    include_str!("../kernels/elementwise.cuh"),
    include_str!("../kernels/crew.cuh"),
);

/// What the parts of one kernel's text are written from.
struct Context<'a> {
    schedule: &'a Schedule,
    launch: &'a Launch,
    parameters: &'a [BufferId],
}

/// The source of a launch whose engine has a geometry. With `ends_replay`, it also counts the replay as finished.
///
/// # Panics
/// If the launch is the CPU's or a vendor's.
pub fn generate(schedule: &Schedule, launch: &Launch, ends_replay: bool) -> Source {
    let parameters = parameters(launch);
    let context = Context { schedule, launch, parameters: &parameters };
    let (geometry, body) = match &launch.engine {
        Engine::Teams(teams) => (teams.geometry, context.unless_idle(teams, teams::body(&context, teams))),
        Engine::Grid(grid) => (grid.geometry, grid::body(&context, grid)),
        Engine::Host | Engine::Vendor(_) => panic!("only generated kernels have source"),
    };

    let mut pasted = BTreeSet::new();
    let stages = launch.kernel.stages.iter().enumerate();
    let headers = stages.flat_map(|(at, stage)| routine::headers(stage.action, routine::Form::of(&launch.engine, at)));
    let headers: String = headers.copied().filter(|header| pasted.insert(*header)).collect();
    let declare = |(at, id): (usize, &BufferId)| {
        let buffer = &schedule.buffers[id.0];
        format!(", {}*{} b{at}", c_type(buffer.ty.dtype), if buffer.layout.table_axes > 0 { " const*" } else { "" })
    };
    let declarations: String = parameters.iter().enumerate().map(declare).collect();
    let (name, end) = (name(schedule, launch), if ends_replay { "  end_replay(status);\n" } else { "" });
    let bounds = format!("__launch_bounds__({}, {})", geometry.threads, geometry.resident_blocks);
    let text = format!(
        "{PRELUDE}{headers}\nextern \"C\" __global__ void {bounds} {name}(Status* status, unsigned part{declarations}) {{\n{body}{end}}}\n"
    );
    Source { name, text, parameters }
}

/// In order of first use, so that the same work on other buffers has the same text.
fn parameters(launch: &Launch) -> Vec<BufferId> {
    let places = launch.kernel.stages.iter().flat_map(|stage| {
        let loads = stage.operands.iter().flat_map(|operand| operand.loads().map(|(place, _)| place));
        loads.chain(stage.results.iter().flatten().copied())
    });
    let mut seen = BTreeSet::new();
    let idle = launch.skip.map(|skip| skip.idle);
    places
        .filter_map(|place| place.buffer())
        .chain(launch.scratch)
        .chain(idle)
        .filter(|&buffer| seen.insert(buffer))
        .collect()
}

fn name(schedule: &Schedule, launch: &Launch) -> String {
    let names = launch.steps.iter().map(|step| &schedule.steps[step.0].name);
    let words = names.flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric())).filter(|word| !word.is_empty());
    let mut name = words.fold(String::from("laplan_step"), |name, word| name + "_" + word);
    name.truncate(120);
    name
}

fn c_type(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::I32 => "int",
        Dtype::F32 => "float",
        Dtype::F64 => "double",
        other => other.name(),
    }
}

impl Context<'_> {
    /// The name of a buffer's pointer.
    fn pointer(&self, buffer: BufferId) -> String {
        format!("b{}", self.parameters.iter().take_while(|&&parameter| parameter != buffer).count())
    }

    /// A body that blocks skip if their first item is idle. They do not return, since they may have a replay to end.
    fn unless_idle(&self, teams: &Teams, body: String) -> String {
        let Some(Skip { idle, each }) = self.launch.skip else { return body };
        let (idle, items) = (self.pointer(idle), self.launch.kernel.items());
        let block_items = teams.geometry.threads / teams.threads.max(32) * teams.crew_items;
        // The vote shows the compiler that a warp takes the branch together, which its shuffles are faster for.
        format!(
            "  if (__any_sync(WHOLE_WARP, u64(blockIdx.x) * {block_items} + u64(*{idle}) * {each} < {items})) {{\n{body}  }}\n"
        )
    }

    /// The type that numbers items. Dividing 32 bits is much cheaper, and crews look a little past the last item.
    fn item_type(&self) -> &'static str {
        if self.launch.kernel.items() <= i32::MAX as usize { "unsigned" } else { "u64" }
    }
}
