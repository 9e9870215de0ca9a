//! The cost model: how long a schedule takes with a cold L2, in a chain of calls.

use purlin_core::GpuInfo;
use crate::Precision;

use super::schedule::Schedule;
use crate::engine::variants::{Arithmetic, Class};

pub(super) fn cost_us(schedule: &Schedule, card: &GpuInfo) -> f64 {
    let (problem, tiling, arithmetic) = (&schedule.problem, &schedule.tiling, schedule.arithmetic());
    let (sms, clock) = (f64::from(card.sms), 0.9 * f64::from(card.sm_clock_mhz));
    let dram = 0.9e-6 * card.peak_bytes_per_second();
    let (rows, columns) = (tiling.rows as f64, schedule.variant.tile[1] as f64);
    let depth = f64::from(schedule.shape.slice_k).min(problem.k as f64) / tiling.splits as f64;
    let blocks = f64::from(schedule.shape.items) * (tiling.pair * tiling.splits) as f64;
    let resident = f64::from(card.clusters[tiling.pair * tiling.splits - 1]);
    let waves = (f64::from(schedule.shape.items) / resident).ceil();
    let element = problem.dtype.size_bytes() as f64;
    let products = match arithmetic {
        Arithmetic::Split => 3.0,
        Arithmetic::Tf32 => 2.0,
        _ => 1.0,
    };
    let (padded_rows, rate, fixed) = match schedule.variant.class {
        Class::Fma => (rows, if rows > 64.0 { 95.0 } else { 60.0 }, 3.0),
        Class::Direct { .. } if problem.precision == Precision::Strict => (rows.min(problem.m as f64), 35.0, 2.5),
        Class::Direct { .. } => (rows, if arithmetic.is_half() { 1000.0 } else { 170.0 }, 2.5),
        Class::Small => (rows, 300.0, 2.0),
 Class::Mma => (rows, 900.0 / products, 4.0),
        Class::Wgmma => ((schedule.variant.tile[0] * tiling.warps / 8) as f64, 2048.0 / products, 3.5),
        
    };
    let real_rows = rows.min(problem.m as f64);
    let arithmetic_us = waves * padded_rows * columns * depth / rate / clock;
    let ingest_us = waves * (real_rows + columns) * depth * element / 55.0 / clock;
    let l2_us = blocks * (real_rows + columns / tiling.pair as f64) * depth * element / (32.0 * sms) / clock;
    let dram_us = problem.operand_bytes() as f64 / dram;
    let epilogue_us = waves * rows * columns / 16.0 / clock + if tiling.splits > 1 { 0.7 } else { 0.0 };
    let passes_us: f64 =
        schedule.scratch_parts().iter().filter(|&&bytes| bytes > 0).map(|&bytes| 2.5 + 2.0 * bytes as f64 / dram).sum();
    let swap_us = if schedule.swapped { 0.1 + problem.outputs() as f64 / sms / clock } else { 0.0 };
    fixed + arithmetic_us.max(ingest_us).max(l2_us).max(dram_us) + epilogue_us + passes_us + swap_us
}
