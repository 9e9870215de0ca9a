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
use purlin_conv::Precision;
use purlin_conv::internal::{index_of, position_of, reorder_from_nchw, reorder_to_nchw};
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
    enlarged: Option<Enlarged>,
    workspace: Memory,
}

impl Cudnn {
    fn new(spec: &Spec, gpu: &Gpu, weights: &Values, sets: usize, tensor_cores: bool) -> Result<Self> {
        let (handle, enlarged) = (Handle::new(gpu)?, Enlarged::new(spec, gpu, sets)?);
        let (mut algorithms, workspace_limit) = (Vec::new(), gpu.free_bytes()? / 4);
        for (spec, enlarged) in [(spec, false)].into_iter().chain(enlarged.as_ref().map(|larger| (&larger.spec, true)))
        {
            for plan in plans(&handle, &graph::graph(&handle, spec)?, tensor_cores)? {
                let workspace_bytes = plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)? as usize;
                algorithms.push(Algorithm { plan, workspace_bytes, enlarged });
            }
        }
        algorithms.retain(|algorithm| algorithm.workspace_bytes <= workspace_limit);
        let workspace_bytes = algorithms.iter().map(|algorithm| algorithm.workspace_bytes.max(1)).max();
        let workspace_bytes =
            workspace_bytes.ok_or_else(|| Error::foreign("cuDNN has no engine for this problem at this precision"))?;
        let first = in_layout(spec, weights)?.upload(gpu)?;
        let weights = (0..sets).map(|_| first.try_clone()).collect::<Result<_>>()?;
        Ok(Self {
            handle,
            algorithms,
            last_run: 0,
            weights,
            enlarged,
            workspace: Memory::zeroed(gpu, workspace_bytes)?,
        })
    }

    fn enlarged_for(&self, algorithm: usize) -> Option<&Enlarged> {
        self.enlarged.as_ref().filter(|_| self.algorithms[algorithm].enlarged)
    }
}

/// Leaves out heuristics and engines that fail, which is how they say that they do not support `graph`.
fn plans(handle: &Handle, graph: &Rc<Descriptor>, tensor_cores: bool) -> Result<Vec<Rc<Descriptor>>> {
    let mut plans = Vec::new();
    let offered = [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK].map(|mode| configurations(handle, graph, mode));
    for configuration in offered.into_iter().flatten().flatten() {
        if keeps_precision(handle, &configuration, tensor_cores)? {
            let attributes = [
                (CUDNN_ATTR_EXECUTION_PLAN_HANDLE, Value::Handle(handle)),
                (CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, Value::Part(&configuration)),
            ];
            plans.extend(handle.describe(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &attributes));
        }
    }
    Ok(plans)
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

fn in_layout(spec: &Spec, weights: &Values) -> Result<Values> {
    let (layout, shape) = (spec.settings.layout, spec.settings.weight_shape());
    let laid_out = reorder_from_nchw(layout, shape);
    Values::from_fn(weights.dtype(), weights.len(), |index| {
        weights.get(index_of(reorder_to_nchw(layout, position_of(index, laid_out)), shape))
    })
}

impl Peer for Cudnn {
    fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    fn run(&mut self, algorithm: usize, index: usize, set: &mut OperandSet) -> Result<()> {
        self.last_run = algorithm;
        let mut operands: Vec<_> = set.inputs.iter().map(DeviceValues::view).enumerate().collect();
        operands[WEIGHTS].1 = self.weights[index].view();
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
        self.enlarged_for(self.last_run).map_or_else(|| set.output.read(), Enlarged::cropped_output)
    }
}
