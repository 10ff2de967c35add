//! A program as boxes and arrows, and those in Graphviz's language.

use std::collections::HashSet;

use super::*;
use crate::schedule::Part;

/// The most characters in a line of a box.
const LINE: usize = 36;

/// A box for each launch, numbered alike, then one for each place where all launches meet.
#[derive(Default)]
pub struct Diagram {
    /// Lines of printable text, and a fill colour.
    pub boxes: Vec<(Vec<String>, &'static str)>,
    pub arrows: Vec<(usize, usize)>,
}

impl Diagram {
    pub fn of(schedule: &Schedule, program: &Program) -> Self {
        let boxes = program.launches.iter().enumerate().map(|(at, launch)| launch_box(schedule, at, launch)).collect();
        let mut diagram = Self { boxes, arrows: Vec::new() };
        diagram.connect(program, &program.parts, Vec::new());
        diagram
    }

    /// Draws parts that begin when `ends` have finished, and returns their own ends.
    fn connect(&mut self, program: &Program, parts: &[Part], mut ends: Vec<usize>) -> Vec<usize> {
        for part in parts {
            ends = match part {
                Part::Launches(range) => {
                    let start = if ends.len() > 1 { self.meet(&ends, "then".to_owned()) } else { ends };
                    let mut followed: HashSet<usize> = HashSet::new();
                    for at in range.clone() {
                        let after = &program.launches[at].after;
                        followed.extend(after);
                        self.arrows
                            .extend(if after.is_empty() { &start } else { after }.iter().map(|&from| (from, at)));
                    }
                    range.clone().filter(|at| !followed.contains(at)).collect()
                }
                Part::Loop { body, passes, condition, .. } => {
                    let start = self.meet(&ends, loop_name(*passes, *condition));
                    let ends = self.connect(program, body, start);
                    self.meet(&ends, "end of pass".to_owned())
                }
            };
        }
        ends
    }

    fn meet(&mut self, ends: &[usize], label: String) -> Vec<usize> {
        let meeting = self.boxes.len();
        self.boxes.push((vec![label], "#eeeeee"));
        self.arrows.extend(ends.iter().map(|&end| (end, meeting)));
        vec![meeting]
    }
}

fn launch_box(schedule: &Schedule, at: usize, launch: &Launch) -> (Vec<String>, &'static str) {
    let mut actions: Vec<&str> = launch.kernel.stages.iter().map(|stage| action_name(stage.action)).collect();
    let mut seen = HashSet::new();
    actions.retain(|action| seen.insert(*action));
    let (engine, fill) = match &launch.engine {
        Engine::Teams(teams) => (format!("teams of {}", teams.threads), "#d9e8fb"),
        Engine::Vendor(_) => ("vendor".to_owned(), "#fde6c4"),
        other => (engine_name(other).to_owned(), "#dcf0dc"),
    };
    let lines =
        [format!("{at}: {}", step_names(schedule, launch).join(", ")), format!("{engine}: {}", actions.join(", "))];
    (lines.iter().map(|line| shorten(line, LINE)).collect(), fill)
}

/// Printable text of at most `length` characters.
pub fn shorten(text: &str, length: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= length {
        text
    } else {
        text.chars().take(length.saturating_sub(1)).chain(['…']).collect()
    }
}

/// The launch graphs in Graphviz's language.
pub fn dot(schedule: &Schedule) -> String {
    // Graphviz reads entities such as `&lt;` in every label.
    let quote = |text: &String| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let mut lines = vec!["digraph plan {".to_owned(), "  node [shape=box, style=\"rounded,filled\"];".to_owned()];
    for (entry, program) in schedule.programs.iter().enumerate() {
        let Diagram { boxes, arrows } = Diagram::of(schedule, program);
        lines.push(format!("  subgraph cluster_{entry} {{"));
        lines.push(format!("    label=\"{}\";", quote(&printable(&program.signature.name))));
        for (at, (label, fill)) in boxes.iter().enumerate() {
            let label = label.iter().map(quote).collect::<Vec<_>>().join("\\n");
            lines.push(format!("    n{entry}_{at} [label=\"{label}\", fillcolor=\"{fill}\"];"));
        }
        lines.extend(arrows.iter().map(|(from, to)| format!("    n{entry}_{from} -> n{entry}_{to};")));
        lines.push("  }".to_owned());
    }
    lines.join("\n") + "\n}\n"
}
