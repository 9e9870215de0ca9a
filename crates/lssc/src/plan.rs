//! Encoders and decoders that are ready to run on one device.

use purlin_core::internal::{CPU_VARIANT, Input, Kind, Output, check_cpu_variant};
use purlin_core::{AnyDevice, Cpu, DType, Device, PlanOptions, Result, View, ViewMut};

use crate::gpu::Kernels;
use crate::problem::{Direction, Lssc};
use crate::variants::variant_names;
use crate::{cpu, planner};

impl Lssc {
    /// An encoder on `device`.
    pub fn plan_encode(&self, device: &impl Device) -> Result<EncodePlan> {
        self.plan_encode_with(device, &PlanOptions::new())
    }

    /// An encoder on `device`, under these options.
    pub fn plan_encode_with(&self, device: &impl Device, options: &PlanOptions) -> Result<EncodePlan> {
        Plan::new(self, Direction::Encode, device.to_any(), options).map(EncodePlan)
    }

    /// A decoder on `device`.
    pub fn plan_decode(&self, device: &impl Device) -> Result<DecodePlan> {
        self.plan_decode_with(device, &PlanOptions::new())
    }

    /// A decoder on `device`, under these options.
    pub fn plan_decode_with(&self, device: &impl Device, options: &PlanOptions) -> Result<DecodePlan> {
        Plan::new(self, Direction::Decode, device.to_any(), options).map(DecodePlan)
    }
}

#[derive(Debug)]
enum Backend {
    Cpu(Cpu),
    Gpu(Box<Kernels>),
}

#[derive(Debug)]
struct Plan {
    codec: Lssc,
    device: AnyDevice,
    backend: Backend,
}

impl Plan {
    fn new(codec: &Lssc, direction: Direction, device: AnyDevice, options: &PlanOptions) -> Result<Self> {
        let backend = match device.kind() {
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, variant_names)?;
                Backend::Cpu(cpu.clone())
            }
            Kind::Gpu(gpu) => {
                let schedule = planner::schedule(codec, direction, gpu.info(), options)?;
                Backend::Gpu(Box::new(Kernels::load(gpu, codec, schedule)?))
            }
        };
        Ok(Self { codec: codec.clone(), device, backend })
    }

    fn variant(&self) -> &str {
        match &self.backend {
            Backend::Cpu(_) => CPU_VARIANT,
            Backend::Gpu(kernels) => kernels.variant(),
        }
    }
}

/// What one run of an [`EncodePlan`] reads and writes.
#[derive(Debug)]
pub struct Operands<'a> {
    x: View<'a>,
    packed: ViewMut<'a>,
    signs: Option<ViewMut<'a>>,
    counter: Option<ViewMut<'a>>,
}

impl<'a> Operands<'a> {
    /// The operands of [`EncodePlan::run`].
    pub fn new(x: impl Into<View<'a>>, packed: impl Into<ViewMut<'a>>) -> Self {
        Self { x: x.into(), packed: packed.into(), signs: None, counter: None }
    }

    /// Also writes which values are above zero, one bit each, to [`Lssc::signs_len`] contiguous `u16` words.
    ///
    /// The packed words are the same with and without it. [`DecodePlan::run_with_signs`] reads both.
    #[must_use]
    pub fn keep_signs(self, signs: impl Into<ViewMut<'a>>) -> Self {
        Self { signs: Some(signs.into()), ..self }
    }

    /// Adds the number of blocks that hold a NaN or an infinity to `counter`, one `u64` on the plan's device.
    ///
    /// The format does not keep such values. An f32 that is too large for its endpoints counts as an infinity. The
    /// counter is never reset, so one can watch a whole training step.
    #[must_use]
    pub fn count_non_finite(self, counter: impl Into<ViewMut<'a>>) -> Self {
        Self { counter: Some(counter.into()), ..self }
    }
}

/// An encoder, from [`Lssc::plan_encode`].
#[derive(Debug)]
pub struct EncodePlan(Plan);

impl EncodePlan {
    /// Encodes `x` into the contiguous `u16` words of `packed`. On a GPU this only queues the work.
    ///
    /// `x` may have any strides on its last four axes. It is fastest when it is contiguous or has its channels last,
    /// and `packed` is aligned to 8 bytes.
    pub fn run<'a>(&mut self, x: impl Into<View<'a>>, packed: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(x, packed))
    }

    /// Like [`Self::run`], with more operands.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        let Plan { codec, device, backend } = &self.0;
        let x = Input::bind("x", operands.x, device, codec.dtype, codec.nchw())?;
        let packed = Output::bind("packed", operands.packed, device, DType::U16, codec.packed_nchw())?;
        let counter = operands.counter.map(|view| Output::bind("the counter", view, device, DType::U64, [1]));
        let (mut packed, mut counter) = (packed.contiguous()?, counter.transpose()?);
        let bind_signs = |view| Output::bind("signs", view, device, DType::U16, codec.signs_nchw())?.contiguous();
        let mut signs = operands.signs.map(bind_signs).transpose()?;
        match backend {
            Backend::Gpu(kernels) => kernels.encode(codec, &x, &mut packed, signs.as_mut(), counter.as_mut()),
            Backend::Cpu(cpu) => {
                let non_finite_blocks = cpu::encode(cpu, codec, &x, &mut packed, signs.as_mut().map(Output::host_mut));
                if let Some([count]) = counter.as_mut().map(Output::host_mut::<u64>) {
                    *count = count.wrapping_add(non_finite_blocks);
                }
                Ok(())
            }
        }
    }

    /// The name of the kernel variant.
    pub fn variant(&self) -> &str {
        self.0.variant()
    }

    /// The working memory that a run needs: none.
    pub fn scratch_bytes(&self) -> usize {
        0
    }
}

/// A decoder, from [`Lssc::plan_decode`].
#[derive(Debug)]
pub struct DecodePlan(Plan);

impl DecodePlan {
    /// Decodes the contiguous `u16` words of `packed`, whatever they hold, into `y`. On a GPU this only queues the work.
    ///
    /// `y` may be strided like the `x` of [`EncodePlan::run`].
    pub fn run<'a>(&mut self, packed: impl Into<View<'a>>, y: impl Into<ViewMut<'a>>) -> Result<()> {
        self.decode(packed.into(), None, y.into())
    }

    /// Like [`Self::run`], with the words of [`Operands::keep_signs`]: `y > 0` is then exactly `x > 0`.
    ///
    /// A value whose level lies on the wrong side becomes zero, or the least positive one.
    pub fn run_with_signs<'a>(
        &mut self,
        packed: impl Into<View<'a>>,
        signs: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.decode(packed.into(), Some(signs.into()), y.into())
    }

    pub(crate) fn bind_signs<'a>(&self, signs: View<'a>) -> Result<Input<'a, 4>> {
        Input::bind("signs", signs, &self.0.device, DType::U16, self.0.codec.signs_nchw())?.contiguous()
    }

    pub(crate) fn codec(&self) -> &Lssc {
        &self.0.codec
    }

    pub(crate) fn decode(&self, packed: View<'_>, signs: Option<View<'_>>, y: ViewMut<'_>) -> Result<()> {
        let Plan { codec, device, backend } = &self.0;
        let packed = Input::bind("packed", packed, device, DType::U16, codec.packed_nchw())?.contiguous()?;
        let signs = signs.map(|view| self.bind_signs(view)).transpose()?;
        let mut y = Output::bind("y", y, device, codec.dtype, codec.nchw())?;
        match backend {
            Backend::Gpu(kernels) => kernels.decode(codec, &packed, signs.as_ref(), &mut y),
            Backend::Cpu(cpu) => {
                cpu::decode(cpu, codec, &packed, signs.as_ref().map(Input::host), &mut y);
                Ok(())
            }
        }
    }

    /// The name of the kernel variant.
    pub fn variant(&self) -> &str {
        self.0.variant()
    }

    /// The working memory that a run needs: none.
    pub fn scratch_bytes(&self) -> usize {
        0
    }
}
