//! Launches `split_weights.cu`, which prepares f32 weights for the f16 tensor cores.

use purlin_core::internal::{Fatbin, Kernel, Launch, fatbin};
use purlin_core::{Gpu, Result};

use crate::matrix::{MAX_TILE_COLUMNS, Matrix};

static FATBIN: Fatbin = fatbin!("split_weights");
const ROWS_A_BLOCK: usize = 8;
pub(super) const SCALE_BYTES: usize = 8;

/// Values of K that share one block of high and low parts.
pub const SPLIT_DEPTH: usize = 64;

/// The layout of split weights: the parts of all rows, then one scale a row, then padding for whole tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitLayout {
    /// How many matrices there are.
    pub matrices: usize,
    /// The rows of each.
    pub n: usize,
    /// The values of each row.
    pub k: usize,
}

impl SplitLayout {
    /// The step between rows, in pairs of f16.
    pub fn pitch(&self) -> usize {
        self.k.next_multiple_of(SPLIT_DEPTH)
    }

    fn scales_pitch(&self) -> usize {
        self.n.next_multiple_of(ROWS_A_BLOCK)
    }

    fn parts_bytes(&self) -> usize {
        (self.matrices * self.n).saturating_mul(self.pitch() * 4)
    }

    /// The size of the whole.
    pub fn bytes(&self) -> usize {
        let scales = (self.matrices * self.scales_pitch() + MAX_TILE_COLUMNS).saturating_mul(SCALE_BYTES);
        self.parts_bytes().saturating_add(scales)
    }

    /// The blocks that splitting launches.
    pub fn blocks(&self) -> usize {
        self.matrices * self.scales_pitch() / ROWS_A_BLOCK
    }

    /// The split weights at `address`, which is aligned to 16 bytes.
    pub fn at(&self, address: u64) -> SplitWeights {
        SplitWeights {
            parts: Matrix::pitched(address, self.matrices, self.n, self.pitch()),
            scales: address + self.parts_bytes() as u64,
            scales_batch_stride: if self.matrices == 1 { 0 } else { self.scales_pitch() as u64 },
        }
    }
}

/// Where split weights are, as kernels take it.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct SplitWeights {
    /// The high and low parts. The strides count pairs of f16.
    pub parts: Matrix,
    scales: u64,
    scales_batch_stride: u64,
}

#[derive(Debug)]
#[repr(C)]
struct Params {
    w: Matrix,
    split: SplitWeights,
    n: u32,
    k: u32,
    row_groups: u32,
    terms: u32,
}

const _: () = assert!(size_of::<Params>() == 96);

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
    pub unsafe fn launch(&self, w: Matrix, layout: &SplitLayout, terms: usize, target: u64) -> Result<()> {
        let row_groups = layout.n.div_ceil(ROWS_A_BLOCK) as u32;
        let params = Params {
            w,
            split: layout.at(target),
            n: layout.n as u32,
            k: layout.k as u32,
            row_groups,
            terms: terms as u32,
        };
        // SAFETY: the caller's promise; the kernel waits first.
        unsafe { self.0.launch(&Launch::linear(layout.blocks() as u32, 256), &params) }
    }
}
