//! A box of x or dy in shared memory, and its copies by `region.cuh`.
#![forbid(unsafe_code)]

use purlin_core::internal::Divisor;

use crate::geometry::Layout;
use crate::layer::Layer;
use crate::mirrored::region::{self as mirrored, REGION_AXES, RegionAxis, TILE_THREADS, WALK_COPIES};
use crate::mirrored::weight_tiles::{CHANNEL, COLUMN, IMAGE, PLANE, ROW};
use crate::views::Tensor;

const COPY_BYTES: usize = 16;
const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// A cell of a region, counted from the one under its first output and tap.
pub(super) type Cell = [usize; REGION_AXES];

/// The positions that a region has along one axis: `size` of them, `step` apart, from `corner * scale - back` on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub(super) size: usize,
    pub(super) step: usize,
    pub(super) scale: usize,
    pub(super) back: usize,
    /// The tensor's size.
    pub(super) limit: usize,
}

impl Extent {
    pub(super) fn plain(size: usize, limit: usize) -> Self {
        Self { size, step: 1, scale: 1, back: 0, limit }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Region {
    extents: [Extent; REGION_AXES],
    /// From the innermost axis on.
    order: [usize; REGION_AXES],
    /// Whether the columns and the channels are one axis for copies, as pixels of three channels need.
    is_merged: bool,
    element_bytes: usize,
    /// The elements of a copy, where the view allows.
    vector: usize,
    /// Columns before the first window, which align the copies.
    lead: usize,
    /// Columns after the last window that are read but not used.
    overhang: usize,
    pub(super) pitches: [usize; REGION_AXES],
}

impl Region {
    /// Each corner's column and channel are sums of multiples of the powers of two that are set in `corner_bits`.
    pub(super) fn new(
        layer: &Layer,
        mut extents: [Extent; REGION_AXES],
        corner_bits: [usize; 2],
        overhang: usize,
    ) -> Self {
        let (element_bytes, [columns, .., channels]) = (layer.dtype.size_bytes(), extents);
        let (most, is_planar) = (COPY_BYTES / element_bytes, layer.layout == Layout::Nchw);
        let alignment = |bits: usize| 1usize << (bits | most).trailing_zeros();
        let is_merged = !is_planar
            && columns.step == 1
            && channels.size == channels.limit
            && !channels.size.is_multiple_of(most)
            && columns.limit * channels.size < 1 << 30;
        let (vector, aligned_columns) = if is_planar && columns.step > 1 {
            (1, 1)
        } else if is_planar || is_merged {
            let pixel = if is_merged { channels.size } else { 1 };
            let vector = alignment((columns.limit | (corner_bits[0] * columns.scale)) * pixel);
            (vector, vector.div_ceil(alignment(pixel)))
        } else {
            (alignment(channels.size | channels.limit | corner_bits[1]), 1)
        };
        let back = columns.back.next_multiple_of(aligned_columns);
        let lead = back - columns.back;
        extents[COLUMN] = Extent { size: (lead + columns.size).next_multiple_of(aligned_columns), back, ..columns };
        let order = if is_planar { [COLUMN, ROW, PLANE, CHANNEL, IMAGE] } else { [CHANNEL, COLUMN, ROW, PLANE, IMAGE] };
        Self { extents, order, is_merged, element_bytes, vector, lead, overhang, pitches: [element_bytes; _] }
            .padded(0, 0)
    }

    /// With this gap after the axis at `level` of the order, and none after those outside it.
    fn padded(mut self, level: usize, mut gap_bytes: usize) -> Self {
        for pair in self.order[level..].windows(2) {
            self.pitches[pair[1]] = self.pitches[pair[0]] * self.extents[pair[0]].size + std::mem::take(&mut gap_bytes);
        }
        self
    }

    /// Where the first window starts.
    pub(super) fn start_bytes(&self) -> usize {
        self.lead * self.pitches[COLUMN]
    }

    pub(super) fn bytes(&self) -> usize {
        (self.pitches[IMAGE] * self.extents[IMAGE].size + self.overhang * self.pitches[COLUMN])
            .next_multiple_of(COPY_BYTES)
    }

    /// How many of the words that a warp loads from these cells lie in each bank.
    fn bank_loads(&self, cells: &[Cell]) -> [usize; BANKS] {
        let word =
            |cell: &Cell| cell.iter().zip(self.pitches).map(|(at, pitch)| at * pitch).sum::<usize>() / BANK_BYTES;
        let mut words: Vec<_> = cells.iter().map(word).collect();
        words.sort_unstable();
        words.dedup();
        let mut loads = [0; BANKS];
        words.iter().for_each(|word| loads[word % BANKS] += 1);
        loads
    }

    /// The cycles that such a load takes.
    pub(super) fn wavefronts(&self, cells: &[Cell]) -> usize {
        self.bank_loads(cells).into_iter().fold(1, usize::max)
    }

    /// With the gaps that best spread these cells over the banks.
    pub(super) fn spread(self, cells: &[Cell], most_bytes: usize) -> Self {
        let gap_bytes = (self.vector * self.element_bytes).max(BANK_BYTES);
        let crowding =
            |region: &Self| region.bank_loads(cells).iter().map(|loads| loads * loads.saturating_sub(1)).sum::<usize>();
        (usize::from(self.is_merged)..REGION_AXES - 1).fold(self, |best, level| {
            let axis = self.order[level + 1];
            let choices = if cells.iter().any(|cell| cell[axis] > 0) && crowding(&best) > 0 { 8 } else { 1 };
            let regions = (0..choices).map(|gaps| best.padded(level, gaps * gap_bytes));
            regions.filter(|region| region.bytes() <= most_bytes).min_by_key(crowding).unwrap_or(best)
        })
    }

    /// The copies of `vector` elements, without the tensor's address and strides.
    fn axes(&self, vector: usize) -> [(usize, Extent, usize); REGION_AXES] {
        let mut axes = self.order.map(|axis| (axis, self.extents[axis], self.pitches[axis]));
        if self.is_merged && vector > 1 {
            let [pixel, Extent { size, scale, back, limit, .. }] = [axes[0].1, axes[1].1];
            let [size, scale, back, limit] = [size, scale, back, limit].map(|columns| columns * pixel.size);
            axes[0] = (COLUMN, Extent { size, step: 1, scale, back, limit }, self.element_bytes);
            axes[1] = (CHANNEL, Extent::plain(1, 1), 0);
        }
        let (_, inner, pitch) = &mut axes[0];
        (inner.size, inner.step, *pitch) = (inner.size / vector, inner.step * vector, *pitch * vector);
        // Threads walk along the outermost axis that is long enough to repay their set-up.
        let walked = (1..REGION_AXES).max_by_key(|&level| axes[level].1.size.min(6)).unwrap_or(1);
        axes[walked..].rotate_left(1);
        axes
    }

    /// How many threads share the last of these axes, and how many walks there then are.
    fn walks(axes: &[(usize, Extent, usize); REGION_AXES]) -> [usize; 2] {
        let [starts @ .., last] = axes.map(|(_, extent, _)| extent.size);
        let starts: usize = starts.iter().product();
        let wanted = last.div_ceil(WALK_COPIES).max(super::LANES / starts);
        let abreast = wanted.min(TILE_THREADS / starts).clamp(1, last);
        [abreast, starts * abreast]
    }

    /// What all warps issue to copy it.
    pub(super) fn copy_instructions(&self) -> usize {
        const WALK_INSTRUCTIONS: usize = 100;
        let axes = self.axes(self.vector);
        let [abreast, walks] = Self::walks(&axes);
        // Copies come in batches. Single halves go through registers, and the warp waits for them.
        let (batch, instructions) = if self.vector * self.element_bytes == 2 { (WALK_COPIES, 20) } else { (4, 10) };
        let copies = axes[REGION_AXES - 1].1.size.div_ceil(abreast).next_multiple_of(batch);
        walks.div_ceil(super::LANES) * (WALK_INSTRUCTIONS + copies * instructions)
    }

    /// What it reads, if the ends of each stretch of adjacent elements cost up to `end_bytes`.
    pub(super) fn fetched_bytes(&self, end_bytes: usize) -> usize {
        let sizes =
            self.order.map(|axis| [self.extents[axis].size.min(self.extents[axis].limit), self.extents[axis].limit]);
        let cut = sizes.iter().position(|[size, limit]| size < limit).unwrap_or(REGION_AXES - 1);
        let [step, stretches] =
            [&sizes[..cut], &sizes[cut + 1..]].map(|axes| axes.iter().map(|[size, _]| size).product::<usize>());
        let [stretch, whole] = sizes[cut].map(|size| size * step * self.element_bytes);
        stretches * whole.min(stretch + end_bytes)
    }

    /// The corner's coordinate number `channel` is that of the tensor's channels.
    pub(super) fn params(&self, tensor: &Tensor, channel: usize) -> mirrored::Region {
        let strides = [tensor.strides[3], tensor.strides[2], tensor.depth_stride, tensor.strides[0], tensor.strides[1]];
        let (inner, outer) = self.order.split_at(1 + usize::from(self.is_merged));
        let is_stepped = |&axis: &usize| self.extents[axis].limit > 1;
        let is_dense = inner
            .iter()
            .filter(|axis| is_stepped(axis))
            .all(|&axis| strides[axis] * self.element_bytes == self.pitches[axis]);
        let start = tensor.address as usize / self.element_bytes;
        let bits =
            outer.iter().filter(|axis| is_stepped(axis)).fold(self.vector | start, |bits, &axis| bits | strides[axis]);
        let vector = if is_dense { 1 << bits.trailing_zeros() } else { 1 };

        let axes = self.axes(vector);
        let [abreast, walks] = Self::walks(&axes);
        let mut axes = axes.map(|(axis, extent, pitch)| RegionAxis {
            stride: (strides[axis] as u64).wrapping_mul(self.element_bytes as u64),
            copies: Divisor::new(extent.size),
            step: extent.step as u32,
            pitch: pitch as u32,
            coordinate: if axis == CHANNEL { channel } else { axis } as u32,
            scale: extent.scale as u32,
            back: extent.back as u32,
            limit: extent.limit as u32,
        });
        if vector > 1 {
            axes[0].stride = self.element_bytes as u64;
        }
        let copy_bytes = (vector * self.element_bytes) as u32;
        mirrored::Region { tensor: tensor.address, axes, walks: walks as u32, abreast: abreast as u32, copy_bytes }
    }
}
