//! What the text of a `conv:` workload says.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_conv::internal::{Layer, Pass, ResidualOrder, reorder_from_nchw};
use purlin_conv::{Activation, Layout, Padding, Precision};
use purlin_core::internal::{Dims, invalid};
use purlin_core::{DType, Result};

use crate::{Field, Fields};

/// A value for the depth, the rows and the columns. Only the last `rank` count.
pub(super) type PerAxis = [usize; 3];

#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    pub(super) pass: Pass,
    pub(super) rank: usize,
    /// These three are the shape of the layer's input.
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) size: PerAxis,
    /// The channels of its output.
    pub(super) out: usize,
    pub(super) filter: PerAxis,
    pub(super) stride: PerAxis,
    pub(super) dilation: PerAxis,
    pub(super) padding: Padding,
    pub(super) transposed: bool,
    pub(super) output_padding: PerAxis,
    pub(super) groups: usize,
    pub(super) layout: Layout,
    pub(super) dtype: DType,
    pub(super) output_dtype: DType,
    pub(super) precision: Precision,
    pub(super) activation: Activation,
    /// The layer has one. Its gradient is then computed with that of the weights.
    pub(super) bias: bool,
    /// For the weights' gradient, either order means that it accumulates.
    pub(super) residual: Option<ResidualOrder>,
}

fn right_aligned(values: &[usize]) -> PerAxis {
    std::array::from_fn(|axis| values[(axis + values.len()).saturating_sub(3)])
}

fn per_axis(key: &'static str, field: Field<'_>, rank: usize) -> Result<PerAxis> {
    let values = field.sizes()?;
    if ![1, rank].contains(&values.len()) {
        return Err(invalid(key, field.text(), format_args!("one number, or one for each axis of a {rank}-D layer")));
    }
    Ok(right_aligned(&values))
}

impl Settings {
    pub(super) fn parse(fields: &mut Fields<'_>) -> Result<Self> {
        let shape = fields.required("shape")?.sizes()?;
        if !(3..=5).contains(&shape.len()) {
            return Err(invalid("shape", Dims(&shape), "3, 4 or 5 sizes joined by x"));
        }
        let rank = shape.len() - 2;
        let mut or_all = |key, value| fields.optional(key).map_or(Ok([value; 3]), |field| per_axis(key, field, rank));
        let (stride, dilation, output_padding) =
            (or_all("stride", 1)?, or_all("dilation", 1)?, or_all("output-pad", 0)?);
        let pass = match fields.optional("pass").map(|field| field.one_of(&["input", "weights"])).transpose()? {
            None => Pass::Forward,
            Some("input") => Pass::InputGradient,
            Some(_) => Pass::WeightGradient,
        };
        let (dtype, residual) = (fields.parse_or("dtype", DType::F32)?, crate::product::parse_residual(fields)?);
        let settings = Self {
            pass,
            rank,
            batch: shape[0],
            channels: shape[1],
            size: right_aligned(&shape[2..]),
            out: fields.required("out")?.number()?,
            filter: per_axis("filter", fields.required("filter")?, rank)?,
            stride,
            dilation,
            padding: fields.optional("pad").map_or(Ok(Padding::Valid), |field| Padding::parse(field.text(), rank))?,
            transposed: fields.flag_or("transposed", false)?,
            output_padding,
            groups: fields.number_or("groups", 1)?,
            layout: fields.parse_or("layout", Layout::Nchw)?,
            dtype,
            output_dtype: fields.parse_or("output-dtype", dtype)?,
            precision: fields.parse_or("precision", Precision::F32)?,
            activation: fields.parse_or("activation", Activation::Identity)?,
            bias: fields.flag_or("bias", false)?,
            residual,
        };
        settings.check_epilogue().map(|()| settings)
    }

    /// A timed call writes one output, and the same one each time.
    fn check_epilogue(&self) -> Result<()> {
        let refuse = |key, passes| Err(invalid(key, "given", format_args!("left out with pass={passes}")));
        match self.pass {
            Pass::Forward => Ok(()),
            _ if self.bias => refuse("bias", "input or weights"),
            _ if self.activation != Activation::Identity => refuse("activation", "input or weights"),
            Pass::WeightGradient if self.residual.is_some() => refuse("residual", "weights"),
            _ => Ok(()),
        }
    }

    /// Of values for three axes, those of the axes that the layer has.
    pub(super) fn own<'a, T>(&self, values: &'a [T; 3]) -> &'a [T] {
        &values[3 - self.rank..]
    }

    /// In NCHW order, whatever the layout.
    fn shape(&self) -> Vec<usize> {
        [&[self.batch, self.channels], self.own(&self.size)].concat()
    }

    /// That of the layer's input, in the layout's order.
    pub(super) fn input_shape(&self) -> Vec<usize> {
        reorder_from_nchw(self.layout, self.shape())
    }

    pub(super) fn layer(&self) -> Result<Layer> {
        let Self { groups, channels, out, .. } = *self;
        let (whole, shared, what) =
            if self.transposed { (channels, out, "output channels") } else { (out, channels, "channels") };
        if groups > 0 && !shared.is_multiple_of(groups) {
            return Err(invalid("groups", groups, format_args!("a divisor of the number of {what}, {shared}")));
        }
        let mut layer =
            Layer::new(&[&[whole, shared.checked_div(groups).unwrap_or(0)], self.own(&self.filter)].concat())?
                .with_stride(self.own(&self.stride))?
                .with_dilation(self.own(&self.dilation))?
                .with_output_padding(self.own(&self.output_padding))?;
        (layer.padding, layer.transposed, layer.groups) = (self.padding, self.transposed, groups);
        (layer.layout, layer.activation, layer.precision) = (self.layout, self.activation, self.precision);
        (layer.dtype, layer.output_dtype) = (self.dtype, Some(self.output_dtype));
        Ok(layer)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { out, padding, groups, layout, dtype, output_dtype, precision, activation, .. } = self;
        let [filter, stride, dilation, output_padding] =
            [&self.filter, &self.stride, &self.dilation, &self.output_padding].map(|values| Dims(self.own(values)));
        write!(f, "conv:shape={},out={out},filter={filter},stride={stride},pad={padding}", Dims(&self.shape()))?;
        write!(f, ",dilation={dilation},groups={groups},dtype={dtype},output-dtype={output_dtype},layout={layout}")?;
        write!(f, ",precision={precision},activation={activation},bias={}", if self.bias { "yes" } else { "no" })?;
        if self.transposed {
            write!(f, ",transposed=yes,output-pad={output_padding}")?;
        }
        f.write_str(match self.pass {
            Pass::Forward => "",
            Pass::InputGradient => ",pass=input",
            Pass::WeightGradient => ",pass=weights",
        })?;
        f.write_str(match self.residual {
            None => "",
            Some(_) if self.pass == Pass::WeightGradient => ", accumulating",
            Some(ResidualOrder::BeforeActivation) => ",residual=before",
            Some(ResidualOrder::AfterActivation) => ",residual=after",
        })
    }
}
