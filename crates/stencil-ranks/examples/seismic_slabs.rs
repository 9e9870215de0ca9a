//! Fires the seismic example's shot on a slab of the earth in each process, and draws its record.
//!
//! ```sh
//! cargo build --release -p purlin-stencil-ranks --features mpi --example seismic_slabs
//! mpirun -n 2 target/release/examples/seismic_slabs [PICTURE.png [cpu|gpu [FOLDER]]]
//! ```
//!
//! With a folder it saves its state there on the way, and continues from the one that it finds.

#[path = "../../stencil/examples/seismic_shot/acoustic.rs"]
#[allow(dead_code, reason = "the single run is the other example's")]
mod acoustic;
#[path = "../../stencil/examples/common/picture.rs"]
mod picture;

use std::path::Path;
use std::time::Duration;

use acoustic::{Acoustic, Model, ricker};
use purlin_stencil::Cpu;
use purlin_stencil_ranks::{Group, Result};

const SHAPE: [usize; 2] = [240, 336];
const ABSORBING: usize = 40;
const STEPS_A_ROW: usize = 8;
const STEPS: usize = STEPS_A_ROW * SHAPE[0];
const STEPS_A_SAVE: usize = STEPS / 4;

/// The record, as `[steps, receivers]`.
pub fn shoot(group: &Group, folder: Option<&Path>) -> Result<Vec<f32>> {
    let wave = Acoustic::new(2);
    let mut slab = group.plan(&wave.program, SHAPE)?;
    if !folder.map_or(Ok(false), |folder| slab.resume(folder))? {
        for (field, values) in wave.inputs(&Model::slab(&SHAPE, ABSORBING, slab.planes())) {
            slab.write(field, values)?;
        }
        let (top, interval) = (ABSORBING as f64, 1.0 - 2.0 * ABSORBING as f64 / SHAPE[1] as f64);
        let receivers: Vec<f64> = (0..SHAPE[1]).flat_map(|index| [top + 1.25, top + interval * index as f64]).collect();
        slab.inject(wave.sources, &[top + 2.5, 0.45 * SHAPE[1] as f64], &ricker(STEPS))?;
        slab.record(wave.receivers, &receivers, STEPS)?;
    }
    while slab.steps() < STEPS as u64 {
        slab.advance(STEPS_A_SAVE)?;
        folder.iter().try_for_each(|folder| slab.save(folder))?;
    }

    let mut record = vec![0.0f32; STEPS * SHAPE[1]];
    slab.read_record(wave.receivers, &mut record).map(|()| record)
}

fn main() -> picture::Result<()> {
    let (device, folder) = (std::env::args().nth(2), std::env::args().nth(3));
    let group = match device.as_deref() {
        None | Some("cpu") => Group::mpi(&Cpu::new())?,
        Some("gpu") => Group::nccl_by_mpi(Duration::from_secs(60))?,
        Some(other) => return Err(format!("the device is {other:?}, but must be cpu or gpu").into()),
    };
    let record = shoot(&group, folder.as_deref().map(Path::new))?;
    if group.rank() == 0 {
        let traces = record.chunks(SHAPE[1]).step_by(STEPS_A_ROW).flatten().map(|pressure| 300.0 * pressure);
        picture::save("seismic_slabs.png", SHAPE[1], &[traces.collect()])?;
    }
    Ok(())
}
