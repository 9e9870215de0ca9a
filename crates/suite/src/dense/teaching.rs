//! The teaching variants of the channel layer, from `channel_layer.cu`. They read its weights unpacked.

use std::sync::LazyLock;

use purlin_core::internal::{Fatbin, FreeLaunch, Input, Kernel, Launch, Output, fatbin, forced_variant, unsuitable};
use purlin_core::{AnyDevice, DType, Device, Gpu, PlanOptions, Result, View, ViewMut};
use purlin_gemm_cuda::{Destination, Matrix};

use crate::mirrored::channel_layer::{ChannelParams, Sizes};
use crate::product::Epilogue;

static FATBIN: Fatbin = fatbin!("channel_layer");

/// The batch rows, neurons and channels of one thread.
const BLOCKS: [[usize; 3]; 7] = [[1, 1, 1], [4, 1, 1], [2, 1, 2], [4, 1, 2], [4, 1, 4], [4, 2, 4], [8, 2, 4]];
/// The batch, channels and neurons for which the kernels are also compiled.
const FIXED_SHAPES: [[usize; 3]; 2] = [[200, 20, 32], [200, 52, 48]];
const DEFAULT_WARPS: u32 = 8;
/// With this many threads and the most work, the kernels' counter still fits 31 bits.
const MAX_THREADS: u64 = 1 << 30;

#[derive(Debug)]
pub(super) struct Variant {
    name: String,
    block: [usize; 3],
    fixed: Option<[usize; 3]>,
}

static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    let with_each_shape = |block @ [rows, neurons, channels]: [usize; 3]| {
        [None].into_iter().chain(FIXED_SHAPES.map(Some)).map(move |fixed| {
            let suffix =
                fixed.map_or(String::new(), |[batch, channels, neurons]| format!("-{batch}x{channels}x{neurons}"));
            Variant { name: format!("channel-{rows}x{neurons}x{channels}{suffix}"), block, fixed }
        })
    };
    BLOCKS.into_iter().flat_map(with_each_shape).collect()
});

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    VARIANTS.iter().map(|variant| variant.name.as_str())
}

fn named(name: &str) -> Option<&'static Variant> {
    VARIANTS.iter().find(|variant| variant.name == name)
}

/// The teaching variant that `options` force, if they do.
pub(super) fn forced(options: &PlanOptions) -> Option<&'static Variant> {
    named(forced_variant(options)?)
}

/// The loads for each multiply-add of the teaching variant of this name, if there is one.
pub(super) fn loads_a_term(name: &str) -> Option<f64> {
    let [rows, neurons, channels] = named(name)?.block;
    Some((rows + neurons * channels) as f64 / (rows * neurons * channels) as f64)
}

/// A channel layer of f32 on so many rows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Layer {
    pub(super) rows: usize,
    /// `[O, C, I, M]`.
    pub(super) weights: [usize; 4],
    pub(super) epilogue: Epilogue,
}

impl Variant {
    /// `layer` is `None` for any other problem.
    pub(super) fn plan(&'static self, device: &AnyDevice, layer: Option<Layer>, options: &PlanOptions) -> Result<Plan> {
        let refusal = |reason: &str| unsuitable(&self.name, reason.into());
        let gpu = device.as_gpu().ok_or_else(|| refusal("it needs a GPU"))?;
        let layer = layer.ok_or_else(|| refusal("it takes only the channel layer, in f32"))?;
        let (rows, [out_channels, in_channels, in_neurons, out_neurons]) = (layer.rows, layer.weights);
        let (inputs, outputs) = (in_channels * in_neurons, out_channels * out_neurons);
        if (rows * (inputs + outputs) + inputs * outputs) * size_of::<f32>() > i32::MAX as usize {
            return Err(refusal("it takes at most 2 GiB of operands"));
        }
        if self
            .fixed
            .is_some_and(|fixed| [[rows, in_channels, in_neurons], [rows, out_channels, out_neurons]] != [fixed; 2])
        {
            return Err(refusal("it is compiled for another shape"));
        }
        let free = FreeLaunch::of(options);
        let (blocks, warps) = (free.blocks.unwrap_or(4 * gpu.info().sms), free.warps.unwrap_or(DEFAULT_WARPS));
        if !(1..=32).contains(&warps) || !(1..=MAX_THREADS).contains(&(u64::from(blocks) * u64::from(32 * warps))) {
            return Err(refusal("it takes 1 to 32 warps a block, and 1 to 2^30 threads"));
        }
        let kernel = Kernel::load(gpu, &FATBIN, &self.name.replace('-', "_"), 0)?;
        let most_warps = kernel.largest_block()? / 32;
        if warps > most_warps {
            return Err(refusal(&format!("its registers allow {most_warps} warps a block")));
        }
        Ok(Plan { name: &self.name, gpu: gpu.clone(), layer, kernel, launch: Launch::linear(blocks, 32 * warps) })
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) name: &'static str,
    gpu: Gpu,
    layer: Layer,
    kernel: Kernel<ChannelParams>,
    launch: Launch,
}

impl Plan {
    /// X, W and the bias have no gaps.
    pub(super) fn run(
        &self,
        [x, w]: [View<'_>; 2],
        [bias, residual]: [Option<View<'_>>; 2],
        y: ViewMut<'_>,
    ) -> Result<()> {
        let Layer { rows, weights: weights @ [out_channels, in_channels, in_neurons, out_neurons], epilogue } =
            self.layer;
        let (gpu, shape) = (&self.gpu, [1, rows, out_channels * out_neurons]);
        let x =
            Input::bind("the input", x, gpu, DType::F32, [1, rows, in_channels * in_neurons])?.contiguous()?.address();
        let w = Input::bind("the weights", w, gpu, DType::F32, weights)?.contiguous()?.address();
        let bias =
            bias.map(|bias| Input::bind("the bias", bias, gpu, DType::F32, [shape[2]])?.contiguous()).transpose()?;
        let residual =
            residual.map(|values| Input::bind("the residual", values, gpu, DType::F32, shape)).transpose()?;
        let residual = residual
            .zip(epilogue.residual)
            .map(|(values, order)| (Matrix::new(values.address(), values.strides()), 1.0, order));
        let y = Output::bind("the output", y, gpu, DType::F32, shape)?;
        let to = Destination::new(Matrix::new(y.address(), y.strides()), DType::F32);
        let to = to.finished(1.0, bias.map(|bias| (bias.address(), 0)), epilogue.activation, residual);
        let [batch, in_channels, in_neurons, out_channels, out_neurons] =
            [rows, in_channels, in_neurons, out_channels, out_neurons].map(|size| size as u32);
        let sizes = Sizes { batch, in_channels, in_neurons, out_channels, out_neurons };
        // SAFETY: all operands were bound to this stream at these sizes. The kernel waits first, and strides over its work.
        unsafe { self.kernel.launch(&self.launch, &ChannelParams { x, w, to, sizes }) }
    }
}
