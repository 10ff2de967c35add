//! A plan, with its caller's choices.

use std::collections::BTreeMap;
use std::path::PathBuf;

use executor::planner::explain;
use executor::{Device, Dtype};
use pyo3::prelude::*;

use crate::error::{UsageError, detached};
use crate::run::Run;

#[pyclass(frozen, module = "laplan._native")]
pub struct Plan(executor::Plan);

pub fn dtype_named(name: &str) -> PyResult<Dtype> {
    name.parse().map_err(|cure| UsageError::new_err(format!("there is no dtype `{name}`: {cure}")))
}

#[pymethods]
impl Plan {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        detached(py, || executor::Plan::load(path)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: &[u8]) -> PyResult<Self> {
        detached(py, || executor::Plan::from_bytes(data)).map(Self)
    }

    fn choose(
        &self,
        sizes: BTreeMap<String, usize>,
        dtype: Option<&str>,
        memory: Option<usize>,
        varying: Option<&str>,
        check_numerics: bool,
        tune: bool,
    ) -> PyResult<Self> {
        let mut plan = self.0.clone();
        for (name, value) in sizes {
            plan.size(&name, value);
        }
        if let Some(name) = dtype {
            plan.dtype(dtype_named(name)?);
        }
        if let Some(bytes) = memory {
            plan.memory(bytes);
        }
        if let Some(size) = varying {
            plan.varying(size);
        }
        if check_numerics {
            plan.check_numerics();
        }
        if tune {
            plan.tune();
        }
        Ok(Self(plan))
    }

    fn prepare(&self, py: Python<'_>, backend: &str, gpu: usize) -> PyResult<Run> {
        Ok(Run::new(detached(py, || self.0.prepare(&Device::named(backend, gpu)?))?, gpu))
    }

    fn build(&self, py: Python<'_>, targets: Vec<String>) -> PyResult<Vec<u8>> {
        detached(py, || self.0.build(&targets.iter().map(String::as_str).collect::<Vec<_>>()))
    }

    fn svg(&self, py: Python<'_>, target: &str) -> PyResult<String> {
        detached(py, || Ok(explain::svg(&*self.0.schedule_for(target)?)))
    }
}
