//! The least that a problem asks of a device.
#![forbid(unsafe_code)]

/// The fastest units that may do a problem's arithmetic. Their peak is the roof that the problem is drawn against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arithmetic {
    /// f32 fused multiply-adds.
    F32,
    /// f64 fused multiply-adds.
    F64,
    /// f32's accuracy on tensor cores, which takes three f16 products for each one.
    TensorF32,
    /// tf32 on tensor cores.
    TensorTf32,
    /// f16 or bf16 on tensor cores, summed in f32.
    TensorF16,
}

/// A problem's compulsory memory traffic and arithmetic.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cost {
    pub(crate) bytes: usize,
    pub(crate) flops: f64,
    pub(crate) arithmetic: Arithmetic,
    pub(crate) steps: usize,
    pub(crate) accesses: f64,
}

impl Cost {
    /// One step reads and writes `bytes` in all: each input and each output once.
    pub fn bytes(bytes: usize) -> Self {
        Self { bytes, flops: 0.0, arithmetic: Arithmetic::F32, steps: 1, accesses: bytes as f64 / 4.0 }
    }

    /// One step does `flops` operations, counting a multiply-add as two.
    #[must_use]
    pub fn flops(self, flops: f64, arithmetic: Arithmetic) -> Self {
        Self { flops, arithmetic, ..self }
    }

    /// For the model of instruction issue: one step makes so many loads and stores, rather than one for 4 bytes.
    #[doc(hidden)]
    #[must_use]
    pub fn accesses(self, accesses: f64) -> Self {
        Self { accesses, ..self }
    }

    /// One call makes this many steps.
    #[doc(hidden)]
    #[must_use]
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// The compulsory bytes of one step.
    pub fn step_bytes(&self) -> usize {
        self.bytes
    }
}
