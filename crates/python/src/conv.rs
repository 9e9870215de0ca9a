//! Convolutions of arrays and their gradients, with the rank as a value.

use purlin_conv::{
    AnyDevice, Conv, DType, Device, Layout, Operands, Packed, Padding, PlanOptions, Precision, WeightGradientOperands,
    WeightGradientPlan, Weights,
};
use pyo3::prelude::*;

use crate::array::Region;
use crate::error::{Result, bad_value, count};
use crate::plans::{Plan, Plans};
use crate::site::Site;

/// Layers of one description and input shape share a plan, whose weights each call refills.
pub static PLANS: Plans<(Layer, Pass), Box<dyn RefilledPlan>> = Plans::new();
pub static WEIGHT_GRADIENT_PLANS: Plans<Layer, WeightGradientPlan> = Plans::new();

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Forward { bias_len: Option<usize> },
    InputGradient,
}

/// The lists have one value for each spatial axis, or one for all.
#[derive(Clone, PartialEq)]
pub struct Geometry {
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
    pub transposed: bool,
    pub output_padding: Vec<usize>,
    pub groups: usize,
}

/// A convolution with its input's shape. Images have their axes in the layout's order.
#[derive(Clone, PartialEq)]
pub struct Layer {
    input_shape: Vec<usize>,
    weight_shape: Vec<usize>,
    geometry: Geometry,
    layout: Layout,
    dtype: DType,
    precision: Precision,
}

/// Calls a method whose parameters are the layer's rank and number of axes.
macro_rules! at_rank {
    ($layer:ident.$method:ident($($argument:expr),*)) => {
        match $layer.input_shape.len() {
            3 => $layer.$method::<1, 3>($($argument),*),
            4 => $layer.$method::<2, 4>($($argument),*),
            _ => $layer.$method::<3, 5>($($argument),*),
        }
    };
}

fn per_axis<const RANK: usize>(name: &str, values: &[usize]) -> Result<[usize; RANK]> {
    match *values {
        [value] => Ok([value; RANK]),
        _ => values.try_into().map_err(|_| bad_value(name, values, format_args!("one number, or {RANK}"))),
    }
}

impl Layer {
    pub fn new(x: &Region, w: &Region, geometry: Geometry, layout: Layout, precision: Precision) -> Result<Self> {
        w.check_like("w", x, "x")?;
        if !(3..=5).contains(&w.shape.len()) {
            return Err(bad_value("the shape of w", &w.shape, "of 3, 4 or 5 axes"));
        }
        if x.shape.len() != w.shape.len() {
            return Err(bad_value("the shape of x", &x.shape, format_args!("of {} axes, like w's", w.shape.len())));
        }
        Ok(Self {
            input_shape: x.shape.clone(),
            weight_shape: w.shape.clone(),
            geometry,
            layout,
            dtype: x.dtype,
            precision,
        })
    }

    fn describe<const RANK: usize, const AXES: usize>(&self) -> Result<(Conv<RANK, AXES>, [usize; AXES])> {
        let Geometry { stride, padding, dilation, transposed, output_padding, groups } = &self.geometry;
        let padding = match per_axis::<RANK>("padding", padding)?[..] {
            [height, width] => Padding::Sides([height, width, height, width]),
            [depth, height, width] => Padding::Faces([depth, height, width, depth, height, width]),
            _ => Padding::all(padding[0]),
        };
        let conv = Conv::new(std::array::from_fn(|axis| self.weight_shape[axis]))
            .stride(per_axis("stride", stride)?)
            .dilation(per_axis("dilation", dilation)?)
            .padding(padding)
            .output_padding(per_axis("output_padding", output_padding)?)
            .groups(*groups)
            .layout(self.layout)
            .dtype(self.dtype)
            .precision(self.precision);
        Ok((if *transposed { conv.transposed() } else { conv }, std::array::from_fn(|axis| self.input_shape[axis])))
    }

    pub fn output_shape(&self) -> Result<Vec<usize>> {
        at_rank!(self.output_shape_at())
    }

    fn output_shape_at<const RANK: usize, const AXES: usize>(&self) -> Result<Vec<usize>> {
        let (conv, shape) = self.describe::<RANK, AXES>()?;
        Ok(conv.output_shape(shape)?.to_vec())
    }

    fn plan_at<const RANK: usize, const AXES: usize>(
        &self,
        pass: Pass,
        device: &AnyDevice,
        options: &PlanOptions,
    ) -> Result<Box<dyn RefilledPlan>> {
        let (conv, shape) = self.describe::<RANK, AXES>()?;
        // Each run refills them. In a capture, the caller's weights may have no memory until the graph is launched.
        let zeros = device.zeros::<f32>(self.weight_shape.iter().product())?;
        let packed = match pass {
            Pass::Forward { bias_len: Some(len) } => {
                conv.pack(device, Weights::new(&zeros).bias(&device.zeros::<f32>(len)?))
            }
            _ => conv.pack(device, Weights::new(&zeros)),
        }?;
        let plan = match pass {
            Pass::Forward { .. } => packed.plan_with(shape, options),
            Pass::InputGradient => packed.plan_input_gradient_with(shape, options),
        }?;
        Ok(Box::new(PackedPlan { packed, plan, weight_bytes: zeros.len() * self.dtype.size_bytes() }))
    }

    fn plan_weight_gradient_at<const RANK: usize, const AXES: usize>(
        &self,
        device: &AnyDevice,
        options: &PlanOptions,
    ) -> Result<WeightGradientPlan> {
        let (conv, shape) = self.describe::<RANK, AXES>()?;
        Ok(conv.plan_weight_gradient_with(device, shape, options)?)
    }

    /// Computes y from x, or dx from dy.
    ///
    /// # Safety
    /// All regions are of live arrays on the site's device, and `to` overlaps no other.
    pub unsafe fn run(
        &self,
        site: &Site<'_>,
        pass: Pass,
        (w, bias): (&Region, Option<&Region>),
        from: &Region,
        to: &Region,
    ) -> Result<()> {
        PLANS.run(
            site,
            (self.clone(), pass),
            |device, options| at_rank!(self.plan_at(pass, device, options)),
            // SAFETY: the caller's promise.
            |plan, device, scratch| unsafe {
                let weights = Weights::new(w.view(device)?);
                let weights = if let Some(bias) = bias { weights.bias(bias.view(device)?) } else { weights };
                plan.refill_and_run(weights, Operands::new(from.view(device)?, to.view_mut(device)?).scratch(scratch))
            },
        )
    }

    /// # Safety
    /// All regions are of live arrays on the site's device, and `dw` and `db` overlap no other.
    pub unsafe fn run_weight_gradient(
        &self,
        site: &Site<'_>,
        (x, dy): (&Region, &Region),
        (dw, db): (&Region, Option<&Region>),
    ) -> Result<()> {
        WEIGHT_GRADIENT_PLANS.run(
            site,
            self.clone(),
            |device, options| at_rank!(self.plan_weight_gradient_at(device, options)),
            // SAFETY: the caller's promise.
            |plan, device, scratch| unsafe {
                let operands = WeightGradientOperands::new(x.view(device)?, dy.view(device)?, dw.view_mut(device)?);
                let operands = if let Some(db) = db { operands.bias_gradient(db.view_mut(device)?) } else { operands };
                Ok(plan.run_with(operands.scratch(scratch))?)
            },
        )
    }
}

pub trait RefilledPlan: Plan {
    fn refill_and_run(&mut self, weights: Weights<'_>, operands: Operands<'_>) -> Result<()>;
}

/// A refill renews the forms of all plans of a `Packed`, so each plan has its own.
struct PackedPlan<const AXES: usize> {
    packed: Packed<AXES>,
    plan: purlin_conv::Plan<AXES>,
    weight_bytes: usize,
}

impl<const AXES: usize> RefilledPlan for PackedPlan<AXES> {
    fn refill_and_run(&mut self, weights: Weights<'_>, operands: Operands<'_>) -> Result<()> {
        self.packed.refill(weights)?;
        Ok(self.plan.run_with(operands)?)
    }
}

impl<const AXES: usize> Plan for PackedPlan<AXES> {
    fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes()
    }

    fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }
}

impl Plan for WeightGradientPlan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
}

/// One number for all spatial axes, or one for each.
#[derive(FromPyObject)]
pub enum PerAxis {
    All(i64),
    Each(Vec<i64>),
}

impl PerAxis {
    fn list(self, name: &str) -> Result<Vec<usize>> {
        match self {
            Self::All(value) => Ok(vec![count(name, value)?]),
            Self::Each(values) => values.into_iter().map(|value| count(name, value)).collect(),
        }
    }
}

/// The convolution of `x` with the filters `w` in one to three dimensions, as PyTorch defines it.
///
/// `x` is `[batch, channels, ...]`, or with `channels_last` `[batch, ..., channels]`, and so is the result. `w` is
/// `[filters, channels / groups, ...]`, or if `transposed` `[channels, filters / groups, ...]`.
#[pyfunction]
#[pyo3(signature = (
    x, w, bias = None, *, stride = PerAxis::All(1), padding = PerAxis::All(0), dilation = PerAxis::All(1), groups = 1,
    transposed = false, output_padding = PerAxis::All(0), channels_last = false, precision = "f32"
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn conv<'py>(
    x: &Bound<'py, PyAny>,
    w: &Bound<'py, PyAny>,
    bias: Option<&Bound<'py, PyAny>>,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    groups: i64,
    transposed: bool,
    output_padding: PerAxis,
    channels_last: bool,
    precision: &str,
) -> Result<Bound<'py, PyAny>> {
    let site = Site::of("x", x, &[Some(w), bias])?;
    let (x, w, bias) = (&site.first, site.read("w", w)?, bias.map(|bias| site.read("bias", bias)).transpose()?);
    let geometry = Geometry {
        stride: stride.list("stride")?,
        padding: padding.list("padding")?,
        dilation: dilation.list("dilation")?,
        transposed,
        output_padding: output_padding.list("output_padding")?,
        groups: count("groups", groups)?,
    };
    let layout = if channels_last { Layout::Nhwc } else { Layout::Nchw };
    let layer = Layer::new(x, &w, geometry, layout, precision.parse()?)?;
    let shape = layer.output_shape()?;
    let filters = shape[if channels_last { shape.len() - 1 } else { 1 }];
    bias.as_ref().map_or(Ok(()), |bias| bias.check_bias(x, filters))?;
    let y = site.empty(&shape)?;
    // SAFETY: the devices were compared, and `y` is new.
    unsafe {
        layer.run(&site, Pass::Forward { bias_len: bias.as_ref().map(|bias| bias.len()) }, (&w, bias.as_deref()), x, &y)
    }?;
    Ok(y.object)
}
