//! How `patch.cu` merges a layer's groups.

use purlin_core::DType;
use purlin_core::internal::Divisor;
use purlin_layer::Precision;

use crate::geometry::Layout;
use crate::layer::Layer;
use crate::mirrored::patch;

pub(crate) const STEP_BYTES: usize = 32;
/// Wider groups fill the tiles of a matrix product.
const MAX_CHANNELS: usize = 48;
const MAX_STEPS: usize = 512;
/// Narrow groups are merged up to this many channels, which is a sector of 16-bit values.
const BUNDLE_CHANNELS: usize = 16;

/// How a layer's groups are merged, and its weights packed. It depends on the layer alone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bundles {
    pub(crate) count: usize,
    pub(crate) channels: usize,
    pub(crate) filters: usize,
    pub(crate) units: usize,
    pub(crate) unit_bytes: usize,
    pub(crate) steps: usize,
    pub(crate) blocks: usize,
    pub(crate) chunks: usize,
}

impl Bundles {
    pub(crate) fn of(layer: &Layer) -> Result<Self, &'static str> {
        let group_channels = layer.group_channels();
        if layer.precision == Precision::Strict {
            return Err("it uses tensor cores, which strict precision forbids");
        }
        if !(1..=MAX_CHANNELS).contains(&group_channels)
            || layer.filters() == 0
            || (group_channels == 1 && layer.groups > 1)
        {
            return Err("it takes groups of at most 48 channels that are not depthwise");
        }
        let merged =
            (1..=BUNDLE_CHANNELS / group_channels).rfind(|&count| layer.groups.is_multiple_of(count)).unwrap_or(1);
        let (channels, filters) = (merged * group_channels, merged * layer.group_filters());
        let unit_bytes = if layer.dtype == DType::F32 { 4 } else { 8 };
        let units = (channels * layer.dtype.size_bytes()).div_ceil(unit_bytes);
        let steps = Some(layer.window().saturating_mul(units * unit_bytes).div_ceil(STEP_BYTES))
            .filter(|&steps| steps <= MAX_STEPS);
        let steps = steps.ok_or("its filters are too large")?;
        let blocks = if filters.div_ceil(16) % 2 == 1 && filters < 64 { 2 } else { 4 };
        Ok(Self {
            count: layer.groups / merged,
            channels,
            filters,
            units,
            unit_bytes,
            steps,
            blocks,
            chunks: filters.div_ceil(8 * blocks),
        })
    }

    /// The size of the packed weights.
    pub(crate) fn bytes(&self) -> usize {
        self.count * self.chunks * self.steps * self.blocks * 8 * STEP_BYTES
    }

    /// The step between pixels of so many bundles in shared memory, in units. Where it can be, it is one at which the
    /// lanes of a warp read from different banks.
    pub(crate) fn pixel_pitch(&self, layer: &Layer, bundles: usize) -> usize {
        let (units, vector) = (bundles * self.units, 16 / self.unit_bytes);
        if units < 4 {
            return units;
        }
        let step = if layer.layout == Layout::Nhwc && units.is_multiple_of(vector) { vector } else { 1 };
        let spread = (units..units + 8).step_by(step).find(|pitch| pitch * layer.stride[2] % 8 == 4);
        spread.unwrap_or((units - 4).next_multiple_of(8) + 4)
    }

    /// How many bundles a block may take. In NHWC, several fill more of each cache line that it loads.
    pub(crate) fn sets(&self, layer: &Layer) -> impl Iterator<Item = usize> + use<> {
        let bytes = self.channels * layer.dtype.size_bytes();
        let (count, most) =
            (self.count, if layer.layout == Layout::Nhwc && bytes.is_multiple_of(16) { 256 / bytes } else { 1 });
        (1..=most).filter(move |&bundles| count.is_multiple_of(bundles))
    }
}

impl From<Bundles> for patch::Bundles {
    fn from(Bundles { channels, filters, units, steps, blocks, chunks, .. }: Bundles) -> Self {
        let [channels, filters, blocks, steps] = [channels, filters, blocks, steps].map(|size| size as u32);
        Self { channels, filters, blocks, steps, chunks: Divisor::new(chunks), units: Divisor::new(units) }
    }
}
