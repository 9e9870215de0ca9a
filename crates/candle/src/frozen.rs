//! A layer whose weights cannot change.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use candle_core::{Module, Storage, Tensor};

use crate::Residual;
use crate::error::Result;
use crate::layer::{Call, Layer, Operator, Parameters};
use crate::plans::Plans;
use crate::site::{Custody, Site};

/// A layer with a copy of its weights that is packed once, and shared by all its clones and threads.
///
/// Its weights get no gradient, but its input and its residual do.
#[derive(Debug, Clone)]
pub struct Frozen(pub(crate) Arc<dyn FrozenLayer>);

pub(crate) trait FrozenLayer: Debug + Send + Sync {
    fn forward(&self, x: &Tensor, residual: Option<Residual<'_>>) -> Result<Tensor>;
    fn parameters(&self) -> &Parameters;
    fn config(&self) -> &dyn Any;
}

/// Packed weights that any thread may read, with their plans.
#[derive(Debug)]
pub(crate) struct Shared<O: Operator> {
    _custody: Custody,
    packed: O::Packed,
    plans: Plans,
}

impl<O: Operator> Shared<O> {
    pub(crate) fn new(site: &Site<'_>, packed: O::Packed) -> Result<Self> {
        site.order_threads()?;
        Ok(Self { _custody: site.custody(None), packed, plans: Plans::default() })
    }

    pub(crate) fn run(&self, site: &Site<'_>, call: &Call) -> Result<Storage> {
        O::run_packed(&self.packed, &self.plans, site, call)
    }
}

#[derive(Debug)]
struct Single<O: Operator> {
    /// First, so that its custody covers the layer's tensors too.
    shared: Shared<O>,
    /// With the private copy, from which gradients are computed.
    layer: Layer<O>,
    config: Box<dyn Any + Send + Sync>,
}

impl<O: Operator> FrozenLayer for Single<O> {
    fn forward(&self, x: &Tensor, residual: Option<Residual<'_>>) -> Result<Tensor> {
        let site = Site::of(&self.layer.parameters.weight)?;
        self.layer.forward(x, residual, Some(&|call| self.shared.run(&site, call)))
    }

    fn parameters(&self) -> &Parameters {
        &self.layer.parameters
    }

    fn config(&self) -> &dyn Any {
        &*self.config
    }
}

impl Frozen {
    pub(crate) fn of_layer<O: Operator>(layer: &Layer<O>, config: impl Any + Send + Sync) -> Result<Self> {
        let site = Site::of(&layer.parameters.weight)?;
        let layer = Layer { operator: layer.operator, parameters: layer.parameters.private_copy()? };
        let shared = Shared::new(&site, layer.operator.pack(&layer.parameters, &site)?)?;
        Ok(Self(Arc::new(Single { shared, layer, config: Box::new(config) })))
    }

    /// Like `forward`, and adds a residual.
    pub fn forward_with(&self, x: &Tensor, residual: Residual<'_>) -> candle_core::Result<Tensor> {
        Ok(self.0.forward(x, Some(residual))?)
    }

    /// The layer's copy of its weight; of a gated MLP, that of its last layer. The packed form does not follow a write to it.
    pub fn weight(&self) -> &Tensor {
        &self.0.parameters().weight
    }

    /// The same of its bias.
    pub fn bias(&self) -> Option<&Tensor> {
        self.0.parameters().bias.as_ref()
    }

    /// The convolution's configuration, if it has this type: `frozen.config::<Conv2dConfig>()`.
    pub fn config<Config: 'static>(&self) -> Option<&Config> {
        self.0.config().downcast_ref()
    }
}

impl Module for Frozen {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        Ok(self.0.forward(x, None)?)
    }
}
