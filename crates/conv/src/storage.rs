//! A layer's master weights, and the forms of them that its plans have asked for.

use std::collections::{BTreeMap, BTreeSet};

use purlin_core::internal::{Kind, Memory, fence};
use purlin_core::{AnyDevice, Cpu, DType, Device, Result, View};
use purlin_gemm_cuda::PackedWeights;
use purlin_layer::Weights;

use crate::forms::{Form, Held, Request};
use crate::layer::Layer;
use crate::master::Master;
use crate::mirrored::master::Located;
use crate::packer::Packer;
use crate::params::located;
use crate::selection::Selection;
use crate::weights::Source;

const PROVIDED: &str = "a plan asks for the forms that it reads";

#[derive(Debug)]
pub(crate) struct Storage {
    master: Master,
    /// What kernels add in place of a bias in the input's gradient. It is made with the first form of that pass.
    zeros: Option<Memory>,
    /// A form that is made of another comes after it.
    forms: BTreeMap<Request, Held>,
}

impl Storage {
    /// What one with these forms takes on the CPU.
    pub(crate) fn host_bytes(cpu: &Cpu, layer: &Layer, requests: &[Request]) -> Result<usize> {
        let master = Master::sizes(layer).into_iter().fold(0, usize::saturating_add);
        let add = |sum: usize, request: &Request| Ok(sum.saturating_add(request.plain_bytes(&cpu.to_any(), layer)?));
        requests.iter().collect::<BTreeSet<_>>().into_iter().try_fold(master, add)
    }

    pub(crate) fn allocate(layer: &Layer, device: &AnyDevice, has_bias: bool) -> Result<Self> {
        Ok(Self { master: Master::allocate(layer, device, has_bias)?, zeros: None, forms: BTreeMap::new() })
    }

    /// One with room for the same forms.
    pub(crate) fn blank_like(&self) -> Result<Self> {
        let mut blank = Self::allocate(&self.master.layer, self.master.device(), self.master.has_bias)?;
        for request in self.forms.keys() {
            let held = blank.room_for(request)?;
            blank.forms.insert(*request, held);
        }
        Ok(blank)
    }

    pub(crate) fn duplicate(&self) -> Result<Self> {
        let (mut copy, device) = (self.blank_like()?, self.master.device());
        // SAFETY: it is the weights' own device.
        let source = Source::bind(&self.master.layer, device, unsafe { self.as_weights(device) }?)?;
        copy.fill(&source).map(|()| copy)
    }

    /// The master weights and the bias, as a caller would give them.
    ///
    /// # Safety
    /// `device` is their own, or a stream that was admitted to them.
    pub(crate) unsafe fn as_weights(&self, device: &AnyDevice) -> Result<Weights<'_>> {
        let Master { layer, weights, bias, has_bias } = &self.master;
        // SAFETY: both are as long as this and borrowed with `self`; the caller vouches for the stream.
        let view =
            |memory: &Memory, dtype, len| unsafe { View::from_raw(device, memory.address(), dtype, &[len], &[1]) };
        let weights = Weights::new(view(weights, layer.dtype, layer.filters() * layer.taps())?);
        Ok(if *has_bias { weights.bias(view(bias, DType::F32, layer.output_channels())?) } else { weights })
    }

    pub(crate) fn has(&self, request: &Request) -> bool {
        self.forms.contains_key(request)
    }

    /// Packs a form, and the one that it is made of, unless they are there.
    pub(crate) fn add(&mut self, request: &Request) -> Result<()> {
        if self.has(request) {
            return Ok(());
        }
        request.made_of().map_or(Ok(()), |source| self.add(&source))?;
        let mut held = self.room_for(request)?;
        held.fill(&self.master, request, request.made_of().map(|source| self.forms[&source].memory()))?;
        self.fence()?;
        self.forms.insert(*request, held);
        Ok(())
    }

    fn room_for(&mut self, request: &Request) -> Result<Held> {
        let (master, selection) = (&self.master, &request.selection);
        if !master.is_forward(selection) && self.zeros.is_none() {
            let bytes = Master::bias_bytes(selection.layer(&master.layer).filters());
            self.zeros = Some(Memory::zeroed(master.device(), bytes)?);
        }
        Held::allocate(master, request)
    }

    /// Renews the master and all forms. `source` was bound to the layer and the device that this storage was made for.
    pub(crate) fn fill(&mut self, source: &Source<'_>) -> Result<()> {
        self.master.fill_bias(source)?;
        let (master, weights) = (&self.master, &source.weights);
        let is_like_master = weights.is_contiguous() && weights.dtype() == master.layer.dtype;
        let renewing =
            self.forms.iter_mut().find(|(request, _)| is_like_master && request.is_whole_product(&master.layer));
        let done = match (renewing, master.device().as_gpu()) {
            (Some((request, held)), Some(gpu)) => {
                // SAFETY: the weights were bound to this stream, at the master's sizes.
                let packer = unsafe { Packer::new(gpu, master, &request.selection).renewing(weights.address()) };
                packer.fill(request.form, held, None).map(|()| Some(*request))
            }
            _ => self.master.fill_weights(source).map(|()| None),
        }?;
        let mut panels = None;
        for (request, held) in self.forms.iter_mut().filter(|(request, _)| done != Some(**request)) {
            held.fill(&self.master, request, panels)?;
            if request.form == Form::Panels {
                panels = Some(held.memory());
            }
        }
        self.fence()
    }

    /// Kernels read weights before they wait for the previous kernel.
    fn fence(&self) -> Result<()> {
        if let Kind::Gpu(gpu) = self.master.device().kind() { fence(gpu) } else { Ok(()) }
    }

    pub(crate) fn forms(&self, selection: Selection) -> Forms<'_> {
        Forms(Some((self, selection)))
    }
}

/// The forms of one selection, as a run sees them. Asking for one that its plan did not request panics.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Forms<'a>(Option<(&'a Storage, Selection)>);

impl<'a> Forms<'a> {
    /// Those of the weights' gradient, which reads no weights.
    pub(crate) const NONE: Self = Self(None);

    fn find(&self, form: Form) -> Option<&'a Held> {
        self.0.and_then(|(storage, selection)| storage.forms.get(&Request { selection, form }))
    }

    /// The selected weights within the master.
    pub(crate) fn located(&self) -> Located {
        let (storage, selection) = self.0.expect(PROVIDED);
        located(&storage.master, &selection)
    }

    /// An f32 for each of the selection's filters; zeros if the layer or the pass has no bias.
    pub(crate) fn bias(&self) -> Option<&'a Memory> {
        let (storage, selection) = self.0?;
        if storage.master.is_forward(&selection) { Some(&storage.master.bias) } else { storage.zeros.as_ref() }
    }

    pub(crate) fn master(&self) -> &'a Memory {
        &self.0.expect(PROVIDED).0.master.weights
    }

    pub(crate) fn panels(&self) -> Option<&'a Memory> {
        self.find(Form::Panels).map(Held::memory)
    }

    pub(crate) fn matrices(&self) -> &'a PackedWeights {
        self.product(&Request { selection: self.0.expect(PROVIDED).1, form: Form::MATRICES })
    }

    /// It may be of another selection.
    pub(crate) fn product(&self, request: &Request) -> &'a PackedWeights {
        let Some(Held::Product(weights)) = self.0.and_then(|(storage, _)| storage.forms.get(request)) else {
            panic!("{PROVIDED}")
        };
        weights
    }

    pub(crate) fn bundles(&self) -> u64 {
        self.find(Form::Bundles).expect(PROVIDED).memory().address()
    }

    pub(crate) fn depthwise(&self) -> u64 {
        self.find(Form::Depthwise).expect(PROVIDED).memory().address()
    }
}
