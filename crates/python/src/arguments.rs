//! The small arguments of stencils and programs, which are read on the host.

use purlin_stencil::Boundary;
use pyo3::prelude::*;

use crate::error::{Result, bad_value};

/// One name for all axes, or one for each.
#[derive(FromPyObject)]
pub enum Boundaries {
    All(String),
    Each(Vec<String>),
}

impl Boundaries {
    pub fn modes(&self) -> Result<Vec<Boundary>> {
        let names = match self {
            Self::All(name) => std::slice::from_ref(name),
            Self::Each(names) => names,
        };
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }
}

/// The shape and the row-major values of an array or of nested sequences of numbers, which errors call `name`.
pub fn flatten(name: &str, numbers: &Bound<'_, PyAny>) -> Result<(Vec<usize>, Vec<f64>)> {
    const MAX_RANK: usize = 3;
    let listed = if numbers.hasattr("tolist")? { numbers.call_method0("tolist")? } else { numbers.clone() };
    let (mut shape, mut level) = (Vec::new(), vec![listed]);
    while let Some(len) = level.first().and_then(|first| first.len().ok()).filter(|_| shape.len() < MAX_RANK) {
        let rows = level.iter().map(|row| row.extract()).collect::<PyResult<Vec<Vec<Bound<'_, PyAny>>>>>()?;
        if let Some(row) = rows.iter().find(|row| row.len() != len) {
            let argument = format!("the length of a row of {name}");
            return Err(bad_value(&argument, row.len(), format_args!("{len}, like the first's")));
        }
        shape.push(len);
        level = rows.concat();
    }
    if level.first().is_some_and(|first| first.len().is_ok()) {
        return Err(bad_value(&format!("the rank of {name}"), format_args!("above {MAX_RANK}"), "1, 2 or 3"));
    }
    Ok((shape, level.iter().map(|number| number.extract()).collect::<PyResult<_>>()?))
}
