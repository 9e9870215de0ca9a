//! Stencils on arrays.

use purlin_stencil::{Boundary, Cpu, DType, Device, Operands, PlanOptions, Stencil, Sweep};
use pyo3::prelude::*;

use crate::arguments::{Boundaries, flatten};
use crate::error::{Result, bad_value, count};
use crate::plans::{Plan, Plans};
use crate::site::Site;

static PLANS: Plans<Call, purlin_stencil::Plan> = Plans::new();

impl Plan for purlin_stencil::Plan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
}

#[derive(Clone, PartialEq)]
enum Weights {
    Array { window: Vec<usize>, values: Vec<f64> },
    Along { axis: usize, values: Vec<f64> },
    Gaussian(Vec<f64>),
    Uniform(Vec<usize>),
    Sobel { axis: usize },
}

/// What finds a plan. It is not the stencil itself, since building a wide one takes longer than running it.
#[derive(Clone, PartialEq)]
struct Call {
    weights: Weights,
    modes: Option<Vec<Boundary>>,
    fill: f64,
    steps: usize,
    shape: Vec<usize>,
    dtype: DType,
}

impl Call {
    fn plan(&self, device: &impl Device, options: &PlanOptions) -> Result<purlin_stencil::Plan> {
        let Self { weights, modes, shape, .. } = self;
        let stencil = match weights {
            Weights::Array { window, values } => Stencil::from_array(window, values),
            Weights::Along { axis, values } => Stencil::along(shape.len(), *axis, values),
            Weights::Gaussian(sigma) => Stencil::gaussian(sigma),
            Weights::Uniform(size) => Stencil::uniform(size),
            Weights::Sobel { axis } => Stencil::sobel(shape.len(), *axis),
        };
        let mut stencil = stencil?.dtype(self.dtype).fill(self.fill);
        if let Some(modes) = modes {
            stencil = stencil.boundaries(modes);
        }
        let rank = stencil.radii().len();
        let sweep = match shape.len().checked_sub(rank) {
            Some(0) => Sweep::new(shape),
            Some(1) => Sweep::new(&shape[1..]).batch(shape[0]),
            _ => return Err(bad_value("the shape of x", shape, format_args!("of {rank} axes, or one more"))),
        };
        Ok(stencil.pack(device)?.plan_with(sweep.steps(self.steps), options)?)
    }

    fn output_shape(&self) -> Result<Vec<usize>> {
        if !self.modes.iter().flatten().any(|&mode| mode == Boundary::Valid) {
            return Ok(self.shape.clone());
        }
        // Only a plan knows what is cut off, and the CPU's allocates nothing.
        Ok(self.plan(&Cpu::new(), &PlanOptions::new().caller_scratch())?.output_shape().to_vec())
    }
}

/// Correlates the float32 or float64 grid `x` with a centred window of `weights`, `steps` times.
///
/// The weights have one to three axes of odd sizes. If `x` has one more, it is a batch of grids. With an `axis` of `x`
/// they are 1-D, and lie along it. `boundary` is "keep", "valid", "constant" (with `fill`), "nearest", "wrap", "reflect"
/// or "mirror", for all axes or for each.
#[pyfunction]
#[pyo3(signature = (x, weights, *, axis = None, boundary = None, fill = 0.0, steps = 1))]
pub fn stencil<'py>(
    x: &Bound<'py, PyAny>,
    weights: &Bound<'py, PyAny>,
    axis: Option<i64>,
    boundary: Option<Boundaries>,
    fill: f64,
    steps: i64,
) -> Result<Bound<'py, PyAny>> {
    let (window, values) = flatten("the weights", weights)?;
    apply(x, boundary, fill, count("steps", steps)?, |rank| match axis {
        None => Ok(Weights::Array { window, values }),
        Some(axis) if window.len() == 1 => Ok(Weights::Along { axis: axis_of(axis, rank)?, values }),
        Some(_) => Err(bad_value("the shape of the weights", window, "1-D with an axis")),
    })
}

/// SciPy's `gaussian_filter`, with a deviation in cells for all axes of `x`, or one for each.
///
/// If `x` has one more axis than there are deviations, it is a batch. The default `boundary` is "reflect".
#[pyfunction]
#[pyo3(signature = (x, sigma, *, boundary = None, fill = 0.0))]
pub fn gaussian<'py>(
    x: &Bound<'py, PyAny>,
    sigma: &Bound<'py, PyAny>,
    boundary: Option<Boundaries>,
    fill: f64,
) -> Result<Bound<'py, PyAny>> {
    apply(x, boundary, fill, 1, |rank| Ok(Weights::Gaussian(for_each_axis(sigma, rank)?)))
}

/// SciPy's `uniform_filter`: the mean of a box, with a size for all axes of `x`, or one for each.
///
/// If `x` has one more axis than there are sizes, it is a batch. The default `boundary` is "reflect".
#[pyfunction]
#[pyo3(signature = (x, size, *, boundary = None, fill = 0.0))]
pub fn uniform<'py>(
    x: &Bound<'py, PyAny>,
    size: &Bound<'py, PyAny>,
    boundary: Option<Boundaries>,
    fill: f64,
) -> Result<Bound<'py, PyAny>> {
    apply(x, boundary, fill, 1, |rank| {
        let sizes = for_each_axis(size, rank)?.into_iter().map(|size| count("the size", size));
        Ok(Weights::Uniform(sizes.collect::<Result<_>>()?))
    })
}

/// SciPy's `sobel`: `[-1, 0, 1]` along `axis`, and `[1, 2, 1]` along the others. The default `boundary` is "reflect".
#[pyfunction]
#[pyo3(signature = (x, axis = -1, *, boundary = None, fill = 0.0))]
pub fn sobel<'py>(
    x: &Bound<'py, PyAny>,
    axis: i64,
    boundary: Option<Boundaries>,
    fill: f64,
) -> Result<Bound<'py, PyAny>> {
    apply(x, boundary, fill, 1, |rank| Ok(Weights::Sobel { axis: axis_of(axis, rank)? }))
}

fn for_each_axis<'py, T: FromPyObjectOwned<'py> + Clone>(values: &Bound<'py, PyAny>, rank: usize) -> PyResult<Vec<T>> {
    if values.len().is_ok() { values.extract() } else { Ok(vec![values.extract().map_err(Into::into)?; rank]) }
}

/// Negative axes count from the end.
fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&index| index < rank);
    index.ok_or_else(|| bad_value("axis", axis, format_args!("one of the {rank} that x has")))
}

/// Applies the weights that `describe` gives for the rank of `x`.
fn apply<'py>(
    x: &Bound<'py, PyAny>,
    boundary: Option<Boundaries>,
    fill: f64,
    steps: usize,
    describe: impl FnOnce(usize) -> Result<Weights>,
) -> Result<Bound<'py, PyAny>> {
    let site = Site::of("x", x, &[])?;
    let x = &*site.first;
    let (weights, modes) = (describe(x.shape.len())?, boundary.map(|boundary| boundary.modes()).transpose()?);
    let call = Call { weights, modes, fill, steps, shape: x.shape.to_vec(), dtype: x.dtype };
    let y = site.empty(&call.output_shape()?)?;
    let to = &*y;
    PLANS.run(
        &site,
        call.clone(),
        |device, options| call.plan(device, options),
        // SAFETY: both arrays outlive the call on the site's device, and `y` is new.
        |plan, device, scratch| unsafe {
            Ok(plan.run_with(Operands::new(x.view(device)?, to.view_mut(device)?).scratch(scratch))?)
        },
    )?;
    Ok(y.object)
}
