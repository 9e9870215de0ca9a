//! What each chart shows. One with nothing to show is `None`.

use std::collections::HashMap;

use super::svg::{Axis, Bar, Point, bar_chart, decades, is_plottable, log_plot};
use super::table::{percent, scaled, seconds};
use crate::report::{Outcome, PeerOutcome, Report};

pub(super) const STYLE: &str = include_str!("style.css");

const THROUGHPUT: Axis =
    Axis { name: "operations a second", tick: |flops| scaled(flops, "").replace(".00", "").replace(".0", "") };

impl Outcome {
    /// The fastest at our precision.
    pub(super) fn best_peer(&self) -> Option<&PeerOutcome> {
        let timed = self.peers.iter().filter_map(|peer| Some((peer, peer.time_us.filter(|_| peer.like_for_like)?)));
        timed.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(peer, _)| peer)
    }
}

impl Report {
    /// A chart of each result's speed against its best peer, or else a copy, as an SVG file for light and dark pages.
    pub fn to_svg(&self) -> String {
        let title = format!("Speed on {}. The tick is the fastest library, or else a copy.", self.device.name);
        bar_chart(&title, &self.speed_bars(), Some(1.0), Some(STYLE))
    }

    fn bars(&self, measure: impl Fn(&Outcome) -> Option<(f64, String)>) -> Vec<Bar> {
        let mut counts = HashMap::<&str, usize>::new();
        self.main_rows().for_each(|row| *counts.entry(&row.workload).or_default() += 1);
        let bar = |row: &Outcome| {
            let is_shared = counts[row.workload.as_str()] > 1;
            let name = if is_shared { format!("{} ({})", row.workload, row.label()) } else { row.workload.clone() };
            measure(row).filter(|found| found.0.is_finite()).map(|(value, caption)| Bar { name, value, caption })
        };
        self.main_rows().filter_map(bar).collect()
    }

    fn speed_bars(&self) -> Vec<Bar> {
        self.bars(|row| {
            let (name, ratio) = match row.best_peer() {
                Some(peer) => (peer.name.as_str(), peer.time_us? / row.time_us?),
                None => ("a copy", row.rate(row.copy_us? / 1e6)?),
            };
            let sustained = || Some(format!(" ({:.2}x sustained)", row.best_peer()?.sustained_us? / row.sustained_us?));
            Some((ratio, format!("{ratio:.2}x {name}{}, {}", sustained().unwrap_or_default(), seconds(row.time_us?))))
        })
    }

    pub(super) fn speed_chart(&self) -> Option<String> {
        chart("Speed against peers", &self.speed_bars(), Some(1.0))
    }

    pub(super) fn share_chart(&self) -> Option<String> {
        let share = |row: &Outcome| {
            let share = row.roofline_us? / row.time_us?;
            Some((share, format!("{}, bound by {}", percent(share), row.bound?)))
        };
        chart("Share of the roofline", &self.bars(share), Some(1.0))
    }

    pub(super) fn energy_chart(&self) -> Option<String> {
        let energy = |row: &Outcome| {
            let (joules, watts) = (row.energy_uj()? / 1e6, row.nvml.as_ref()?.power_w);
            Some((joules, scaled(joules, "J") + &watts.map(|watts| format!(" at {watts:.0} W")).unwrap_or_default()))
        };
        chart("Energy of a call", &self.bars(energy), None)
    }

    /// Ours and the peers', tagged with the number of their row. `place` gets the row, its time and its error.
    fn points(&self, place: impl Fn(&Outcome, f64, Option<f64>) -> Option<[f64; 2]>) -> Vec<Point> {
        let mut points = Vec::new();
        for (number, row) in (1..).zip(self.main_rows()) {
            let class = |peer: &PeerOutcome| if peer.like_for_like { "peer" } else { "lesser" };
            let peers = row.peers.iter().map(|peer| (class(peer), peer.name.clone(), peer.time_us, peer.rel_error));
            for (class, who, time_us, error) in peers.chain([("ours", row.label(), row.time_us, row.rel_error)]) {
                let at = time_us.and_then(|time_us| place(row, time_us, error)).filter(is_plottable);
                let (tag, name) = (format!("{number}"), format!("{}: {who}", row.workload));
                points.extend(at.map(|at| Point { at, class, tag, name }));
            }
        }
        points
    }

    pub(super) fn roofline_chart(&self) -> Option<String> {
        let points = self
            .points(|row, time_us, _| Some([call_flops(row)? / row.bytes? as f64, call_flops(row)? * 1e6 / time_us]));
        let ceilings = self.ceilings.as_ref().filter(|_| !points.is_empty())?;
        let rate = ceilings.copy_bytes_per_second;
        let roofs = [("f32 FMA", Some(ceilings.f32_flops)), ("f16 tensor cores", ceilings.tensor_f16_flops)];
        let roofs = roofs.into_iter().filter_map(|(name, flops)| Some((name, [flops? / rate, flops?])));
        let ridges: Vec<_> = roofs.filter(|roof| is_plottable(&roof.1)).collect();
        // Each roof goes on well past its ridge, which leaves room for its name.
        let across = points
            .iter()
            .map(|point| point.at[0])
            .chain(ridges.iter().flat_map(|roof| [1.0, 3.0].map(|n| n * roof.1[0])));
        let [first, last] = decades(across).map(|power| 10f64.powi(power));
        let line =
            |&(name, ridge): &(&str, [f64; 2])| (name.to_owned(), vec![[first, first * rate], ridge, [last, ridge[1]]]);
        let intensity = Axis { name: "operations a compulsory byte", tick: |value| format!("{}", value as f32) };
        Some(log_plot("Roofline", [intensity, THROUGHPUT], &points, &ridges.iter().map(line).collect::<Vec<_>>()))
    }

    pub(super) fn error_chart(&self) -> Option<String> {
        let points = self.points(|row, time_us, error| Some([call_flops(row)? * 1e6 / time_us, error?]));
        let error = Axis { name: "relative error", tick: |value| format!("{value:.0e}") };
        (!points.is_empty()).then(|| log_plot("Error against speed", [THROUGHPUT, error], &points, &[]))
    }
}

fn call_flops(row: &Outcome) -> Option<f64> {
    Some(row.some_flops()? * row.steps.unwrap_or(1) as f64)
}

fn chart(title: &str, bars: &[Bar], mark: Option<f64>) -> Option<String> {
    (!bars.is_empty()).then(|| bar_chart(title, bars, mark, None))
}
