//! Lower bounds on the arena: the bytes of a set of buffers of which no two may share.

use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Life, Order};

/// How many of the largest buffers the exact search covers.
const EXACT: usize = 128;

/// The most bytes alive at once when launches run one at a time.
pub fn serial_peak(lives: &[Life]) -> usize {
    let changes = |life: &Life| [(life.birth, life.bytes as i128), (life.end, -(life.bytes as i128))];
    let mut changes: Vec<(usize, i128)> = lives.iter().flat_map(changes).collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    usize::try_from(levels.max().unwrap_or(0)).unwrap_or(usize::MAX)
}

/// The heaviest such set among the largest buffers, or a greedy one among all if that is heavier.
pub fn heaviest_conflict(lives: &[Life], order: &Order) -> usize {
    let (mut early_first, mut late_first) = (Vec::from_iter(lives), Vec::from_iter(lives.iter().rev()));
    let greedy = [&mut early_first, &mut late_first].map(|largest| {
        largest.sort_by_key(|life| std::cmp::Reverse(life.bytes));
        let mut chosen: Vec<&Life> = Vec::new();
        for life in largest {
            if chosen.iter().rev().all(|other| life.conflicts(other, order)) {
                chosen.push(life);
            }
        }
        weight(&chosen)
    });
    early_first.truncate(EXACT);
    usize::try_from(greedy.into_iter().fold(heaviest_antichain(&early_first, order), u128::max)).unwrap_or(usize::MAX)
}

/// "Ends before the other is born" is a partial order, so by Dilworth's theorem with weights, the heaviest antichain
/// is the total weight less the most bytes that buffers can hand on to later ones, which is a maximum flow.
fn heaviest_antichain(lives: &[&Life], order: &Order) -> u128 {
    let mut network = DiGraph::<(), u128>::new();
    let (source, sink) = (network.add_node(()), network.add_node(()));
    let takers: Vec<NodeIndex> = lives.iter().map(|_| network.add_node(())).collect();
    for (life, &taker) in lives.iter().zip(&takers) {
        let giver = network.add_node(());
        network.add_edge(source, giver, life.bytes as u128);
        network.add_edge(taker, sink, life.bytes as u128);
        for (_, &heir) in lives.iter().zip(&takers).filter(|(later, _)| life.ends_before(later.birth, order)) {
            network.add_edge(giver, heir, life.bytes as u128);
        }
    }
    weight(lives) - dinics(&network, source, sink).0
}

fn weight(lives: &[&Life]) -> u128 {
    lives.iter().map(|life| life.bytes as u128).sum()
}
