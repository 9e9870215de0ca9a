//! Some rows and columns of a problem, as a small problem of its own, so that checking a large one costs little.
#![forbid(unsafe_code)]

use purlin_harness::{Result, Values};

use super::problem::{Form, General, Inputs, Layout, Problem};

const MAX_MATRICES: usize = 4;

pub(super) struct Excerpt {
    /// It has no transpose and no broadcast.
    pub(super) problem: Problem,
    pub(super) inputs: Inputs<Values>,
    /// Where each of its outputs is in the whole output, in rising order.
    pub(super) indices: Vec<usize>,
}

impl Excerpt {
    /// At least `samples` outputs, or all that there are.
    pub(super) fn new(whole: &Problem, inputs: Inputs<&Values>, samples: usize) -> Result<Self> {
        let [batch, m, n] = whole.output_shape();
        let share = |others: usize| samples.div_ceil(others.max(1));
        let matrices = spread(batch, share(m * n).max(MAX_MATRICES));
        let side = share(matrices.len()).isqrt();
        let rows = spread(m, side.max(share(matrices.len() * n)));
        let columns = spread(n, share(matrices.len() * rows.len()));
        let row_starts = matrices.iter().flat_map(|matrix| rows.iter().map(move |row| (matrix * m + row) * n));
        let indices: Vec<usize> =
            row_starts.flat_map(|start| columns.iter().map(move |column| start + column)).collect();

        let factor = |values: &Values, lines: &[usize], index_of: fn(&Problem, usize, usize, usize) -> usize| {
            Values::from_fn(values.dtype(), matrices.len() * lines.len() * whole.k, |index| {
                let (line, k) = (index / whole.k, index % whole.k);
                values.get(index_of(whole, matrices[line / lines.len()], lines[line % lines.len()], k))
            })
        };
        let pick = |values: &Values, at: &[usize]| Values::from_fn(values.dtype(), at.len(), |nth| values.get(at[nth]));
        let partners = columns.iter().map(|column| n + column).filter(|_| whole.epilogue().gated);
        let w_rows: Vec<usize> = columns.iter().copied().chain(partners).collect();
        let inputs = Inputs {
            x: factor(inputs.x, &rows, Problem::x_index)?,
            w: factor(inputs.w, &w_rows, Problem::w_index)?,
            bias: inputs.bias.map(|bias| pick(bias, &w_rows)).transpose()?,
            addend: inputs.addend.map(|addend| pick(addend, &indices)).transpose()?,
        };
        let form = match whole.form {
            Form::Product(General { alpha, beta, bias, activation, .. }) => {
                Form::Product(General { batch: matrices.len(), alpha, beta, bias, activation, ..General::PLAIN })
            }
            layer => layer,
        };
        Ok(Self {
            problem: Problem { m: rows.len(), n: columns.len(), layout: Layout::Nk, form, ..*whole },
            inputs,
            indices,
        })
    }

    /// Which of its outputs is the one at `index` of the whole, which must be among [`Self::indices`].
    pub(super) fn position(&self, index: usize) -> usize {
        self.indices.partition_point(|&earlier| earlier < index)
    }
}

/// Both ends of `0..size`, and a seeded index in each of `count` equal parts, so that no large tile is passed over.
fn spread(size: usize, count: usize) -> Vec<usize> {
    if size <= count {
        return (0..size).collect();
    }
    let mut rng = fastrand::Rng::with_seed(size as u64);
    let parts = (0..count).map(|part| rng.usize(part * size / count..(part + 1) * size / count));
    let mut indices: Vec<usize> = [0].into_iter().chain(parts).chain([size - 1]).collect();
    indices.dedup();
    indices
}
