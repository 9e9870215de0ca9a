//! Fires a seismic shot into a layered earth, checks its adjoint by the dot test, and draws the wave and its record.
//!
//! `cargo run --release -p purlin-stencil --example seismic_shot -- [PICTURE.png]`

mod acoustic;
#[path = "../common/picture.rs"]
mod picture;

use acoustic::{Acoustic, Model, ricker};
use picture::Result;
use purlin_stencil::AnyDevice;

/// Of the dot test's relative difference, which in exact arithmetic is 0.
const TOLERANCE: f64 = 1e-4;

struct Shot {
    /// `[steps, receivers]`
    record: Vec<f32>,
    /// The pressure after a third of the steps.
    snapshot: Vec<f32>,
}

/// Emits `series` at the points `from`, and records at the points `to`.
fn shoot(device: &AnyDevice, model: &Model, from: &[f64], series: &[f32], to: &[f64]) -> Result<Shot> {
    let (wave, steps) = (Acoustic::new(2), series.len() / (from.len() / 2));
    let mut run = wave.plan(device, model)?;
    run.inject(wave.sources, from, series)?;
    run.record(wave.receivers, to, steps)?;
    run.advance(steps / 3)?;
    let snapshot = run.to_vec(wave.pressure)?;
    run.advance(steps - steps / 3)?;
    let mut record = vec![0.0; steps * to.len() / 2];
    run.read_record(wave.receivers, &mut record)?;
    Ok(Shot { record, snapshot })
}

fn reversed_in_time(series: &[f32], points: usize) -> Vec<f32> {
    series.rchunks(points).flatten().copied().collect()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// A shot from just below the absorbing layer, with a receiver for each column, if its adjoint passes the dot test.
fn checked_shot(device: &AnyDevice, model: &Model, absorbing: usize, steps: usize) -> Result<Shot> {
    let (top, columns, wavelet) = (absorbing as f64, model.shape[1], ricker(steps));
    let source = [top + 2.5, 0.45 * columns as f64];
    let interval = (columns - 2 * absorbing) as f64 / columns as f64;
    let receivers: Vec<f64> = (0..columns).flat_map(|index| [top + 1.25, top + interval * index as f64]).collect();
    let shot = shoot(device, model, &source, &wavelet, &receivers)?;

    // The scheme is symmetric in space, so its adjoint is the same program backwards in time, from the receivers to
    // the source. With F for the shot and y for its record, <F x, y> must equal <x, F' y>.
    let echo = shoot(device, model, &receivers, &reversed_in_time(&shot.record, columns), &source)?;
    let (forward, adjoint) = (dot(&shot.record, &shot.record), dot(&wavelet, &reversed_in_time(&echo.record, 1)));
    let difference = (adjoint / forward - 1.0).abs();
    println!("dot test: {forward:.6} and {adjoint:.6} differ by {difference:.1e}");
    if difference <= TOLERANCE { Ok(shot) } else { Err(format!("that misses the tolerance of {TOLERANCE:e}").into()) }
}

fn main() -> Result<()> {
    const SHAPE: [usize; 2] = [240, 336];
    const ABSORBING: usize = 40;
    const STEPS_A_ROW: usize = 8;
    let model = Model::layered(&SHAPE, ABSORBING);
    let Shot { record, snapshot } = checked_shot(&AnyDevice::auto(), &model, ABSORBING, STEPS_A_ROW * SHAPE[0])?;

    // The wave over its layers, and the record with time downwards. The gain clips the direct wave, and shows echoes.
    let wave = snapshot.iter().zip(&model.courant_squared).map(|(pressure, layer)| 100.0 * pressure - 1.5 * layer);
    let traces = record.chunks(SHAPE[1]).step_by(STEPS_A_ROW).flatten().map(|pressure| 300.0 * pressure);
    picture::save("seismic_shot.png", SHAPE[1], &[wave.collect(), traces.collect()])
}

#[test]
fn the_adjoint_passes_the_dot_test_and_the_wave_leaves() {
    let (device, columns) = (AnyDevice::Cpu(purlin_stencil::Cpu::new()), 64);
    let Shot { record, .. } = checked_shot(&device, &Model::layered(&[56, columns], 20), 20, 600).unwrap();
    let late = &record[500 * columns..];
    let share = dot(late, late) / dot(&record, &record);
    assert!(share < 1e-4, "{share}");
}
