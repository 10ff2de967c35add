//! A plan with its caller's choices: sizes, dtype, options and arrays.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use num_complex::Complex64;
use planner::{Declared, Division, Dtype, Model, Options, PlanError, Settings};

use super::inputs::Value;
use super::part::part_of;
use super::prebuilt::{self, Prebuilt};
use super::source::infer_sizes;
use crate::{Error, Source};

/// Reading a plan's text stops here, so that an array file named by mistake is refused at once.
const TEXT_BYTES: u64 = 64 << 20;

/// A plan, from its text or prebuilt, and the choices that it will be prepared with.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What messages call it.
    pub(super) file: String,
    pub(super) text: Arc<str>,
    pub(super) options: Options,
    pub(super) tunes: bool,
    pub(super) prebuilt: Option<Arc<Prebuilt>>,
    syntax: Arc<planner::Plan>,
    /// Where the paths of `File` defaults start.
    folder: PathBuf,
    settings: Settings,
    given: BTreeMap<String, Value>,
}

/// A plan at fixed sizes.
#[derive(Clone, Debug)]
pub(super) struct Checked {
    pub model: Model,
    /// With the sizes that arrays imply.
    pub settings: Settings,
    /// The values of inputs that were given one, or that have a `File` default.
    pub values: BTreeMap<String, Value>,
}

impl Plan {
    /// Parses a plan's text. `File` defaults are relative to the current folder.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::new("plan".into(), text, None)
    }

    /// Takes a prebuilt plan, or a plan's text.
    ///
    /// A prebuilt plan holds machine code for the GPU, so trust its origin as you would a shared library's.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode("plan".into(), bytes)
    }

    /// Reads a prebuilt plan, or a plan's text, from a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let read = || {
            let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
            if file.by_ref().take(TEXT_BYTES).read_to_end(&mut bytes)? as u64 == TEXT_BYTES {
                if !bytes.starts_with(prebuilt::MAGIC) {
                    return Err(std::io::Error::other("it is far too large to be a plan"));
                }
                file.read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        let plan = Self::decode(path.display().to_string(), &read().map_err(Error::reading(path))?)?;
        Ok(Self { folder: path.parent().unwrap_or(path).into(), ..plan })
    }

    fn decode(file: String, bytes: &[u8]) -> Result<Self, Error> {
        let unusable = |reason| Error::Unusable { file: file.clone(), reason };
        if bytes.starts_with(prebuilt::MAGIC) {
            let (text, prebuilt) = Prebuilt::decode(bytes).map_err(unusable)?;
            return Self::new(file, text, Some(prebuilt));
        }
        let text = str::from_utf8(bytes).map_err(|error| unusable(format!("it is not text in UTF-8 ({error})")))?;
        Self::new(file, text, None)
    }

    fn new(file: String, text: &str, prebuilt: Option<Prebuilt>) -> Result<Self, Error> {
        let syntax = Arc::new(planner::Plan::parse(text).map_err(|error| mistake(&file, error))?);
        let (settings, options) =
            prebuilt.as_ref().map(|built| (built.settings.clone(), built.options.clone())).unzip();
        // A prebuilt plan's sizes are only defaults, which an array may override.
        let settings = Settings { sizes: BTreeMap::new(), ..settings.unwrap_or_default() };
        let (text, options, prebuilt) = (text.into(), options.unwrap_or_default(), prebuilt.map(Arc::new));
        let (folder, given) = (PathBuf::new(), BTreeMap::new());
        Ok(Self { file, text, options, tunes: false, prebuilt, syntax, folder, settings, given })
    }

    /// Sets a size.
    pub fn size(&mut self, name: &str, value: usize) -> &mut Self {
        self.settings.sizes.insert(name.into(), value);
        self
    }

    /// Sets the element type of inputs that name none.
    pub fn dtype(&mut self, dtype: Dtype) -> &mut Self {
        self.settings.dtype = Some(dtype);
        self
    }

    /// Sets a budget for workspace. Without one, the budget is what the device has free.
    pub fn memory(&mut self, bytes: usize) -> &mut Self {
        self.options.memory = Some(bytes);
        self
    }

    /// Makes the first step that reads or writes a NaN or an infinity a failure.
    pub fn check_numerics(&mut self) -> &mut Self {
        self.settings.check_numerics = true;
        self
    }

    /// Makes preparing and building time the planner's candidates on the GPU, and take the fastest. The choice is
    /// cached. It changes nothing on the CPU.
    ///
    /// Candidates run in memory of their own, on copies of the inputs that have a value and on random stand-ins for
    /// the rest.
    pub fn tune(&mut self) -> &mut Self {
        self.tunes = true;
        self
    }

    /// Lets a replay cover just the first items of a size, as many as [`Run::set_count`](crate::Run::set_count) says.
    ///
    /// The size's value is then the most items, and is what its name means in expressions. Steps may treat it as a
    /// batch axis, reduce over it or contract it. Anything else is an error when the plan is checked.
    pub fn varying(&mut self, size: &str) -> &mut Self {
        self.divide(Division { size: size.into(), rank: None })
    }

    pub(crate) fn divide(&mut self, division: Division) -> &mut Self {
        self.settings.division = Some(division);
        self
    }

    /// The plan's text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The planner's options.
    pub fn options(&mut self) -> &mut Options {
        &mut self.options
    }

    /// The inputs, as declared.
    pub fn inputs(&self) -> Vec<Declared> {
        self.syntax.inputs()
    }

    /// An input, as declared.
    pub fn input(&self, name: &str) -> Result<Declared, Error> {
        let inputs = self.inputs();
        let found = inputs.iter().find(|input| input.name == name).cloned();
        found.ok_or_else(|| Error::unknown("input", name, inputs.iter().map(|input| &input.name)))
    }

    /// Gives an input its first value, of any dtype. The array sets the sizes that its axes are declared as.
    ///
    /// ```
    /// use executor::{Array, Device, Plan};
    ///
    /// let mut plan = Plan::parse(
    ///     r#"Plan(sizes: { "n": 9 }, inputs: { "x": (shape: ["n"]) }, steps: { "s": Expr("sum(x)") }, outputs: ["s"])"#,
    /// )?;
    /// let mut run = plan.supply("x", Box::new(Array::new(&[3], &[1, 2, 4])?))?.prepare(&Device::Cpu)?;
    /// run.replay()?;
    /// assert_eq!(run.read_array("s")?, Array::new(&[], &[7.0])?);
    /// # Ok::<(), executor::Error>(())
    /// ```
    pub fn supply(&mut self, input: &str, array: Box<dyn Source>) -> Result<&mut Self, Error> {
        self.given.insert(self.input(input)?.name, Value::Supplied(array.into()));
        Ok(self)
    }

    /// Gives an input its first value, the same number everywhere.
    pub fn fill(&mut self, input: &str, number: impl Into<Complex64>) -> Result<&mut Self, Error> {
        self.given.insert(self.input(input)?.name, Value::Number(number.into()));
        Ok(self)
    }

    /// The same plan evaluated as written, in double precision, to compare results with.
    #[must_use]
    pub fn reference(&self) -> Self {
        let settings = Settings { double: true, check_numerics: false, ..self.settings.clone() };
        let options = Options { rewrite: false, fuse: false, reuse: false, ..Options::default() };
        Self { settings, options, tunes: false, ..self.clone() }
    }

    /// Checks the plan at its sizes, without reading any array's elements.
    pub fn model(&self) -> Result<Model, Error> {
        Ok(self.check()?.model)
    }

    pub(super) fn check(&self) -> Result<Checked, Error> {
        let (inputs, mut values) = (self.inputs(), self.given.clone());
        for input in inputs.iter().filter(|input| !self.given.contains_key(&input.name)) {
            if let Some(path) = &input.file {
                values.insert(input.name.clone(), Value::File(self.file_default(input, path)?));
            }
        }
        let arrays = || inputs.iter().filter_map(|input| Some((input, values.get(&input.name)?.source()?)));
        let mut sizes = self.prebuilt.as_ref().map(|built| built.settings.sizes.clone()).unwrap_or_default();
        sizes.extend(infer_sizes(&self.settings.sizes, arrays())?);
        let settings = Settings { sizes, ..self.settings.clone() };
        let model = self.syntax.check(&settings).map_err(|error| mistake(&self.file, error))?;

        for (id, buffer) in model.inputs.iter().map(|input| (input.buffer, &model.buffers[input.buffer.0])) {
            let part = part_of(model.split.as_ref(), id, &buffer.ty.shape);
            let expected = part.map_or_else(|| buffer.ty.shape.clone(), |part| part.whole);
            if let Some(source) = values.get(&buffer.name).and_then(Value::source)
                && source.shape() != expected
            {
                let error = Error::Shape { expected, found: source.shape().into() };
                return Err(error.of_input(&buffer.name, source.origin()));
            }
        }
        Ok(Checked { model, settings, values })
    }

    /// The paths of the `File` defaults.
    pub fn default_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.inputs().into_iter().filter_map(|input| Some(self.folder.join(input.file?)))
    }

    fn file_default(&self, input: &Declared, path: &str) -> Result<Arc<dyn Source>, Error> {
        if let Some(array) = self.prebuilt.as_ref().and_then(|built| built.arrays.get(&input.name)) {
            return Ok(array.clone());
        }
        let path = self.folder.join(path);
        #[cfg(feature = "files")]
        let source = crate::files::open(&path, &input.name, input.axes.len()).map(Arc::from);
        #[cfg(not(feature = "files"))]
        let source =
            Err(Error::reading(&path)(std::io::Error::other("this needs the `files` feature, or a prebuilt plan")));
        source.map_err(|error| error.of_input(&input.name, "its default".into()))
    }
}

fn mistake(file: &str, error: PlanError) -> Error {
    Error::Plan { file: file.into(), error: Box::new(error) }
}
