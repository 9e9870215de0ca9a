//! Results against those of NumPy and SciPy, from `fixtures/stencil/generate.py`.

use purlin_harness::{Expected, Values, compare, fixtures_dir};
use purlin_io::Source;
use purlin_stencil::internal::{Problem, reference};
use purlin_stencil::{Boundary, DType, Stencil, Sweep};

use crate::backend::{Backend, on_each_device};

on_each_device!(of_gpu_with_factors: variants_agree_with_numpy);

struct Run {
    line: String,
    stencil: Stencil,
    sweep: Sweep,
    x: Vec<f64>,
    y: Vec<f64>,
}

fn read(case: &str, part: &str) -> (Vec<usize>, Vec<f64>) {
    let source = Source::open(fixtures_dir().join(format!("stencil/{case}.{part}.npy"))).unwrap();
    (source.shape().to_vec(), source.read::<f64>().unwrap().values)
}

fn preset(text: &str, rank: usize) -> Stencil {
    let (name, values) = text.split_once(':').unwrap();
    let values = values.split(',').cycle().take(rank);
    let whole = || values.clone().map(|value| value.parse().unwrap()).collect::<Vec<usize>>();
    let stencil = match name {
        "gaussian" => Stencil::gaussian(&values.map(|value| value.parse().unwrap()).collect::<Vec<_>>()),
        "uniform" => Stencil::uniform(&whole()),
        _ => Stencil::sobel(rank, whole()[0]),
    };
    stencil.unwrap()
}

fn runs() -> Vec<Run> {
    let list = ["runs", "filters"].map(|name| fixtures_dir().join(format!("stencil/{name}.txt")));
    let list = list.map(|path| std::fs::read_to_string(path).unwrap()).concat();
    let lines: Vec<Vec<&str>> = list.lines().map(|line| line.split(' ').collect()).collect();
    let mut runs = Vec::new();
    for case in lines.chunk_by(|a, b| a[0] == b[0]) {
        let is_preset = case[0].len() == 2;
        let [(shape, x), (window, w), (_, mut results)] =
            ["x", "w", if is_preset { "filtered" } else { "y" }].map(|part| read(case[0][0], part));
        for words in case {
            let (stencil, steps) = if is_preset {
                (preset(words[1], shape.len()), 1)
            } else {
                let modes: Vec<Boundary> = words[1].split(',').map(|mode| mode.parse().unwrap()).collect();
                let stencil = Stencil::from_array(&window, &w).unwrap().boundaries(&modes);
                (stencil.fill(words[2].parse().unwrap()), words[3].parse().unwrap())
            };
            let sweep = Sweep::new(&shape).steps(steps);
            let y = results.drain(..Problem::new(&stencil, &sweep).unwrap().output_len()).collect();
            runs.push(Run { line: words.join(" "), stencil, sweep, x: x.clone(), y });
        }
        assert!(results.is_empty());
    }
    runs
}

#[test]
fn the_reference_agrees_with_numpy_on_whole_grids_and_single_cells() {
    for Run { line, stencil, sweep, x, y } in runs() {
        let problem = Problem::new(&stencil.dtype(DType::F64), &sweep).unwrap();
        let whole = reference(
            &problem,
            &|index| x[index],
            None,
            0,
            &problem.axes.map(|axis| (0..axis.output_size()).collect()),
        );
        assert_eq!(whole.len(), y.len(), "{line}");
        assert!(whole.iter().zip(&y).all(|(found, wanted)| (found.value - wanted).abs() < 1e-13), "{line}");
        let last =
            reference(&problem, &|index| x[index], None, 0, &problem.axes.map(|axis| vec![axis.output_size() - 1]));
        assert_eq!(last, whole[whole.len() - 1..], "{line}");
    }
}

fn variants_agree_with_numpy(backends: &[Backend]) {
    let runs = runs();
    for (backend, (dtype, tolerance)) in
        backends.iter().flat_map(|b| [(b, (DType::F32, 2e-5)), (b, (DType::F64, 1e-13))])
    {
        let mut taken = 0;
        for Run { line, stencil, sweep, x, y } in &runs {
            let x = Values::from_f64(dtype, x).unwrap();
            let Some(found) = backend.run(&stencil.clone().dtype(dtype), sweep, &x) else { continue };
            let outcome = compare(&found, &[y.len()], |index| Expected::within(y[index], tolerance));
            outcome.unwrap_or_else(|error| panic!("{line}, {dtype}, {backend:?}: {error}"));
            taken += 1;
        }
        assert!(taken >= 5, "{backend:?} took {taken} runs");
    }
}
