//! Seeded values, and the settings that every test goes through.

use fastrand::Rng;
use purlin_harness::Values;
use purlin_lssc::{DType, Quality, Rounding, bf16, f16};

pub const DTYPES: [DType; 3] = [DType::F16, DType::BF16, DType::F32];
pub const QUALITIES: [Quality; 2] = [Quality::Ccv, Quality::Refit];
pub const ROUNDINGS: [Rounding; 2] = [Rounding::TowardZero, Rounding::Nearest];

pub fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// f16 or bf16 values with these bits.
pub fn from_bits(dtype: DType, bits: &[u16]) -> Values {
    match dtype {
        DType::BF16 => Values::from_slice::<bf16>(bytemuck::cast_slice(bits)),
        _ => Values::from_slice::<f16>(bytemuck::cast_slice(bits)),
    }
}

/// Runs of values, each of a kind that strains another rule of the format.
pub fn awkward_values(dtype: DType, len: usize, seed: u64) -> Values {
    let (mut rng, is_bf16) = (Rng::with_seed(seed), dtype == DType::BF16);
    let (infinity, exponents) = if is_bf16 { (0x7f80, -133..128) } else { (0x7c00, -24..16) };
    let rare = [infinity, infinity + 1, infinity - 1, 0x7fc0, 0x0400, 0x0080, 1];
    let narrow = |value| if is_bf16 { bf16::from_f64(value).to_bits() } else { f16::from_f64(value).to_bits() };
    let mut bits = Vec::with_capacity(len);
    while bits.len() < len {
        let (kind, centre, scale) = (rng.u8(..10), rng.u16(..), 2f64.powi(rng.i32(exponents.clone())));
        let (steps, sign) = (1 << rng.u8(1..8), |rng: &mut Rng| rng.u16(..) & 0x8000);
        for _ in 0..rng.usize(1..=len.min(300)).min(len - bits.len()) {
            bits.push(match kind {
                0 => rng.u16(..),
                1 => centre.wrapping_add(rng.u16(..steps)),
                2 => rng.u16(..steps) | sign(&mut rng),
                3 => [0, 0x8000, centre][rng.usize(..3)],
                4 if rng.u8(..24) == 0 => rare[rng.usize(..rare.len())] | sign(&mut rng),
                4 => centre,
                5 => (infinity - 1 - rng.u16(..4 * steps)) | (sign(&mut rng) & centre),
                6 => narrow(scale * normal(&mut rng).max(0.0)),
                7 => narrow(scale / 4.0 * f64::from(rng.i8(-2..5))),
                _ => narrow(scale * normal(&mut rng)),
            });
        }
    }
    if dtype != DType::F32 {
        return from_bits(dtype, &bits);
    }
    // On an f16, just beside it, or around the midpoint to the next.
    let nudge = |bits| f16::from_bits(bits).to_f32().to_bits() + [0, 0, 1, 0xfff, 0x1000, 0x1001][rng.usize(..6)];
    Values::from_slice(&bits.into_iter().map(nudge).map(f32::from_bits).collect::<Vec<_>>())
}
