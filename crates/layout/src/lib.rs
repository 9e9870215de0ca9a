//! Copies tensors between layouts and types on a GPU, by `rearrange.cu` or the faster `transpose.cu`.
//!
//! This changes without notice: use `purlin-dense` or `purlin-conv`.

mod mirrored;
mod transpose;

use purlin_core::internal::{Fatbin, Int2, Kernel, Launch, MAX_GRID_X, fatbin, too_large};
use purlin_core::{DType, Gpu, Result};

use mirrored::rearrange::{AXES, PASSES, Pass, RearrangeParams as Params, Side as SideParams, THREADS};
use mirrored::transpose::TransposeParams;
use transpose::Transposition;

static GENERAL: Fatbin = fatbin!("rearrange");
static TRANSPOSE: Fatbin = fatbin!("transpose");
/// The base-2 logarithm of the most elements in a tile.
const TILE_SHIFT: u32 = (THREADS * PASSES).ilog2();
const MAX_AXIS: usize = i32::MAX as usize;

/// The source or the target of a copy.
#[derive(Debug, Clone, Copy)]
pub struct Side<const RANK: usize> {
    /// The first element.
    pub address: u64,
    /// The step along each axis, in elements.
    pub strides: [usize; RANK],
    /// The element type.
    pub dtype: DType,
}

#[derive(Debug, Clone, Copy)]
struct Axis {
    size: usize,
    /// Of the source and the target.
    strides: [usize; 2],
}

/// The axes with neighbours merged where both sides allow. The source's nearest is first; second is the target's
/// nearest, or the next if that is the same.
fn arrange<const RANK: usize>(sizes: [usize; RANK], strides: [[usize; RANK]; 2]) -> [Axis; AXES] {
    const UNUSED: Axis = Axis { size: 1, strides: [0; 2] };
    let mut axes = [UNUSED; AXES];
    (0..RANK).for_each(|axis| axes[axis] = Axis { size: sizes[axis], strides: strides.map(|side| side[axis]) });
    let nearness = |axis: &Axis, side: usize| (axis.size == 1, axis.strides[side] == 0, axis.strides[side]);
    axes.sort_unstable_by_key(|axis| nearness(axis, 1));
    for outer in (1..AXES).rev() {
        let (inner, size) = (axes[outer - 1], axes[outer - 1].size * axes[outer].size);
        if size <= MAX_AXIS && inner.strides.map(|stride| stride * inner.size) == axes[outer].strides {
            (axes[outer - 1].size, axes[outer]) = (size, UNUSED);
        }
    }
    axes.sort_unstable_by_key(|axis| nearness(axis, 1));
    let nearest = (0..AXES).min_by_key(|&axis| nearness(&axes[axis], 0)).unwrap_or(0);
    axes[..=nearest].rotate_right(1);
    axes
}

/// Regroups 16-bit elements into words, if sizes and alignment allow: pairs along the first axis, or for a transposing
/// copy squares of 2x2. It returns each side's step between the two words of a square.
fn regroup_as_words(axes: &mut [Axis; AXES], addresses: [u64; 2], transposes: bool) -> Option<[usize; 2]> {
    let halved = 1 + usize::from(transposes);
    let has_words = |side: usize| {
        let adjacent = if transposes { side } else { 0 };
        let is_even = |(axis, Axis { size, strides }): (usize, &Axis)| {
            axis == adjacent || *size == 1 || strides[side].is_multiple_of(2)
        };
        addresses[side].is_multiple_of(4) && axes[adjacent].strides[side] == 1 && axes.iter().enumerate().all(is_even)
    };
    if !(has_words(0) && has_words(1) && axes[..halved].iter().all(|axis| axis.size.is_multiple_of(2))) {
        return None;
    }
    let square_steps = if transposes { [axes[1].strides[0] / 2, axes[0].strides[1] / 2] } else { [0; 2] };
    axes[..halved].iter_mut().for_each(|axis| axis.size /= 2);
    axes[halved..].iter_mut().for_each(|axis| axis.strides = axis.strides.map(|stride| stride / 2));
    Some(square_steps)
}

impl Params {
    fn new<const RANK: usize>(mut sides: [Side<RANK>; 2], mut axes: [Axis; AXES]) -> Self {
        let transposes = axes[1].size > 1 && axes[1].strides[1] < axes[0].strides[1];
        let is_narrow = sides[0].dtype == sides[1].dtype && sides[0].dtype.size_bytes() == 2;
        let square_steps =
            is_narrow.then(|| regroup_as_words(&mut axes, sides.map(|side| side.address), transposes)).flatten();
        if square_steps.is_some() {
            sides = sides.map(|side| Side { dtype: DType::F32, ..side });
        }
        // A transposing tile is square, unless one axis is too short for that. Otherwise rows are as long as can be.
        let [first_whole, second_whole] = [0, 1].map(|axis| axes[axis].size.next_power_of_two().ilog2());
        let first = first_whole.min(TILE_SHIFT - if transposes { second_whole.min(TILE_SHIFT / 2) } else { 0 });
        let tile_shifts = [first, second_whole.min(TILE_SHIFT - first)];
        let pitch = (1 << first) + if transposes { (32 >> tile_shifts[1]).max(1) } else { 0 };
        let side = |side: usize| {
            let lanes_axis = usize::from(transposes && side == 1);
            let pass = |pass: usize| {
                let (along, across) =
                    (pass * THREADS % (1 << tile_shifts[lanes_axis]), (pass * THREADS) >> tile_shifts[lanes_axis]);
                let cell = if lanes_axis == 0 { [along, across] } else { [across, along] };
                let offset =
                    (0..2).map(|axis| cell[axis].wrapping_mul(axes[axis].strides[side])).fold(0, usize::wrapping_add);
                Pass {
                    offset: offset as u64,
                    cell: Int2 { x: cell[0] as u32, y: cell[1] as u32 },
                    shared_offset: (cell[1] * pitch + cell[0]) as u32,
                }
            };
            let (Side { address, dtype, .. }, strides) = (sides[side], axes.map(|axis| axis.strides[side] as u64));
            let square_step = square_steps.map_or(0, |steps| steps[side] as u64);
            SideParams {
                base: address,
                strides,
                square_step,
                passes: std::array::from_fn(pass),
                dtype,
                lanes_axis: lanes_axis as u32,
            }
        };
        let blocks =
            std::array::from_fn(|axis| axes[axis].size.div_ceil(1 << tile_shifts.get(axis).unwrap_or(&0)) as u32);
        Self {
            source: side(0),
            target: side(1),
            sizes: [0, 1].map(|axis| axes[axis].size as u32),
            tile_shifts,
            blocks,
            pitch: pitch as u32,
        }
    }
}

/// The loaded kernels.
#[derive(Debug)]
pub struct Rearrange {
    general: Kernel<Params>,
    transpose: Kernel<TransposeParams>,
}

impl Rearrange {
    /// Loads the kernels.
    pub fn load(gpu: &Gpu) -> Result<Self> {
        let general = Kernel::load(gpu, &GENERAL, "rearrange", 0)?;
        Ok(Self { general, transpose: Kernel::load(gpu, &TRANSPOSE, "transpose", 0)? })
    }

    /// Queues a copy of a tensor of up to six axes.
    ///
    /// # Safety
    /// Each size is below 2^31. Both sides are valid memory of this stream at these sizes, and of floating-point
    /// types, not both f64. The target may be written, and overlaps neither itself nor the source.
    pub unsafe fn launch<const RANK: usize>(
        &self,
        source: Side<RANK>,
        target: Side<RANK>,
        sizes: [usize; RANK],
    ) -> Result<()> {
        if sizes.contains(&0) {
            return Ok(());
        }
        let (axes, addresses) = (arrange(sizes, [source.strides, target.strides]), [source.address, target.address]);
        let transposition = Transposition { axes, addresses, element_bytes: source.dtype.size_bytes() };
        if let Some((launch, params)) = transposition.launch().filter(|_| source.dtype == target.dtype) {
            // SAFETY: the caller's promise; the kernel waits first, and the launch suits the strides and addresses.
            return unsafe { self.transpose.launch(&launch, &params) };
        }
        let params = Params::new([source, target], axes);
        let blocks: u64 = params.blocks.into_iter().map(u64::from).product();
        if blocks > MAX_GRID_X.into() {
            return Err(too_large("the number of tiles to copy", blocks, MAX_GRID_X));
        }
        let shared_bytes = (params.pitch << params.tile_shifts[1]) * if params.target.square_step == 0 { 4 } else { 8 };
        // SAFETY: the caller's promise; the kernel waits first, and the tile takes at most 32 KiB.
        unsafe {
            self.general.launch(&Launch { shared_bytes, ..Launch::linear(blocks as u32, THREADS as u32) }, &params)
        }
    }
}
