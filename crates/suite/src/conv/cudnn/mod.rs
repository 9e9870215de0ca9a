//! cuDNN as a peer. Its algorithms are all the engine configurations that its heuristics offer and that it can build.

mod backend;
mod enlarged;
mod graph;

use std::rc::Rc;

use backend::{Descriptor, Handle, Value};
use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnBackendHeurMode_t::{self as Heuristic, *};
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::*;
use enlarged::Enlarged;
use graph::OUTPUT;
use purlin_conv::internal::{Shape, index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{Layout, Precision};
use purlin_core::internal::Memory;
use purlin_core::{DType, Gpu};
use purlin_harness::{DeviceValues, Error, OperandSet, Result, Values};

use super::spec::{Spec, WEIGHTS};
use crate::peers::{Entrant, Peer};

/// More than any heuristic offers.
const MAX_CONFIGURATIONS: usize = 256;

pub(super) fn peers(spec: &Spec, gpu: &Gpu, inputs: &[Values], sets: usize) -> Vec<Entrant> {
    let entrant = |name, tensor_cores| Entrant::new(name, Cudnn::new(spec, gpu, &inputs[WEIGHTS], sets, tensor_cores));
    match (spec.settings.dtype, spec.settings.precision) {
        (DType::F32, Precision::F32 | Precision::Strict) => {
            vec![entrant("cudnn", false), entrant("cudnn-tf32", true).less_precise()]
        }
        (_, precision) => vec![entrant("cudnn", precision != Precision::Strict)],
    }
}

struct Algorithm {
    plan: Rc<Descriptor>,
    workspace_bytes: usize,
    /// Whether it is for the problem that [`Enlarged`] makes.
    enlarged: bool,
}

struct Cudnn {
    /// Dropped first, which waits for the work that uses the rest.
    handle: Handle,
    algorithms: Vec<Algorithm>,
    last_run: usize,
    /// For each operand set, the weights with their channels where the input has them.
    weights: Vec<DeviceValues>,
    /// The layout and the shape of the output, if that is the weights' gradient. There are then no `weights`.
    weight_gradient: Option<(Layout, Shape)>,
    enlarged: Option<Enlarged>,
    workspace: Memory,
}

impl Cudnn {
    fn new(spec: &Spec, gpu: &Gpu, weights: &Values, sets: usize, tensor_cores: bool) -> Result<Self> {
        let (handle, enlarged) = (Handle::new(gpu)?, Enlarged::new(spec, gpu, sets)?);
        let (mut algorithms, mut refusal, workspace_limit) = (Vec::new(), None, gpu.free_bytes()? / 4);
        for (spec, enlarged) in [(spec, false)].into_iter().chain(enlarged.as_ref().map(|larger| (&larger.spec, true)))
        {
            for plan in plans(&handle, &graph::graph(&handle, spec)?, tensor_cores) {
                let sized =
                    plan.and_then(|plan| Ok((plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)? as usize, plan)));
                match sized {
                    Ok((workspace_bytes, plan)) => algorithms.push(Algorithm { plan, workspace_bytes, enlarged }),
                    Err(error) => refusal = refusal.or(Some(format!("; first, {error}"))),
                }
            }
        }
        algorithms.retain(|algorithm| algorithm.workspace_bytes <= workspace_limit);
        let workspace_bytes = algorithms.iter().map(|algorithm| algorithm.workspace_bytes.max(1)).max();
        let workspace_bytes = workspace_bytes.ok_or_else(|| {
            let refusal = refusal.unwrap_or_default();
            Error::foreign(format_args!("cuDNN has no engine for this problem at this precision{refusal}"))
        })?;
        let (layout, shape) = (spec.settings.layout, spec.problem.layer.weight_shape());
        let weights = if spec.is_of_weights() {
            Vec::new()
        } else {
            let first = converted(weights, shape, [Layout::Nchw, layout])?.upload(gpu)?;
            (0..sets).map(|_| first.try_clone()).collect::<Result<_>>()?
        };
        Ok(Self {
            handle,
            algorithms,
            last_run: 0,
            weights,
            weight_gradient: spec.is_of_weights().then_some((layout, shape)),
            enlarged,
            workspace: Memory::zeroed(gpu, workspace_bytes)?,
        })
    }

    fn enlarged_for(&self, algorithm: usize) -> Option<&Enlarged> {
        self.enlarged.as_ref().filter(|_| self.algorithms[algorithm].enlarged)
    }
}

/// Heuristics and engines fail to say that they do not support `graph`.
fn plans(handle: &Handle, graph: &Rc<Descriptor>, tensor_cores: bool) -> Vec<Result<Rc<Descriptor>>> {
    let build = |configuration: Rc<Descriptor>| {
        let attributes = [
            (CUDNN_ATTR_EXECUTION_PLAN_HANDLE, Value::Handle(handle)),
            (CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, Value::Part(&configuration)),
        ];
        let plan = || handle.describe(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &attributes);
        keeps_precision(handle, &configuration, tensor_cores)?.then(plan).transpose()
    };
    let of_mode = |mode| match configurations(handle, graph, mode) {
        Ok(offered) => offered.into_iter().filter_map(|configuration| build(configuration).transpose()).collect(),
        Err(error) => vec![Err(error)],
    };
    [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK].into_iter().flat_map(of_mode).collect()
}

fn configurations(handle: &Handle, graph: &Rc<Descriptor>, mode: Heuristic) -> Result<Vec<Rc<Descriptor>>> {
    let attributes = [
        (CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, Value::Part(graph)),
        (CUDNN_ATTR_ENGINEHEUR_MODE, Value::Heuristic(mode)),
    ];
    let blanks = (0..MAX_CONFIGURATIONS).map(|_| handle.blank(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    let heuristic = handle.describe(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &attributes)?;
    heuristic.fill(CUDNN_ATTR_ENGINEHEUR_RESULTS, blanks.collect::<Result<_>>()?)
}

/// Tensor cores round f32 operands to tf32.
fn keeps_precision(handle: &Handle, configuration: &Rc<Descriptor>, tensor_cores: bool) -> Result<bool> {
    let engines =
        configuration.fill(CUDNN_ATTR_ENGINECFG_ENGINE, vec![handle.blank(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?])?;
    let notes = engines.first().ok_or_else(|| Error::foreign("cuDNN names no engine"))?.numerical_notes()?;
    let has = |note| notes.contains(&(note as u32));
    Ok(!has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) && (tensor_cores || !has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)))
}

/// Weights of `shape` in another layout.
fn converted(weights: &Values, shape: Shape, [from, to]: [Layout; 2]) -> Result<Values> {
    Values::from_fn(weights.dtype(), weights.len(), |index| {
        let position = reorder_to_nchw(to, position_of(index, reorder_from_nchw(to, shape)));
        weights.get(index_of(reorder_from_nchw(from, position), reorder_from_nchw(from, shape)))
    })
}

impl Peer for Cudnn {
    fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    fn run(&mut self, algorithm: usize, index: usize, set: &mut OperandSet) -> Result<()> {
        self.last_run = algorithm;
        let mut operands: Vec<_> = set.inputs.iter().map(DeviceValues::view).enumerate().collect();
        operands[WEIGHTS].1 = self.weights.get(index).unwrap_or(&set.inputs[WEIGHTS]).view();
        operands
            .push((OUTPUT, self.enlarged_for(algorithm).map_or(&set.output, |larger| &larger.outputs[index]).view()));
        let present = operands.iter().filter(|(_, view)| !view.is_empty());
        let (ids, addresses): (Vec<_>, Vec<_>) = present.map(|(id, view)| (*id as i64, view.address())).unzip();
        let attributes = [
            (CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Value::Integers(&ids)),
            (CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, Value::Addresses(&addresses)),
            (CUDNN_ATTR_VARIANT_PACK_WORKSPACE, Value::Addresses(&[self.workspace.address()])),
        ];
        let pack = self.handle.describe(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &attributes)?;
        // SAFETY: the operands were made on this stream for the problem that the plan is for, and are borrowed
        // exclusively; the workspace is the largest that any plan asked for.
        unsafe { self.handle.execute(&self.algorithms[algorithm].plan, &pack) }
    }

    fn output(&self, set: &OperandSet) -> Result<Values> {
        if let Some((layout, shape)) = self.weight_gradient {
            return converted(&set.output.read()?, shape, [layout, Layout::Nchw]);
        }
        self.enlarged_for(self.last_run).map_or_else(|| set.output.read(), Enlarged::cropped_output)
    }
}
