//! The device function of each routine, and its call.

use planner::schedule::{Blocked, Engine, Place, Stage};
use planner::{Action, Type, Uplo};

use super::formula::Scope;
use super::position::Position;
use super::{Context, c_type};

/// Which of an action's device functions a stage calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Team,
    Panels,
    Grid,
    Blocked(Blocked),
}

impl Form {
    pub fn of(engine: &Engine, stage: usize) -> Self {
        match engine {
            Engine::Teams(teams) if teams.stages[stage].panels => Self::Panels,
            Engine::Grid(grid) => grid.blocked.map_or(Self::Grid, Self::Blocked),
            _ => Self::Team,
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Team => "",
            Self::Panels => "_panels",
            Self::Grid => "_grid",
            Self::Blocked(Blocked::Tiles) => "_blocked",
            Self::Blocked(Blocked::Strips) => "_strips",
        }
    }
}

/// The headers that an action needs beyond the prelude, in order.
pub fn headers(action: Action, form: Form) -> &'static [&'static str] {
    const LU: &str = include_str!("../kernels/lu.cuh");
    const POTRF: &str = include_str!("../kernels/potrf.cuh");
    const CORNER: &str = include_str!("../kernels/corner.cuh");
    const BAND: &str = include_str!("../kernels/band.cuh");
    const PATCH: &str = include_str!("../kernels/patch.cuh");
    const TASKS: &str = include_str!("../kernels/tasks.cuh");
    const PIVOT: &str = include_str!("../kernels/pivot.cuh");
    const PANEL: &str = include_str!("../kernels/blocked_panel.cuh");
    const SOLVE: &str = include_str!("../kernels/solve.cuh");
    const SPECTRAL: &str = include_str!("../kernels/spectral.cuh");
    const REFLECTOR: &str = include_str!("../kernels/reflector.cuh");
    match action {
        _ if form == Form::Blocked(Blocked::Strips) => {
            &[CORNER, BAND, TASKS, PIVOT, include_str!("../kernels/blocked_strip.cuh")]
        }
        Action::Getrf { .. } | Action::Invert if form == Form::Blocked(Blocked::Tiles) => {
            &[CORNER, BAND, TASKS, PIVOT, PANEL, include_str!("../kernels/blocked_lu.cuh")]
        }
        _ if form == Form::Blocked(Blocked::Tiles) => {
            &[CORNER, BAND, TASKS, include_str!("../kernels/blocked_triangle.cuh")]
        }
        Action::Copy => &[include_str!("../kernels/transpose.cuh")],
        Action::Product if form == Form::Team => &[PATCH, include_str!("../kernels/product.cuh")],
        Action::Product | Action::Lauum => &[PATCH, include_str!("../kernels/product_grid.cuh")],
        Action::Getrf { .. } | Action::Invert if form == Form::Panels => {
            &[LU, include_str!("../kernels/lu_panels.cuh")]
        }
        Action::Getrf { .. } | Action::Invert => &[LU],
        Action::Order => &[include_str!("../kernels/order.cuh")],
        Action::Potrf if form == Form::Panels => &[POTRF, include_str!("../kernels/potrf_panels.cuh")],
        Action::Potrf => &[POTRF],
        Action::Solve { .. } if form == Form::Grid => &[SOLVE, include_str!("../kernels/solve_grid.cuh")],
        Action::Solve { .. } => &[SOLVE],
        Action::LogProduct => &[include_str!("../kernels/log_product.cuh")],
        Action::Svd | Action::Eigh | Action::Qr { .. } if form == Form::Grid => &[
            SPECTRAL,
            REFLECTOR,
            CORNER,
            BAND,
            TASKS,
            include_str!("../kernels/squad.cuh"),
            include_str!("../kernels/strip.cuh"),
            include_str!("../kernels/qr_strips.cuh"),
            include_str!("../kernels/qr_grid.cuh"),
            include_str!("../kernels/condense.cuh"),
            include_str!("../kernels/secular.cuh"),
            include_str!("../kernels/divide.cuh"),
            include_str!("../kernels/spectral_grid.cuh"),
        ],
        Action::Svd | Action::Eigh => {
            &[SPECTRAL, include_str!("../kernels/rotation.cuh"), include_str!("../kernels/jacobi.cuh")]
        }
        Action::Qr { .. } => &[SPECTRAL, REFLECTOR, include_str!("../kernels/qr.cuh")],
        Action::Reduce { .. } | Action::Report(_) => &[],
    }
}

/// The function's name, and its template arguments between the scalar type and those of the engine.
fn function(stage: &Stage) -> (&'static str, String) {
    let last = |operand: usize| stage.operands[operand].shape.last().copied().unwrap_or(1);
    let (m, n, k) = (stage.operands[0].shape[0], last(0), last(stage.operands.len() - 1));
    match stage.action {
        Action::Product | Action::Lauum => ("product", format!("{m}, {n}, {k}")),
        Action::Getrf { exact } => ("getrf", format!("{m}, {n}, {exact}")),
        Action::Invert => ("invert", format!("{n}")),
        Action::Order => ("order_rows", format!("{n}")),
        Action::Potrf => ("potrf", format!("{n}")),
        Action::Solve { uplo, unit, .. } => ("solve", format!("{n}, {k}, {}, {unit}", uplo == Uplo::Upper)),
        Action::LogProduct => ("log_product", format!("{n}")),
        Action::Svd => ("svd", format!("{m}, {n}")),
        Action::Eigh => ("eigh", format!("{n}")),
        Action::Qr { pivoting, full } => ("qr", format!("{m}, {n}, {pivoting}, {full}")),
        Action::Copy | Action::Reduce { .. } | Action::Report(_) => unreachable!("crews do these themselves"),
    }
}

/// The call of a stage's routine. `blocking` ends its template arguments, and `first` begins its arguments.
/// In a grid, the functions for its operands and results take the item first; in a team, `item` is in scope.
pub fn call(context: &Context, stage: &Stage, form: Form, blocking: &[usize], first: &str) -> String {
    let in_grid = matches!(form, Form::Grid | Form::Blocked(_));
    let batch = &context.launch.kernel.batch;
    let scope = |shape: &[usize], formula| {
        let position = Position::new([batch, shape].concat()).counting("item", 0..batch.len());
        let position = (0..shape.len())
            .fold(position, |position, axis| position.counting(format!("i{axis}"), [batch.len() + axis]));
        let indices = (0..shape.len()).map(|axis| format!("int i{axis}"));
        let parameters: Vec<String> =
            in_grid.then(|| format!("{} item", context.item_type())).into_iter().chain(indices).collect();
        (format!("[&]({})", parameters.join(", ")), Scope { context, position, formula })
    };
    let operands = stage.operands.iter().map(|operand| {
        let (head, scope) = scope(&operand.shape, Some(operand));
        format!("{head} {{ {} }}", scope.value())
    });
    let types: Vec<Type> = stage.operands.iter().map(|operand| operand.ty()).collect();
    let types = stage.action.results(&types.iter().collect::<Vec<_>>()).unwrap_or_default();
    let results = stage.results.iter().zip(&types).map(|(place, ty): (&Option<Place>, _)| {
        let Some(place) = *place else { return "Unused{}".to_string() };
        let (head, scope) = scope(&ty.shape, None);
        format!("{head} -> {}& {{ return {}; }}", c_type(ty.dtype), scope.result(place, batch.len() + ty.shape.len()))
    });
    let arguments: String = operands.chain(results).map(|argument| format!(",\n      {argument}")).collect();
    let blocking: String = blocking.iter().map(|value| format!(", {value}")).collect();
    let ((name, sizes), suffix) = (function(stage), form.suffix());
    format!("{name}{suffix}<{}, {sizes}{blocking}>({first}{arguments});", c_type(stage.operands[0].dtype()))
}
