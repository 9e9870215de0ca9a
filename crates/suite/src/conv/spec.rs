//! One convolution in full: its text, its operands and its right results.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_conv::internal::{Exact, Problem, Reference, ResidualOrder, parse_pair, reorder_from_nchw};
use purlin_conv::{Activation, Conv2d, Layout, Operands, Padding, Precision, Weights};
use purlin_core::internal::{Dims, invalid};
use purlin_core::{DType, View, ViewMut};
use purlin_harness::{Expected, Result, Values};

use crate::Fields;

/// Where each operand is in a list of inputs. One that the problem lacks is empty.
pub(super) const INPUT: usize = 0;
pub(super) const WEIGHTS: usize = 1;
pub(super) const BIAS: usize = 2;
pub(super) const RESIDUAL: usize = 3;

/// What a workload's text says.
#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    /// The input's, in NCHW order whatever the layout.
    pub(super) shape: [usize; 4],
    pub(super) filters: usize,
    pub(super) filter: [usize; 2],
    pub(super) stride: [usize; 2],
    pub(super) dilation: [usize; 2],
    pub(super) padding: Padding,
    pub(super) groups: usize,
    pub(super) layout: Layout,
    pub(super) dtype: DType,
    pub(super) output_dtype: DType,
    pub(super) precision: Precision,
    pub(super) activation: Activation,
    pub(super) bias: bool,
    pub(super) residual: Option<ResidualOrder>,
}

impl Settings {
    pub(super) fn weight_shape(&self) -> [usize; 4] {
        [self.filters, self.shape[1].checked_div(self.groups).unwrap_or(0), self.filter[0], self.filter[1]]
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { filters, padding, groups, layout, dtype, output_dtype, precision, activation, .. } = self;
        let [shape, filter, stride, dilation] = [&self.shape[..], &self.filter, &self.stride, &self.dilation].map(Dims);
        write!(f, "conv:shape={shape},out={filters},filter={filter},stride={stride},pad={padding}")?;
        write!(f, ",dilation={dilation},groups={groups},dtype={dtype},output-dtype={output_dtype},layout={layout}")?;
        write!(f, ",precision={precision},activation={activation},bias={}", if self.bias { "yes" } else { "no" })?;
        match self.residual {
            Some(ResidualOrder::BeforeActivation) => f.write_str(",residual=before"),
            Some(ResidualOrder::AfterActivation) => f.write_str(",residual=after"),
            None => Ok(()),
        }
    }
}

/// Settings that are valid, and the problem that they make.
#[derive(Debug, Clone, Copy)]
pub(super) struct Spec {
    pub(super) settings: Settings,
    pub(super) problem: Problem,
}

impl Spec {
    pub(super) fn parse(fields: &mut Fields<'_>) -> Result<Self> {
        let mut pair_or_ones = |key| fields.optional(key).map_or(Ok([1, 1]), |field| parse_pair(key, field.text()));
        let (stride, dilation) = (pair_or_ones("stride")?, pair_or_ones("dilation")?);
        let dtype = fields.parse_or("dtype", DType::F32)?;
        let residual = fields.optional("residual").map(|field| field.one_of(&["before", "after"])).transpose()?;
        Self::new(Settings {
            shape: fields.required("shape")?.dims()?,
            filters: fields.required("out")?.number()?,
            filter: parse_pair("filter", fields.required("filter")?.text())?,
            stride,
            dilation,
            padding: fields.parse_or("pad", Padding::Valid)?,
            groups: fields.number_or("groups", 1)?,
            layout: fields.parse_or("layout", Layout::Nchw)?,
            dtype,
            output_dtype: fields.parse_or("output-dtype", dtype)?,
            precision: fields.parse_or("precision", Precision::F32)?,
            activation: fields.parse_or("activation", Activation::Identity)?,
            bias: fields.flag_or("bias", false)?,
            residual: residual.map(|word| match word {
                "before" => ResidualOrder::BeforeActivation,
                _ => ResidualOrder::AfterActivation,
            }),
        })
    }

    pub(super) fn new(settings: Settings) -> Result<Self> {
        let (channels, groups) = (settings.shape[1], settings.groups);
        if groups > 0 && !channels.is_multiple_of(groups) {
            return Err(
                invalid("groups", groups, format_args!("a divisor of the number of channels, {channels}")).into()
            );
        }
        let layer = Conv2d::new(settings.weight_shape())
            .stride(settings.stride)
            .dilation(settings.dilation)
            .padding(settings.padding)
            .groups(groups)
            .layout(settings.layout)
            .dtype(settings.dtype)
            .output_dtype(settings.output_dtype)
            .precision(settings.precision)
            .activation(settings.activation);
        Ok(Self { settings, problem: Problem::new(&layer, reorder_from_nchw(settings.layout, settings.shape))? })
    }

    pub(super) fn taps(&self) -> usize {
        self.settings.weight_shape()[1..].iter().product()
    }

    pub(super) fn output_len(&self) -> usize {
        self.problem.output_shape().iter().product()
    }

    /// The type and the shape of each input.
    pub(super) fn input_kinds(&self) -> [(DType, Vec<usize>); 4] {
        let Self { settings, problem } = self;
        [
            (settings.dtype, problem.input_shape().to_vec()),
            (settings.dtype, settings.weight_shape().into()),
            (settings.dtype, vec![if settings.bias { settings.filters } else { 0 }]),
            (settings.output_dtype, settings.residual.map_or(vec![0], |_| problem.output_shape().to_vec())),
        ]
    }

    pub(super) fn random_inputs(&self, seed: u64) -> Result<Vec<Values>> {
        let draw = |(operand, (dtype, shape)): (u64, (DType, Vec<usize>))| {
            Values::random(dtype, shape.iter().product(), -1.0..1.0, seed.wrapping_add(operand))
        };
        (0..).zip(self.input_kinds()).map(draw).collect()
    }

    pub(super) fn weights<'a>(&self, weights: View<'a>, bias: View<'a>) -> Weights<'a> {
        if self.settings.bias { Weights::new(weights).bias(bias) } else { Weights::new(weights) }
    }

    pub(super) fn operands<'a>(&self, input: View<'a>, residual: View<'a>, output: ViewMut<'a>) -> Operands<'a> {
        let operands = Operands::new(input, output);
        match self.settings.residual {
            Some(ResidualOrder::BeforeActivation) => operands.residual(residual),
            Some(ResidualOrder::AfterActivation) => operands.residual_after_activation(residual),
            None => operands,
        }
    }

    pub(super) fn exact(&self, inputs: &[Values], index: usize) -> Exact {
        let residual = |index| inputs[RESIDUAL].get(index);
        let reference = Reference {
            problem: &self.problem,
            input: &|index| inputs[INPUT].get(index),
            weights: &|index| inputs[WEIGHTS].get(index),
            bias: &|filter| if self.settings.bias { inputs[BIAS].get(filter) } else { 0.0 },
            residual: self.settings.residual.map(|order| (&residual as _, order)),
        };
        reference.at(index)
    }

    pub(super) fn expected(&self, Exact { value, tolerance }: Exact) -> Expected {
        Expected::within(value, tolerance).rounded_to(self.settings.output_dtype)
    }
}
