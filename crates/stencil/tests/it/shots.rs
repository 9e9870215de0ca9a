//! The seismic example's shot records against Devito's, from `fixtures/stencil/shots.py`.

#[path = "../../examples/seismic_shot/acoustic.rs"]
#[expect(dead_code, reason = "only the example looks at the pressure")]
mod acoustic;

use acoustic::{Acoustic, Model, ricker};
use purlin_harness::fixtures_dir;
use purlin_io::Source;

use crate::backend::{Backend, on_each_device};

on_each_device!(records_agree_with_devitos);

const RECEIVERS: usize = 12;

fn records_agree_with_devitos(backends: &[Backend]) {
    for (shape, absorbing) in [(&[70, 90][..], 12), (&[36, 28, 41], 6)] {
        let file = Source::open(fixtures_dir().join(format!("stencil/shot-{}d.npy", shape.len()))).unwrap();
        let (steps, devitos) = (file.shape()[0], file.read::<f32>().unwrap().values);
        let point = |share: f64| shape.iter().map(move |&size| share * (size - 1) as f64);
        // They lie on the diagonal, through all layers and into the absorbing one.
        let receivers: Vec<f64> = (0..RECEIVERS).flat_map(|index| point(0.03 + 0.083 * index as f64)).collect();

        let wave = Acoustic::new(shape.len());
        let mut run = wave.plan(&backends[0].device, &Model::layered(shape, absorbing)).unwrap();
        run.inject(wave.sources, &point(0.31).collect::<Vec<_>>(), &ricker(steps)).unwrap();
        run.record(wave.receivers, &receivers, steps).unwrap();
        run.advance(steps).unwrap();
        let mut ours = vec![f32::NAN; devitos.len()];
        run.read_record(wave.receivers, &mut ours).unwrap();

        // Trace by trace, since the one beside the source would hide the others.
        for receiver in 0..RECEIVERS {
            let trace = ours.iter().zip(&devitos).skip(receiver).step_by(RECEIVERS);
            let (error, norm) = trace.fold((0.0f32, 0.0f32), |(e, n), (a, b)| (e.hypot(a - b), n.hypot(*b)));
            println!("{shape:?}, receiver {receiver}: {:e}", error / norm);
            assert!(error / norm < 1e-4, "{shape:?}, receiver {receiver}: {:e}", error / norm);
        }
    }
}
