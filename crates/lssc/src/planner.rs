//! Chooses a GPU variant and its launches, without a GPU.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{Launch, Variant, choose_variant};
use purlin_core::{GpuInfo, PlanOptions, Result};

use crate::problem::{Direction, Lssc, SIDE};
use crate::variants::{Codec, VARIANTS};

// The kernels' own constants.
const GENERAL_THREADS: u32 = 256;
const ENCODE_THREADS: u32 = 256;
const DECODE_THREADS: u32 = 128;
const WHOLE_BLOCKS_PER_TILE: u32 = 2 * DECODE_THREADS;
const CHANNELS_LAST_THREADS: u32 = 256;
const WARP_THREADS: u32 = 32;

/// Below this many blocks, rows and columns can be numbered in 32 bits.
const CONTIGUOUS_BLOCKS_LIMIT: usize = 1 << 30;
/// The general kernels loop, so their grid need only be long enough to make the last wave a small part.
const GENERAL_WAVES: u32 = 64;

/// Divides numbers below 2^31 by a multiplication: `n / value` is `n * multiplier >> (31 + shift)`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    fn new(value: u32) -> Self {
        let shift = value.next_power_of_two().ilog2();
        Self { value, multiplier: (1u64 << (31 + shift)).div_ceil(value.into()) as u32, shift }
    }
}

/// Mirrors `planes.cuh`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Planes {
    height: u32,
    pub(crate) width: u32,
    blocks: u32,
    strips_per_plane: Divisor,
    blocks_per_strip: Divisor,
}

/// The kernels for planes of one or two rows or columns, which skip the other cells. Mirrors `block.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThinForm {
    pub(crate) name: &'static str,
    largest_plane: [usize; 2],
    /// How many times more blocks a thread takes.
    shrinkage: u32,
}

/// The first that takes a plane is the fastest for it.
const THIN_FORMS: [ThinForm; 6] = [
    ThinForm { name: "point", largest_plane: [1, 1], shrinkage: 4 },
    ThinForm { name: "small", largest_plane: [2, 2], shrinkage: 4 },
    ThinForm { name: "row", largest_plane: [1, usize::MAX], shrinkage: 4 },
    ThinForm { name: "post", largest_plane: [usize::MAX, 1], shrinkage: 4 },
    ThinForm { name: "low", largest_plane: [2, usize::MAX], shrinkage: 2 },
    ThinForm { name: "slim", largest_plane: [usize::MAX, 2], shrinkage: 2 },
];

/// How the decoder shares out the strips. Mirrors the end of `decode.cu`'s parameters.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Tiling {
    tiles_per_strip: Divisor,
    tile_blocks: u32,
}

impl Tiling {
    /// As many whole strips as fit a tile, or else equal parts of one.
    fn new(strip_blocks: u32, max_tile_blocks: u32) -> Self {
        let tiles_per_strip = strip_blocks.div_ceil(max_tile_blocks);
        let tile_blocks = match tiles_per_strip {
            1 => max_tile_blocks / strip_blocks * strip_blocks,
            _ => strip_blocks.div_ceil(tiles_per_strip).next_multiple_of(4),
        };
        Self { tiles_per_strip: Divisor::new(tiles_per_strip), tile_blocks }
    }

    fn tiles(&self, planes: &Planes) -> u32 {
        match self.tiles_per_strip.value {
            1 => planes.blocks.div_ceil(self.tile_blocks),
            per_strip => planes.blocks / planes.blocks_per_strip.value * per_strip,
        }
    }
}

/// The launch of a kernel for contiguous values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Contiguous {
    pub(crate) launch: Launch,
    pub(crate) planes: Planes,
    pub(crate) tiling: Tiling,
    pub(crate) thin: Option<ThinForm>,
}

impl Contiguous {
    fn new([_, _, height, width]: [usize; 4], blocks: u32, direction: Direction, thin: Option<ThinForm>) -> Self {
        let [strips_per_plane, blocks_per_strip] = [height, width].map(|size| Divisor::new(size.div_ceil(SIDE) as u32));
        let shrinkage = thin.map_or(1, |form| form.shrinkage);
        let (height, width) = (height as u32, width as u32);
        let planes = Planes { height, width, blocks, strips_per_plane, blocks_per_strip };
        let tiling = Tiling::new(blocks_per_strip.value, shrinkage * WHOLE_BLOCKS_PER_TILE);
        let launch = match direction {
            Direction::Encode => Launch::linear(blocks.div_ceil(shrinkage * ENCODE_THREADS), ENCODE_THREADS),
            Direction::Decode => Launch::linear(tiling.tiles(&planes), DECODE_THREADS),
        };
        Self { launch, planes, tiling, thin }
    }
}

/// How the channels-last kernels share out an image. Mirrors `channels_last.cu`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Tiles {
    channels: u32,
    height: u32,
    width: u32,
    plane_blocks: u32,
    blocks_per_strip: Divisor,
    across_channels: Divisor,
    across_plane: Divisor,
    channel_bits: u32,
}

/// The launch of a kernel for values whose channels lie side by side.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ChannelsLast {
    pub(crate) launch: Launch,
    pub(crate) tiles: Tiles,
}

impl ChannelsLast {
    fn new(channels: u32, planes: &Planes) -> Self {
        let Planes { height, width, blocks, strips_per_plane, blocks_per_strip } = *planes;
        let plane_blocks = strips_per_plane.value * blocks_per_strip.value;
        // A warp's width of channels, unless there are fewer, or the plane is too small to fill the tile.
        let tile_channels = channels
            .next_power_of_two()
            .min(WARP_THREADS)
            .max(CHANNELS_LAST_THREADS / plane_blocks.next_power_of_two());
        let across_channels = Divisor::new(channels.div_ceil(tile_channels));
        let across_plane = Divisor::new(plane_blocks.div_ceil(CHANNELS_LAST_THREADS / tile_channels));
        let grid = blocks / (channels * plane_blocks) * across_channels.value * across_plane.value;
        let channel_bits = tile_channels.ilog2();
        let tiles = Tiles {
            channels,
            height,
            width,
            plane_blocks,
            blocks_per_strip,
            across_channels,
            across_plane,
            channel_bits,
        };
        Self { launch: Launch::linear(grid, CHANNELS_LAST_THREADS), tiles }
    }
}

/// The launches of the contiguous variant's own kernels, of which a run's operands select one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Launches {
    pub(crate) plain: Contiguous,
    /// With signs, or at full range.
    pub(crate) extended: Contiguous,
    pub(crate) channels_last: ChannelsLast,
}

impl Launches {
    fn new(codec: &Lssc, direction: Direction) -> Result<Self, String> {
        if codec.blocks() >= CONTIGUOUS_BLOCKS_LIMIT {
            return Err(format!("it has {} blocks, but must have under {CONTIGUOUS_BLOCKS_LIMIT}", codec.blocks()));
        }
        // An empty tensor launches nothing, but may have a plane that is empty or vast.
        let shape @ [_, channels, height, width] = if codec.blocks() == 0 { [1; 4] } else { codec.nchw() };
        let thin =
            THIN_FORMS.into_iter().find(|form| height <= form.largest_plane[0] && width <= form.largest_plane[1]);
        let [plain, extended] = [thin, None].map(|thin| Contiguous::new(shape, codec.blocks() as u32, direction, thin));
        Ok(Self { plain, extended, channels_last: ChannelsLast::new(channels as u32, &plain.planes) })
    }
}

/// What a plan launches.
#[derive(Debug, Clone)]
pub struct Schedule {
    variant: Codec,
    pub(crate) direction: Direction,
    pub(crate) tuned: Option<Launches>,
    pub(crate) general: Launch,
}

impl Schedule {
    pub(crate) fn variant(&self) -> &str {
        self.variant.name()
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = self.tuned.map(|own| own.plain);
        write!(f, "{}: {}", self.variant(), plain.map_or(self.general, |own| own.launch))?;
        if let Some(form) = plain.and_then(|own| own.thin) {
            write!(f, ", {} planes", form.name)?;
        }
        match (plain, self.direction) {
            (Some(own), Direction::Decode) => write!(f, ", tiles of {} blocks", own.tiling.tile_blocks),
            _ => Ok(()),
        }
    }
}

/// The forced variant's schedule, or else the fastest's.
pub fn schedule(codec: &Lssc, direction: Direction, gpu: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    let wave = gpu.sms * gpu.threads_per_sm / GENERAL_THREADS;
    let grid = codec.blocks().div_ceil(GENERAL_THREADS as usize).min((GENERAL_WAVES * wave) as usize);
    let general = Launch::linear(grid as u32, GENERAL_THREADS);
    choose_variant(&VARIANTS, options, |&variant| {
        // The contiguous kernels do less work on every shape, so the cost is only a rank.
        let (cost, tuned) = match variant {
            Codec::Contiguous => (0.0, Some(Launches::new(codec, direction)?)),
            Codec::General => (1.0, None),
        };
        Ok((cost, Schedule { variant, direction, tuned, general }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisors_are_exact_below_two_to_the_31() {
        let largest = i32::MAX as u32;
        for value in (1..2000).chain((11..30).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1])) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value);
            for n in [0, value - 1, value, largest / value * value - 1, largest / value * value, largest] {
                let quotient = (u64::from(n) * u64::from(multiplier)) >> (31 + shift);
                assert_eq!(quotient, u64::from(n / value), "{n} / {value}");
            }
        }
    }

    #[test]
    fn the_tiles_of_a_wide_strip_cover_it_and_none_is_empty() {
        for strip_blocks in (WHOLE_BLOCKS_PER_TILE + 1..200_000).chain([(1 << 30) - 1]) {
            let Tiling { tiles_per_strip, tile_blocks } = Tiling::new(strip_blocks, WHOLE_BLOCKS_PER_TILE);
            assert!(tile_blocks <= WHOLE_BLOCKS_PER_TILE && tile_blocks.is_multiple_of(2));
            assert_eq!(strip_blocks.div_ceil(tile_blocks), tiles_per_strip.value, "{strip_blocks}");
        }
    }
}
