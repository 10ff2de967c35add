//! Puts sizes, steps or entries after those they depend on, otherwise keeping the order written.

use crate::syntax::{Checked, Span, Text, refuse};

/// The indices of `items`, each after its `needs`. A need comes with the place that states it.
pub fn ordered<T>(items: &[(Text, T)], needs: &[Vec<(usize, Span)>]) -> Checked<Vec<usize>> {
    let (mut order, mut placed, mut open) = (Vec::new(), vec![false; items.len()], vec![false; items.len()]);
    for root in 0..items.len() {
        let mut path = vec![(root, needs[root].iter())];
        while let Some((item, rest)) = path.last_mut().filter(|_| !placed[root]) {
            open[*item] = true;
            match rest.find(|(need, _)| !placed[*need]) {
                Some(&(need, span)) if open[need] => {
                    let cycle = path.iter().map(|(item, _)| *item).skip_while(|&item| item != need);
                    let mut names: Vec<&str> = cycle.chain([need]).map(|item| &*items[item].0.text).collect();
                    if names.len() > 10 {
                        names.splice(5..names.len() - 4, ["..."]);
                    }
                    refuse!(span => "this makes a cycle, in which each needs the next: {}", names.join(" -> "));
                }
                Some(&(need, _)) => path.push((need, needs[need].iter())),
                None => {
                    placed[*item] = true;
                    order.push(*item);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
