//! From a plan's text to a run.

use std::ffi::{c_char, c_void};

use executor::Device;

use crate::boundary::{Problem, Status, create, free, guard, present, span, text};
use crate::run::{Binding, Run};

/// A plan, and the choices that it will be prepared with.
pub struct Plan(executor::Plan);

/// A plan that is compiled for a device, with no memory allocated yet.
pub struct Compiled(executor::Compiled);

/// Reads a plan's text, or a prebuilt plan, from a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_load(path: *const c_char, plan: *mut *mut Plan) -> Status {
    create("plan", plan, || Ok(Plan(executor::Plan::load(text("path", path)?)?)))
}

/// Takes a plan's text, without its NUL, or a prebuilt plan. The bytes are not needed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_from_bytes(data: *const c_void, bytes: usize, plan: *mut *mut Plan) -> Status {
    create("plan", plan, || Ok(Plan(executor::Plan::from_bytes(&*span("data", data.cast(), bytes)?)?)))
}

unsafe fn choose(
    plan: *mut Plan,
    choice: impl FnOnce(&mut executor::Plan) -> Result<&mut executor::Plan, Problem>,
) -> Status {
    guard(|| choice(&mut (*present("plan", plan)?).0).map(drop))
}

/// Sets a size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_set_size(plan: *mut Plan, name: *const c_char, value: usize) -> Status {
    choose(plan, |plan| Ok(plan.size(text("name", name)?, value)))
}

/// Sets the dtype of inputs that name none: "f16", "f32", "f64", "cf32", "cf64", "i32" or "bool".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_set_dtype(plan: *mut Plan, dtype: *const c_char) -> Status {
    choose(plan, |plan| {
        let name = text("dtype", dtype)?;
        Ok(plan.dtype(name.parse().map_err(|cure| Problem::Argument(format!("there is no dtype `{name}`: {cure}")))?))
    })
}

/// Sets a budget for workspace. Without one, the budget is what the device has free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_set_memory(plan: *mut Plan, bytes: usize) -> Status {
    choose(plan, |plan| Ok(plan.memory(bytes)))
}

/// Makes the first step that reads or writes a NaN or an infinity a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_check_numerics(plan: *mut Plan) -> Status {
    choose(plan, |plan| Ok(plan.check_numerics()))
}

/// Makes preparing and compiling time the candidate teams and algorithms on the GPU, and take the fastest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_tune(plan: *mut Plan) -> Status {
    choose(plan, |plan| Ok(plan.tune()))
}

/// Lets a replay cover just the first items of a size, as many as laplan_set_count says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_set_varying(plan: *mut Plan, size: *const c_char) -> Status {
    choose(plan, |plan| Ok(plan.varying(text("size", size)?)))
}

/// Frees a plan, or null. What was made from it lives on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_plan_free(plan: *mut Plan) {
    free(plan);
}

/// Does everything slow. `backend` is "cuda", "cpu", or "auto" for the GPU if it can be used; `gpu` is its number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_prepare(
    plan: *const Plan,
    backend: *const c_char,
    gpu: usize,
    run: *mut *mut Run,
) -> Status {
    create("run", run, || {
        let plan = &*present("plan", plan)?;
        Ok(Run::new(plan.0.prepare(&Device::named(text("backend", backend)?, gpu)?)?))
    })
}

/// The first half of laplan_prepare, for a caller with an allocator: it compiles for a GPU, and allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_compile(
    plan: *const Plan,
    gpu: usize,
    compiled: *mut *mut Compiled,
    workspace_bytes: *mut usize,
) -> Status {
    create("compiled", compiled, || {
        let (plan, workspace_bytes) = (&*present("plan", plan)?, present("workspace_bytes", workspace_bytes)?);
        let compiled = plan.0.compile(&Device::cuda(gpu)?)?;
        workspace_bytes.write(compiled.workspace_bytes());
        Ok(Compiled(compiled))
    })
}

/// The second half. It frees `compiled` whatever it returns, and allocates only what is not bound here, as by
/// laplan_bind. `workspace` is null, or device memory aligned to 256 bytes that outlives the run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_allocate(
    compiled: *mut Compiled,
    bindings: *const Binding,
    count: usize,
    workspace: *mut c_void,
    workspace_bytes: usize,
    run: *mut *mut Run,
) -> Status {
    let compiled = present("compiled", compiled).map(|compiled| Box::from_raw(compiled).0);
    create("run", run, || {
        let (compiled, bindings) = (compiled?, &*span("bindings", bindings, count)?);
        let arrays = bindings.iter().map(|binding| binding.read(compiled.schedule())).collect::<Result<Vec<_>, _>>()?;
        let workspace = (!workspace.is_null()).then_some((workspace as u64, workspace_bytes));
        let mut run = compiled.allocate_in(&arrays, workspace)?;
        run.load_inputs()?;
        Ok(Run::new(run))
    })
}

/// Frees a compiled plan that will not be allocated, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn laplan_compiled_free(compiled: *mut Compiled) {
    free(compiled);
}
