//! Fits the network that corrects the matrix product's cost model: `fit_correction NETWORK TIMINGS...`.
//!
//! Each file of TIMINGS is the output of the example `schedules` on a GPU. One that is named several times weighs more.

mod network;
mod timings;
mod training;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use self::network::Network;
use self::timings::Problem;

/// One workload in this many is kept out of the fit, to judge it by.
const HELD_OUT: usize = 20;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let Some((output, inputs @ [_, ..])) = paths.split_first() else {
        bail!("the usage is `fit_correction NETWORK TIMINGS...`");
    };
    if output.extension().is_none_or(|extension| extension != "bin") {
        bail!("{} would be overwritten with the network, whose name ends in .bin", output.display());
    }
    let (mut fitted, mut held_out) = (Vec::new(), Vec::new());
    for path in inputs {
        let problems = File::open(path).map_err(Into::into).and_then(timings::read);
        let problems = problems.with_context(|| format!("cannot read {}", path.display()))?;
        for (index, problem) in problems.into_iter().enumerate() {
            if index % HELD_OUT == HELD_OUT - 1 { &mut held_out } else { &mut fitted }.push(problem);
        }
    }
    if held_out.is_empty() {
        bail!("no file has timings of at least {HELD_OUT} workloads");
    }

    let network = training::fit(&fitted)?;
    std::fs::write(output, network.to_bytes()?).with_context(|| format!("cannot write {}", output.display()))?;
    for (name, problems) in [("fitted", &fitted), ("held out", &held_out)] {
        let [before, after] = [None, Some(&network)].map(|network| percent_lost(problems, network));
        let (count, before, after) = (problems.len(), before?, after?);
        println!("{count} workloads {name}: the choice loses {before:.2}% uncorrected, and {after:.2}% corrected");
    }
    Ok(())
}

/// By how much the cheapest schedule is slower than the fastest, as a geometric mean.
fn percent_lost(problems: &[Problem], network: Option<&Network>) -> Result<f64> {
    let mut total = 0.0;
    for problem in problems {
        let costs = match network {
            Some(network) => network.log_costs(&problem.iter().collect::<Vec<_>>())?.to_vec1()?,
            None => problem.iter().map(|timing| timing.log_estimate).collect(),
        };
        let chosen = costs.iter().zip(problem).min_by(|a, b| a.0.total_cmp(b.0));
        total += chosen.map_or(0.0, |(_, timing)| f64::from(timing.log_loss));
    }
    Ok(100.0 * (total / problems.len() as f64).exp_m1())
}

#[cfg(test)]
mod tests {
    use purlin_matmul::engine::correction::{FEATURES, WIDTHS};

    use super::*;

    const HEADER: &str = "workload\ttime_us\testimate_us\tfeatures\n";

    fn row(workload: usize, time_us: &str, estimate_us: f64, first_feature: u32) -> String {
        format!("{workload}\t{time_us}\t{estimate_us}\t{first_feature}{}\n", " 3".repeat(FEATURES - 1))
    }

    #[test]
    fn a_fit_learns_an_error_and_its_bytes_take_unscaled_features() {
        // The schedule that looks cheaper is a quarter slower.
        let rows =
            (0..130).map(|index| row(index, "12.5", 9.0, 7) + &row(index, "10", 10.0, 2) + &row(index, "", 8.0, 2));
        let problems = timings::read(rows.fold(HEADER.to_owned(), |text, row| text + &row).as_bytes()).unwrap();
        let network = training::fit(&problems).unwrap();
        assert!((percent_lost(&problems, None).unwrap() - 25.0).abs() < 0.01);
        assert_eq!(percent_lost(&problems, Some(&network)).unwrap(), 0.0);

        let parameters: Vec<_> =
            network.to_bytes().unwrap().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let timing = &problems[0][0];
        let (mut values, mut rest) = (timing.features.to_vec(), &parameters[..]);
        for width in &WIDTHS[1..] {
            let rows = rest.split_off(..(values.len() + 1) * width).unwrap();
            let sum = |unit| values.iter().chain(&[1.0]).zip(rows.chunks(*width)).map(|(x, row)| x * row[unit]).sum();
            values = (0..*width).map(sum).map(|sum: f32| if *width > 1 { sum.max(0.0) } else { sum.tanh() }).collect();
        }
        assert!(((timing.log_estimate + timing.reach * values[0]).exp() - 12.5).abs() < 0.3, "{values:?}");
    }

    #[test]
    fn a_bad_row_is_refused_with_its_line() {
        for (bad, cause) in [
            (row(0, "0", 9.0, 1), "line 3: a time is not a positive number"),
            ("0\t1\t1\t4 5\n".into(), "line 3: it has 2 features"),
            (row(0, "1", 9.0, 1).replace(" 3", " NaN"), "line 3: a feature is not finite"),
        ] {
            let error = timings::read(format!("{HEADER}{}{bad}", row(0, "1", 1.0, 1)).as_bytes()).err().unwrap();
            assert!(format!("{error:#}").starts_with(cause), "{error:#}");
        }
    }
}
