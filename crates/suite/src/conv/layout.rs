//! The `conv-layout:` workload.
#![forbid(unsafe_code)]

use purlin_conv::internal::{index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{Layout, LayoutConversion};
use purlin_core::internal::{CPU_VARIANT, Dims, element_count, forced_variant, invalid, unsuitable};
use purlin_core::{Cpu, DType, Device};
use purlin_harness::{Cost, Error, Expected, OperandSet, Reference, Result, Values, compare_bits};

use crate::peers::candle;
use crate::{Fields, Planned, Setup, Workload};

pub(super) const KIND: &str = "conv-layout";

pub(super) struct Conversion {
    /// In NCHW order.
    sizes: [usize; 4],
    from: Layout,
    to: Layout,
    dtype: DType,
}

impl Conversion {
    pub(super) fn parse(fields: &mut Fields<'_>) -> Result<Self> {
        let (sizes, to) = (fields.required("shape")?.dims()?, fields.required("to")?.parse()?);
        let dtype = fields.parse_or("dtype", DType::F32)?;
        if element_count("shape", &sizes)? == 0 {
            return Err(invalid("shape", Dims(&sizes), "one with some values").into());
        }
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(invalid("dtype", dtype, "f32, f16 or bf16").into());
        }
        let from = if to == Layout::Nchw { Layout::Nhwc } else { Layout::Nchw };
        LayoutConversion::new(&Cpu::new(), reorder_from_nchw(from, sizes), from, to)?;
        Ok(Self { sizes, from, to, dtype })
    }

    fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    fn shapes(&self) -> [[usize; 4]; 2] {
        [self.from, self.to].map(|layout| reorder_from_nchw(layout, self.sizes))
    }
}

impl Workload for Conversion {
    fn cost(&self) -> Cost {
        Cost::bytes(self.len().saturating_mul(2 * self.dtype.size_bytes()))
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        Ok(vec![Values::random(self.dtype, self.len(), -1.0..1.0, 1)?])
    }

    fn output(&self) -> (DType, usize) {
        (self.dtype, self.len())
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let variant = if setup.device().as_gpu().is_some() { "layout" } else { CPU_VARIANT };
        if let Some(forced) = forced_variant(setup.options()).filter(|&forced| forced != variant) {
            return Err(unsuitable(forced, "it converts no layouts".into()).into());
        }
        let conversion = LayoutConversion::new(setup.device(), self.shapes()[0], self.from, self.to)?;
        Ok(Planned::new(variant, move |set| conversion.run(set.inputs[0].view(), set.output.view_mut())))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        let [input_shape, output_shape] = self.shapes();
        Ok(Reference::sampled(&output_shape, samples, |index| {
            let position = reorder_from_nchw(self.from, reorder_to_nchw(self.to, position_of(index, output_shape)));
            Expected::exactly(inputs[0].get(index_of(position, input_shape)))
        }))
    }

    /// Takes the last image.
    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        let [input_shape, output_shape] = self.shapes();
        let last_image = self.len() - self.len() / self.sizes[0]..self.len();
        let axes = if self.to == Layout::Nhwc { (1, 2, 0) } else { (2, 0, 1) };
        let turned = candle::tensor_of(&inputs[0], last_image.clone(), &input_shape[1..])?.permute(axes);
        let found = candle::values(&candle::tensor_of(output, last_image, &output_shape[1..])?)?;
        compare_bits(&found, &output_shape[1..], &candle::values(&turned.map_err(Error::foreign)?)?)
    }
}
