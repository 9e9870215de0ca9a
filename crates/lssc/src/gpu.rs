//! Loads and launches the kernels that a schedule names.

use purlin_core::internal::{Fatbin, Input, Kernel, Output, fatbin};
use purlin_core::{Gpu, Result};

use crate::planner::{Contiguous, Planes, Schedule, Tiling};
use crate::problem::{Direction, Lssc, Quality, Rounding, SIDE};
use crate::reference::Block;

static GENERAL: Fatbin = fatbin!("general");
static ENCODE: Fatbin = fatbin!("encode");
static REFIT: Fatbin = fatbin!("refit");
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
    quality: Quality,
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
            quality: Quality::default(),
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

/// A contiguous kernel's entry points that move 1, 2 and 4 cells at once. A thin form has one for all three.
#[derive(Debug)]
struct ByVector<Params> {
    schedule: Contiguous,
    element_bytes: u64,
    kernels: [Kernel<Params>; 3],
}

impl<Params> ByVector<Params> {
    fn load(gpu: &Gpu, fatbin: &'static Fatbin, stem: &str, codec: &Lssc, schedule: Contiguous) -> Result<Self> {
        let load = |whole: &'static str| {
            let form = schedule.thin.map_or(whole, |thin| thin.name);
            Kernel::load(gpu, fatbin, &format!("{stem}_{}_{form}", codec.dtype), 0)
        };
        let kernels = [load("by_1")?, load("by_2")?, load("by_4")?];
        Ok(Self { schedule, element_bytes: codec.dtype.size_bytes() as u64, kernels })
    }

    /// The widest one to which every row is aligned, or none if the packed blocks are not aligned.
    fn widest(&self, values: u64, packed: u64) -> Option<&Kernel<Params>> {
        let row_starts = (values / self.element_bytes) | u64::from(self.schedule.planes.width);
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

/// The kernels of one direction. Its methods take operands that were bound to the codec's shapes and type on this GPU.
#[derive(Debug)]
pub(crate) struct Kernels {
    schedule: Schedule,
    general: Kernel<GeneralParams>,
    tuned: Tuned,
}

impl Kernels {
    pub(crate) fn load(gpu: &Gpu, codec: &Lssc, schedule: Schedule) -> Result<Self> {
        let tuned = match (schedule.contiguous, schedule.direction, codec.quality) {
            (None, ..) => Tuned::None,
            (Some(own), Direction::Decode, _) => Tuned::Decoder(ByVector::load(gpu, &DECODE, "decode", codec, own)?),
            (Some(own), _, Quality::Ccv) => Tuned::Encoder(ByVector::load(gpu, &ENCODE, "encode", codec, own)?),
            (Some(own), _, Quality::Refit) => Tuned::Encoder(ByVector::load(gpu, &REFIT, "refit", codec, own)?),
        };
        let direction = if schedule.direction == Direction::Encode { "encode" } else { "decode" };
        let general = Kernel::load(gpu, &GENERAL, &format!("general_{direction}_{}", codec.dtype), 0)?;
        Ok(Self { schedule, general, tuned })
    }

    pub(crate) fn variant(&self) -> &str {
        self.schedule.variant()
    }

    pub(crate) fn encode(
        &self,
        quality: Quality,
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
        let operands = GeneralParams::new(values, packed, x.shape(), x.strides());
        let params = GeneralParams { non_finite_blocks, quality, ..operands };
        // SAFETY: the kernel waits, then follows the bound shape and strides, one value at a time.
        unsafe { self.general.launch(&self.schedule.general, &params) }
    }

    pub(crate) fn decode(&self, rounding: Rounding, packed: &Input<'_, 4>, y: &mut Output<'_, 4>) -> Result<()> {
        let (values, packed) = (y.address(), packed.address());
        if let Tuned::Decoder(decoder) = &self.tuned
            && let Some(kernel) = decoder.widest(values, packed).filter(|_| y.is_contiguous())
        {
            let Contiguous { launch, planes, tiling, .. } = decoder.schedule;
            // SAFETY: the operands have the planned shape, no gaps and the alignment that this entry point needs. The
            // tiles fit its shared memory and cover each block once. It waits first, and no address depends on data.
            return unsafe { kernel.launch(&launch, &DecodeParams { packed, values, planes, rounding, tiling }) };
        }
        let params = GeneralParams { rounding, ..GeneralParams::new(values, packed, y.shape(), y.strides()) };
        // SAFETY: the kernel waits, then follows the bound shape and strides, under which no element occurs twice.
        unsafe { self.general.launch(&self.schedule.general, &params) }
    }
}
