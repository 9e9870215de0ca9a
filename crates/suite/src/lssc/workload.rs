//! `lssc-encode:` and `lssc-decode:`.

use std::borrow::Cow;

use purlin_core::internal::{Dims, invalid};
use purlin_core::{Cpu, DType, Device};
use purlin_harness::{Cost, Draw, OperandSet, Reference, Result, Values};
use purlin_lssc::internal::reference;
use purlin_lssc::{Lssc, Operands, Quality, Rounding};

use super::cross_check::{check_decoding, check_encoding, check_signs};
use super::{channels_last_strides, decoded_by_the_reference};
use crate::{Fields, Planned, Setup, Workload};

pub(super) const ENCODE: &str = "lssc-encode";
pub(super) const DECODE: &str = "lssc-decode";

pub(super) fn parse(kind: &str, fields: &mut Fields<'_>) -> Result<Box<dyn Workload>> {
    let codec = Lssc::new(&fields.required("shape")?.sizes()?)?;
    if codec.packed_len() == 0 {
        return Err(invalid("shape", Dims(codec.shape()), "one with some values").into());
    }
    let codec = codec.dtype(fields.parse_or("dtype", DType::F16)?)?;
    let codec = if fields.flag_or("full-range", false)? { codec.full_range() } else { codec };
    let keeps_signs = fields.flag_or("signs", false)?;
    let layout = fields.optional("layout").map(|field| field.one_of(&["nchw", "nhwc"])).transpose()?;
    let strides = match (layout, codec.shape()) {
        (Some("nhwc"), shape @ [_, _, _, _]) => Some(channels_last_strides(shape, 0)),
        (Some("nhwc"), shape) => return Err(invalid("shape", Dims(shape), "NxCxHxW with layout=nhwc").into()),
        _ => None,
    };
    Ok(match kind {
        ENCODE => {
            let quality = fields.parse_or("quality", Quality::default())?;
            Box::new(Encode(Settings { codec: codec.quality(quality), keeps_signs, strides }, quality))
        }
        _ => {
            let codec = codec.rounding(fields.parse_or("rounding", Rounding::default())?);
            Box::new(Decode(Settings { codec, keeps_signs, strides }))
        }
    })
}

const RANGE: std::ops::Range<f64> = -1.0..1.0;
const SEED: u64 = 1;

#[derive(Clone)]
struct Settings {
    codec: Lssc,
    keeps_signs: bool,
    /// Those of the values, if their channels are last.
    strides: Option<Vec<usize>>,
}

impl Settings {
    fn value_count(&self) -> usize {
        self.codec.shape().iter().product()
    }

    fn cost(&self) -> Cost {
        let sign_bytes = if self.keeps_signs { self.codec.signs_len() * size_of::<u16>() } else { 0 };
        Cost::bytes(self.codec.value_bytes() + self.codec.packed_bytes() + sign_bytes)
    }

    fn activations(&self) -> Result<Values> {
        Values::random(self.codec.value_dtype(), self.value_count(), RANGE, SEED)
    }

    /// From the order in memory to that of the planes, or back if `to_memory`.
    fn reordered<'a>(&self, values: &'a Values, to_memory: bool) -> Result<Cow<'a, Values>> {
        let (Some(_), &[_, channels, height, width]) = (&self.strides, self.codec.shape()) else {
            return Ok(Cow::Borrowed(values));
        };
        let (rows, columns) = if to_memory { (height * width, channels) } else { (channels, height * width) };
        let source = |index: usize| {
            let within = index % (rows * columns);
            index - within + within % columns * rows + within / columns
        };
        Values::from_fn(values.dtype(), values.len(), |index| values.get(source(index))).map(Cow::Owned)
    }
}

struct Encode(Settings, Quality);

impl Workload for Encode {
    fn cost(&self) -> Cost {
        self.0.cost()
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        Ok(vec![self.0.activations()?])
    }

    fn output(&self) -> (DType, usize) {
        (DType::U16, self.0.codec.packed_len())
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let Settings { codec, keeps_signs, strides } = self.0.clone();
        let mut plan = codec.plan_encode_with(setup.device(), setup.options())?;
        // A set has one output, so the signs are timed here, and verified by `purlin check`.
        let mut signs = keeps_signs.then(|| setup.device().zeros::<u16>(codec.signs_len())).transpose()?;
        Ok(Planned::new(plan.variant().to_owned(), move |set| {
            let x = set.inputs[0].view();
            let x = if let Some(strides) = &strides { x.strided(0, codec.shape(), strides)? } else { x };
            let operands = Operands::new(x, set.output.view_mut());
            plan.run_with(if let Some(signs) = &mut signs { operands.keep_signs(signs) } else { operands })
        }))
    }

    fn reference(&self, inputs: &[Values], _: usize) -> Result<Reference> {
        let packed = reference::encode(&self.0.codec, self.0.reordered(&inputs[0], false)?.view())?.packed;
        Ok(Reference::bits(self.0.codec.packed_shape(), Values::from_slice(&packed)))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        check_encoding(&self.0.codec, self.1, &*self.0.reordered(&inputs[0], false)?, output)
    }
}

struct Decode(Settings);

impl Workload for Decode {
    fn cost(&self) -> Cost {
        self.0.cost()
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        let (codec, x) = (&self.0.codec, self.0.activations()?);
        let mut packed = Values::zeros(DType::U16, codec.packed_len())?;
        let mut signs = Values::zeros(DType::U16, codec.signs_len())?;
        let operands = Operands::new(x.view(), packed.view_mut()).keep_signs(signs.view_mut());
        codec.plan_encode(&Cpu::new())?.run_with(operands)?;
        Ok(if self.0.keeps_signs { vec![packed, signs] } else { vec![packed] })
    }

    fn draws(&self, inputs: &[Values]) -> Vec<Option<Draw>> {
        inputs.iter().map(|_| Some(Draw::uniform(RANGE, SEED))).collect()
    }

    fn output(&self) -> (DType, usize) {
        (self.0.codec.value_dtype(), self.0.value_count())
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let Settings { codec, strides, .. } = self.0.clone();
        let mut plan = codec.plan_decode_with(setup.device(), setup.options())?;
        Ok(Planned::new(plan.variant().to_owned(), move |set| {
            let (packed, y) = (set.inputs[0].view(), set.output.view_mut());
            let y = if let Some(strides) = &strides { y.strided(0, codec.shape(), strides)? } else { y };
            match set.inputs.get(1) {
                Some(signs) => plan.run_with_signs(packed, signs.view(), y),
                None => plan.run(packed, y),
            }
        }))
    }

    fn reference(&self, inputs: &[Values], _: usize) -> Result<Reference> {
        let decoded =
            decoded_by_the_reference(&self.0.codec, inputs[0].as_slice(), inputs.get(1).map(Values::as_slice))?;
        let mut shape = self.0.codec.shape().to_vec();
        if self.0.strides.is_none() {
            return Ok(Reference::bits(&shape, decoded));
        }
        shape[1..].rotate_left(1);
        Ok(Reference::bits(&shape, self.0.reordered(&decoded, true)?.into_owned()))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        let output = self.0.reordered(output, false)?;
        if self.0.keeps_signs {
            check_signs(&self.0.activations()?, &output)
        } else {
            check_decoding(&self.0.codec, &inputs[0], &output)
        }
    }
}
