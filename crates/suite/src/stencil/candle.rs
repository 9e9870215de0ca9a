//! Stencils in candle: as a convolution for the cross-check, and as a sum of shifted views for the peer.

use std::ops::Range;

use candle_core::{Device, Tensor};
use purlin_core::Cpu;
use purlin_harness::{Error, Expected, Result, Values, compare_at, compare_bits, coordinates};
use purlin_stencil::Boundary;
use purlin_stencil::internal::{Axis, Problem};

use super::expected::{Given, Patch};
use super::workload::WAVE;
use crate::peers::{Entrant, candle};

/// Starting an operation takes candle about as long as this many of its elements.
const OPERATION_ELEMENTS: f64 = 1000.0;

/// Checks the first and the last corner of `output`. candle does the last step, and the reference any before it.
pub(super) fn cross_check(given: &Given<'_>, output: &Values) -> Result<()> {
    let Given { problem, input, .. } = *given;
    if output.is_empty() || problem.written.iter().any(Range::is_empty) {
        return Ok(());
    }
    if problem.steps == 0 {
        return compare_bits(output, &problem.output_shape(), input);
    }
    for patch in [0.0, 1.0].map(|fraction| Patch::at(problem, [fraction; 4])) {
        let values = last_step(given, &patch).map_err(Error::foreign)?;
        let (indices, estimates) = (patch.indices(problem), given.estimates(&patch));
        compare_at(output, &problem.output_shape(), &indices, |index| {
            let nth = indices.partition_point(|&other| other < index);
            Expected::within(values[nth], estimates[nth].tolerance)
        })?;
    }
    Ok(())
}

/// The source of each place under the windows of `len` outputs from `first` on.
fn sources(axis: &Axis, first: usize, len: usize) -> Vec<Option<usize>> {
    let radius = axis.radius as isize;
    (-radius..len as isize + radius).map(|offset| axis.source(first + axis.origin(), offset)).collect()
}

/// `cells`, with the fill value put in along `dim`, and then with the slices that `picks` name, or else the fill.
fn pad(cells: &Tensor, dim: usize, picks: &[Option<usize>], fill: f64) -> candle_core::Result<Tensor> {
    let filled = Tensor::cat(&[cells, &(cells.narrow(dim, 0, 1)?.zeros_like()? + fill)?], dim)?.contiguous()?;
    let fill_index = cells.dim(dim)?;
    filled.index_select(&Tensor::from_iter(picks.iter().map(|at| at.unwrap_or(fill_index) as i64), &Device::Cpu)?, dim)
}

fn last_step(given: &Given<'_>, patch: &Patch) -> candle_core::Result<Vec<f64>> {
    let problem = given.problem;
    let (axes, sizes) = (&problem.axes, patch.cells.each_ref().map(Vec::len));
    let sources = [0, 1, 2].map(|a| sources(&axes[a], patch.cells[a][0], sizes[a]));
    let lattice = sources.each_ref().map(|sources| sources.iter().flatten().copied().collect::<Vec<_>>());
    let extent = lattice.each_ref().map(Vec::len);
    let mut padded =
        Tensor::from_vec(given.earlier(1, &Patch { grid: patch.grid, cells: lattice }), &extent, &Device::Cpu)?;
    for (dim, sources) in sources.iter().enumerate() {
        let mut positions = 0..;
        let picks: Vec<_> = sources.iter().map(|source| source.and_then(|_| positions.next())).collect();
        padded = pad(&padded, dim, &picks, problem.fill)?;
    }

    let window @ [depth, rows, columns] = axes.map(|axis| 2 * axis.radius + 1);
    let mut weights = vec![0.0; window.iter().product()];
    for tap in problem.plain_taps() {
        let [z, y, x] = [0, 1, 2].map(|a| axes[a].radius.wrapping_add_signed(tap.offset[a]));
        weights[(z * rows + y) * columns + x] = tap.weight;
    }
    // The planes under a window are the channels of a 2-D convolution.
    let filter = Tensor::from_vec(weights, (1, depth, rows, columns), &Device::Cpu)?;
    let mut sums = Vec::new();
    for z in 0..sizes[0] {
        let planes = padded.narrow(0, z, depth)?.unsqueeze(0)?.force_contiguous()?;
        sums.extend(planes.conv2d(&filter, 0, 1, 1, 1)?.flatten_all()?.to_vec1::<f64>()?);
    }

    let centres = (0..3).try_fold(padded, |cells, a| cells.narrow(a, axes[a].radius, sizes[a]))?;
    let (indices, leapfrogs) = (patch.indices(problem), given.update.is_some_and(|update| update.leapfrogs));
    let previous = (leapfrogs && problem.steps > 1).then(|| given.earlier(2, patch));
    for (nth, centre) in centres.flatten_all()?.to_vec1::<f64>()?.into_iter().enumerate() {
        let place = coordinates(nth, &sizes);
        if (0..3).any(|a| !axes[a].summed().contains(&(patch.cells[a][place[a]] + axes[a].origin()))) {
            sums[nth] = if problem.clears_border && given.update.is_none() { 0.0 } else { centre };
        } else if let Some(update) = given.update {
            let [a, b, c, v] = (update.at)(indices[nth]);
            sums[nth] = a * sums[nth] + b * previous.as_ref().map_or(v, |cells| cells[nth]) + c * centre;
        }
    }
    Ok(sums)
}

/// The peer for one grid that has the same boundary on every axis. A wave's `inputs` go on with `v` and `a`.
pub(super) fn peer(cpu: &Cpu, problem: &Problem, inputs: &[Values]) -> Entrant {
    candle::peer(cpu, || {
        // It makes two passes over the grid for each tap, on one thread.
        let passes = problem.plain_taps().count() as f64 * problem.steps as f64;
        candle::check_time((problem.output_len() as f64 + OPERATION_ELEMENTS) * passes)?;
        let (problem, grid) = (problem.clone(), candle::tensor(&inputs[0], &problem.input_sizes()[1..])?);
        let field = |values| candle::tensor(values, &problem.output_sizes()[1..]);
        let fields = inputs[1..].iter().map(field).collect::<Result<Vec<_>>>()?;
        Ok(move || {
            let (mut now, mut before) = (grid.clone(), fields.first().cloned());
            for _ in 0..problem.steps {
                let next = shifted_sum(&problem, &now, before.as_ref().zip(fields.get(1)))?;
                before = Some(std::mem::replace(&mut now, next));
            }
            Ok(now)
        })
    })
}

/// `wave` has the level before `grid`, and the factor of the sums.
fn shifted_sum(problem: &Problem, grid: &Tensor, wave: Option<(&Tensor, &Tensor)>) -> candle_core::Result<Tensor> {
    let (axes, boundary) = (&problem.axes, problem.axes[2].boundary);
    let summed = axes.map(|axis| axis.summed());
    if summed.iter().any(|range| range.is_empty()) {
        return Ok(grid.clone());
    }
    let mut padded = grid.clone();
    if !matches!(boundary, Boundary::Keep | Boundary::Valid) {
        for (dim, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.radius > 0) {
            padded = pad(&padded, dim, &sources(axis, 0, axis.size), problem.fill)?;
        }
    }
    let mut sums = Tensor::zeros(&summed.each_ref().map(ExactSizeIterator::len), grid.dtype(), &Device::Cpu)?;
    for tap in problem.plain_taps() {
        let start = |a: usize| axes[a].radius.wrapping_add_signed(tap.offset[a]);
        let shifted = (0..3).try_fold(padded.clone(), |cells, a| cells.narrow(a, start(a), summed[a].len()))?;
        sums = (sums + (shifted * tap.weight)?)?;
    }
    if let Some((before, factor)) = wave {
        let cut = |cells: &Tensor, skipped: [usize; 3]| {
            (0..3).try_fold(cells.clone(), |cells, a| cells.narrow(a, summed[a].start - skipped[a], summed[a].len()))
        };
        let ([b, c], origin) = (WAVE, axes.map(|axis| axis.origin()));
        sums = ((sums * cut(factor, origin)?)? + (cut(before, origin)? * b)? + (cut(grid, [0; 3])? * c)?)?;
    }
    if boundary == Boundary::Keep { grid.slice_assign(&summed, &sums) } else { Ok(sums) }
}
