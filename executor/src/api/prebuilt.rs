//! Prebuilt plans, which start without planning or NVRTC.
//!
//! A file is [`MAGIC`], [`FORMAT`] in four little-endian bytes, the BLAKE3 hash of the rest, and [`Contents`] in
//! postcard's encoding. Schedules are nested as bytes, so that a release that cannot decode them still finds the text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use planner::schedule::Schedule;
use planner::{Buffer, Options, Settings, Type, Verified};
use serde::{Deserialize, Serialize};

use super::inputs::Value;
use super::plan::Checked;
use crate::cuda::{self, Cubins};
use crate::{Array, Error, Plan, Replacement, Source};

/// Its first byte is not UTF-8, so no plan's text starts this way.
pub(super) const MAGIC: &[u8] = b"\x89LAPLAN\n";

/// Goes up whenever the encoding of [`Contents`], or of a type in it, changes.
const FORMAT: u32 = 3;

pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
struct Contents<'a> {
    release: &'a str,
    text: &'a str,
    settings: Settings,
    options: Options,
    /// The array of each input with a `File` default, so that the plan can move without it.
    arrays: Vec<(&'a str, Type, &'a [u8])>,
    /// A [`Build`] for each target.
    builds: Vec<&'a [u8]>,
}

/// The value of every size, the schedule and machine code at those, and whether they were tuned.
type Build = (Vec<(String, usize)>, Schedule, Cubins, bool);

/// What a prebuilt plan holds beside its text.
#[derive(Debug)]
pub(super) struct Prebuilt {
    release: String,
    pub settings: Settings,
    pub options: Options,
    pub arrays: BTreeMap<String, Arc<dyn Source>>,
    builds: Vec<Vec<u8>>,
}

impl Prebuilt {
    /// The text and the rest of a file that starts with [`MAGIC`], or what is wrong with it.
    pub fn decode(bytes: &[u8]) -> Result<(&str, Self), String> {
        let damaged = "it is damaged or cut short, so its checksum does not match; build it again";
        let (format, rest) = bytes[MAGIC.len()..].split_first_chunk().ok_or(damaged)?;
        let format = u32::from_le_bytes(*format);
        if format != FORMAT {
            return Err(format!("it has format {format}, and this release reads format {FORMAT}; build it again"));
        }
        let (checksum, body) = rest.split_first_chunk::<{ blake3::OUT_LEN }>().ok_or(damaged)?;
        if blake3::hash(body) != *checksum {
            return Err(damaged.into());
        }
        let Contents { release, text, settings, options, arrays, builds } =
            postcard::from_bytes(body).map_err(malformed)?;
        let arrays = arrays.into_iter().map(|(name, ty, bytes)| {
            let array: Arc<dyn Source> = Arc::new(Array::from_bytes(ty, bytes).map_err(malformed)?);
            Ok((name.to_owned(), array))
        });
        let (arrays, builds) = (arrays.collect::<Result<_, String>>()?, builds.into_iter().map(Vec::from).collect());
        Ok((text, Self { release: release.into(), settings, options, arrays, builds }))
    }
}

fn malformed(error: impl std::fmt::Display) -> String {
    format!("its contents are malformed ({error}); build it again")
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data of known lengths always has an encoding")
}

/// A prebuilt plan's schedule and code, or else why it must be planned again, if it is prebuilt at all.
type Found = Result<(Verified, Cubins), Option<String>>;

impl Plan {
    /// Makes a prebuilt plan for targets such as `sm_90`. It needs NVRTC, and no GPU.
    ///
    /// A plan that [tunes](Self::tune) is tuned for the targets that this machine has a GPU of. There must be one.
    pub fn build(&self, targets: &[&str]) -> Result<Vec<u8>, Error> {
        let (checked, mut builds) = (self.check()?, Vec::new());
        for (schedule, is_tuned) in self.schedules_for(&checked, targets)? {
            builds.push(encode(&(&checked.model.sizes, &*schedule, cuda::compile(&schedule)?, is_tuned)));
        }
        let Checked { settings, values, .. } = checked;
        let mut arrays: Vec<(&str, Cow<Array>)> = Vec::new();
        for (name, value) in &values {
            if let Value::File(source) = value {
                arrays.push((name, source.load()?));
            }
        }
        let body = encode(&Contents {
            release: RELEASE,
            text: &self.text,
            settings,
            options: self.options.clone(),
            arrays: arrays.iter().map(|(name, array)| (*name, array.ty().clone(), array.bytes())).collect(),
            builds: builds.iter().map(Vec::as_slice).collect(),
        });
        Ok([MAGIC, &FORMAT.to_le_bytes(), blake3::hash(&body).as_bytes(), &body].concat())
    }

    /// [`Self::build`] for a build script: writes a file of this name in `OUT_DIR`, and returns its path.
    pub fn build_into_out_dir(&self, name: impl AsRef<Path>, targets: &[&str]) -> Result<PathBuf, Error> {
        let folder = std::env::var_os("OUT_DIR").ok_or(Error::Misuse("OUT_DIR is not set: call this from build.rs"))?;
        for path in self.default_paths().chain([PathBuf::from(&self.file)]).filter(|path| path.exists()) {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        let (bytes, file) = (self.build(targets)?, Replacement::new(Path::new(&folder).join(name))?);
        file.write(|writer| writer.write_all(&bytes))?;
        Ok(file.path().into())
    }

    /// Looks among the prebuilt schedules for one that `suits` the GPU.
    pub(super) fn find_build(&self, checked: &Checked, suits: impl Fn(&Schedule) -> bool) -> Result<Found, Error> {
        let Some(built) = &self.prebuilt else { return Ok(Err(None)) };
        let differs = |reason: &str| Ok(Err(Some(format!("it was prebuilt {reason}"))));
        let unusable = |reason| Error::Unusable { file: self.file.clone(), reason };
        if built.release != RELEASE {
            return differs(&format!("by release {}", built.release));
        }
        let without_sizes = |settings: &Settings| Settings { sizes: BTreeMap::new(), ..settings.clone() };
        if without_sizes(&built.settings) != without_sizes(&checked.settings) || built.options != self.options {
            return differs("with another dtype or other options");
        }
        for build in &built.builds {
            let (sizes, schedule, cubins, is_tuned): Build =
                postcard::from_bytes(build).map_err(malformed).map_err(unusable)?;
            if sizes != checked.model.sizes {
                return differs("for other sizes");
            }
            let schedule = planner::verify(schedule).map_err(malformed).map_err(unusable)?;
            if !suits(&schedule) {
                continue;
            }
            if self.tunes && !is_tuned {
                return differs("without tuning");
            }
            let alike = |(a, b): (&Buffer, &Buffer)| (&a.name, &a.ty, &a.layout) == (&b.name, &b.ty, &b.layout);
            let (ours, theirs) = (&checked.model.buffers, &schedule.buffers);
            if ours.len() > theirs.len() || !ours.iter().zip(theirs).all(alike) {
                return Err(unusable(malformed("its schedule is not of its text")));
            }
            return Ok(Ok((schedule, cubins)));
        }
        differs("for another GPU, or for more memory than is free")
    }
}

/// Prebuilds a plan from a build script, as `NAME.laplan` in `OUT_DIR`. A mistake in the plan fails the build.
///
/// ```no_run
/// executor::build("plans/slater_sweep.ron", &["sm_80", "sm_90"]);
/// ```
///
/// The program then passes `include_bytes!(concat!(env!("OUT_DIR"), "/slater_sweep.laplan"))` to
/// [`Plan::from_bytes`]. To set sizes or options first, use [`Plan::build_into_out_dir`].
pub fn build(path: impl AsRef<Path>, targets: &[&str]) {
    let name = Path::new(path.as_ref().file_name().unwrap_or_default()).with_extension("laplan");
    if let Err(error) = Plan::load(path).and_then(|plan| plan.build_into_out_dir(name, targets)) {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

#[cfg(test)]
mod tests {
    use planner::Target;

    use super::*;

    fn invdet() -> Plan {
        Plan::parse(include_str!("../../../plans/invdet.ron")).unwrap().size("n", 4).clone()
    }

    /// The architecture of the build found for an `sm_90`, or why there is none.
    fn found(plan: &Plan) -> Result<u32, String> {
        let architecture = |schedule: &Schedule| match &schedule.target {
            Target::Cuda(gpu) => gpu.architecture,
            Target::Cpu => 0,
        };
        let found = plan.find_build(&plan.check().unwrap(), |schedule| architecture(schedule) == 90);
        found.map_err(|error| error.to_string())?.map(|(schedule, _)| architecture(&schedule)).map_err(Option::unwrap)
    }

    /// A prebuilt plan with its contents changed, under a checksum that matches.
    fn altered(bytes: &[u8], change: impl FnOnce(&mut Contents)) -> Plan {
        let header = &bytes[..MAGIC.len() + 4];
        let mut contents = postcard::from_bytes(&bytes[header.len() + blake3::OUT_LEN..]).unwrap();
        change(&mut contents);
        let body = encode(&contents);
        Plan::from_bytes(&[header, blake3::hash(&body).as_bytes(), &body].concat()).unwrap()
    }

    #[test]
    fn any_damage_is_refused() {
        let bytes = invdet().build(&[]).unwrap();
        assert!(Plan::from_bytes(&bytes).unwrap().model().unwrap().sizes.contains(&("n".into(), 4)));
        for at in 1..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(matches!(Plan::from_bytes(&flipped), Err(Error::Unusable { .. })), "flipped at {at}");
            assert!(matches!(Plan::from_bytes(&bytes[..at]), Err(Error::Unusable { .. })), "cut at {at}");
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_builds_are_used_only_where_they_suit() {
        let bytes = invdet().build(&["sm_80", "sm_90"]).unwrap();
        let plan = || Plan::from_bytes(&bytes).unwrap();
        assert_eq!(found(&plan()), Ok(90));
        assert_eq!(found(plan().size("n", 4).size("batch", 256)), Ok(90));
        assert!(found(plan().size("n", 5)).unwrap_err().contains("other sizes"));
        assert!(found(plan().dtype(planner::Dtype::F32)).unwrap_err().contains("another dtype"));
        assert!(found(plan().tune()).unwrap_err().contains("without tuning"));
        assert!(found(&altered(&bytes, |contents| contents.builds.truncate(1))).unwrap_err().contains("another GPU"));
        let older =
            altered(&bytes, |contents| (contents.release, contents.builds) = ("0.0.1", vec![&b"unreadable"[..]]));
        assert!(found(&older).unwrap_err().contains("release 0.0.1"));

        let mut build: Build = postcard::from_bytes(&plan().prebuilt.unwrap().builds[1]).unwrap();
        build.1.programs[0].launches[0].after.push(7);
        let unsound = encode(&build).leak();
        assert!(found(&altered(&bytes, |contents| contents.builds = vec![unsound])).unwrap_err().contains("malformed"));
    }
}
