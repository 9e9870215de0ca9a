//! One pass of a layer on one input shape.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::Result;
use purlin_core::internal::{Dims, element_count, invalid};
use purlin_layer::Activation;

use crate::axis::Axis;
use crate::geometry::{Shape, five_axes, reorder_to_nchw};
use crate::layer::{Layer, check_sizes};
use crate::padding::Padding;

/// What a caller wants of a layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Its output.
    Forward,
    /// The gradient of its input.
    InputGradient,
    /// The gradient of its weights.
    WeightGradient,
}

/// What a kernel computes, of a plain convolution y = conv(x, w). A transposed layer's input is y, and its output x.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// y from x and w.
    Forward,
    /// x from y and w.
    Transposed,
    /// w from x and y.
    Weights,
}

/// One direction of a valid layer, on a valid shape.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Problem {
    /// The layer, which for a gradient has no activation.
    pub layer: Layer,
    /// What is computed.
    pub direction: Direction,
    /// The number of images.
    pub batch: usize,
    /// The outermost spatial axis.
    pub depth: Axis,
    /// The vertical axis.
    pub rows: Axis,
    /// The horizontal axis.
    pub columns: Axis,
}

impl Problem {
    /// The forward pass.
    pub fn new(layer: &impl AsRef<Layer>, input_shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::of(Pass::Forward, layer.as_ref(), input_shape.as_ref())
    }

    /// Checks `layer`, and the shape of the layer's own input, which is in the layout's order.
    pub fn of(pass: Pass, layer: &Layer, input_shape: &[usize]) -> Result<Self> {
        layer.validate()?;
        if input_shape.len() != layer.rank + 2 {
            let expected = format_args!("one of {} axes, as the weights have", layer.rank + 2);
            return Err(invalid("the input's shape", Dims(input_shape), expected));
        }
        check_sizes("the input's shape", input_shape)?;
        let [batch, channels, sizes @ ..] = five_axes(&reorder_to_nchw(layer.layout, input_shape.to_vec()));
        check_channels(layer, channels)?;
        let axis = |index| Axis::new(layer, index, sizes[index]);
        let direction = match (pass, layer.transposed) {
            (Pass::WeightGradient, _) => Direction::Weights,
            (Pass::Forward, false) | (Pass::InputGradient, true) => Direction::Forward,
            (Pass::Forward, true) | (Pass::InputGradient, false) => Direction::Transposed,
        };
        let activation = if pass == Pass::Forward { layer.activation } else { Activation::Identity };
        let layer = Layer { activation, ..*layer };
        let problem = Self { layer, direction, batch, depth: axis(0)?, rows: axis(1)?, columns: axis(2)? };
        element_count("the output's shape", &problem.layer_shapes()[1])?;
        if direction == Direction::Transposed {
            problem.axes().iter().enumerate().try_for_each(|(index, axis)| axis.check_transposable(index))?;
        }
        Ok(problem)
    }

    /// The pass that this is of its layer.
    pub fn pass(&self) -> Pass {
        match (self.direction, self.layer.transposed) {
            (Direction::Weights, _) => Pass::WeightGradient,
            (Direction::Forward, false) | (Direction::Transposed, true) => Pass::Forward,
            (Direction::Forward, true) | (Direction::Transposed, false) => Pass::InputGradient,
        }
    }

    /// The depth, the rows and the columns.
    pub fn axes(&self) -> [Axis; 3] {
        [self.depth, self.rows, self.columns]
    }

    /// The shapes of the layer's own input and output, in the layout's order.
    pub fn layer_shapes(&self) -> [Shape; 2] {
        self.layer_sizes().map(|sizes| self.layer.shape_of(sizes))
    }

    /// The shape of what the pass reads, in the layout's order. For the weights' gradient it is the layer's input.
    pub fn input_shape(&self) -> Shape {
        self.layer_shapes()[usize::from(self.pass() == Pass::InputGradient)]
    }

    /// The shape of what the pass writes, in the layout's order unless that is the weights' gradient.
    pub fn output_shape(&self) -> Shape {
        match self.direction {
            Direction::Weights => self.layer.weight_shape(),
            _ => self.layer.shape_of(self.operand_sizes()[1]),
        }
    }

    /// The sizes of x and y, in NCDHW order.
    pub(crate) fn sizes(&self) -> [[usize; 5]; 2] {
        let Self { layer, batch, depth, rows, columns, .. } = self;
        [
            [*batch, layer.channels(), depth.input, rows.input, columns.input],
            [*batch, layer.filters(), depth.output, rows.output, columns.output],
        ]
    }

    /// Those of the layer's own input and output.
    pub(crate) fn layer_sizes(&self) -> [[usize; 5]; 2] {
        exchanged_if(self.layer.transposed, self.sizes())
    }

    /// Those of what kernels call the input and the output: x and y, but for [`Direction::Transposed`] y and x.
    pub(crate) fn operand_sizes(&self) -> [[usize; 5]; 2] {
        exchanged_if(self.direction == Direction::Transposed, self.sizes())
    }

    /// The number of positions in all images of y.
    pub(crate) fn pixels(&self) -> usize {
        self.batch * self.depth.output * self.rows.output * self.columns.output
    }

    /// Whether x and y are single planes, the one made of the other. So are those of 1-D and 2-D layers.
    pub(crate) fn is_flat(&self) -> bool {
        let Axis { input, output, filter, pad_before, .. } = self.depth;
        (input, output, filter, pad_before) == (1, 1, 1, 0)
    }

    /// Whether each pixel of y is made of the pixel of x in the same place, and of no other.
    pub(crate) fn is_pointwise(&self) -> bool {
        let keeps = |axis: &Axis| (axis.filter, axis.stride, axis.pad_before + axis.pad_after) == (1, 1, 0);
        (self.is_flat() || keeps(&self.depth)) && keeps(&self.rows) && keeps(&self.columns)
    }

    /// Calls `term` for each tap that adds to the output at `position`, with the input position that it multiplies.
    /// That is `None` in the padding. The direction is not [`Direction::Weights`].
    pub(crate) fn for_each_tap(&self, position: [usize; 3], mut term: impl FnMut([usize; 3], Option<[usize; 3]>)) {
        let axes = self.axes();
        let along = |index: usize| {
            let (axis, at) = (&axes[index], position[index]);
            (0..axis.filter).filter_map(move |tap| match self.direction {
                Direction::Transposed => axis
                    .window_over(at, tap)
                    .map(|window| (tap, usize::try_from(window).ok().filter(|&window| window < axis.output))),
                _ => Some((tap, axis.source(at, tap))),
            })
        };
        for (q, plane) in along(0) {
            for (r, row) in along(1) {
                for (s, column) in along(2) {
                    term([q, r, s], plane.zip(row).zip(column).map(|((plane, row), column)| [plane, row, column]));
                }
            }
        }
    }

    /// Calls `term` for each position in an image of y, with the position of x under `tap` of its window.
    pub(crate) fn for_each_window(&self, [q, r, s]: [usize; 3], mut term: impl FnMut([usize; 3], Option<[usize; 3]>)) {
        for d in 0..self.depth.output {
            for h in 0..self.rows.output {
                let line = self.depth.source(d, q).zip(self.rows.source(h, r));
                for w in 0..self.columns.output {
                    let under = line.zip(self.columns.source(w, s));
                    term([d, h, w], under.map(|((plane, row), column)| [plane, row, column]));
                }
            }
        }
    }

    /// The cells of padding that the axes have.
    pub(crate) fn padding(&self) -> Padding {
        let (rank, axes) = (self.layer.rank, self.axes());
        Padding::listed(rank, |side| {
            let axis = axes[3 - rank + side % rank];
            if side < rank { axis.pad_before } else { axis.pad_after }
        })
    }
}

pub(crate) fn exchanged_if<T>(is_exchanged: bool, [first, second]: [T; 2]) -> [T; 2] {
    if is_exchanged { [second, first] } else { [first, second] }
}

fn check_channels(layer: &Layer, channels: usize) -> Result<()> {
    let refuse = |expected: fmt::Arguments<'_>| Err(invalid("the number of input channels", channels, expected));
    let (groups, group_channels) = (layer.groups, layer.group_channels());
    match if layer.transposed { layer.filters() } else { layer.channels() } {
        needed if needed == channels => Ok(()),
        needed if layer.transposed => refuse(format_args!("{needed}, the first size of a transposed layer's weights")),
        needed => refuse(format_args!("{needed}: the weights' {group_channels} times groups, which is {groups}")),
    }
}

/// As a tuning names it.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layer @ Layer { stride, dilation, groups, layout, precision, dtype, .. } = &self.layer;
        let (shape, weights, pad) = (self.layer_shapes()[0], layer.weight_shape(), self.padding());
        let [shape, weights, stride, dilation] = [&shape, &weights, layer.own(stride), layer.own(dilation)].map(Dims);
        write!(
            f,
            "conv:shape={shape},weights={weights},stride={stride},dilation={dilation},pad={pad},groups={groups}"
        )?;
        write!(f, ",layout={layout},dtype={dtype},output-dtype={},precision={precision}", layer.output_type())?;
        if layer.transposed {
            write!(f, ",transposed-to={}", Dims(&self.layer_shapes()[1]))?;
        }
        f.write_str(match self.pass() {
            Pass::Forward if layer.activation.is_curved() => ",curved",
            Pass::Forward => "",
            Pass::InputGradient => ",pass=input",
            Pass::WeightGradient => ",pass=weights",
        })
    }
}
