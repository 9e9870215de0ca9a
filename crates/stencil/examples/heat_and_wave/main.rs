//! Solves the heat and the wave equation on a periodic square, checks both against exact solutions, and draws them.
//!
//! `cargo run --release -p purlin-stencil --example heat_and_wave -- [PICTURE.png]`

#[path = "../common/picture.rs"]
mod picture;

use std::f64::consts::TAU;

use picture::Result;
use purlin_stencil::{AnyDevice, Boundary, Device, Operands, Stencil, Sweep};

const SIDE: usize = 256;
const SPACING: f64 = 1.0 / SIDE as f64;
/// Of the solution's largest value. Both schemes are of second order, and stay well below it.
const TOLERANCE: f32 = 2e-3;

/// `function(y, x)` at each cell of the unit square.
fn sample(function: impl Fn(f64, f64) -> f64) -> Vec<f32> {
    (0..SIDE * SIDE)
        .map(|cell| function((cell / SIDE) as f64 * SPACING, (cell % SIDE) as f64 * SPACING) as f32)
        .collect()
}

/// A hot spot and a cold one spread under `u_t = laplacian(u)`. It returns the solution and the exact one.
fn heat(device: &AnyDevice) -> Result<[Vec<f32>; 2]> {
    let (dt, steps) = (0.2 * SPACING * SPACING, 400);
    let exact = |t: f64| {
        let spread = 4.0 * (t + 2e-4);
        let spot = |dy: f64, dx: f64| (-(dy * dy + dx * dx) / spread).exp() / spread;
        sample(|y, x| spot(y - 0.42, x - 0.4) - spot(y - 0.58, x - 0.6))
    };
    let stencil = Stencil::heat(dt, &[SPACING; 2])?.boundary(Boundary::Wrap);
    let mut plan = stencil.pack(device)?.plan(Sweep::new(&[SIDE, SIDE]).steps(steps))?;

    let (start, mut end) = (device.upload(&exact(0.0))?, device.zeros::<f32>(SIDE * SIDE)?);
    plan.run(&start, &mut end)?;
    Ok([end.to_vec()?, exact(dt * steps as f64)])
}

/// Three plane waves cross under `u_tt = laplacian(u)`. It returns the solution and the exact one.
fn wave(device: &AnyDevice) -> Result<[Vec<f32>; 2]> {
    let (dt, steps) = (0.25 * SPACING, 400);
    let exact = |t: f64| {
        let numbers: [[f64; 2]; 3] = [[0.0, 4.0], [3.0, -2.0], [-4.0, -2.0]];
        sample(|y, x| numbers.iter().map(|[m, n]| (TAU * (m * y + n * x - m.hypot(*n) * t)).sin()).sum())
    };
    let mut plan = Stencil::laplacian(8, &[SPACING; 2])?.boundary(Boundary::Wrap).pack(device)?.plan([SIDE, SIDE])?;

    // next = dt^2 * laplacian(now) - before + 2 * now, written over the level before.
    let (mut now, mut before) = (device.upload(&exact(0.0))?, device.upload(&exact(-dt))?);
    for _ in 0..steps {
        plan.run_with(Operands::new(&now, &mut before).scale(dt * dt).plus_output(-1.0).plus_input(2.0))?;
        std::mem::swap(&mut now, &mut before);
    }
    Ok([now.to_vec()?, exact(dt * f64::from(steps))])
}

/// The solution scaled to a peak of 1, if it is close to the exact one.
fn checked(name: &str, [found, exact]: [Vec<f32>; 2]) -> Result<Vec<f32>> {
    let peak = exact.iter().fold(0.0, |most, cell| cell.abs().max(most));
    let errors = found.iter().zip(&exact).map(|(found, exact)| ((found - exact) / peak).abs());
    let error = errors.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    println!("{name}: the largest error is {error:.1e} of the peak");
    if error <= TOLERANCE {
        Ok(found.iter().map(|cell| cell / peak).collect())
    } else {
        Err(format!("{name} misses the tolerance of {TOLERANCE:e}").into())
    }
}

fn solutions(device: &AnyDevice) -> Result<[Vec<f32>; 2]> {
    Ok([checked("heat", heat(device)?)?, checked("wave", wave(device)?)?])
}

fn main() -> Result<()> {
    picture::save("heat_and_wave.png", SIDE, &solutions(&AnyDevice::auto())?)
}

#[test]
fn both_solutions_are_right_and_make_a_png() {
    let mut file = Vec::new();
    picture::draw(&mut file, SIDE, &solutions(&purlin_stencil::Cpu::new().to_any()).unwrap()).unwrap();
    // The last chunk is the same in every PNG, checksum included.
    assert!(file.starts_with(b"\x89PNG") && file.ends_with(b"IEND\xae\x42\x60\x82"));
}
