//! Launches `split_weights.cu`, which prepares f32 weights for the f16 tensor cores.

use purlin_core::internal::{Divisor, Fatbin, Kernel, Launch, fatbin};
use purlin_core::{Gpu, Result};

use crate::matrix::MAX_TILE_COLUMNS;
use crate::mirrored::product::Matrix;
use crate::mirrored::split::{SPLIT_DEPTH, SplitWeights};
use crate::mirrored::split_rows::SplitWeightsParams as Params;
use crate::mirrored::window::Images;

static FATBIN: Fatbin = fatbin!("split_weights");
/// The scales of a slice are padded to a multiple of this, which keeps them aligned for bulk copies.
const SCALE_GROUP: usize = 8;
/// The values of a row that a thread has in flight.
pub(crate) const THREAD_VALUES: usize = 16;
pub(crate) const SCALE_BYTES: usize = 8;

/// The layout of split weights: the parts of all rows, then one scale for each slice of each row, then padding for whole tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitLayout {
    /// How many matrices there are.
    pub matrices: usize,
    /// The rows of each.
    pub n: usize,
    /// The values of each row.
    pub k: usize,
    /// How many of those share a scale: a multiple of [`SPLIT_DEPTH`].
    pub slice_k: usize,
}

impl SplitLayout {
    /// With one scale a row.
    pub fn whole([matrices, n, k]: [usize; 3]) -> Self {
        Self { matrices, n, k, slice_k: k.max(1).next_multiple_of(SPLIT_DEPTH) }
    }

    pub(crate) fn slices(&self) -> usize {
        self.k.div_ceil(self.slice_k)
    }

    /// The step between rows, in pairs of f16.
    pub fn pitch(&self) -> usize {
        self.k.next_multiple_of(SPLIT_DEPTH)
    }

    fn scales_pitch(&self) -> usize {
        self.n.next_multiple_of(SCALE_GROUP)
    }

    fn scales(&self) -> usize {
        self.matrices * self.slices() * self.scales_pitch()
    }

    fn parts_bytes(&self) -> usize {
        (self.matrices * self.n).saturating_mul(self.pitch() * 4)
    }

    /// The size of the whole.
    pub fn bytes(&self) -> usize {
        self.parts_bytes().saturating_add((self.scales() + MAX_TILE_COLUMNS).saturating_mul(SCALE_BYTES))
    }

    /// A block of the splitting kernel: the lanes that share a row, the rows, and the warps that share a row.
    fn block(&self, k_outermost: bool) -> [usize; 3] {
        // Where K is outermost, eight rows fill a sector.
        let (most_lanes, most_threads) = if k_outermost { (4, 128) } else { (32, 256) };
        let threads = self.slice_k.div_ceil(THREAD_VALUES).next_power_of_two().min(most_threads);
        let lanes = threads.min(most_lanes);
        [lanes, (256 / threads).max(32 / lanes), threads / lanes]
    }

    /// How often each thread of the splitting kernel waits for memory, in each of its two passes.
    pub(crate) fn rounds(&self, k_outermost: bool) -> usize {
        let [lanes, _, warps] = self.block(k_outermost);
        self.slice_k.div_ceil(lanes * warps * THREAD_VALUES)
    }

    /// The blocks that splitting launches, whatever the strides.
    pub(crate) fn most_blocks(&self) -> usize {
        self.scales().div_ceil(self.block(false)[1].min(SCALE_GROUP))
    }

    /// What `split_row` needs.
    pub(crate) fn params(&self, w: Matrix, terms: usize, target: u64) -> Params {
        let [n, k, slice_k, terms, scales_pitch] =
            [self.n, self.k, self.slice_k, terms, self.scales_pitch()].map(|size| size as u32);
        Params { w, split: self.at(target), n, k, slice_k, terms, scales_pitch, ..Params::default() }
    }

    /// The split weights at `address`, which is aligned to 16 bytes.
    pub fn at(&self, address: u64) -> SplitWeights {
        let stride = |count: usize, scales: usize| if count == 1 { 0 } else { scales as u32 };
        SplitWeights {
            parts: Matrix::pitched(address, self.matrices, self.n, self.pitch()),
            scales: address + self.parts_bytes() as u64,
            scales_batch_stride: stride(self.matrices, self.slices() * self.scales_pitch()),
            scales_slice_stride: stride(self.slices(), self.scales_pitch()),
        }
    }
}

/// The loaded kernel.
#[derive(Debug)]
pub struct WeightSplitter(Kernel<Params>);

impl WeightSplitter {
    /// Loads the kernel.
    pub fn load(gpu: &Gpu) -> Result<Self> {
        Kernel::load(gpu, &FATBIN, "split_weights", 0).map(Self)
    }

    /// Queues the splitting of `w` into `target`. Of each row's values, all but `terms` are zeros that pad it.
    ///
    /// # Safety
    /// `w` is valid f32 memory of this stream at `layout`'s sizes, which are each at most 2^30 and need fewer than 2^31
    /// blocks. `target` has `layout.bytes()` bytes of its own that may be written, and is aligned to 16 bytes.
    pub unsafe fn launch(
        &self,
        w: Matrix,
        images: Images,
        layout: &SplitLayout,
        terms: usize,
        target: u64,
    ) -> Result<()> {
        let block = layout.block(w.column_stride > w.row_stride);
        let row_groups = layout.scales_pitch().div_ceil(block[1]);
        let params = Params {
            images,
            row_groups: Divisor::new(row_groups),
            slices: Divisor::new(layout.slices()),
            ..layout.params(w, terms, target)
        };
        let blocks = layout.matrices * layout.slices() * row_groups;
        let launch = Launch { block: block.map(|threads| threads as u32), ..Launch::linear(blocks as u32, 0) };
        // SAFETY: the caller's promise; the kernel waits first.
        unsafe { self.0.launch(&launch, &params) }
    }
}

#[cfg(test)]
mod tests {
    use super::SplitLayout;

    #[test]
    fn blocks_are_whole_warps_that_fit_the_kernel() {
        for (k, k_outermost) in (1..300).chain([1000, 2048, 4097, 1 << 30]).flat_map(|k| [(k, false), (k, true)]) {
            let layout = SplitLayout::whole([3, 21, k]);
            let [lanes, rows, warps] = layout.block(k_outermost);
            assert!(lanes * rows % 32 == 0 && lanes * rows * warps <= 1024 && rows * warps <= 256, "K = {k}");
            assert!(3 * layout.scales_pitch().div_ceil(rows) <= layout.most_blocks(), "K = {k}");
        }
    }
}
