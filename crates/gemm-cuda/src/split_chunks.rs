//! Launches `split_chunks.cu`, which splits a W whose K is outermost and long.

use purlin_core::internal::{Divisor, Fatbin, Kernel, Launch, MAX_GRID_X, fatbin};
use purlin_core::{Gpu, Result};

use crate::mirrored::product::Matrix;
use crate::mirrored::split_chunks::{CHUNK_LANES, CHUNK_ROWS, CHUNK_WARPS, SURVEY_BYTES, SplitChunksParams as Params};
use crate::mirrored::split_rows::SplitWeightsParams;
use crate::mirrored::window::Images;
use crate::split_weights::{SplitLayout, THREAD_VALUES};

static FATBIN: Fatbin = fatbin!("split_chunks");
/// Each block reads the surveys of all chunks of its slice.
const MOST_CHUNKS: usize = 32;
/// A smaller W gains less than the second launch costs.
const LEAST_VALUES: usize = 1 << 20;

/// How the blocks share a W. Their surveys follow its split form in the scratch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Chunks {
    layout: SplitLayout,
    chunk_k: usize,
}

impl Chunks {
    /// None where one launch is as fast.
    pub(crate) fn of(layout: SplitLayout, k_outermost: bool) -> Option<Self> {
        let chunk_k = layout.slice_k.div_ceil(MOST_CHUNKS).next_multiple_of(CHUNK_LANES * CHUNK_WARPS * THREAD_VALUES);
        let is_large = layout.n >= CHUNK_ROWS && (layout.matrices * layout.n).saturating_mul(layout.k) >= LEAST_VALUES;
        let gains = k_outermost && is_large && layout.rounds(true) > 1;
        Some(Self { layout, chunk_k }).filter(|chunks| gains && chunks.blocks() <= MAX_GRID_X as usize)
    }

    /// The groups of rows, the chunks of a slice, and the slices.
    fn counts(&self) -> [usize; 3] {
        [self.layout.n.div_ceil(CHUNK_ROWS), self.layout.slice_k.div_ceil(self.chunk_k), self.layout.slices()]
    }

    fn blocks(&self) -> usize {
        self.counts().into_iter().fold(self.layout.matrices, usize::saturating_mul)
    }

    fn surveys_offset(&self) -> usize {
        self.layout.bytes().next_multiple_of(SURVEY_BYTES)
    }

    /// Of the split form and the surveys.
    pub(crate) fn bytes(&self) -> usize {
        self.surveys_offset() + self.blocks() * CHUNK_ROWS * SURVEY_BYTES
    }
}

/// The loaded kernels.
#[derive(Debug)]
pub(crate) struct ChunkSplitter {
    kernels: [Kernel<Params>; 2],
    chunks: Chunks,
}

impl ChunkSplitter {
    pub(crate) fn load(gpu: &Gpu, chunks: Chunks) -> Result<Self> {
        let load = |entry| Kernel::load(gpu, &FATBIN, entry, 0);
        Ok(Self { kernels: [load("survey_chunks")?, load("split_chunks")?], chunks })
    }

    /// Queues the splitting of `w` into `target`.
    ///
    /// # Safety
    /// `w` is valid f32 memory of this stream at the layout's sizes, which are each at most 2^30. `target` has
    /// [`Chunks::bytes`] of its own that may be written, and is aligned to 16 bytes.
    pub(crate) unsafe fn launch(&self, w: Matrix, images: Images, target: u64) -> Result<()> {
        let Chunks { layout, chunk_k } = self.chunks;
        let [row_groups, chunks, slices] = self.chunks.counts().map(Divisor::new);
        let rows = SplitWeightsParams { images, row_groups, slices, ..layout.params(w, layout.k, target) };
        let params =
            Params { rows, surveys: target + self.chunks.surveys_offset() as u64, chunk_k: chunk_k as u32, chunks };
        let block = [CHUNK_LANES, CHUNK_ROWS, CHUNK_WARPS].map(|threads| threads as u32);
        let launch = Launch { block, ..Launch::linear(self.chunks.blocks() as u32, 0) };
        // SAFETY: the caller's promise; each kernel waits first.
        self.kernels.iter().try_for_each(|kernel| unsafe { kernel.launch(&launch, &params) })
    }
}
