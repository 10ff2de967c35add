//! `--check`: the distance of each result from the plan evaluated as written, on the CPU in double precision.

use executor::{Array, Device, Error, Plan, Run};
use serde::Serialize;

use super::arguments::RunOptions;
use super::progress;

/// How far an array is from its reference.
#[derive(Debug, Default, Serialize)]
pub struct Distance {
    /// The largest difference, over elements that are finite in both.
    pub absolute: f64,
    /// That over the reference's largest magnitude.
    pub relative: f64,
    /// How many elements are NaN or infinite in one and not the same in the other.
    pub mismatched: usize,
}

/// Replays the reference from the inputs as `run` now holds them, so that rounding them is not counted as error.
pub fn reference(plan: &Plan, run: &mut Run, inputs: &[String], options: &RunOptions) -> Result<Run, Error> {
    let mut reference = plan.reference().allocate(&Device::Cpu)?;
    for input in inputs {
        reference.write_array(input, &run.read_array(input)?)?;
    }
    let entries = options.entry.iter().map(|name| reference.entry(name)).collect::<Result<Vec<_>, _>>()?;
    progress::replay("evaluating the reference", &mut reference, &entries, options.replays.get())?;
    Ok(reference)
}

pub fn distance(array: &Array, reference: &Array) -> Distance {
    let (mut distance, mut largest) = (Distance::default(), 0_f64);
    for (value, expected) in array.values().zip(reference.values()) {
        if value.is_finite() && expected.is_finite() {
            distance.absolute = distance.absolute.max((value - expected).norm());
            largest = largest.max(expected.norm());
        } else if value != expected && !(value.is_nan() && expected.is_nan()) {
            distance.mismatched += 1;
        }
    }
    distance.relative = if distance.absolute == 0.0 { 0.0 } else { distance.absolute / largest };
    distance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nan_on_one_side_is_counted_and_not_hidden() {
        let array = Array::new(&[5], &[1.5, -8.0, f32::NAN, f32::NAN, f32::INFINITY]).unwrap();
        let reference = Array::new(&[5], &[1.0, -8.0, f64::NAN, 3.0, f64::INFINITY]).unwrap();
        let Distance { absolute, relative, mismatched } = distance(&array, &reference);
        assert_eq!((absolute, relative, mismatched), (0.5, 0.0625, 1));
    }
}
