//! The choices that are worth timing beside the rule's, for a tuner that has a GPU.

use std::collections::BTreeSet;

use crate::schedule::{Engine, Schedule};
use crate::{Options, TeamChoice};

/// Other options for the model of a schedule, each named by the one choice in which it differs from `given`.
///
/// What `given` fixes stays fixed. Some candidates may give the same schedule as another, or none.
pub fn candidates(schedule: &Schedule, given: &Options) -> Vec<(String, Options)> {
    let mut found = Vec::new();
    if given.team.is_none() {
        for team @ TeamChoice { rows, columns, panels } in nearby_teams(schedule) {
            let name = if panels {
                format!("teams of {} by panels", rows * columns)
            } else {
                format!("teams of {rows} × {columns}")
            };
            found.push((name, Options { team: Some(team), ..given.clone() }));
        }
    }
    if given.blocked.is_none() {
        for (name, blocked) in [("blocked kernels", true), ("the vendor's calls", false)] {
            found.push((name.into(), Options { blocked: Some(blocked), ..given.clone() }));
        }
    }
    found.push(("tiles".into(), Options { strips: false, ..given.clone() }));
    found.push(("unfused".into(), Options { fuse: false, ..given.clone() }));
    found
}

/// Teams from half to twice the size of one that runs a routine. None is much wider than tall, which is never faster.
fn nearby_teams(schedule: &Schedule) -> impl Iterator<Item = TeamChoice> {
    let mut sizes = BTreeSet::new();
    for launch in schedule.programs.iter().flat_map(|program| &program.launches) {
        if let Engine::Teams(teams) = &launch.engine
            && launch.kernel.stages.iter().any(|stage| stage.action.is_routine())
        {
            sizes.extend([teams.threads.div_ceil(2), teams.threads, (2 * teams.threads).min(1024)]);
        }
    }
    sizes.into_iter().flat_map(|threads| {
        let rows = (0..=threads.min(32).ilog2()).map(|power| 1 << power);
        let team = move |rows, panels| TeamChoice { rows, columns: threads / rows, panels };
        let dealt = rows.filter(move |rows| 4 * rows * rows >= threads).map(move |rows| team(rows, false));
        dealt.chain([team(threads.min(32), true)])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gpu, Plan, Settings, Target, schedule};

    /// The names of the candidates that change the schedule of an inverse.
    fn changes(n: usize, given: &Options) -> Vec<String> {
        let settings = Settings { sizes: [("n".into(), n)].into(), ..Settings::default() };
        let model = Plan::parse(include_str!("../../plans/invdet.ron")).unwrap().check(&settings).unwrap();
        let plan = |options: &Options| schedule(&model, &Target::Cuda(Gpu::typical(90).unwrap()), options).unwrap();
        let rule = plan(given);
        candidates(&rule, given).into_iter().filter(|(_, other)| *plan(other) != *rule).map(|(name, _)| name).collect()
    }

    #[test]
    fn candidates_cover_teams_fusion_and_the_vendor_unless_those_are_fixed() {
        let (free, has) = (Options::default(), |names: Vec<String>, word| names.iter().any(|name| name.contains(word)));
        assert!(has(changes(12, &free), "teams") && has(changes(12, &free), "unfused"));
        assert!(has(changes(500, &free), "vendor"));
        let fixed =
            Options { team: Some(TeamChoice { rows: 4, columns: 4, panels: false }), blocked: Some(true), ..free };
        assert!(!has(changes(12, &fixed), "teams") && !has(changes(500, &fixed), "vendor"));
    }
}
