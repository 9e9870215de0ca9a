//! A layer of any rank with its weights, which plans share.

use std::sync::Arc;

use purlin_core::internal::Stay;
use purlin_core::{AnyDevice, Device, Gpu, PlanOptions, Result};
use purlin_layer::Weights;
use purlin_layer::internal::{Refillable, check_same_bias};

use crate::forms::Request;
use crate::layer::Layer;
use crate::plan::AnyPlan;
use crate::problem::{Pass, Problem};
use crate::storage::Storage;
use crate::weights::Source;

impl Layer {
    /// Copies the weights and the bias.
    pub fn pack(&self, device: &AnyDevice, weights: Weights<'_>) -> Result<AnyPacked> {
        self.validate()?;
        let source = Source::bind(self, device, weights)?;
        let has_bias = source.bias.is_some();
        let mut storage = Storage::allocate(self, device, has_bias)?;
        storage.fill(&source)?;
        let storage = Arc::new(Refillable::new(device, storage));
        Ok(AnyPacked { layer: *self, device: device.clone(), has_bias, storage })
    }
}

/// What a [`Packed`](crate::Packed) holds.
#[derive(Debug, Clone)]
pub struct AnyPacked {
    layer: Layer,
    device: AnyDevice,
    has_bias: bool,
    storage: Arc<Refillable<Storage>>,
}

impl AnyPacked {
    /// Replaces the weights and the bias for all plans.
    pub fn refill(&self, weights: Weights<'_>) -> Result<()> {
        let source = Source::bind(&self.layer, &self.device, weights)?;
        check_same_bias(self.has_bias, source.bias.is_some())?;
        self.storage.change(Storage::blank_like, |storage| storage.fill(&source))
    }

    /// A plan for the layer's output.
    pub fn plan(&self, input_shape: &[usize], options: &PlanOptions) -> Result<AnyPlan> {
        AnyPlan::new(self, Problem::of(Pass::Forward, &self.layer, input_shape)?, options)
    }

    /// A plan for the gradient of the layer's input.
    pub fn plan_input_gradient(&self, input_shape: &[usize], options: &PlanOptions) -> Result<AnyPlan> {
        AnyPlan::new(self, Problem::of(Pass::InputGradient, &self.layer, input_shape)?, options)
    }

    pub(crate) fn device(&self) -> &AnyDevice {
        &self.device
    }

    pub(crate) fn admit(&self, gpu: &Gpu) -> Result<Stay> {
        self.storage.admit(gpu)
    }

    pub(crate) fn read<R>(&self, run: impl FnOnce(&Storage) -> R) -> R {
        self.storage.read(run)
    }

    /// Makes those of these forms that are missing. They then last as long as the weights, and each refill renews them.
    pub(crate) fn provide(&self, requests: &[Request]) -> Result<()> {
        if self.read(|storage| requests.iter().all(|request| storage.has(request))) {
            return Ok(());
        }
        self.storage.extend(Storage::duplicate, |storage| requests.iter().try_for_each(|request| storage.add(request)))
    }

    /// The same weights without any forms, on the stream of a plan that reads these.
    pub(crate) fn copy_on(&self, gpu: &Gpu) -> Result<Self> {
        let device = gpu.to_any();
        // SAFETY: that plan's stream was admitted, so refills and the drop are ordered around what is queued here.
        self.read(|storage| self.layer.pack(&device, unsafe { storage.as_weights(&device) }?))
    }
}
