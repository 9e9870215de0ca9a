//! The f32 sums that a gradient's kernel leaves in scratch, and the kernel of `add_sums.cu`, which finishes them.

use purlin_core::internal::{Divisor, Fatbin, Kernel, Launch, fatbin};
use purlin_core::{Gpu, Result};
use purlin_layout::Side;

use super::Update;
use crate::mirrored::add_sums::{AXES, AddParams, Lines, MOST_WARPS, SHORT_BAND, SIDE, TALL_BAND};
use crate::problem::Problem;

static ADD_SUMS: Fatbin = fatbin!("add_sums");
/// The slices that are worth a layer.
const LAYER_SLICES: usize = 8;

/// One whole gradient for each slice of the pixels, without gaps, at the start of the scratch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PartialSums {
    pub(crate) slices: usize,
    /// The gradient's: filters, channels, depth, rows and columns.
    pub(crate) sizes: [usize; 5],
    /// Those axes as they lie in a slice, from the outermost on.
    pub(crate) order: [usize; 5],
}

impl PartialSums {
    pub(crate) const ROW_MAJOR: [usize; 5] = [0, 1, 2, 3, 4];

    /// The most slices of the weights' gradient that take no more room than x and y, and at least 1.
    pub(crate) fn most_slices(problem: &Problem) -> usize {
        let (layer, [x, y]) = (&problem.layer, problem.sizes().map(|sizes| sizes.iter().product::<usize>()));
        let slice_bytes = layer.filters() * layer.taps() * size_of::<f32>();
        ((x + y) * layer.dtype.size_bytes()).checked_div(slice_bytes).unwrap_or(1).max(1)
    }

    fn values(&self) -> usize {
        self.sizes.iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.slices * self.values() * size_of::<f32>()
    }
}

/// Partial sums anywhere in the scratch. Their axes are the groups, and then the gradient's of one group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StridedSums {
    pub(crate) offset: usize,
    pub(crate) slices: usize,
    pub(crate) slice_stride: usize,
    pub(crate) sizes: [usize; AXES],
    pub(crate) strides: [usize; AXES],
}

impl From<PartialSums> for StridedSums {
    fn from(sums: PartialSums) -> Self {
        let (mut sizes, mut strides, mut values) = ([1; AXES], [0; AXES], 1);
        for axis in sums.order.into_iter().rev() {
            (sizes[1 + axis], strides[1 + axis], values) = (sums.sizes[axis], values, values * sums.sizes[axis]);
        }
        Self { offset: 0, slices: sums.slices, slice_stride: values, sizes, strides }
    }
}

#[derive(Debug)]
pub(super) struct Adder {
    many: Kernel<AddParams>,
    few: Kernel<AddParams>,
}

impl Adder {
    pub(super) fn load(gpu: &Gpu) -> Result<Self> {
        let load = |entry| Kernel::load(gpu, &ADD_SUMS, entry, 0);
        Ok(Self { many: load("add_many_sums")?, few: load("add_few_sums")? })
    }

    /// Queues the adding of the slices into `target`.
    ///
    /// # Safety
    /// `sums` lie at `scratch`. That and `target`, which may be written at their sizes, are memory of this stream.
    pub(super) unsafe fn launch(
        &self,
        sums: &StridedSums,
        scratch: u64,
        target: Side<5>,
        update: Update,
    ) -> Result<()> {
        /// With fewer values, tall bands would leave the card short of warps.
        const MANY_VALUES: usize = 1 << 19;

        let has_few = sums.slices <= LAYER_SLICES && sums.sizes.iter().product::<usize>() >= MANY_VALUES;
        let (kernel, band) = if has_few { (&self.few, TALL_BAND) } else { (&self.many, SHORT_BAND) };
        let (launch, params) = add_params(sums, scratch, target, update, band);
        // SAFETY: the caller's promise; the kernel waits first.
        unsafe { kernel.launch(&launch, &params) }
    }
}

fn add_params(sums: &StridedSums, scratch: u64, target: Side<5>, update: Update, band: usize) -> (Launch, AddParams) {
    let size_of_all = |axes: &[usize]| axes.iter().map(|&axis| sums.sizes[axis]).product::<usize>();
    let [filter, channel, plane, row, column] = target.strides;
    let target_strides = [sums.sizes[1] * filter, filter, channel, plane, row, column];
    let mut axes: [usize; AXES] = std::array::from_fn(|axis| axis);
    axes.sort_by_key(|&axis| sums.strides[axis]);
    let column_axes = (1..AXES).find(|&count| size_of_all(&axes[..count]) >= SIDE).unwrap_or(AXES);
    let (columns, rows) = axes.split_at_mut(column_axes);
    rows.sort_by_key(|&axis| target_strides[axis]);
    let lines = |axes: &[usize]| {
        let mut lines = Lines { count: size_of_all(axes) as u64, ..Lines::default() };
        for (place, &axis) in axes.iter().filter(|&&axis| sums.sizes[axis] > 1).enumerate() {
            (lines.sums_strides[place], lines.target_strides[place]) =
                (sums.strides[axis] as u64, target_strides[axis] as u64);
            (lines.sizes[place], lines.axes) = (Divisor::new(sums.sizes[axis]), lines.axes + 1);
        }
        lines
    };
    let (rows, columns) = (lines(rows), lines(columns));

    let layers = sums.slices.div_ceil(LAYER_SLICES).next_power_of_two().min(MOST_WARPS);
    let warps = layers.max(SIDE / band);
    let (tile_rows, tiles_across) = (warps / layers * band, (columns.count as usize).div_ceil(SIDE));
    let params = AddParams {
        sums: scratch + sums.offset as u64,
        slice_stride: sums.slice_stride as u64,
        target: target.address,
        rows,
        columns,
        tiles_across: Divisor::new(tiles_across),
        layers: Divisor::new(layers),
        tile_rows: Divisor::new(tile_rows),
        slices: sums.slices as u32,
        writes_down: (rows.axes > 0 && rows.target_strides[0] < columns.target_strides[0]).into(),
        accumulates: (update == Update::Accumulate).into(),
        dtype: target.dtype,
    };
    // 2^31 tiles would need more scratch than a card has.
    let tiles = tiles_across * (rows.count as usize).div_ceil(tile_rows);
    (Launch::linear(tiles as u32, (warps * SIDE) as u32), params)
}
