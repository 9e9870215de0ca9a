//! The gradients of the weights and the bias: sums over all pixels, of y times what each tap sees of x.

mod cutout;
mod lanewise;
mod method;
mod sums;

use purlin_core::internal::simd_level;
use purlin_core::internal::vector::MAX_LANES;
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::{Addend, Outputs, Tensor};
use purlin_layer::Activation;

use super::source::Source;
use crate::axis::Axis;
use crate::layer::Layer;
use crate::problem::{Problem, exchanged_if};
use crate::weight_gradient::{BoundGradients, Update};
use sums::Sums;

#[derive(Debug)]
pub(crate) struct WeightTasks {
    weights: Sums,
    /// A 1x1 layer's x and y can change places, so that the larger is read where it lies and the smaller is copied.
    is_exchanged: bool,
    /// It is the gradient of a 1x1 filter on one channel of ones.
    bias: Sums,
}

/// A problem like this one, of a 1x1 layer from `channels` to an output of these sizes in NCDHW order.
fn pointwise(problem: &Problem, channels: usize, [_, filters, sizes @ ..]: [usize; 5]) -> Problem {
    let axis =
        |size| Axis { input: size, output: size, filter: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 };
    let ([depth, rows, columns], weight_sizes) = (sizes.map(axis), [filters, channels, 1, 1, 1]);
    Problem { layer: Layer { weight_sizes, groups: 1, ..problem.layer }, depth, rows, columns, ..*problem }
}

impl WeightTasks {
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let (layer, bias) = (&problem.layer, Sums::new(cpu, &pointwise(problem, 1, problem.layer_sizes()[1])));
        let is_exchanged =
            problem.is_pointwise() && layer.groups == 1 && (MAX_LANES..layer.filters()).contains(&layer.channels());
        let problem = if is_exchanged { pointwise(problem, layer.filters(), problem.sizes()[0]) } else { *problem };
        Self { weights: Sums::new(cpu, &problem), is_exchanged, bias }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.weights.scratch_bytes().max(self.bias.scratch_bytes())
    }

    /// `bound` was made for the problem of these tasks.
    pub(crate) fn run(&self, bound: BoundGradients<'_>, mut scratch: ViewMut<'_>) -> Result<()> {
        let BoundGradients { factors, mut weights, bias, update } = bound;
        let (level, problem) = (simd_level(&self.weights.cpu), &self.weights.problem);
        let addend = if update == Update::Accumulate { Addend::OldOutput(1.0) } else { Addend::Nothing };
        let epilogue = (1.0, addend, Activation::Identity);
        if !weights.shape().contains(&0) {
            let ([_, _, depth, rows, columns], [filter, channel, sheet, row, column]) =
                (weights.shape(), weights.strides());
            let [filter, channel] = exchanged_if(self.is_exchanged, [filter, channel]);
            // A filter's weights are the pixels of its feature. Those of a 1x1 filter are evenly spaced.
            let strides = [channel, row, if problem.layer.window() == 1 { channel } else { column }, filter];
            let outputs =
                Outputs::new(level, (&mut weights, strides), [rows, columns], epilogue).with_depth(depth, sheet);
            let sources = exchanged_if(self.is_exchanged, factors).map(|factor| Source::new(level, problem, &factor));
            // SAFETY: the gradient was bound at the sizes of the problem's weights.
            unsafe { self.weights.run(&sources, &outputs, ViewMut::from(&mut scratch)) }?;
        }
        let Some((mut bias, gradient)) = bias.filter(|(bias, _)| bias.shape() != [0]) else { return Ok(()) };
        let (y, [step]) = (Source::new(level, &self.bias.problem, &gradient), bias.strides());
        let ones = Source { images: Tensor::ones(), input: Tensor::ones(), f32_cells: &[1.0], ..y };
        let outputs = Outputs::new(level, (&mut bias, [0, 0, 0, step]), [1, 1], epilogue);
        // SAFETY: it was bound with a value for each channel of the output's gradient, which are that problem's filters.
        unsafe { self.bias.run(&[ones, y], &outputs, scratch) }
    }
}
