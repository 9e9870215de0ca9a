//! Fits the terms of the planners' cost model to timings of schedules.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::fmt;

use purlin_core::GpuInfo;
pub use purlin_gemm_cuda::cost::Table;
use purlin_harness::{Error, Result};
use rayon::prelude::*;

use crate::family::Modelled;

/// Each crate's table, by its path in the repository.
pub fn committed_tables() -> [(&'static str, &'static Table); 2] {
    [
        ("crates/gemm-cuda/costs.txt", Table::committed()),
        ("crates/conv/costs.txt", purlin_conv::internal::committed_costs()),
    ]
}

/// All their rows.
pub fn committed_terms() -> Table {
    Table { rows: committed_tables().iter().flat_map(|(_, table)| table.rows.clone()).collect() }
}

/// Schedules of one workload, with the logarithms of their times.
struct Timed(Vec<(Box<dyn Modelled>, f64)>);

/// What the example `schedules` measured on a card.
pub struct Timings {
    card: GpuInfo,
    workloads: Vec<Timed>,
    /// Those that the planner no longer offers.
    pub unknown_schedules: usize,
}

/// How good a table is.
#[derive(Debug, Clone, Copy)]
pub struct Quality {
    /// The geometric mean of the chosen schedule's time over the fastest one's, among those that were timed.
    pub slowdown: f64,
    /// The typical factor between an estimate and a time.
    pub error: f64,
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [slowdown, error] = [self.slowdown, self.error].map(|factor| 100.0 * (factor - 1.0));
        write!(f, "choices are {slowdown:.1}% slower than the fastest, and estimates are off by {error:.1}%")
    }
}

impl Timed {
    fn estimates(&self, table: &Table, card: &GpuInfo) -> Vec<f64> {
        self.0.iter().map(|(schedule, _)| schedule.cost_under(table, card).ln()).collect()
    }

    /// How the loss grows with each estimate. It is the slowdown of a choice that wavers between close estimates, and
    /// a share of their errors.
    fn slopes(&self, estimates: &[f64]) -> Vec<f64> {
        const WAVERING: f64 = 0.03;
        const ERROR_SHARE: f64 = 0.25;
        /// Larger errors count by their size, not its square.
        const LARGE_ERROR: f64 = 0.1;
        let least = estimates.iter().copied().fold(f64::INFINITY, f64::min);
        let odds: Vec<f64> = estimates.iter().map(|estimate| ((least - estimate) / WAVERING).exp()).collect();
        let (all_odds, times) = (odds.iter().sum::<f64>(), || self.0.iter().map(|&(_, time)| time));
        let expected = odds.iter().zip(times()).map(|(odds, time)| odds * time).sum::<f64>() / all_odds;
        let slope = |((estimate, odds), time): ((&f64, &f64), f64)| {
            let error = ((estimate - time) / LARGE_ERROR).clamp(-1.0, 1.0);
            odds / all_odds * (expected - time) / WAVERING + ERROR_SHARE * error / estimates.len() as f64
        };
        estimates.iter().zip(&odds).zip(times()).map(slope).collect()
    }
}

impl Timings {
    /// A workload's line is followed by an indented one for each schedule: its time in microseconds, and its name.
    pub fn parse(text: &str, card: GpuInfo) -> Result<Self> {
        let (mut workloads, mut offered, mut unknown_schedules) = (Vec::<Timed>::new(), HashMap::new(), 0);
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let Some(timing) = line.strip_prefix(' ') else {
                let schedules = crate::parse(line).map_err(|error| error.context(line))?.1.schedules(&card);
                offered = schedules.into_iter().map(|schedule| (schedule.to_string(), schedule)).collect();
                workloads.push(Timed(Vec::new()));
                continue;
            };
            let timing = timing
                .split_once(' ')
                .and_then(|(time, name)| Some((time.parse::<f64>().ok().filter(|&us| us > 0.0)?, name)));
            let (time_us, name) =
                timing.ok_or_else(|| Error::foreign(format_args!("{line:?} is no time and schedule")))?;
            match workloads.last_mut().zip(offered.remove(name)) {
                Some((timed, schedule)) => timed.0.push((schedule, time_us.ln())),
                None => unknown_schedules += 1,
            }
        }
        workloads.retain(|timed| !timed.0.is_empty());
        Ok(Self { card, workloads, unknown_schedules })
    }

    /// How good `table` is on them.
    pub fn quality(&self, table: &Table) -> Quality {
        let of = |timed: &Timed| {
            let pairs: Vec<_> =
                timed.estimates(table, &self.card).into_iter().zip(timed.0.iter().map(|&(_, time)| time)).collect();
            let chosen = pairs.iter().min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |pair| pair.1);
            let fastest = pairs.iter().map(|pair| pair.1).fold(f64::INFINITY, f64::min);
            [
                chosen - fastest,
                pairs.iter().map(|(estimate, time)| (estimate - time).abs()).sum::<f64>() / pairs.len() as f64,
            ]
        };
        let all: Vec<_> = self.workloads.par_iter().map(of).collect();
        let mean = |index: usize| (all.iter().map(|both| both[index]).sum::<f64>() / all.len() as f64).exp();
        Quality { slowdown: mean(0), error: mean(1) }
    }

    /// `table` after so many steps of Adam on the logarithms of its terms. Every workload has the same weight.
    pub fn fit(&self, mut table: Table, steps: usize) -> Table {
        const BATCH: usize = 128;
        const FIRST_RATE: f64 = 0.03;
        const NUDGE: f64 = 1e-4;
        let terms: Vec<(usize, usize)> = table
            .rows
            .iter()
            .enumerate()
            .flat_map(|(row, terms)| (0..terms.values.len()).map(move |term| (row, term)))
            .collect();
        let (mut rng, mut moments) = (fastrand::Rng::with_seed(0), vec![[0.0; 2]; terms.len()]);
        for step in 0..steps {
            let batch = rng.choose_multiple(&self.workloads, BATCH);
            let with_slope = |timed: &&'_ Timed| {
                let estimates = timed.estimates(&table, &self.card);
                let slopes = timed.slopes(&estimates);
                estimates.into_iter().zip(slopes).collect::<Vec<_>>()
            };
            let states: Vec<_> = batch.par_iter().flat_map_iter(with_slope).collect();
            let samples: Vec<_> =
                batch.iter().flat_map(|timed| &timed.0).map(|(schedule, _)| &**schedule).zip(states).collect();
            // Most schedules depend on only two rows.
            let dependent = |row: usize| {
                let mut doubled = table.clone();
                doubled.rows[row].values.iter_mut().for_each(|value| *value *= 2.0);
                let depends = |(schedule, (estimate, _)): &&(&dyn Modelled, (f64, f64))| {
                    schedule.cost_under(&doubled, &self.card).ln() != *estimate
                };
                samples.iter().filter(depends).collect::<Vec<_>>()
            };
            let by_row: Vec<_> = (0..table.rows.len()).into_par_iter().map(dependent).collect();
            let gradient = |&(row, term): &(usize, usize)| {
                let mut nudged = table.clone();
                nudged.rows[row].values[term] *= NUDGE.exp();
                let changes = by_row[row].iter().map(|(schedule, (estimate, slope))| {
                    slope * (schedule.cost_under(&nudged, &self.card).ln() - estimate)
                });
                changes.sum::<f64>() / NUDGE
            };
            let gradients: Vec<f64> = terms.par_iter().map(gradient).collect();
            let (rate, count) = (FIRST_RATE * (1.0 - step as f64 / steps as f64), step as i32 + 1);
            for ((&(row, term), gradient), [mean, square]) in terms.iter().zip(gradients).zip(&mut moments) {
                (*mean, *square) = (0.9 * *mean + 0.1 * gradient, 0.99 * *square + 0.01 * gradient * gradient);
                let direction =
                    *mean / (1.0 - 0.9f64.powi(count)) / ((*square / (1.0 - 0.99f64.powi(count))).sqrt() + 1e-6);
                table.rows[row].values[term] *= (-rate * direction).exp();
            }
        }
        table
    }
}
