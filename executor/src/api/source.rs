//! Arrays whose shapes are known before their elements are read, and the sizes that they imply.

use std::borrow::Cow;
use std::collections::BTreeMap;

use planner::Declared;

use crate::{Array, Error, Part};

/// An array for an input. Its elements are loaded only once the plan is known to fit in memory.
pub trait Source: std::fmt::Debug + Send + Sync {
    /// The length of each axis.
    fn shape(&self) -> &[usize];

    /// The elements, in any dtype.
    fn load(&self) -> Result<Cow<'_, Array>, Error>;

    /// The elements of one part. A source that can read just those should.
    fn load_part(&self, part: &Part) -> Result<Array, Error> {
        part.of(&*self.load()?)
    }

    /// Where it comes from, for messages.
    fn origin(&self) -> String;
}

impl Source for Array {
    fn shape(&self) -> &[usize] {
        &self.ty().shape
    }

    fn load(&self) -> Result<Cow<'_, Array>, Error> {
        Ok(Cow::Borrowed(self))
    }

    fn origin(&self) -> String {
        "an array in memory".into()
    }
}

/// The sizes that were set, with those that name an axis of an array.
pub fn infer_sizes<'a>(
    set: &BTreeMap<String, usize>,
    arrays: impl Iterator<Item = (&'a Declared, &'a dyn Source)>,
) -> Result<BTreeMap<String, usize>, Error> {
    let mut sizes: BTreeMap<_, _> = set.iter().map(|(name, &value)| (name, (value, "as it was set".into()))).collect();
    for (input, source) in arrays {
        let shape = source.shape();
        if shape.len() != input.axes.len() {
            let axes: Vec<_> = input.axes.iter().map(|axis| axis.as_deref().unwrap_or("_")).collect();
            let error = Error::Rank { rank: axes.len(), axes: axes.join(", "), found: shape.to_vec() };
            return Err(error.of_input(&input.name, source.origin()));
        }
        for (axis, (size, &length)) in input.axes.iter().zip(shape).enumerate() {
            let Some(size) = size else { continue };
            let from: String = format!("by axis {axis} of `{}`, {shape:?} from {}", input.name, source.origin());
            let (known, known_from) = sizes.entry(size).or_insert_with(|| (length, from.clone()));
            if *known != length {
                let (first, second) = (format!("{known} {known_from}"), format!("{length} {from}"));
                return Err(Error::SizesDisagree { size: size.clone(), first, second });
            }
        }
    }
    Ok(sizes.into_iter().map(|(name, (value, _))| (name.clone(), value)).collect())
}
