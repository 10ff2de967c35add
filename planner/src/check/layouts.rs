//! How inputs and outputs lie in the caller's memory.

use std::collections::{HashMap, HashSet};

use super::builder::{Builder, Ledger};
use super::scope::{Scope, distinct};
use crate::syntax::{self, At, Checked, Operand, Order, limits, offer, refuse};
use crate::{Buffer, BufferId, Home, Layout};

/// Lays out the buffers that `layouts` names, and returns the outputs that overwrite inputs, with those inputs.
pub fn apply(
    scope: &Scope<'_>,
    ledger: &mut Ledger,
    carried: &HashSet<BufferId>,
) -> Checked<Vec<(BufferId, BufferId)>> {
    let layouts = &scope.plan.layouts;
    distinct(layouts.iter().map(|(name, _)| name))?;
    let visible = ledger.buffers.iter().enumerate().filter(|(_, it)| matches!(it.home, Home::Input | Home::Output));
    let named: HashMap<String, usize> = visible.map(|(id, buffer)| (buffer.name.clone(), id)).collect();
    for (name, written) in layouts.iter() {
        let Some(&id) = named.get(&name.text) else {
            let nearest = offer(&name.text, named.keys().map(String::as_str));
            refuse!(name.span => "no input or output is named `{}`{nearest}", name.text)
        };
        let mut buffer = ledger.buffers[id].clone();
        buffer.layout = layout(&mut Builder::over_sizes(scope, ledger), written, &buffer.ty.shape).at(name.span)?;
        if buffer.bytes() > limits::ARRAY_BYTES {
            refuse!(name.span => "these strides reach over more than {} TiB", limits::ARRAY_BYTES >> 40);
        }
        if buffer.home == Home::Output || carried.contains(&BufferId(id)) {
            require_apart(&buffer).at(name.span)?;
        }
        ledger.buffers[id] = buffer;
    }
    let (mut overwrites, mut taken) = (Vec::new(), HashSet::new());
    for (name, written) in layouts.iter() {
        let Some(target) = &written.overwrites else { continue };
        let (output, input) = (named[&name.text], scope.input(target)?);
        let (old, new) = (ledger.buffers[input].clone(), &mut ledger.buffers[output]);
        let stated = written.order.is_some()
            || written.ld.is_some()
            || written.item_stride.is_some()
            || written.strides.is_some();
        if new.home != Home::Output {
            refuse!(target.span => "only an output can overwrite an input, and `{}` is an input", new.name);
        } else if new.ty != old.ty {
            refuse!(target.span => "`{}` is {}, so it cannot overwrite `{}`, which is {}", new.name, new.ty, old.name, old.ty);
        } else if (stated || written.pointers) && new.layout != old.layout {
            refuse!(target.span => "`{}` must have the layout of `{}`; it takes that if it states none", new.name, old.name);
        } else if carried.contains(&BufferId(input)) || !taken.insert(input) {
            refuse!(target.span => "`{}` is already written, by a carry or by another output", old.name);
        }
        require_apart(&old).at(target.span)?;
        new.layout = old.layout;
        overwrites.push((BufferId(output), BufferId(input)));
    }
    if scope.settings.double {
        ledger.buffers.iter_mut().for_each(|buffer| buffer.layout = Layout::row_major(&buffer.ty.shape));
        overwrites.clear();
    }
    Ok(overwrites)
}

fn layout(sizes: &mut Builder<'_>, written: &syntax::Layout, shape: &[usize]) -> Checked<Layout> {
    let mut stride = |operand: &Operand| match sizes.integer(operand.tree()?)? {
        stride if stride.unsigned_abs() > limits::ARRAY_BYTES as u64 => {
            refuse!(operand.span => "the stride {stride} is too large")
        }
        stride => Ok(stride),
    };
    let (rank, as_matrices) = (shape.len(), written.order.is_some() || written.ld.is_some());
    if as_matrices && rank < 2 {
        refuse!("`order` and `ld` describe matrices, and this has rank {rank}; use `strides`");
    }
    // An item is a matrix, unless that would leave no batch for `pointers` or `item_stride` to describe.
    let batch = if as_matrices || rank > 2 { rank - 2 } else { rank.min(1) };
    if batch == 0 && (written.pointers || written.item_stride.is_some()) {
        refuse!("`pointers` and `item_stride` describe a batch, and this has no batch axis");
    }
    let table_axes = if written.pointers { batch } else { 0 };
    if let Some(strides) = &written.strides {
        if as_matrices || written.item_stride.is_some() {
            refuse!("`strides` says everything that `order`, `ld` and `item_stride` would; give one or the other");
        } else if strides.len() != rank {
            refuse!("expected a stride for each of {rank} axes, found {}", strides.len());
        }
        return Ok(Layout { strides: strides.iter().map(stride).collect::<Checked<_>>()?, table_axes });
    }
    let by_columns = written.order == Some(Order::ColumnMajor);
    let mut strides = if by_columns { Layout::column_major(shape) } else { Layout::row_major(shape) }.strides;
    if let Some(operand) = &written.ld {
        let (outer, inner) = if by_columns { (rank - 1, rank - 2) } else { (rank - 2, rank - 1) };
        strides[outer] = stride(operand)?;
        if strides[outer] < shape[inner] as i64 {
            let line = if by_columns { "column" } else { "row" };
            refuse!(operand.span => "`ld` is {}, and a {line} has {} elements", strides[outer], shape[inner]);
        }
    }
    let extent = |strides: &[i64], axis: usize| strides[axis].saturating_mul(shape[axis].max(1) as i64);
    let mut next = match &written.item_stride {
        Some(operand) => stride(operand)?,
        None => (batch..rank).map(|axis| extent(&strides, axis)).max().unwrap_or(1),
    };
    for axis in (0..batch).rev() {
        strides[axis] = next;
        next = extent(&strides, axis);
    }
    Ok(Layout { strides, table_axes })
}

/// Checks that no two elements of a buffer that is written share an address: each axis must step past the shorter strides.
fn require_apart(buffer: &Buffer) -> Checked<()> {
    let strides = buffer.layout.strides.iter().map(|stride| stride.unsigned_abs() as usize);
    let mut axes: Vec<(usize, usize)> =
        strides.zip(buffer.ty.shape.iter().copied()).filter(|axis| axis.1 > 1).collect();
    axes.sort_unstable();
    let reach = axes.iter().try_fold(0_usize, |reach, &(stride, length)| {
        (stride > reach).then(|| reach.saturating_add(stride.saturating_mul(length - 1)))
    });
    if reach.is_none() && buffer.ty.elements() > 0 {
        let Buffer { name, ty, layout, .. } = buffer;
        refuse!(
            "`{name}` is written, so its elements cannot overlap, as strides {:?} make them in {ty}",
            layout.strides
        );
    }
    Ok(())
}
