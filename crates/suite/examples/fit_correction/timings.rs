//! Reads the rows that the example `schedules` prints.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use purlin_matmul::engine::correction::{FEATURES, reach};
use serde::Deserialize;

/// Of one schedule. Times are in microseconds, and their logarithms are natural ones.
pub struct Timing {
    pub features: [f32; FEATURES],
    pub log_estimate: f32,
    pub reach: f32,
    pub log_time: f32,
    /// Of its time over that of the workload's fastest schedule.
    pub log_loss: f32,
}

/// The timed schedules of a workload.
pub type Problem = Vec<Timing>;

#[derive(Deserialize)]
struct Row {
    workload: String,
    time_us: Option<f64>,
    estimate_us: Option<f64>,
    features: String,
}

/// Rows that were not timed, or whose estimates are not corrected, are left out.
pub fn read(rows: impl Read) -> Result<Vec<Problem>> {
    let mut problems: Vec<Problem> = Vec::new();
    let mut previous = None;
    let mut reader = csv::ReaderBuilder::new().delimiter(b'\t').from_reader(rows);
    for (line, row) in (2..).zip(reader.deserialize()) {
        let Row { workload, time_us: Some(time_us), estimate_us: Some(estimate_us), features } = row? else { continue };
        let timing = timing(time_us, estimate_us, &features).with_context(|| format!("line {line}"))?;
        match problems.last_mut() {
            Some(problem) if previous.as_ref() == Some(&workload) => problem.push(timing),
            _ => problems.push(vec![timing]),
        }
        previous = Some(workload);
    }
    for problem in &mut problems {
        let fastest = problem.iter().map(|timing| timing.log_time).fold(f32::INFINITY, f32::min);
        problem.iter_mut().for_each(|timing| timing.log_loss = timing.log_time - fastest);
    }
    Ok(problems)
}

fn timing(time_us: f64, estimate_us: f64, features: &str) -> Result<Timing> {
    let features: Vec<f32> = features.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let [log_time, log_estimate] = [time_us, estimate_us].map(|us| us.ln() as f32);
    ensure!(log_time.is_finite() && log_estimate.is_finite(), "a time is not a positive number");
    ensure!(features.iter().all(|feature| feature.is_finite()), "a feature is not finite");
    let count = features.len();
    let features = features.try_into().map_err(|_| anyhow!("it has {count} features, and this build {FEATURES}"))?;
    Ok(Timing { features, log_estimate, reach: reach(estimate_us) as f32, log_time, log_loss: 0.0 })
}
