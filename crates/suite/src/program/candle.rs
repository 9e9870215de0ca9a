//! The timed programs' last step in candle, written from their equations, on a few boxes of the first shot.

use candle_core::{Device, Tensor};
use purlin_core::DType;
use purlin_harness::{Error, Expected, Result, Values, compare_at, coordinates};
use purlin_stencil::Boundary;

use super::model::ricker;
use super::workload::{ProgramWorkload, repeated};

/// A box's cells along each axis.
const SIDE: usize = 14;
/// No program reads further.
const REACH: usize = 4;
/// The published weights of the second derivative at order 8, from the centre out.
const ORDER_8: [f64; 5] = [-205.0 / 72.0, 8.0 / 5.0, -1.0 / 5.0, 8.0 / 315.0, -1.0 / 560.0];
/// What a cell may be off by, in epsilons of the largest value that the step reads.
const EPSILONS: f64 = 32.0;

type Tensors = candle_core::Result<Vec<Tensor>>;

/// Checks both corners and the middle. Beyond a box lie zeros, so cells near its sides count only at a constant edge.
pub(super) fn cross_check(workload: &ProgramWorkload, inputs: &[Values], output: &Values) -> Result<()> {
    let grid = &workload.grid;
    let sides: Vec<usize> = grid.iter().map(|&size| size.min(SIDE)).collect();
    for halves in 0..=2 {
        let place = |nth| {
            let within = coordinates(nth, &sides).into_iter().enumerate();
            within.map(|(a, at)| (grid[a] - sides[a]) * halves / 2 + at).collect::<Vec<_>>()
        };
        let places: Vec<Vec<usize>> = (0..sides.iter().product()).map(place).collect();
        let index = |place: &[usize]| place.iter().zip(grid).fold(0, |index, (at, size)| index * size + at);
        let tensor = |value: &dyn Fn(&[usize]) -> f64| {
            Tensor::from_vec(places.iter().map(|place| value(place)).collect(), &sides[..], &Device::Cpu)
        };
        let step = || {
            let field = |nth: usize| tensor(&|place| repeated(&inputs[nth], index(place)));
            let fields = match workload.name {
                "acoustic" => {
                    let damping =
                        |place: &[usize]| place.iter().zip(&inputs[3..]).map(|(&at, line)| line.get(at)).sum();
                    let hat = |(&at, centre): (&usize, f64)| (1.0 - (at as f64 - centre).abs()).max(0.0);
                    let share = |place: &[usize]| place.iter().zip(workload.source()).map(hat).product::<f64>();
                    let source = (tensor(&share)? * ricker(workload.steps - 1))?;
                    vec![field(0)?, field(1)?, field(2)?, tensor(&damping)?, source]
                }
                _ => (0..workload.model.fields.len()).map(field).collect::<Tensors>()?,
            };
            let largest = Tensor::stack(&fields, 0)?.abs()?.max_all()?.to_scalar::<f64>()?;
            let next = Tensor::stack(&next(workload.name, &fields)?, 0)?;
            candle_core::Result::Ok((next.flatten_all()?.to_vec1::<f64>()?, largest))
        };
        let (next, largest) = step().map_err(Error::foreign)?;

        let (first, last) = (&places[0], &places[places.len() - 1]);
        let is_known = |place: &[usize]| {
            (0..grid.len()).all(|a| {
                let is_edge = |at: usize, edge: usize| at == edge && workload.boundary == Boundary::Constant;
                (place[a] >= first[a] + REACH || is_edge(first[a], 0))
                    && (place[a] + REACH <= last[a] || is_edge(last[a], grid[a] - 1))
            })
        };
        let (indices, values): (Vec<usize>, Vec<f64>) = (next.iter().enumerate())
            .map(|(nth, &value)| (nth / places.len(), &places[nth % places.len()], value))
            .filter(|(_, place, _)| is_known(place))
            .map(|(field, place, value)| (field * workload.cells() + index(place), value))
            .unzip();
        let epsilon = if output.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        compare_at(output, &workload.output_shape(), &indices, |index| {
            Expected::within(values[indices.partition_point(|&other| other < index)], EPSILONS * epsilon * largest)
        })?;
    }
    Ok(())
}

fn shifted(cells: &Tensor, axis: usize, by: isize) -> candle_core::Result<Tensor> {
    cells.pad_with_zeros(axis, REACH, REACH)?.narrow(axis, REACH.wrapping_add_signed(by), cells.dim(axis)?)
}

/// The sum of `term` over these offsets along every axis.
fn around(
    like: &Tensor,
    offsets: impl Iterator<Item = isize>,
    term: impl Fn(usize, isize) -> candle_core::Result<Tensor>,
) -> candle_core::Result<Tensor> {
    let mut terms = offsets.flat_map(|by| (0..like.rank()).map(move |axis| (axis, by)));
    terms.try_fold(like.zeros_like()?, |sum, (axis, by)| sum + term(axis, by)?)
}

fn laplacian(u: &Tensor, weights: &[f64]) -> candle_core::Result<Tensor> {
    let reach = weights.len() as isize - 1;
    around(u, -reach..=reach, |axis, by| shifted(u, axis, by)? * weights[by.unsigned_abs()])
}

fn next(name: &str, fields: &[Tensor]) -> Tensors {
    let ahead = |of: &Tensor, axis| (shifted(of, axis, 1)? - of)? * 0.5;
    let behind = |of: &Tensor, axis| (of - shifted(of, axis, -1)?)? * 0.5;
    match (name, fields) {
        ("diffusion", [u, k]) => {
            let flux = |axis, by| (k + shifted(k, axis, by)?)? * (shifted(u, axis, by)? - u)?;
            Ok(vec![(u + around(u, [-1, 1].into_iter(), flux)? * 0.05)?])
        }
        ("gray-scott", [u, v]) => {
            let reaction = (u * v.sqr()?)?;
            let next_u = ((u + laplacian(u, &[-2.0, 1.0])? * 0.16)? - &reaction)? + u.affine(-0.035, 0.035)?;
            let next_v = ((v + laplacian(v, &[-2.0, 1.0])? * 0.08)? + &reaction)? - (v * 0.095)?;
            Ok(vec![next_u?, next_v?])
        }
        ("fdtd", [ez, hx, hy]) => {
            let (hx, hy) = ((hx - ahead(ez, 1)?)?, (hy + ahead(ez, 0)?)?);
            Ok(vec![((ez + behind(&hy, 0)?)? - behind(&hx, 1)?)?, hx, hy])
        }
        ("fdtd", _) => {
            let ((e, h), axes) = (fields.split_at(3), [(0, 1, 2), (1, 2, 0), (2, 0, 1)].into_iter());
            let h =
                axes.clone().map(|(x, y, z)| (&h[x] - ahead(&e[z], y)?)? + ahead(&e[y], z)?).collect::<Tensors>()?;
            let e = axes.map(|(x, y, z)| (&e[x] + behind(&h[z], y)?)? - behind(&h[y], z)?).collect::<Tensors>()?;
            Ok([e, h].concat())
        }
        (_, [u, before, c, d, source]) => {
            let sum = (((u * 2.0)? + ((d - 1.0)? * before)?)? + (c * laplacian(u, &ORDER_8)?)?)?;
            Ok(vec![((sum / (d + 1.0)?)? + source)?])
        }
        _ => candle_core::bail!("{name} has no {} fields", fields.len()),
    }
}
