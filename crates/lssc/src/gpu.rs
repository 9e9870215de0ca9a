//! Loads and launches the kernels that a schedule names.

use purlin_core::internal::{Fatbin, Input, Kernel, Output, fatbin};
use purlin_core::{Gpu, Result, f16};

use crate::planner::{Contiguous, Planes, Schedule, Tiling};
use crate::problem::{Direction, Rounding, SIDE};
use crate::reference::Block;

static GENERAL: Fatbin = fatbin!("general");
static ENCODE: Fatbin = fatbin!("encode");
static DECODE: Fatbin = fatbin!("decode");

#[derive(Debug)]
#[repr(C)]
struct GeneralParams {
    values: u64,
    packed: u64,
    non_finite_blocks: u64,
    blocks: u64,
    shape: [u64; 4],
    strides: [u64; 4],
    rounding: Rounding,
}
const _: () = assert!(size_of::<GeneralParams>() == 104);

impl GeneralParams {
    fn new(values: u64, packed: u64, shape: [usize; 4], strides: [usize; 4]) -> Self {
        let [images, channels, height, width] = shape;
        Self {
            values,
            packed,
            non_finite_blocks: 0,
            blocks: (images * channels * height.div_ceil(SIDE) * width.div_ceil(SIDE)) as u64,
            shape: shape.map(|size| size as u64),
            strides: strides.map(|stride| stride as u64),
            rounding: Rounding::default(),
        }
    }
}

#[derive(Debug)]
#[repr(C)]
struct EncodeParams {
    values: u64,
    packed: u64,
    non_finite_blocks: u64,
    planes: Planes,
}
const _: () = assert!(size_of::<EncodeParams>() == 64);

#[derive(Debug)]
#[repr(C)]
struct DecodeParams {
    packed: u64,
    values: u64,
    planes: Planes,
    rounding: Rounding,
    tiling: Tiling,
}
const _: () = assert!(size_of::<DecodeParams>() == 72);

/// A contiguous kernel's entry points that move 1, 2 and 4 cells at once.
#[derive(Debug)]
struct ByVector<Params> {
    schedule: Contiguous,
    kernels: [Kernel<Params>; 3],
}

impl<Params> ByVector<Params> {
    fn load(gpu: &Gpu, fatbin: &'static Fatbin, stem: &str, schedule: Contiguous) -> Result<Self> {
        let load = |cells: u32| Kernel::load(gpu, fatbin, &format!("{stem}_by_{cells}"), 0);
        Ok(Self { schedule, kernels: [load(1)?, load(2)?, load(4)?] })
    }

    /// The widest one to which every row is aligned, or none if the packed blocks are not aligned.
    fn widest(&self, values: u64, packed: u64) -> Option<&Kernel<Params>> {
        let row_starts = (values / size_of::<f16>() as u64) | u64::from(self.schedule.planes.width);
        let kernel = &self.kernels[row_starts.trailing_zeros().min(2) as usize];
        packed.is_multiple_of(size_of::<Block>() as u64).then_some(kernel)
    }
}

#[derive(Debug)]
enum Tuned {
    None,
    Encoder(ByVector<EncodeParams>),
    Decoder(ByVector<DecodeParams>),
}

/// The kernels of one direction. Its methods take operands that were bound to the codec's shapes on this GPU.
#[derive(Debug)]
pub(crate) struct Kernels {
    schedule: Schedule,
    general: Kernel<GeneralParams>,
    tuned: Tuned,
}

impl Kernels {
    pub(crate) fn load(gpu: &Gpu, schedule: Schedule) -> Result<Self> {
        let entry = if schedule.direction == Direction::Encode { "encode" } else { "decode" };
        let tuned = match (schedule.contiguous, schedule.direction) {
            (None, _) => Tuned::None,
            (Some(own), Direction::Encode) => Tuned::Encoder(ByVector::load(gpu, &ENCODE, entry, own)?),
            (Some(own), Direction::Decode) => Tuned::Decoder(ByVector::load(gpu, &DECODE, entry, own)?),
        };
        Ok(Self { schedule, general: Kernel::load(gpu, &GENERAL, entry, 0)?, tuned })
    }

    pub(crate) fn variant(&self) -> &str {
        self.schedule.variant()
    }

    pub(crate) fn encode(
        &self,
        x: &Input<'_, 4>,
        packed: &mut Output<'_, 4>,
        counter: Option<&mut Output<'_, 1>>,
    ) -> Result<()> {
        let (values, packed) = (x.address(), packed.address());
        let non_finite_blocks = counter.map_or(0, |counter| counter.address());
        if let Tuned::Encoder(encoder) = &self.tuned
            && let Some(kernel) = encoder.widest(values, packed).filter(|_| x.is_contiguous())
        {
            let Contiguous { launch, planes, .. } = encoder.schedule;
            // SAFETY: the operands have the planned shape, no gaps and the alignment that this entry point needs. The
            // kernel waits, then reads only cells inside the planes, and writes only their blocks and the counter.
            return unsafe { kernel.launch(&launch, &EncodeParams { values, packed, non_finite_blocks, planes }) };
        }
        let params = GeneralParams { non_finite_blocks, ..GeneralParams::new(values, packed, x.shape(), x.strides()) };
        // SAFETY: the kernel waits, then follows the bound shape and strides, 16 bits at a time.
        unsafe { self.general.launch(&self.schedule.general, &params) }
    }

    pub(crate) fn decode(&self, rounding: Rounding, packed: &Input<'_, 4>, y: &mut Output<'_, 4>) -> Result<()> {
        let (values, packed) = (y.address(), packed.address());
        if let Tuned::Decoder(decoder) = &self.tuned
            && let Some(kernel) = decoder.widest(values, packed).filter(|_| y.is_contiguous())
        {
            let Contiguous { launch, planes, tiling } = decoder.schedule;
            // SAFETY: the operands have the planned shape, no gaps and the alignment that this entry point needs. The
            // tiles fit its shared memory and cover each block once. It waits first, and no address depends on data.
            return unsafe { kernel.launch(&launch, &DecodeParams { packed, values, planes, rounding, tiling }) };
        }
        let params = GeneralParams { rounding, ..GeneralParams::new(values, packed, y.shape(), y.strides()) };
        // SAFETY: the kernel waits, then follows the bound shape and strides, under which no element occurs twice.
        unsafe { self.general.launch(&self.schedule.general, &params) }
    }
}
