//! Stencils on arrays.

use purlin_stencil::{Cpu, Operands, Stencil, Sweep};
use pyo3::prelude::*;

use crate::arguments::{Boundaries, flatten};
use crate::error::{Result, bad_value, count};
use crate::plans::{Plan, Plans};
use crate::site::Site;

static PLANS: Plans<(Stencil, Sweep), purlin_stencil::Plan> = Plans::new();

impl Plan for purlin_stencil::Plan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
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
    let (x, (window, values)) = (&*site.first, flatten("the weights", weights)?);
    let stencil = Stencil::from_array(&window, &values)?.dtype(x.dtype).fill(fill);
    let stencil = match boundary {
        None => stencil,
        Some(boundary) => stencil.boundaries(&boundary.modes()?),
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
