//! What `explain` says about a small schedule.

use serde_json::{Value, json};

use super::{Bytes, Floor, dot, floor, svg, text};
use crate::Home;
use crate::memory::Sharing;
use crate::memory::tests::{INPUT, Sketch};
use crate::schedule::{Part, Schedule};

fn example() -> Schedule {
    let mut sketch = Sketch::new();
    let first = sketch.add(&[INPUT], Home::Arena(0));
    let second = sketch.spread(&[first], 8);
    sketch.add(&[second, second], Home::Output);
    let parts = vec![Part::Launches(0..1), sketch.repeat(vec![Part::Launches(1..3)])];
    sketch.plan_parts(parts, Sharing::Parallel)
}

#[test]
fn json_has_the_keys_that_scripts_rely_on() {
    let report: Value = serde_json::from_str(&super::json(&example())).unwrap();
    let launch = &report["entries"]["main"]["launches"][2];
    assert_eq!((&launch["steps"], &launch["after"]), (&json!(["x"]), &json!([1])));
    assert_eq!(
        report["memory"],
        json!({"workspace": 2560, "lower_bound": 2560, "without_reuse": 2560, "concessions": []})
    );
}

#[test]
fn text_shows_loops_edges_and_the_memory_map() {
    let text = text(&example());
    for line in ["  repeat 3 times", "  |      after  1", "             0     2.00 KiB  1 to 2      t#2 f64[256]"] {
        assert!(text.lines().any(|found| found == line), "no `{line}` in\n{text}");
    }
}

#[test]
fn dot_joins_parts() {
    let dot = dot(&example());
    let arrows: Vec<&str> = dot.lines().filter(|line| line.contains("->")).map(str::trim).collect();
    assert_eq!(arrows, ["n0_0 -> n0_3;", "n0_3 -> n0_1;", "n0_1 -> n0_2;", "n0_2 -> n0_4;"]);
}

#[test]
fn names_stay_text() {
    let (mut schedule, name) = (example(), "<b>\"&\\\n\u{1b}");
    schedule.steps[0].name = name.to_owned();
    schedule.buffers[2].name = name.to_owned();
    schedule.programs[0].signature.name = name.to_owned();
    assert!(text(&schedule).contains(r#"entry <b>"&\\n\u{1b}: 3 launches"#));
    assert!(dot(&schedule).contains(r#"label="<b>\"&amp;\\\\n\\u{1b}";"#));
    let svg = svg(&schedule);
    assert!(svg.contains(r#">0: &lt;b&gt;"&amp;\\n\u{1b}<"#) && !svg.contains("<b>") && !svg.contains('\u{1b}'));
}

#[test]
fn the_floor_counts_each_element_once() {
    let schedule = example();
    let floors: Vec<Floor> = schedule.programs[0].launches.iter().map(|launch| floor(&schedule, launch)).collect();
    assert_eq!(floors[1..], [Floor { bytes: 8.0 + 2048.0, flops: 256.0 }, Floor { bytes: 4096.0, flops: 512.0 }]);
}

#[test]
fn sizes_have_binary_units() {
    let shown = [0, 1023, 1536, 3 << 30, usize::MAX].map(|bytes| Bytes(bytes).to_string());
    assert_eq!(shown, ["0 B", "1023 B", "1.50 KiB", "3.00 GiB", "16.00 EiB"]);
}
