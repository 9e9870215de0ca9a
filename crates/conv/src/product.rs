//! A convolution as matrix products, with one matrix of weights for each group.
//!
//! A row is the window of an output pixel, or of a step of the stride if the convolution is transposed. For the weights'
//! gradient it is a channel under a tap, and a column is a filter.

mod launcher;
mod operands;
mod phases;
mod schedule;

use purlin_core::DType;
use purlin_gemm_cuda::{self as engine, MAX_AXIS, Spread, Storage, Window, Writes};

pub(crate) use self::launcher::ProductLauncher;
pub use self::schedule::ProductSchedule;
use crate::axis::Axis;
use crate::class::Obstacle;
use crate::forms::{Form, Request, product_weights};
use crate::geometry::Layout;
use crate::layer::Layer;
use crate::problem::{Direction, Problem};
use crate::selection::Selection;
use crate::weight_gradient::PartialSums;

/// One product. Only a strided transposed convolution can need several.
#[derive(Debug, Clone, Copy)]
struct Piece {
    window: Window,
    /// The steps between the cells of the input that the windows see.
    steps: [usize; 3],
    /// Those of one group.
    columns: usize,
    /// The weights that it reads, unless they are those of the lowered problem.
    selection: Option<Selection>,
    spread: Option<Spread>,
}

impl Piece {
    /// `axes` are those of a forward convolution by `layer`'s weights, with the first window at `start`.
    fn new(problem: &Problem, layer: &Layer, axes: [Axis; 3], start: [isize; 3]) -> Result<Self, Obstacle> {
        let (channel_pitch, _) = product_weights(layer).ok_or("it takes 8 or more channels a group")?;
        let pixels = axes.iter().fold(problem.batch, |pixels, axis| pixels.saturating_mul(axis.output));
        let extent = |axis: &Axis| axis.input.max(axis.reach(axis.output)) + axis.pad_before + axis.dilation;
        if pixels > MAX_AXIS || axes.iter().any(|axis| extent(axis) > MAX_AXIS) {
            return Err("it takes at most 2^30 pixels");
        }
        let mut window = Window {
            images: problem.batch,
            channels: layer.group_channels(),
            channel_pitch,
            input: axes.map(|axis| axis.input),
            output: axes.map(|axis| axis.output),
            filter: axes.map(|axis| axis.filter),
            stride: axes.map(|axis| axis.stride),
            dilation: axes.map(|axis| axis.dilation),
            start,
            sums_pixels: problem.direction == Direction::Weights,
        };
        // Cells between windows of one tap are left out, so that no copy moves them.
        let mut steps = [1; 3];
        for (index, axis) in axes.iter().enumerate().filter(|&(index, axis)| (axis.filter, start[index]) == (1, 0)) {
            window.input[index] = axis.input.div_ceil(axis.stride);
            (steps[index], window.stride[index], window.dilation[index]) = (axis.stride, 1, 1);
        }
        Ok(Self { window, steps, columns: layer.group_filters(), selection: None, spread: None })
    }

    /// Those of a lowered problem that is not empty, from the longest sums on.
    fn all(problem: &Problem) -> Result<Vec<Self>, Obstacle> {
        if problem.direction == Direction::Transposed {
            return phases::pieces(problem);
        }
        let start = problem.axes().map(|axis| -(axis.pad_before as isize));
        Ok(vec![Self::new(problem, &problem.layer, problem.axes(), start)?])
    }

    fn request(&self, whole: Selection) -> Request {
        let phases = self.spread.map_or([1; 3], |spread| spread.cells.map(|cells| cells.phases));
        Request { selection: self.selection.unwrap_or(whole), form: Form::Product { phases } }
    }

    /// The product on its windows.
    fn windowed(&self, layer: &Layer) -> engine::Problem {
        let (window, planar) = (self.window, layer.layout == Layout::Nchw);
        let [pixels, values] = [window.images * window.image_outputs(), window.values()];
        let forward = engine::Problem {
            batch: layer.groups,
            m: pixels,
            n: self.columns,
            k: values,
            dtype: layer.dtype,
            output: layer.output_type(),
            precision: layer.precision,
            x: Storage { transposed: planar, broadcast: false },
            w: Storage::default(),
            packed: true,
            window: Some(window),
            y_transposed: planar,
            gated: false,
            curved: layer.activation.is_curved(),
            writes: if self.spread.is_some() { Writes::Spread } else { Writes::Matrices },
        };
        let w = Storage { transposed: !planar || window.image_outputs() == 1, broadcast: false };
        let (output, is_widened) = (DType::F32, layer.output_type() != layer.dtype);
        let writes = if is_widened { Writes::ShortSlices } else { Writes::Slices };
        match window.sums_pixels {
            true => engine::Problem {
                m: values,
                k: pixels,
                output,
                w,
                packed: false,
                y_transposed: false,
                writes,
                ..forward
            },
            false => forward,
        }
    }

    /// The product on the pixels as they lie, if each is a window.
    fn plain(&self, problem: &Problem) -> Option<engine::Problem> {
        let (layer, window, plane) = (&problem.layer, self.window, self.window.image_outputs());
        if (window.filter, window.start, self.steps, window.input) != ([1; 3], [0; 3], [1; 3], window.output) {
            return None;
        }
        let plain = engine::Problem { window: None, ..self.windowed(layer) };
        if layer.layout == Layout::Nhwc || plane == 1 {
            let x = Storage { transposed: window.sums_pixels, broadcast: false };
            return Some(engine::Problem { x, y_transposed: false, ..plain });
        }
        // Each image is a matrix, and for the weights' gradient also a slice.
        let (images, one_w) =
            (engine::Problem { batch: problem.batch, ..plain }, Storage { transposed: false, broadcast: true });
        match window.sums_pixels {
            _ if layer.groups > 1 => None,
            true if 2 * problem.batch > PartialSums::most_slices(problem) => None,
            true => Some(engine::Problem { k: plane, x: Storage::default(), ..images }),
            false => Some(engine::Problem { m: plane, w: one_w, ..images }),
        }
    }
}

/// Whether the product's batch is the images, and not the groups.
fn batch_is_images(form: &engine::Problem, layer: &Layer) -> bool {
    form.w.broadcast || form.batch != layer.groups
}
