//! Any expression is refused with a message, or planned soundly.
#![no_main]

use executor::planner::ScheduleError;
use executor::{Error, Plan};

libfuzzer_sys::fuzz_target!(|expression: &str| {
    let text = format!(
        r#"Plan(
            sizes: {{ "n": 4, "z": 0 }},
            inputs: {{
                "a": (shape: [3, "n", "n"]), "x": (shape: ["n"], dtype: cf32), "i": (shape: [], dtype: i32),
                "e": (shape: ["z", 1], dtype: f16),
            }},
            steps: {{ "y": Expr({expression:?}) }},
            outputs: ["y"],
        )"#
    );
    if let Err(error) = Plan::parse(&text).and_then(|plan| plan.schedule_for("sm_90")) {
        assert!(
            !error.to_string().is_empty() && !matches!(error, Error::Schedule(ScheduleError::Unsound(_))),
            "{error}"
        );
    }
});
