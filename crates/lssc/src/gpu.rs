//! Loads and launches the kernels that a schedule names.

use purlin_core::internal::{Fatbin, Input, Kernel, Output, fatbin};
use purlin_core::{DType, Gpu, Result};

use crate::planner::{ChannelsLast, Contiguous, Planes, Schedule, Tiles, Tiling};
use crate::problem::{Direction, Lssc, Quality, Rounding};
use crate::reference::Block;

static GENERAL: Fatbin = fatbin!("general");
static ENCODE: Fatbin = fatbin!("encode");
static REFIT: Fatbin = fatbin!("refit");
static DECODE: Fatbin = fatbin!("decode");
static CHANNELS_LAST: Fatbin = fatbin!("channels_last");

/// The channels-last kernels reach three rows or columns on in 32 bits.
const CHANNELS_LAST_STRIDE_LIMIT: usize = 1 << 30;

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

#[derive(Debug)]
#[repr(C)]
struct ChannelsLastParams {
    values: u64,
    packed: u64,
    non_finite_blocks: u64,
    image_step: u64,
    pitch: u32,
    step: u32,
    tiles: Tiles,
    rounding: Rounding,
}
const _: () = assert!(size_of::<ChannelsLastParams>() == 104);

/// Mirrors `extras.cuh`.
#[derive(Debug)]
#[repr(C)]
struct Extended<Params> {
    plain: Params,
    signs: u64,
    is_full_range: u32,
}

/// The operands of a run, which were bound to the codec's shapes and type on the kernels' GPU. Absent ones are 0.
struct Run<'a> {
    codec: &'a Lssc,
    values: u64,
    strides: [usize; 4],
    is_contiguous: bool,
    packed: u64,
    signs: u64,
    non_finite_blocks: u64,
}

impl Run<'_> {
    fn is_plain(&self) -> bool {
        self.signs == 0 && !self.codec.is_full_range
    }

    fn extend<Params>(&self, plain: Params) -> Extended<Params> {
        Extended { plain, signs: self.signs, is_full_range: self.codec.is_full_range.into() }
    }
}

/// What an entry point's name starts and ends with.
struct Name {
    stem: &'static str,
    plain_type: DType,
    extended_type: String,
}

/// A contiguous kernel's entry points that move 1, 2 and 4 cells at once. A thin form has one for all three.
#[derive(Debug)]
struct ByVector<Params> {
    schedule: Contiguous,
    kernels: [Kernel<Params>; 3],
}

impl<Params> ByVector<Params> {
    fn load(gpu: &Gpu, fatbin: &'static Fatbin, prefix: &str, schedule: Contiguous) -> Result<Self> {
        let load = |whole: &'static str| {
            let form = schedule.thin.map_or(whole, |thin| thin.name);
            Kernel::load(gpu, fatbin, &format!("{prefix}_{form}"), 0)
        };
        Ok(Self { schedule, kernels: [load("by_1")?, load("by_2")?, load("by_4")?] })
    }

    /// Launches the widest one to which every row is aligned.
    ///
    /// # Safety
    /// `params` are those of `run` and the schedule. The values are contiguous, and the packed blocks aligned.
    unsafe fn launch(&self, run: &Run<'_>, params: &Params) -> Result<()> {
        let row_starts = (run.values / run.codec.dtype.size_bytes() as u64) | u64::from(self.schedule.planes.width);
        // SAFETY: the operands have the planned shape, no gaps and the alignment that this entry point needs. The kernel
        // waits, then touches only cells inside the planes, their blocks and signs, and the counter. The decoder's tiles
        // fit its shared memory and cover each block once, and no address depends on data.
        unsafe { self.kernels[row_starts.trailing_zeros().min(2) as usize].launch(&self.schedule.launch, params) }
    }
}

/// The contiguous kernels of one direction.
#[derive(Debug)]
struct Forms<Params> {
    plain: ByVector<Params>,
    extended: ByVector<Extended<Params>>,
}

impl<Params> Forms<Params> {
    fn load(gpu: &Gpu, fatbin: &'static Fatbin, name: &Name, [plain, extended]: [Contiguous; 2]) -> Result<Self> {
        let Name { stem, plain_type, extended_type } = name;
        Ok(Self {
            plain: ByVector::load(gpu, fatbin, &format!("{stem}_{plain_type}"), plain)?,
            extended: ByVector::load(gpu, fatbin, &format!("{stem}_extended_{extended_type}"), extended)?,
        })
    }

    /// # Safety
    /// As for [`ByVector::launch`], with what `params` gives for a schedule.
    unsafe fn launch(&self, run: &Run<'_>, params: impl Fn(Contiguous) -> Params) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if run.is_plain() {
                self.plain.launch(run, &params(self.plain.schedule))
            } else {
                self.extended.launch(run, &run.extend(params(self.extended.schedule)))
            }
        }
    }
}

#[derive(Debug)]
enum Coder {
    Encoder(Forms<EncodeParams>),
    Decoder(Forms<DecodeParams>),
}

/// The kernels of the contiguous variant.
#[derive(Debug)]
struct Tuned {
    contiguous: Coder,
    channels_last: (ChannelsLast, Kernel<Extended<ChannelsLastParams>>),
}

impl Tuned {
    /// Launches nothing if no kernel takes these operands.
    fn launch(&self, run: &Run<'_>) -> Option<Result<()>> {
        let (&Run { values, packed, non_finite_blocks, .. }, rounding) = (run, run.codec.rounding);
        if !packed.is_multiple_of(size_of::<Block>() as u64) {
            return None;
        }
        if run.is_contiguous {
            // SAFETY: both conditions were just checked.
            return Some(unsafe {
                match &self.contiguous {
                    Coder::Encoder(forms) => {
                        forms.launch(run, |own| EncodeParams { values, packed, non_finite_blocks, planes: own.planes })
                    }
                    Coder::Decoder(forms) => forms.launch(run, |Contiguous { planes, tiling, .. }| DecodeParams {
                        packed,
                        values,
                        planes,
                        rounding,
                        tiling,
                    }),
                }
            });
        }
        let [image_step, 1, pitch @ ..CHANNELS_LAST_STRIDE_LIMIT, step @ ..CHANNELS_LAST_STRIDE_LIMIT] = run.strides
        else {
            return None;
        };
        let (ChannelsLast { launch, tiles }, kernel) = &self.channels_last;
        let (image_step, pitch, step, tiles) = (image_step as u64, pitch as u32, step as u32, *tiles);
        let params = ChannelsLastParams { values, packed, non_finite_blocks, image_step, pitch, step, tiles, rounding };
        // SAFETY: the kernel waits, then follows the bound strides, under which no output element occurs twice. Its
        // tiles cover each block once, and the blocks are aligned.
        Some(unsafe { kernel.launch(launch, &run.extend(params)) })
    }
}

/// The kernels of one direction. Its methods take operands that were bound to the codec's shapes and type on this GPU.
#[derive(Debug)]
pub(crate) struct Kernels {
    schedule: Schedule,
    general: Kernel<GeneralParams>,
    general_extended: Kernel<Extended<GeneralParams>>,
    tuned: Option<Tuned>,
}

impl Kernels {
    pub(crate) fn load(gpu: &Gpu, codec: &Lssc, schedule: Schedule) -> Result<Self> {
        let (fatbin, stem, direction) = match (schedule.direction, codec.quality) {
            (Direction::Decode, _) => (&DECODE, "decode", "decode"),
            (Direction::Encode, Quality::Ccv) => (&ENCODE, "encode", "encode"),
            (Direction::Encode, Quality::Refit) => (&REFIT, "refit", "encode"),
        };
        let is_full_f32 = codec.dtype == DType::F32 && codec.is_full_range;
        let extended_type = if is_full_f32 { "full".into() } else { codec.dtype.to_string() };
        let name = Name { stem, plain_type: codec.dtype, extended_type };
        let tuned = schedule.tuned.map(|own| {
            let forms = [own.plain, own.extended];
            let contiguous = match schedule.direction {
                Direction::Encode => Coder::Encoder(Forms::load(gpu, fatbin, &name, forms)?),
                Direction::Decode => Coder::Decoder(Forms::load(gpu, fatbin, &name, forms)?),
            };
            let kernel = Kernel::load(gpu, &CHANNELS_LAST, &format!("channels_last_{stem}_{}", name.extended_type), 0)?;
            Ok(Tuned { contiguous, channels_last: (own.channels_last, kernel) })
        });
        let extended = format!("general_extended_{direction}_{}", name.extended_type);
        Ok(Self {
            schedule,
            general: Kernel::load(gpu, &GENERAL, &format!("general_{direction}_{}", codec.dtype), 0)?,
            general_extended: Kernel::load(gpu, &GENERAL, &extended, 0)?,
            tuned: tuned.transpose()?,
        })
    }

    pub(crate) fn variant(&self) -> &str {
        self.schedule.variant()
    }

    pub(crate) fn encode(
        &self,
        codec: &Lssc,
        x: &Input<'_, 4>,
        packed: &mut Output<'_, 4>,
        signs: Option<&mut Output<'_, 4>>,
        counter: Option<&mut Output<'_, 1>>,
    ) -> Result<()> {
        self.launch(&Run {
            codec,
            values: x.address(),
            strides: x.strides(),
            is_contiguous: x.is_contiguous(),
            packed: packed.address(),
            signs: signs.map_or(0, |signs| signs.address()),
            non_finite_blocks: counter.map_or(0, |counter| counter.address()),
        })
    }

    pub(crate) fn decode(
        &self,
        codec: &Lssc,
        packed: &Input<'_, 4>,
        signs: Option<&Input<'_, 4>>,
        y: &mut Output<'_, 4>,
    ) -> Result<()> {
        self.launch(&Run {
            codec,
            values: y.address(),
            strides: y.strides(),
            is_contiguous: y.is_contiguous(),
            packed: packed.address(),
            signs: signs.map_or(0, Input::address),
            non_finite_blocks: 0,
        })
    }

    fn launch(&self, run: &Run<'_>) -> Result<()> {
        if let Some(outcome) = self.tuned.as_ref().and_then(|tuned| tuned.launch(run)) {
            return outcome;
        }
        let params = GeneralParams {
            values: run.values,
            packed: run.packed,
            non_finite_blocks: run.non_finite_blocks,
            blocks: run.codec.blocks() as u64,
            shape: run.codec.nchw().map(|size| size as u64),
            strides: run.strides.map(|stride| stride as u64),
            rounding: run.codec.rounding,
            quality: run.codec.quality,
        };
        // SAFETY: the kernel waits, then follows the bound shape and strides, one value at a time. Under those of an
        // output no element occurs twice.
        unsafe {
            if run.is_plain() {
                self.general.launch(&self.schedule.general, &params)
            } else {
                self.general_extended.launch(&self.schedule.general, &run.extend(params))
            }
        }
    }
}
