//! Packs a selection of the weights into its forms on a GPU.

use purlin_core::internal::{Divisor, Fatbin, Kernel, Launch, MAX_GRID_X, Memory, fatbin};
use purlin_core::{Gpu, Result};
use purlin_gemm_cuda::PackedWeights;

use crate::bundles::Bundles;
use crate::forms::{Form, Held, POSSIBLE, channel_run, product_weights};
use crate::layer::Layer;
use crate::master::Master;
use crate::mirrored::master::Selected;
use crate::mirrored::pack::{BundleParams, PanelParams};
use crate::mirrored::pack_rows::{MOST_TILE_TAPS, ROW_THREADS, RowParams, TILE_VALUES};
use crate::params::located;
use crate::selection::Selection;

static PACK: Fatbin = fatbin!("pack");
static PACK_ROWS: Fatbin = fatbin!("pack_rows");

pub(crate) struct Packer<'a> {
    gpu: &'a Gpu,
    master: &'a Master,
    /// The selected one.
    layer: Layer,
    from: Selected,
    /// Where the master has the first selected weight, if they are read elsewhere and copied there.
    copy: u64,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(gpu: &'a Gpu, master: &'a Master, selection: &Selection) -> Self {
        let layer = selection.layer(&master.layer);
        let [rows, columns] = layer.filter_size().map(Divisor::new);
        let from = Selected {
            weights: located(master, selection),
            groups: layer.groups as u32,
            group_filters: layer.group_filters() as u32,
            group_channels: layer.group_channels() as u32,
            window: layer.window() as u32,
            rows,
            columns,
            dtype: layer.dtype,
        };
        Self { gpu, master, layer, from, copy: 0 }
    }

    /// Makes it read the weights at `source`, and renew the master as it packs a form that is
    /// [a whole product](crate::forms::Request::is_whole_product).
    ///
    /// # Safety
    /// That is memory of this stream, which is laid out as the master is.
    pub(crate) unsafe fn renewing(mut self, source: u64) -> Self {
        self.copy = self.from.weights.first;
        self.from.weights.first = source + (self.copy - self.master.weights.address());
        self
    }

    pub(crate) fn fill(&self, form: Form, held: &mut Held, panels: Option<&Memory>) -> Result<()> {
        match (form, held) {
            (Form::Product { phases }, Held::Product(product)) => self.fill_product(product, phases),
            (_, Held::Product(_)) => unreachable!("only that form is held so"),
            (Form::Bundles, Held::Plain(memory)) => self.fill_bundles(panels.expect("panels come first"), memory),
            // SAFETY: those steps visit each value of `memory` once.
            (Form::Depthwise, Held::Plain(memory)) => unsafe {
                let [row_step, tap_step] = self.layer.depthwise_steps().map(|step| step as u64);
                self.write_rows(
                    [1; 3],
                    RowParams { target: memory.address(), row_step, tap_step, ..RowParams::default() },
                )
            },
            (_, Held::Plain(memory)) => {
                let params = PanelParams { from: self.from, panels: memory.address() };
                // SAFETY: the kernel reads selected weights and writes their panels, which are all of `memory`.
                unsafe { self.launch("pack_panels", memory.bytes() / size_of::<f32>(), &params) }
            }
        }
    }

    fn fill_bundles(&self, panels: &Memory, memory: &Memory) -> Result<()> {
        let (layer, values) = (&self.layer, memory.bytes() / self.layer.dtype.size_bytes());
        let params = BundleParams {
            panels: panels.address(),
            target: memory.address(),
            bundles: Bundles::of(layer).expect(POSSIBLE).into(),
            group_filters: layer.group_filters() as u32,
            group_channels: layer.group_channels() as u32,
            taps: layer.window() as u32,
            dtype: layer.dtype,
            values: values as u64,
        };
        // SAFETY: the kernel reads the same selection's panels and writes `values` values, which is all of `memory`.
        unsafe { self.launch("pack_bundles", values, &params) }
    }

    fn fill_product(&self, product: &PackedWeights, phases: [usize; 3]) -> Result<()> {
        let (exact, (target_bias, bias_pitch)) = (product.exact(), product.bias().unwrap_or_default());
        let targets = RowParams {
            splitting: product.splitting(self.layer.taps()),
            target: exact.base,
            target_bias,
            row_step: exact.row_stride,
            tap_step: product_weights(&self.layer).expect(POSSIBLE).0 as u64,
            bias_pitch: bias_pitch as u32,
            ..RowParams::default()
        };
        // SAFETY: a form has a bias only if the master's is of its filters. The rows of all groups are evenly spaced,
        // and each has room for its taps.
        unsafe { self.write_rows(phases, targets) }
    }

    /// # Safety
    /// `targets` are memory of this stream, with room for each weight and each row of these phases.
    unsafe fn write_rows(&self, phases: [usize; 3], targets: RowParams) -> Result<()> {
        /// What the rows of a block span at least, where they lie closer than the channels.
        const RUN_BYTES: usize = 32;
        /// Short rows share a block only while there are this many blocks.
        const ENOUGH_BLOCKS: usize = 256;

        let (layer, from, [_, _, _, height, width]) = (&self.layer, self.from, self.master.layer.weight_sizes);
        let (channels, group_rows) = (layer.group_channels(), layer.group_filters() * phases.iter().product::<usize>());
        let (rows_are_closer, element_bytes) =
            (from.weights.filter_step < from.weights.channel_step, layer.dtype.size_bytes());
        let least_rows = if rows_are_closer { RUN_BYTES.div_ceil(layer.window() * element_bytes) } else { 1 };
        let filling_rows = (TILE_VALUES / layer.taps()).min(layer.groups * group_rows / ENOUGH_BLOCKS);
        let rows = least_rows.max(filling_rows).next_power_of_two().min(ROW_THREADS / 32);
        let tile_taps = layer.window().min(MOST_TILE_TAPS);
        let tile_channels = channels.min(TILE_VALUES / (rows * tile_taps) / 8 * 8);
        let params = RowParams {
            from,
            copy: self.copy,
            bias: self.master.bias.address(),
            phase_steps: [height * width, width, 1].map(|step| step as u64),
            phases: phases.map(Divisor::new),
            run: Divisor::new(channel_run(layer)),
            group_rows: Divisor::new(group_rows),
            tile_taps: Divisor::new(tile_taps),
            tile_middle: Divisor::new(if rows_are_closer { rows } else { tile_channels }),
            tile_channels: tile_channels as u32,
            rows_are_closer: rows_are_closer.into(),
            ..targets
        };
        let launch = Launch::linear((layer.groups * group_rows).div_ceil(rows) as u32, 0);
        let launch = Launch { block: [32, rows, ROW_THREADS / 32 / rows].map(|threads| threads as u32), ..launch };
        let entry = if element_bytes == 2 { "pack_rows_16" } else { "pack_rows_32" };
        // SAFETY: the kernel waits first and reads selected weights, and the caller vouches for the targets.
        unsafe { Kernel::load(self.gpu, &PACK_ROWS, entry, 0)?.launch(&launch, &params) }
    }

    /// # Safety
    /// As for [`Kernel::launch_serial`].
    unsafe fn launch<Params>(&self, entry: &str, values: usize, params: &Params) -> Result<()> {
        const THREADS: usize = 256;
        let launch = Launch::linear(values.div_ceil(THREADS).min(MAX_GRID_X as usize) as u32, THREADS as u32);
        // SAFETY: the caller's promise.
        unsafe { Kernel::load(self.gpu, &PACK, entry, 0)?.launch_serial(&launch, params) }
    }
}
