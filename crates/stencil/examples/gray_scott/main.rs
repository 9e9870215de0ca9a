//! Grows Gray and Scott's reaction-diffusion patterns on a periodic square, at three feed rates, and draws them.
//!
//! `cargo run --release -p purlin-stencil --example gray_scott -- [PICTURE.png]`

#[path = "../common/picture.rs"]
mod picture;

use picture::Result;
use purlin_stencil::{AnyDevice, Boundary, Program};

/// These give spots, stripes and a net.
const FEEDS: [f64; 3] = [0.026, 0.035, 0.042];
const KILL: f64 = 0.06;

/// Drops of the catalyst at scattered places: 1 within them, and elsewhere 0.
fn drops(side: usize) -> Vec<f32> {
    let (mut cells, mut rng) = (vec![0.0; side * side], fastrand::Rng::with_seed(1));
    for _ in 0..side * side / 1500 {
        let (top, left) = (rng.usize(..side - 8), rng.usize(..side - 8));
        (top..top + 8).for_each(|row| cells[row * side + left..][..8].fill(1.0));
    }
    cells
}

/// The catalyst after `steps` at each feed rate, scaled to a peak of 1.
fn patterns(device: &AnyDevice, side: usize, steps: usize) -> Result<Vec<Vec<f32>>> {
    let mut program = Program::new(2);
    let (u, v) = (program.field("u"), program.field("v"));
    let (feed, reaction) = (program.parameter("feed"), u * v * v);
    program.update(u, u + 0.16 * u.laplacian(2) - reaction + feed * (1.0 - u));
    program.update(v, v + 0.08 * v.laplacian(2) + reaction - (feed + KILL) * v);
    program.boundary(u, Boundary::Wrap);
    program.boundary(v, Boundary::Wrap);
    let peak = program.maximum(v);

    let (mut run, drops) = (program.plan(device, [side, side])?, drops(side));
    let mut patterns = Vec::new();
    for rate in FEEDS {
        run.write(u, &drops.iter().map(|drop| 1.0 - 0.5 * drop).collect::<Vec<_>>())?;
        run.write(v, &drops.iter().map(|drop| 0.25 * drop).collect::<Vec<_>>())?;
        run.set(feed, rate)?;
        run.advance(steps)?;
        let peak = run.reduce(peak)?[0] as f32;
        println!("feed {rate}: the catalyst peaks at {peak:.3}");
        patterns.push(run.to_vec::<f32>(v)?.iter().map(|cell| cell / peak).collect());
    }
    Ok(patterns)
}

fn main() -> Result<()> {
    const SIDE: usize = 224;
    picture::save("gray_scott.png", SIDE, &patterns(&AnyDevice::auto(), SIDE, 10_000)?)
}

#[test]
fn a_drop_grows_faster_with_more_feed() {
    let patterns = patterns(&AnyDevice::Cpu(purlin_stencil::Cpu::new()), 40, 600).unwrap();
    let area = |cells: &Vec<f32>| cells.iter().filter(|&&cell| cell > 0.5).count();
    let areas: Vec<usize> = [drops(40)].iter().chain(&patterns).map(area).collect();
    assert!(areas.is_sorted_by(|less, more| less < more) && areas[3] < 40 * 40 / 2, "{areas:?}");
}
