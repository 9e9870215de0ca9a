//! Stencils on arrays.

use purlin_stencil::{Boundary, Cpu, Operands, Stencil, Sweep};
use pyo3::prelude::*;

use crate::error::{Result, bad_value, count};
use crate::plans::{Plan, Plans};
use crate::site::Site;

static PLANS: Plans<(Stencil, Sweep), purlin_stencil::Plan> = Plans::new();

impl Plan for purlin_stencil::Plan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
}

/// One name for all axes, or one for each.
#[derive(FromPyObject)]
pub enum Boundaries {
    All(String),
    Each(Vec<String>),
}

/// The shape and the row-major values of nested sequences of numbers.
fn flatten(weights: &Bound<'_, PyAny>) -> Result<(Vec<usize>, Vec<f64>)> {
    const MAX_RANK: usize = 3;
    let listed = if weights.hasattr("tolist")? { weights.call_method0("tolist")? } else { weights.clone() };
    let (mut shape, mut level) = (Vec::new(), vec![listed]);
    while let Some(len) = level.first().and_then(|first| first.len().ok()).filter(|_| shape.len() < MAX_RANK) {
        let rows = level.iter().map(|row| row.extract()).collect::<PyResult<Vec<Vec<Bound<'_, PyAny>>>>>()?;
        if let Some(row) = rows.iter().find(|row| row.len() != len) {
            return Err(bad_value(
                "the length of a row of weights",
                row.len(),
                format_args!("{len}, like the first's"),
            ));
        }
        shape.push(len);
        level = rows.concat();
    }
    if level.first().is_some_and(|first| first.len().is_ok()) {
        return Err(bad_value("the rank of the weights", format_args!("above {MAX_RANK}"), "1, 2 or 3"));
    }
    Ok((shape, level.iter().map(|weight| weight.extract()).collect::<PyResult<_>>()?))
}

/// Correlates the float32 or float64 grid `x` with a centred window of `weights`, `steps` times.
///
/// The weights have one to three axes of odd sizes. If `x` has one more, it is a batch of grids. `boundary` is "keep",
/// "valid", "constant" (with `fill`), "nearest", "wrap", "reflect" or "mirror", for all axes or for each.
#[pyfunction]
#[pyo3(signature = (x, weights, *, boundary = None, fill = 0.0, steps = 1))]
pub fn stencil<'py>(
    x: &Bound<'py, PyAny>,
    weights: &Bound<'py, PyAny>,
    boundary: Option<Boundaries>,
    fill: f64,
    steps: i64,
) -> Result<Bound<'py, PyAny>> {
    let site = Site::of("x", x, &[])?;
    let (x, (window, values)) = (&*site.first, flatten(weights)?);
    let stencil = Stencil::from_array(&window, &values)?.dtype(x.dtype).fill(fill);
    let stencil = match boundary {
        None => stencil,
        Some(Boundaries::All(name)) => stencil.boundary(name.parse()?),
        Some(Boundaries::Each(names)) => {
            stencil.boundaries(&names.iter().map(|name| Ok(name.parse()?)).collect::<Result<Vec<Boundary>>>()?)
        }
    };
    let sweep = match x.shape.len().checked_sub(window.len()) {
        Some(0) => Sweep::new(&x.shape),
        Some(1) => Sweep::new(&x.shape[1..]).batch(x.shape[0]),
        _ => return Err(bad_value("the shape of x", &x.shape, format_args!("of {} axes, or one more", window.len()))),
    };
    let sweep = sweep.steps(count("steps", steps)?);
    // Only a plan knows the output's shape, and the CPU's allocates nothing.
    let options = purlin_stencil::PlanOptions::new().caller_scratch();
    let y = site.empty(stencil.pack(&Cpu::new())?.plan_with(sweep.clone(), &options)?.output_shape())?;
    let to = &*y;
    PLANS.run(
        &site,
        (stencil.clone(), sweep.clone()),
        |device, options| Ok(stencil.pack(device)?.plan_with(sweep, options)?),
        // SAFETY: both arrays outlive the call on the site's device, and `y` is new.
        |plan, device, scratch| unsafe {
            Ok(plan.run_with(Operands::new(x.view(device)?, to.view_mut(device)?).scratch(scratch))?)
        },
    )?;
    Ok(y.object)
}
