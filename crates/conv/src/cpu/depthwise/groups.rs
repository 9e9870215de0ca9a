//! Several small groups side by side in one vector. A permutation gives each filter's lane one channel of its group, so
//! the layer runs as a depthwise one with that many times the taps.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use purlin_core::Cpu;
#[cfg(target_arch = "x86_64")]
use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::simd_level;
use purlin_core::internal::vector::MAX_LANES;
use purlin_gemm_cpu::kernel::{MAX_DEPTH, lanes};

use crate::geometry::Layout;
use crate::layer::Layer;

/// With more channels in a group, a matrix product for each group is faster.
const MOST_CHANNELS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(in crate::cpu) struct Grouping {
    /// In one vector.
    pub(super) groups: usize,
    /// The channels and the filters of a group.
    sizes: [usize; 2],
    /// For each filter's lane, that of its group's first channel.
    firsts: [u32; MAX_LANES],
}

impl Grouping {
    /// `None` for NCHW, for plain depthwise layers, and if too many lanes would be empty.
    pub(in crate::cpu) fn of(cpu: &Cpu, layer: &Layer) -> Option<Self> {
        let (lanes, sizes @ [channels, filters]) =
            (lanes(simd_level(cpu)), [layer.group_channels(), layer.group_filters()]);
        let is_grouped = layer.layout == Layout::Nhwc && layer.groups > 1 && sizes != [1, 1];
        if !is_grouped || sizes.contains(&0) || layer.taps() > MAX_DEPTH || channels > MOST_CHANNELS {
            return None;
        }
        let groups = (lanes / channels.max(filters)).min(layer.groups);
        let first = |lane: usize| if lane < groups * filters { (lane / filters * channels) as u32 } else { 0 };
        (4 * groups * filters >= lanes).then(|| Self { groups, sizes, firsts: std::array::from_fn(first) })
    }

    /// The channels and the filters from one vector to the next.
    pub(super) fn steps(&self) -> [usize; 2] {
        self.sizes.map(|size| self.groups * size)
    }

    #[inline(always)]
    pub(super) fn picks<S: Simd>(&self, simd: S, channel: usize) -> Picks<S> {
        let lanes = S::u32s::from_slice(simd, &self.firsts[..S::u32s::LEN]) + channel as u32;
        Picks { simd, indices: if Picks::counts_lanes(simd) { lanes } else { lanes * 0x0404_0404 + 0x0302_0100 } }
    }
}

/// The permutation for one channel of each group.
#[derive(Clone, Copy)]
pub(super) struct Picks<S: Simd> {
    simd: S,
    /// Of lanes or of bytes.
    indices: S::u32s,
}

impl<S: Simd> Picks<S> {
    /// The portable permutation is of bytes, which takes AVX2 four instructions.
    #[inline(always)]
    fn counts_lanes(_simd: S) -> bool {
        #[cfg(target_arch = "x86_64")]
        return matches!(_simd.level(), Level::Avx2(_) | Level::Avx512(_));
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    #[inline(always)]
    pub(super) fn apply(self, mut cells: S::f32s) -> S::f32s {
        if !Self::counts_lanes(self.simd) {
            return cells.swizzle_dyn(self.indices.to_bytes());
        }
        #[cfg(target_arch = "x86_64")]
        {
            let (lanes, at) = (self.indices.as_slice().as_ptr(), cells.as_mut_slice().as_mut_ptr());
            // SAFETY: each of the two levels has its instructions, and both vectors have its number of lanes.
            unsafe {
                if let Level::Avx512(_) = self.simd.level() {
                    _mm512_storeu_ps(at, _mm512_permutexvar_ps(_mm512_loadu_si512(lanes.cast()), _mm512_loadu_ps(at)));
                } else {
                    _mm256_storeu_ps(
                        at,
                        _mm256_permutevar8x32_ps(_mm256_loadu_ps(at), _mm256_loadu_si256(lanes.cast())),
                    );
                }
            }
        }
        cells
    }
}
