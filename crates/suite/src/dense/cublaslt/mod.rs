//! cuBLASLt as a peer: its heuristic's candidates in each layout of the weights, for the driver to time.
//!
//! cuBLASLt is column-major, so it is given `Y^T = W X^T`: its A is our W, and its B our X.

mod api;

use std::rc::Rc;

use purlin_core::{DType, Gpu};
use purlin_dense::internal::ResidualOrder;
use purlin_dense::{Activation, Precision};
use purlin_harness::{DeviceValues, Error, OperandSet, Result, Values};

use super::problem::{Layout, Problem};
use crate::peers::{Entrant, Peer};
use api::{Addresses, Algorithm, Fused, Matmul, Matrix, Session};

/// How many of the heuristic's candidates are tried in each layout.
const CANDIDATES: usize = 8;

/// `cublaslt` at our precision, and beside true f32 also `cublaslt-tf32`.
pub(super) fn peers(gpu: &Gpu, problem: &Problem, w: &Values, sets: &[OperandSet]) -> Vec<Entrant> {
    let shared = Shared::new(gpu, problem, w, sets).map(Rc::new);
    let peer = |tf32| shared.clone().and_then(|shared| CublasLt::new(shared, tf32, sets));
    let (is_f32, is_tf32) = (problem.dtype == DType::F32, problem.precision == Precision::Tf32);
    let mut entrants = vec![Entrant::new("cublaslt", peer(is_f32 && is_tf32))];
    entrants.extend((is_f32 && !is_tf32).then(|| Entrant::new("cublaslt-tf32", peer(true)).less_precise()));
    entrants
}

/// What both precisions use.
struct Shared {
    session: Session,
    problem: Problem,
    fused: Fused,
    /// Each layout, with one copy of W for each operand set. There is none in the layout that the sets hold.
    layouts: Vec<(Layout, Vec<DeviceValues>)>,
}

impl Shared {
    fn new(gpu: &Gpu, problem: &Problem, w: &Values, sets: &[OperandSet]) -> Result<Self> {
        let (fused, session) = (fused(problem)?, Session::new(gpu)?);
        let copies = |layout| {
            if layout == problem.layout {
                return Ok((layout, Vec::new()));
            }
            let first = problem.rearranged(w, layout)?.upload(gpu)?;
            Ok((layout, sets.iter().map(|_| first.try_clone()).collect::<Result<_>>()?))
        };
        let layouts = problem.peer_layouts().into_iter().map(copies).collect::<Result<_>>()?;
        Ok(Self { session, problem: *problem, fused, layouts })
    }

    fn addresses(&self, layout: usize, index: usize, set: &OperandSet) -> Addresses {
        let inputs = self.problem.named(&set.inputs).map(|input| input.view().address());
        let a = self.layouts[layout].1.get(index).map_or(inputs.w, |copy| copy.view().address());
        Addresses { a, b: inputs.x, bias: inputs.bias, c: inputs.addend, d: set.output.view().address() }
    }
}

/// cuBLASLt computes `activation(A B + C + bias)`, and nothing else in one call.
fn fused(problem: &Problem) -> Result<Fused> {
    let epilogue = problem.epilogue();
    let fused = match epilogue.activation {
        _ if epilogue.gated => return Err(Error::foreign("cuBLASLt cannot fuse a gate")),
        Activation::Identity => return Ok(Fused::Nothing),
        Activation::Relu => Fused::Relu,
        Activation::GeluTanh => Fused::GeluTanh,
        other => return Err(Error::foreign(format_args!("cuBLASLt cannot fuse {other}"))),
    };
    if epilogue.residual == Some(ResidualOrder::AfterActivation) {
        return Err(Error::foreign("cuBLASLt cannot add a residual after the activation"));
    }
    Ok(fused)
}

/// A, B and D for W in `layout`. A row-major matrix is the column-major one of its transpose.
fn matrices(problem: &Problem, layout: Layout) -> [Matrix; 3] {
    let (Problem { m, n, k, dtype, output, .. }, general) = (*problem, problem.general());
    let matrix = |dtype, rows, columns, transposed| Matrix { dtype, rows, columns, transposed, batch: general.batch };
    [matrix(dtype, n, k, layout == Layout::Nk), matrix(dtype, k, m, general.transpose_x), matrix(output, n, m, false)]
}

struct CublasLt {
    /// One for each layout.
    matmuls: Vec<Matmul>,
    /// Each with the index of its layout.
    algorithms: Vec<(usize, Algorithm)>,
    shared: Rc<Shared>,
}

impl CublasLt {
    fn new(shared: Rc<Shared>, tf32: bool, sets: &[OperandSet]) -> Result<Self> {
        let first_set = sets.first().ok_or_else(|| Error::foreign("there are no operands"))?;
        let (mut matmuls, mut algorithms, mut refusal) = (Vec::new(), Vec::new(), None);
        for (index, &(layout, _)) in shared.layouts.iter().enumerate() {
            let bias = shared.addresses(index, 0, first_set).bias;
            let matmul = Matmul::new(matrices(&shared.problem, layout), tf32, shared.fused, bias)?;
            match shared.session.candidates(&matmul, CANDIDATES) {
                Ok(candidates) => algorithms.extend(candidates.into_iter().map(|algorithm| (index, algorithm))),
                Err(error) => refusal = Some(error),
            }
            matmuls.push(matmul);
        }
        if algorithms.is_empty() {
            return Err(refusal.unwrap_or_else(|| Error::foreign("cuBLASLt has no algorithm for this")));
        }
        Ok(Self { matmuls, algorithms, shared })
    }
}

impl Peer for CublasLt {
    fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    fn run(&mut self, algorithm: usize, index: usize, set: &mut OperandSet) -> Result<()> {
        let (layout, algorithm) = &self.algorithms[algorithm];
        let addresses = self.shared.addresses(*layout, index, set);
        // SAFETY: the set and the copies of W were made for this problem, on this stream, which frees them only after
        // the work that is queued. The output is borrowed exclusively, and the algorithm came from this `Matmul`.
        unsafe { self.shared.session.run(&mut self.matmuls[*layout], algorithm, addresses) }
    }
}
