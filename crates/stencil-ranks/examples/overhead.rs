//! Times what slabs cost the seismic example's equation in 3-D.
//!
//! - `overhead gpu [PLANES ROWS COLUMNS]`: one slab whose first axis wraps, so that NCCL exchanges its halos with itself,
//!   against the plain run.
//! - `overhead cpu [PLANES ROWS COLUMNS]`: two processes of one thread, against the plain run on two threads. It needs
//!   the feature `mpi`, and starts `mpirun` itself.

#[path = "../../stencil/examples/seismic_shot/acoustic.rs"]
mod acoustic;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use acoustic::{Acoustic, Model, ricker};
use purlin_stencil::{Boundary, Cpu, Device, Gpu, Run};
use purlin_stencil_ranks::{Group, Slab};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ABSORBING: usize = 20;
const RECEIVERS: usize = 100;
/// The two ways take turns so often, and their median times count.
const ROUNDS: usize = 7;

struct Shot {
    wave: Acoustic,
    shape: [usize; 3],
    /// Those of one round.
    steps: usize,
}

/// Starts a run or a slab from noise, since zeros would draw less power, with a source and a line of receivers.
macro_rules! start {
    ($run:ident, $shot:ident, $planes:expr) => {{
        let (wave, cells, steps) = (&$shot.wave, $planes.len() * $shot.shape[1] * $shot.shape[2], ROUNDS * $shot.steps);
        let at = |share: f64| $shot.shape.map(|size| share * (size - 1) as f64);
        let mut random = fastrand::Rng::with_seed(0);
        $run.write(wave.pressure, &(0..cells).map(|_| random.f32()).collect::<Vec<_>>())?;
        $run.inject(wave.sources, &at(0.45), &ricker(steps))?;
        let line: Vec<f64> = (0..RECEIVERS).flat_map(|index| at(index as f64 / RECEIVERS as f64)).collect();
        $run.record(wave.receivers, &line, steps)?;
        Ok($run)
    }};
}

impl Shot {
    fn run(&self, device: &impl Device) -> Result<Run> {
        let mut run = self.wave.plan(device, &Model::layered(&self.shape, ABSORBING))?;
        start!(run, self, 0..self.shape[0])
    }

    fn slab(&self, group: &Group) -> Result<Slab> {
        let mut slab = group.plan(&self.wave.program, self.shape)?;
        for (field, values) in self.wave.inputs(&Model::slab(&self.shape, ABSORBING, slab.planes())) {
            slab.write(field, values)?;
        }
        start!(slab, self, slab.planes())
    }

    /// The microseconds of a step, after some to warm up.
    fn time(&self, device: &impl Device, mut advance: impl FnMut(usize) -> Result<()>) -> Result<f64> {
        advance(self.steps / 4)?;
        device.synchronize()?;
        let (start, steps) = (Instant::now(), self.steps - self.steps / 4);
        advance(steps)?;
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / steps as f64)
    }

    fn compare(&self, names: [&str; 2], mut round: impl FnMut() -> Result<[f64; 2]>) -> Result<()> {
        let rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
        let [plain, slabs] = [0, 1].map(|way| {
            let mut times: Vec<f64> = rounds.iter().map(|round| round[way]).collect();
            times.sort_by(f64::total_cmp);
            println!(
                "{}: {:.1} us a step, from {:.1} to {:.1}",
                names[way],
                times[ROUNDS / 2],
                times[0],
                times[ROUNDS - 1]
            );
            times[ROUNDS / 2]
        });
        println!("{:?}: slabs take {:.3} times as long", self.shape, slabs / plain);
        Ok(())
    }

    fn on_a_gpu(mut self) -> Result<()> {
        self.wave.program.boundaries(self.wave.pressure, &[Boundary::Wrap, Boundary::Constant, Boundary::Constant]);
        let (gpu, folder) = (Gpu::new(0)?, tempfile::tempdir()?);
        let group = Group::nccl(&gpu, folder.path().join("id"), 0, 1, Duration::from_secs(60))?;
        let (mut run, mut slab) = (self.run(&gpu)?, self.slab(&group)?);
        self.compare(["plain run", "through NCCL"], || {
            Ok([self.time(&gpu, |steps| Ok(run.advance(steps)?))?, self.time(&gpu, |steps| Ok(slab.advance(steps)?))?])
        })
    }

    fn on_two_cores(&self) -> Result<()> {
        let cpu = Cpu::new().with_threads(2)?;
        self.compare(["two threads", "two processes"], || {
            let mut mpirun = Command::new("mpirun");
            mpirun
                .args(["-n", "2"])
                .arg(std::env::current_exe()?)
                .arg("process")
                .args(self.shape.map(|size| size.to_string()));
            let (output, mut run) = (mpirun.stderr(Stdio::inherit()).output()?.stdout, self.run(&cpu)?);
            let processes = String::from_utf8(output)?.trim().parse().map_err(|_| "the processes have failed")?;
            Ok([self.time(&cpu, |steps| Ok(run.advance(steps)?))?, processes])
        })
    }

    #[cfg(feature = "mpi")]
    fn as_a_process(&self) -> Result<()> {
        let group = Group::mpi(&Cpu::new().with_threads(1)?)?;
        let mut slab = self.slab(&group)?;
        // The second call waits for the slower process.
        let time = self.time(group.device(), |steps| Ok(slab.advance(steps).and_then(|()| slab.advance(0))?))?;
        if group.rank() == 0 {
            println!("{time}");
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let sizes = arguments.iter().skip(1).map(|size| size.parse()).collect::<std::result::Result<Vec<usize>, _>>()?;
    let shot = |size, steps| -> Result<Shot> {
        let shape =
            if sizes.is_empty() { [size; 3] } else { sizes[..].try_into().map_err(|_| "a shape has three sizes")? };
        Ok(Shot { wave: Acoustic::new(3), shape, steps })
    };
    match arguments.first().map(String::as_str) {
        Some("gpu") => shot(512, 160)?.on_a_gpu(),
        Some("cpu") if cfg!(feature = "mpi") => shot(256, 64)?.on_two_cores(),
        #[cfg(feature = "mpi")]
        Some("process") => shot(256, 64)?.as_a_process(),
        _ => Err("usage: overhead gpu|cpu [PLANES ROWS COLUMNS], where cpu needs the feature mpi".into()),
    }
}
