//! The forms in which kernels read weights.

use purlin_core::internal::{Kind, Memory, element_count};
use purlin_core::{AnyDevice, DType, Result};
use purlin_gemm_cuda::{MAX_AXIS, PackedWeights, Window};
use purlin_layer::Precision;

use crate::bundles::Bundles;
use crate::cpu;
use crate::geometry::{Layout, MAX_SIZE};
use crate::layer::Layer;
use crate::master::Master;
use crate::mirrored::params::PANEL;
use crate::packer::Packer;
use crate::selection::Selection;

pub(crate) const POSSIBLE: &str = "a class takes only the layers that can have its form";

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
    /// f32 `[group][panel][tap][PANEL]`. A group's last panel is filled up with zeros. The CPU has panels of its own shape and type.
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

    /// Whether it is the matrix engine's, and holds each of `master`'s weights.
    pub(crate) fn is_whole_product(&self, master: &Layer) -> bool {
        let Form::Product { phases } = self.form else { return false };
        self.selection.taps.iter().zip(phases).map(|(taps, phases)| taps.count * phases).product::<usize>()
            == master.window()
    }

    /// Its size, unless the matrix engine holds it.
    pub(crate) fn plain_bytes(&self, device: &AnyDevice, master: &Layer) -> Result<usize> {
        let layer = &self.selection.layer(master);
        let bytes =
            |shape: [usize; 4], dtype: DType| Ok(element_count("the packed weights", &shape)? * dtype.size_bytes());
        match (self.form, device.kind()) {
            (Form::Master | Form::Product { .. }, _) => Ok(0),
            (Form::Panels, Kind::Cpu(cpu)) => bytes(cpu::panels(cpu, layer).shape(), layer.dtype),
            (Form::Panels, Kind::Gpu(_)) => bytes([layer.groups, group_panels(layer), layer.taps(), PANEL], DType::F32),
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
                cpu::fill_panels(cpu, master, &request.selection, memory);
                Ok(())
            }
            (Kind::Cpu(_), Self::Product(_)) => unreachable!("that form is made only on a GPU"),
            (Kind::Gpu(gpu), held) => Packer::new(gpu, master, &request.selection).fill(request.form, held, panels),
        }
    }
}
