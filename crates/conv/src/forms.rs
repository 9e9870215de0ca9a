//! The forms in which kernels read weights, and packing the master into them.

use purlin_core::internal::{Divisor, Fatbin, Kernel, Kind, Launch, MAX_GRID_X, Memory, element_count, fatbin};
use purlin_core::{AnyDevice, Gpu, Result};
use purlin_gemm_cuda::{MAX_AXIS, PackedWeights, Window};
use purlin_layer::Precision;

use crate::bundles::Bundles;
use crate::cpu;
use crate::geometry::{Layout, MAX_SIZE};
use crate::layer::Layer;
use crate::master::Master;
use crate::mirrored::pack::{BundleParams, PanelParams, RowParams, Selected, THREAD_TAPS};
use crate::mirrored::params::PANEL;
use crate::selection::Selection;

static PACK: Fatbin = fatbin!("pack");
const THREADS: usize = 256;
const POSSIBLE: &str = "a class takes only the layers that can have its form";

/// With fewer channels a group, the tensor cores would multiply little but padding.
const MIN_CHANNELS: usize = 8;

/// The panels of one group.
pub(crate) fn group_panels(layer: &Layer) -> usize {
    layer.group_filters().div_ceil(PANEL)
}

/// Whether the layer's weights can be packed for the depthwise kernels.
pub(crate) fn is_depthwise(layer: &Layer) -> bool {
    layer.group_channels() == 1 && layer.filters() * layer.taps() <= MAX_SIZE
}

/// The values of K for each tap and in all, if the layer's weights can be packed as matrices.
pub(crate) fn product_weights(layer: &Layer) -> Option<(usize, usize)> {
    let channels = layer.group_channels();
    let least_channels = if layer.precision == Precision::Strict && layer.groups == 1 { 1 } else { MIN_CHANNELS };
    let pitch = Window::channel_pitch(channels, layer.dtype, layer.precision);
    let k = (layer.window() - 1).checked_mul(pitch)?.checked_add(channels)?;
    (channels >= least_channels && k <= MAX_AXIS && (1..=MAX_AXIS).contains(&layer.filters())).then_some((pitch, k))
}

/// How many filters stand together in a matrix with phases, which then has the order of the output's memory.
pub(crate) fn channel_run(layer: &Layer) -> usize {
    if layer.layout == Layout::Nhwc { layer.group_filters() } else { 1 }
}

/// A way to lay weights out. It depends on the selected layer alone, not on an input. The CPU has only the first two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// The master itself, for which nothing is packed.
    Master,
    /// f32 `[group][panel][tap][PANEL]`. A group's last panel is filled up with zeros. The CPU has panels of its own shape.
    Panels,
    /// As `patch.cu` reads them. They are made of the panels.
    Bundles,
    /// In the layer's type, with [`Layer::depthwise_steps`].
    Depthwise,
    /// The matrix engine's, with [`product_weights`]. Along each axis it has the filters of so many phases, whose taps are
    /// each one after those of the phase before.
    Product { phases: [usize; 3] },
}

impl Form {
    /// The matrix engine's, of a single phase.
    pub(crate) const MATRICES: Self = Self::Product { phases: [1; 3] };
}

/// One form of one selection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Request {
    pub(crate) selection: Selection,
    pub(crate) form: Form,
}

impl Request {
    /// What it is packed from, if that is not the master.
    pub(crate) fn made_of(&self) -> Option<Self> {
        (self.form == Form::Bundles).then_some(Self { form: Form::Panels, ..*self })
    }

    /// Its size, unless the matrix engine holds it.
    pub(crate) fn plain_bytes(&self, device: &AnyDevice, master: &Layer) -> Result<usize> {
        let layer = &self.selection.layer(master);
        let f32_bytes = |shape: [usize; 4]| Ok(element_count("the packed weights", &shape)? * size_of::<f32>());
        match (self.form, device.kind()) {
            (Form::Master | Form::Product { .. }, _) => Ok(0),
            (Form::Panels, Kind::Cpu(cpu)) => f32_bytes(cpu::panels(cpu, layer).shape()),
            (Form::Panels, Kind::Gpu(_)) => f32_bytes([layer.groups, group_panels(layer), layer.taps(), PANEL]),
            (Form::Bundles, _) => Ok(Bundles::of(layer).expect(POSSIBLE).bytes()),
            (Form::Depthwise, _) => Ok(layer.filters() * layer.taps() * layer.dtype.size_bytes()),
        }
    }
}

/// The memory of a form.
#[derive(Debug)]
pub(crate) enum Held {
    Plain(Memory),
    Product(Box<PackedWeights>),
}

impl Held {
    pub(crate) fn allocate(master: &Master, request: &Request) -> Result<Self> {
        let (device, layer) = (master.device(), request.selection.layer(&master.layer));
        let (Form::Product { phases }, Kind::Gpu(gpu)) = (request.form, device.kind()) else {
            return Memory::zeroed(device, request.plain_bytes(device, &master.layer)?).map(Self::Plain);
        };
        let sizes = [
            layer.groups,
            layer.group_filters() * phases.iter().product::<usize>(),
            product_weights(&layer).expect(POSSIBLE).1,
        ];
        let has_bias = master.has_bias && master.is_forward(&request.selection);
        Ok(Self::Product(Box::new(PackedWeights::allocate(gpu, sizes, layer.dtype, layer.precision, has_bias)?)))
    }

    /// Of any form but the matrix engine's.
    pub(crate) fn memory(&self) -> &Memory {
        let Self::Plain(memory) = self else { panic!("the matrix engine holds this form") };
        memory
    }

    /// Packs the form that this was allocated for, given the one that it is [made of](Request::made_of).
    ///
    /// On a GPU a fence must follow.
    pub(crate) fn fill(&mut self, master: &Master, request: &Request, panels: Option<&Memory>) -> Result<()> {
        match (master.device().kind(), self) {
            _ if request.form == Form::Master => Ok(()),
            (Kind::Cpu(cpu), Self::Plain(memory)) => {
                cpu::fill_panels(cpu, master, &request.selection, memory.host_mut());
                Ok(())
            }
            (Kind::Cpu(_), Self::Product(_)) => unreachable!("that form is made only on a GPU"),
            (Kind::Gpu(gpu), held) => Packer::new(gpu, master, &request.selection).fill(request.form, held, panels),
        }
    }
}

/// Packs one selection on a GPU.
struct Packer<'a> {
    gpu: &'a Gpu,
    master: &'a Master,
    /// The selected one.
    layer: Layer,
    from: Selected,
}

impl<'a> Packer<'a> {
    fn new(gpu: &'a Gpu, master: &'a Master, selection: &Selection) -> Self {
        let (layer, located) = (selection.layer(&master.layer), selection.locate(&master.layer));
        let [_, _, counts @ ..] = layer.weight_sizes;
        let from = Selected {
            first: master.weights.address() + (located.first * layer.dtype.size_bytes()) as u64,
            group_step: located.group_step as u64,
            filter_step: located.filter_step as u64,
            channel_step: located.channel_step as u64,
            tap_steps: located.tap_steps.map(|step| step as u64),
            groups: layer.groups as u32,
            group_filters: layer.group_filters() as u32,
            group_channels: layer.group_channels() as u32,
            counts: counts.map(|count| count as u32),
            dtype: layer.dtype,
        };
        Self { gpu, master, layer, from }
    }

    fn fill(&self, form: Form, held: &mut Held, panels: Option<&Memory>) -> Result<()> {
        match (form, held) {
            (Form::Product { phases }, Held::Product(product)) => self.fill_product(product, phases),
            (_, Held::Product(_)) => unreachable!("only that form is held so"),
            (Form::Bundles, Held::Plain(memory)) => self.fill_bundles(panels.expect("panels come first"), memory),
            // SAFETY: those steps visit each value of `memory` once.
            (Form::Depthwise, Held::Plain(memory)) => unsafe {
                self.write_rows(memory.address(), self.layer.depthwise_steps(), [1; 3], None)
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

    fn fill_product(&self, product: &mut PackedWeights, phases: [usize; 3]) -> Result<()> {
        let (bias, (tap_step, _)) = (product.bias(), product_weights(&self.layer).expect(POSSIBLE));
        // SAFETY: a form has a bias only if the master's is of its filters. The rows of all groups are evenly spaced,
        // and each has room for its taps. A fence follows the filling of any form.
        unsafe {
            product.fill(self.layer.taps(), None, |_, exact| {
                self.write_rows(exact.base, [exact.row_stride as usize, tap_step], phases, bias)
            })
        }
    }

    /// `bias` has its step between groups.
    ///
    /// # Safety
    /// `target` is memory of this stream in the layer's type, with room for each weight of these phases under these
    /// steps. So is `bias`, for an f32 a row.
    unsafe fn write_rows(
        &self,
        target: u64,
        [row_step, tap_step]: [usize; 2],
        phases: [usize; 3],
        bias: Option<(u64, usize)>,
    ) -> Result<()> {
        /// Where filters lie closer than channels, a warp takes several rows, and still writes whole sectors.
        const SECTOR_BYTES: usize = 32;

        let (layer, from, [_, _, sizes @ ..]) = (&self.layer, self.from, self.master.layer.weight_sizes);
        let (channels, group_rows) = (layer.group_channels(), layer.group_filters() * phases.iter().product::<usize>());
        let most_lanes =
            if from.filter_step < from.channel_step { SECTOR_BYTES / layer.dtype.size_bytes() } else { 32 };
        let lanes = channels.next_power_of_two().min(most_lanes);
        let blocks = [
            channels.div_ceil(lanes),
            layer.window().div_ceil(THREAD_TAPS),
            (layer.groups * group_rows).div_ceil(THREADS / lanes),
        ];
        let (target_bias, bias_pitch) = bias.unwrap_or_default();
        let params = RowParams {
            from,
            target,
            bias: self.master.bias.address(),
            target_bias,
            row_step: row_step as u64,
            tap_step: tap_step as u64,
            phase_steps: [sizes[1] * sizes[2], sizes[2], 1].map(|step| step as u64),
            phases: phases.map(Divisor::new),
            counts: from.counts.map(|count| Divisor::new(count as usize)),
            run: Divisor::new(channel_run(layer)),
            group_rows: Divisor::new(group_rows),
            channel_blocks: Divisor::new(blocks[0]),
            tap_blocks: Divisor::new(blocks[1]),
            bias_pitch: bias_pitch as u32,
        };
        // There are fewer than 2^31 blocks, since each has several bytes of every row or many of one.
        let launch = Launch::linear(blocks.iter().product::<usize>() as u32, 0);
        let launch = Launch { block: [lanes as u32, (THREADS / lanes) as u32, 1], ..launch };
        // SAFETY: the kernel waits first and reads selected weights, and the caller vouches for the targets.
        unsafe { Kernel::load(self.gpu, &PACK, "pack_rows", 0)?.launch(&launch, &params) }
    }

    /// # Safety
    /// As for [`Kernel::launch_serial`].
    unsafe fn launch<Params>(&self, entry: &str, values: usize, params: &Params) -> Result<()> {
        let launch = Launch::linear(values.div_ceil(THREADS).min(MAX_GRID_X as usize) as u32, THREADS as u32);
        // SAFETY: the caller's promise.
        unsafe { Kernel::load(self.gpu, &PACK, entry, 0)?.launch_serial(&launch, params) }
    }
}
