//! The operands of one timed call.
#![forbid(unsafe_code)]

use purlin_core::{DType, Device};

use crate::error::Result;
use crate::values::{DeviceValues, Values};

/// Everything that one call reads and writes. Cold timing rotates through many equal sets.
#[derive(Debug)]
#[non_exhaustive]
pub struct OperandSet {
    /// Inputs and weights, flat.
    pub inputs: Vec<DeviceValues>,
    /// The output, flat.
    pub output: DeviceValues,
}

impl OperandSet {
    /// `count` sets that hold `inputs` and a poisoned output. One is uploaded, and the others are copied on the device.
    pub fn many(device: &impl Device, inputs: &[Values], output: (DType, usize), count: usize) -> Result<Vec<Self>> {
        let mut sets: Vec<Self> = Vec::new();
        for _ in 0..count {
            let inputs = match sets.first() {
                Some(first) => first.inputs.iter().map(DeviceValues::try_clone).collect::<Result<_>>()?,
                None => inputs.iter().map(|values| values.upload(device)).collect::<Result<_>>()?,
            };
            sets.push(Self { inputs, output: DeviceValues::poisoned(device, output.0, output.1)? });
        }
        Ok(sets)
    }
}
