//! Dense problems in candle: the second opinion, and the peer on the CPU.
#![forbid(unsafe_code)]

use candle_core::Tensor;
use purlin_core::Cpu;
use purlin_harness::{Error, OperandSet, Result, Values, compare_at};

use super::excerpt::Excerpt;
use super::problem::{General, Inputs, Layout, Problem};
use crate::peers::{Entrant, Peer, candle};

const CROSS_CHECKED_OUTPUTS: usize = 1024;

/// Checks an excerpt of `output` against candle in f64, with the reference's tolerances.
pub(super) fn cross_check(problem: &Problem, inputs: Inputs<&Values>, output: &Values) -> Result<()> {
    let excerpt = Excerpt::new(problem, inputs, CROSS_CHECKED_OUTPUTS)?;
    let widen = |tensor: Tensor| tensor.to_dtype(candle_core::DType::F64).map_err(Error::foreign);
    let tensors = tensors(&excerpt.problem, excerpt.inputs.as_ref())?.try_map(widen)?;
    let theirs = candle::values(&compute(&excerpt.problem, &tensors).map_err(Error::foreign)?)?;
    let reference = excerpt.problem.expected(excerpt.inputs.as_ref())?;
    let compared = compare_at(output, &problem.output_shape(), &excerpt.indices, |index| {
        let position = excerpt.position(index);
        problem.rounded((theirs.get(position), reference(position).1))
    });
    compared.map(drop)
}

fn tensors(problem: &Problem, inputs: Inputs<&Values>) -> Result<Inputs<Tensor>> {
    inputs.zip(problem.input_shapes()).try_map(|(values, (_, shape))| candle::tensor(values, &shape))
}

/// The weights have a plain layout.
fn compute(problem: &Problem, tensors: &Inputs<Tensor>) -> candle_core::Result<Tensor> {
    let General { transpose_x, alpha, beta, .. } = problem.general();
    let x = if transpose_x { tensors.x.t()? } else { tensors.x.clone() };
    let w = if problem.layout == Layout::Nk { tensors.w.t()? } else { tensors.w.clone() };
    let mut sum = x.matmul(&w)?;
    if alpha != 1.0 {
        sum = (sum * f64::from(alpha))?;
    }
    if let Some(old) = tensors.addend.as_ref().filter(|_| beta != 0.0) {
        sum = (sum + (old * f64::from(beta))?)?;
    }
    problem.epilogue().in_candle(sum, tensors.bias.as_ref(), tensors.addend.as_ref())
}

pub(super) fn peer(cpu: &Cpu, problem: &Problem, inputs: Inputs<&Values>) -> Entrant {
    let in_layout = |layout| {
        candle::peer(cpu, || {
            let rearranged = (layout != problem.layout).then(|| problem.rearranged(inputs.w, layout)).transpose()?;
            let problem = Problem { layout, ..*problem };
            let tensors = tensors(&problem, Inputs { w: rearranged.as_ref().unwrap_or(inputs.w), ..inputs })?;
            Ok(move || compute(&problem, &tensors))
        })
    };
    let peers = problem.peer_layouts().into_iter().map(|layout| in_layout(layout).peer).collect::<Result<_>>();
    Entrant::new("candle", peers.map(|peers| Layouts { peers, last_run: 0 }))
}

/// One algorithm for each layout of the weights.
struct Layouts {
    peers: Vec<Box<dyn Peer>>,
    last_run: usize,
}

impl Peer for Layouts {
    fn algorithms(&self) -> usize {
        self.peers.len()
    }

    fn run(&mut self, algorithm: usize, index: usize, set: &mut OperandSet) -> Result<()> {
        self.last_run = algorithm;
        self.peers[algorithm].run(0, index, set)
    }

    fn output(&self, set: &OperandSet) -> Result<Values> {
        self.peers[self.last_run].output(set)
    }
}
