//! Cuts the graph of a loop in three: what no pass changes, what every pass does, and what only the last must.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Builder;
use crate::graph::{Graph, Node, NodeId, Op, Value};
use crate::{Action, BufferId, Dtype, Function, Home, Repeat};

/// Three graphs that hand values on through buffers.
pub struct Passes {
    pub before: Graph,
    pub pass: Graph,
    pub after: Graph,
}

/// Cuts a graph whose writes include that of the loop's `condition`.
pub fn cut(builder: &mut Builder, mut graph: Graph, repeat: &Repeat, condition: Option<BufferId>) -> Passes {
    let writes: BTreeMap<BufferId, NodeId> = graph.roots().filter_map(|id| Some((written(&graph, id)?, id))).collect();
    let changes = |buffer: BufferId| buffer == repeat.counter || writes.contains_key(&buffer);
    let varies = spread(&graph, |_, node| matches!(node.op, Op::Read(buffer) if changes(buffer)));
    let read: HashSet<BufferId> = graph.ids().filter_map(|id| buffer_read(&graph, id)).collect();

    // The roots of each graph.
    let (mut before, mut pass, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for (&buffer, &write) in &writes {
        let wanted_last = matches!(builder.buffers[buffer.0].home, Home::Output | Home::State);
        if wanted_last && !read.contains(&buffer) { after.push(write) } else { pass.push(write) }
    }
    let (in_pass, in_after) = (graph.needed_by(pass.clone()), graph.needed_by(after.clone()));
    let late = spread(&graph, |id, node| {
        let works_on_items = matches!(node.op, Op::Act(action) if !matches!(action, Action::Reduce { .. }));
        works_on_items && varies[id.index()] && in_after[id.index()] && !in_pass[id.index()]
    });
    for report in graph.roots().filter(|&id| written(&graph, id).is_none()) {
        match (varies[report.index()], late[report.index()]) {
            (false, _) => before.push(report),
            (true, false) => pass.push(report),
            (true, true) => after.push(report),
        }
    }

    // After the loop, a carried input holds the value that the last pass gave it, and no longer the one it read.
    let mut carried: HashMap<Value, BufferId> = HashMap::new();
    for node in pass.iter().map(|&id| graph.node(id)) {
        if let Op::Write { buffer, window: None } = node.op {
            carried.insert(node.operands[0], buffer);
        }
    }
    let (in_pass, costly) = (graph.needed_by(pass.clone()), worth_storing(&graph, builder.storable_bytes()));
    let overwritten = |id: NodeId| buffer_read(&graph, id).is_some_and(|buffer| writes.contains_key(&buffer));
    let from_pass = frontier(&graph, &after, |value| {
        let (id, node) = (value.node.index(), graph.node(value.node));
        let is_small_part = matches!(node.op, Op::Index(_))
            && overwritten(node.operands[0].node)
            && graph.ty(value).elements() < graph.ty(node.operands[0]).elements();
        let is_made_anyway = carried.contains_key(&value) || in_pass[id] && costly(value);
        varies[id] && (is_made_anyway || is_small_part || overwritten(value.node))
    });
    let mut stored_late: HashMap<Value, BufferId> = HashMap::new();
    for value in from_pass {
        let buffer = carried.get(&value).copied().unwrap_or_else(|| store(builder, &mut graph, value, &mut pass));
        stored_late.insert(value, buffer);
    }

    // What every pass needs is stored first. So is what only the end needs, if it is computed anyway.
    let mut stored = hoist(builder, &mut graph, &pass, &varies, &mut before);
    let in_before = graph.needed_by(before.clone());
    let is_early = |value: Value| in_before[value.node.index()] && costly(value);
    for value in frontier(&graph, &after, |value| stored_late.contains_key(&value) || is_early(value)) {
        if !stored_late.contains_key(&value) {
            stored.entry(value).or_insert_with(|| store(builder, &mut graph, value, &mut before));
        }
    }
    stored_late.extend(&stored);

    // The counter has moved on by then, and a loop with nothing to do never sets it.
    let after = extract(&graph, &after, &stored_late).replaced(|graph, _, node| {
        (node.op == Op::Read(repeat.counter)).then(|| match condition {
            Some(_) => {
                let passes_made = graph.values(node.clone())[0];
                vec![graph.map_with(Function::Subtract, passes_made, 1.0)]
            }
            None => vec![graph.constant(Dtype::I32, (repeat.passes - 1) as f64)],
        })
    });
    Passes { before: extract(&graph, &before, &HashMap::new()), pass: extract(&graph, &pass, &stored), after }
}

/// Stores the values that `roots` need and that do not vary, where that beats computing them in every pass.
/// The writes are added to `before`.
pub fn hoist(
    builder: &mut Builder,
    graph: &mut Graph,
    roots: &[NodeId],
    varies: &[bool],
    before: &mut Vec<NodeId>,
) -> HashMap<Value, BufferId> {
    let costly = worth_storing(graph, builder.storable_bytes());
    let fixed = frontier(graph, roots, |value| !varies[value.node.index()] && costly(value));
    fixed.into_iter().map(|value| (value, store(builder, graph, value, before))).collect()
}

/// Tells the values that are cheaper to load than to compute again: the results of actions, and maps that cost at
/// least two loads an element. Views and broadcasts are never among them, so storing never spreads a value out.
fn worth_storing(graph: &Graph, most_bytes: usize) -> impl Fn(Value) -> bool + use<> {
    use Function::{Angle, Cos, Divide, Exp, FloorDivide, Log, Power, Remainder, Sin, Sqrt};
    let (mut loads, mut worth) = (Vec::<f64>::new(), Vec::new());
    for node in graph.ids().map(|id| graph.node(id)) {
        let elements = node.results.first().map_or(0, |ty| ty.elements()) as f64;
        let loads_of = |value: &Value| match graph.node(value.node).op {
            Op::Act(_) => 2.0 * graph.ty(*value).elements() as f64,
            _ => loads[value.node.index()],
        };
        let operands: f64 = BTreeSet::from_iter(&node.operands).into_iter().map(loads_of).sum();
        let cost = match node.op {
            Op::Read(_) => elements,
            Op::Index(_) => operands * (elements / graph.ty(node.operands[0]).elements() as f64).min(1.0),
            Op::Map(Sqrt | Exp | Log | Sin | Cos | Angle | Divide | Power | FloorDivide | Remainder) => {
                operands + 2.0 * elements
            }
            _ => operands,
        };
        let costly = matches!(node.op, Op::Act(_)) || matches!(node.op, Op::Map(_)) && cost >= 2.0 * elements;
        worth.push(costly && node.results.iter().all(|ty| ty.bytes() <= most_bytes));
        loads.push(cost);
    }
    move |value| worth[value.node.index()]
}

/// For each node, whether `is_source` holds for it or for anything that it needs.
pub fn spread(graph: &Graph, is_source: impl Fn(NodeId, &Node) -> bool) -> Vec<bool> {
    let mut reached: Vec<bool> = Vec::new();
    for id in graph.ids() {
        let node = graph.node(id);
        reached.push(is_source(id, node) || node.operands.iter().any(|operand| reached[operand.node.index()]));
    }
    reached
}

/// The values at which a walk back from `roots` first meets `stops`.
pub fn frontier(graph: &Graph, roots: &[NodeId], stops: impl Fn(Value) -> bool) -> BTreeSet<Value> {
    let (mut met, mut seen, mut pending) = (BTreeSet::new(), HashSet::new(), roots.to_vec());
    while let Some(id) = pending.pop() {
        for &operand in &graph.node(id).operands {
            if stops(operand) {
                met.insert(operand);
            } else if seen.insert(operand.node) {
                pending.push(operand.node);
            }
        }
    }
    met
}

/// Adds to `roots` a write of a value to a new buffer.
fn store(builder: &mut Builder, graph: &mut Graph, value: Value, roots: &mut Vec<NodeId>) -> BufferId {
    graph.step = graph.step_of(value.node);
    let name = buffer_read(graph, value.node).map_or(builder.name(graph.step), |id| &builder.buffers[id.0].name);
    let buffer = builder.temporary(name.to_owned(), graph.ty(value).clone());
    roots.push(graph.add(Node::write(buffer, None, &[value])));
    buffer
}

/// The graph of these roots alone, which reads `stored` values from their buffers.
pub fn extract(graph: &Graph, roots: &[NodeId], stored: &HashMap<Value, BufferId>) -> Graph {
    let with_reads = graph.rebuild(roots.iter().copied(), |new, id, node| {
        let mut values = new.values(node.clone());
        for (result, value) in values.iter_mut().enumerate() {
            if let Some(&buffer) = stored.get(&Value { node: id, result }) {
                *value = new.value(Op::Read(buffer), &[], node.results[result].clone());
            }
        }
        Some(values)
    });
    with_reads.pruned()
}

/// The buffer that a node writes, if it is a write.
pub fn written(graph: &Graph, id: NodeId) -> Option<BufferId> {
    if let Op::Write { buffer, .. } = graph.node(id).op { Some(buffer) } else { None }
}

/// The buffer that a node reads, if it is a read.
pub fn buffer_read(graph: &Graph, id: NodeId) -> Option<BufferId> {
    if let Op::Read(buffer) = graph.node(id).op { Some(buffer) } else { None }
}
