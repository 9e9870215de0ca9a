//! The forms in which kernels read weights, and packing the master into them.

use purlin_core::internal::{Fatbin, Kernel, Kind, Launch, MAX_GRID_X, Memory, element_count, fatbin};
use purlin_core::{AnyDevice, DType, Gpu, Result};
use purlin_gemm_cuda::{MAX_AXIS, PackedWeights, Window};
use purlin_layer::Precision;
use purlin_layout::Side;

use crate::bundles::Bundles;
use crate::cpu;
use crate::geometry::MAX_SIZE;
use crate::layer::Layer;
use crate::master::Master;
use crate::mirrored::pack::{BundleParams, PanelParams, RowParams, Selected};
use crate::mirrored::params::PANEL;
use crate::selection::Selection;

static PACK: Fatbin = fatbin!("pack");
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
    /// The matrix engine's, with [`product_weights`].
    Product,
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
            (Form::Master | Form::Product, _) => Ok(0),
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
        let (Form::Product, Kind::Gpu(gpu)) = (request.form, device.kind()) else {
            return Memory::zeroed(device, request.plain_bytes(device, &master.layer)?).map(Self::Plain);
        };
        let sizes = [layer.groups, layer.group_filters(), product_weights(&layer).expect(POSSIBLE).1];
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
            (_, Held::Product(product)) => self.fill_product(product),
            (Form::Bundles, Held::Plain(memory)) => self.fill_bundles(panels.expect("panels come first"), memory),
            // SAFETY: those steps visit each value of `memory` once.
            (Form::Depthwise, Held::Plain(memory)) => unsafe {
                self.write_rows(memory.address(), self.layer.depthwise_steps())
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

    fn fill_product(&self, product: &mut PackedWeights) -> Result<()> {
        let (layer, (tap_step, _)) = (&self.layer, product_weights(&self.layer).expect(POSSIBLE));
        let sizes = [layer.groups, layer.group_filters()];
        let bias = Side { address: self.master.bias.address(), strides: [sizes[1], 1], dtype: DType::F32 };
        // SAFETY: a form has a bias only if the master's is of its filters. The rows of all groups are evenly spaced,
        // and each has room for its taps. A fence follows the filling of any form.
        unsafe {
            product.fill(layer.taps(), product.bias().map(|_| (bias, sizes)), |_, exact| {
                self.write_rows(exact.base, [exact.row_stride as usize, tap_step])
            })
        }
    }

    /// # Safety
    /// `target` is memory of this stream in the layer's type, with room for each weight under these steps.
    unsafe fn write_rows(&self, target: u64, [filter_step, tap_step]: [usize; 2]) -> Result<()> {
        let params = RowParams { from: self.from, target, filter_step: filter_step as u64, tap_step: tap_step as u64 };
        // SAFETY: the kernel reads selected weights, and the caller vouches for the target.
        unsafe { self.launch("pack_rows", self.layer.filters() * self.layer.taps(), &params) }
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
