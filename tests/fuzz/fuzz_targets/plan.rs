//! Any text is refused with a message, or planned soundly. Start from a copy of `plans/`.
#![no_main]

use executor::planner::ScheduleError;
use executor::{Error, Plan};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = Plan::parse(text).and_then(|plan| plan.schedule_for("sm_90")) {
        assert!(
            !error.to_string().is_empty() && !matches!(error, Error::Schedule(ScheduleError::Unsound(_))),
            "{error}"
        );
    }
});
