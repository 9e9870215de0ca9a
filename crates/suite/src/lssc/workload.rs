//! `lssc-encode:` and `lssc-decode:`.

use purlin_core::internal::{Dims, invalid};
use purlin_core::{Cpu, DType};
use purlin_harness::{Cost, Draw, OperandSet, Reference, Result, Values};
use purlin_lssc::internal::reference;
use purlin_lssc::{Lssc, Quality, Rounding};

use super::cross_check::{check_decoding, check_encoding};
use super::decoded_by_the_reference;
use crate::{Fields, Planned, Setup, Workload};

pub(super) const ENCODE: &str = "lssc-encode";
pub(super) const DECODE: &str = "lssc-decode";

pub(super) fn parse(kind: &str, fields: &mut Fields<'_>) -> Result<Box<dyn Workload>> {
    let codec = Lssc::new(&fields.required("shape")?.sizes()?)?;
    if codec.packed_len() == 0 {
        return Err(invalid("shape", Dims(codec.shape()), "one with some values").into());
    }
    let codec = codec.dtype(fields.parse_or("dtype", DType::F16)?)?;
    Ok(match kind {
        ENCODE => {
            let quality = fields.parse_or("quality", Quality::default())?;
            Box::new(Encode(codec.quality(quality), quality))
        }
        _ => Box::new(Decode(codec.rounding(fields.parse_or("rounding", Rounding::default())?))),
    })
}

fn value_count(codec: &Lssc) -> usize {
    codec.shape().iter().product()
}

fn cost(codec: &Lssc) -> Cost {
    Cost::bytes(codec.value_bytes() + codec.packed_bytes())
}

const RANGE: std::ops::Range<f64> = -1.0..1.0;
const SEED: u64 = 1;

fn activations(codec: &Lssc) -> Result<Values> {
    Values::random(codec.value_dtype(), value_count(codec), RANGE, SEED)
}

struct Encode(Lssc, Quality);

impl Workload for Encode {
    fn cost(&self) -> Cost {
        cost(&self.0)
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        Ok(vec![activations(&self.0)?])
    }

    fn output(&self) -> (DType, usize) {
        (DType::U16, self.0.packed_len())
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let mut plan = self.0.plan_encode_with(setup.device(), setup.options())?;
        Ok(Planned::new(plan.variant().to_owned(), move |set| plan.run(set.inputs[0].view(), set.output.view_mut())))
    }

    fn reference(&self, inputs: &[Values], _: usize) -> Result<Reference> {
        let packed = reference::encode(&self.0, inputs[0].view())?.packed;
        Ok(Reference::bits(self.0.packed_shape(), Values::from_slice(&packed)))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        check_encoding(&self.0, self.1, &inputs[0], output)
    }
}

struct Decode(Lssc);

impl Workload for Decode {
    fn cost(&self) -> Cost {
        cost(&self.0)
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        let mut packed = Values::zeros(DType::U16, self.0.packed_len())?;
        self.0.plan_encode(&Cpu::new())?.run(activations(&self.0)?.view(), packed.view_mut())?;
        Ok(vec![packed])
    }

    fn draws(&self, _: &[Values]) -> Vec<Option<Draw>> {
        vec![Some(Draw::uniform(RANGE, SEED))]
    }

    fn output(&self) -> (DType, usize) {
        (self.0.value_dtype(), value_count(&self.0))
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let mut plan = self.0.plan_decode_with(setup.device(), setup.options())?;
        Ok(Planned::new(plan.variant().to_owned(), move |set| plan.run(set.inputs[0].view(), set.output.view_mut())))
    }

    fn reference(&self, inputs: &[Values], _: usize) -> Result<Reference> {
        Ok(Reference::bits(self.0.shape(), decoded_by_the_reference(&self.0, inputs[0].as_slice())?))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        check_decoding(&self.0, &inputs[0], output)
    }
}
