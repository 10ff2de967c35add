//! Loads a plan, and applies `--input` and the other options that change it.

use std::path::{Path, PathBuf};

use executor::files::{self, Npz};
use executor::{Complex64, Plan};

use super::arguments::PlanOptions;
use super::{Fault, warn};

/// The plan, and the files that its inputs are read from. With `notes`, it says what it passes over.
pub fn load(path: &Path, options: &PlanOptions, notes: bool) -> Result<(Plan, Vec<PathBuf>), Fault> {
    let mut plan = Plan::load(path)?;
    for (name, value) in &options.size {
        plan.size(name, *value);
    }
    if let Some(dtype) = options.dtype {
        plan.dtype(dtype);
    }
    if options.blocked.is_some() {
        plan.options().blocked = options.blocked;
    }
    if options.tune {
        plan.tune();
    }
    if let Some(bytes) = options.memory {
        plan.memory(bytes);
    }
    if options.check_numerics {
        plan.check_numerics();
    }
    let mut paths: Vec<_> = plan.default_paths().collect();
    for argument in &options.input {
        // A path may have an equals sign of its own, as in beta=10/state.npz.
        let named =
            argument.split_once('=').filter(|(name, _)| plan.input(name).is_ok() || !Path::new(argument).exists());
        let Some((name, value)) = named else {
            supply_all(&mut plan, Path::new(argument), notes)?;
            paths.push(argument.into());
            continue;
        };
        let rank = plan.input(name)?.axes.len();
        if let Some(number) = number(value) {
            plan.fill(name, number)?;
        } else {
            plan.supply(name, files::open(Path::new(value), name, rank)?)?;
            paths.push(value.into());
        }
    }
    Ok((plan, paths))
}

/// Supplies each input that an .npz has an array for.
fn supply_all(plan: &mut Plan, path: &Path, notes: bool) -> Result<(), Fault> {
    let (inputs, file): (Vec<_>, _) = (plan.inputs().into_iter().map(|input| input.name).collect(), path.display());
    let example = format!("--input {}={file}", inputs.first().map_or("NAME", String::as_str));
    if path.extension().is_some_and(|extension| extension == "npy" || extension == "mtx") {
        return Err(Fault::Argument(format!("{file} holds one array, so name its input, as in {example}")));
    }
    let npz = Npz::open(path)?;
    let (used, unused): (Vec<_>, Vec<_>) =
        npz.names().iter().map(String::as_str).partition(|name| plan.input(name).is_ok());
    if used.is_empty() {
        let (has, wanted) = (unused.join(", "), inputs.join(", "));
        return Err(Fault::Argument(format!(
            "{file} holds [{has}], and the plan's inputs are [{wanted}]; save the arrays under those names, or pass a \
             file of one array as in {example}"
        )));
    }
    if notes && !unused.is_empty() {
        warn("note", format!("passed over in {file}, since they are not inputs: {}", unused.join(", ")));
    }
    for name in used {
        plan.supply(name, npz.array(name)?)?;
    }
    Ok(())
}

/// A number as Python or Rust writes it: 0.3, -1e-6, 1+2j or true.
fn number(text: &str) -> Option<Complex64> {
    let text = text.trim().trim_matches(['(', ')']).to_lowercase();
    let truth = text.parse::<bool>().ok().map(|truth| f64::from(truth).into());
    // A finite number that parses as infinity has overflowed.
    let parsed = text.parse::<f64>().map(Complex64::from).ok().or_else(|| text.parse().ok());
    truth.or(parsed.filter(|number| !number.is_infinite() || text.contains("inf")))
}
