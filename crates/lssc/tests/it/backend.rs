//! One way to run the codec, with its operands among guard zones.

use purlin_harness::{Guarded, Placement, Result, Values, compare_bits};
use purlin_lssc::internal::{reference, variant_names};
use purlin_lssc::{AnyDevice, Cpu, DType, Device, Gpu, Isa, Lssc, Operands, PlanOptions};

use crate::data::{QUALITIES, ROUNDINGS};

pub fn decoded_by_the_reference(codec: &Lssc, words: &[u16]) -> Result<Values> {
    let mut values = Values::zeros(codec.value_dtype(), codec.shape().iter().product())?;
    reference::decode(codec, words, values.view_mut())?;
    Ok(values)
}

pub struct Backend {
    pub name: String,
    pub device: AnyDevice,
    pub options: PlanOptions,
}

/// Where the two tensors lie.
#[derive(Debug)]
pub struct Places {
    pub values: Placement,
    pub packed: Placement,
}

impl Places {
    pub fn plain(codec: &Lssc) -> Self {
        Self::misaligned(codec, 0, 0)
    }

    pub fn misaligned(codec: &Lssc, values: usize, packed: usize) -> Self {
        Self {
            values: Placement::new(codec.shape()).misaligned(values),
            packed: Placement::new(codec.packed_shape()).misaligned(packed),
        }
    }
}

impl Backend {
    pub fn cpus() -> Result<Vec<Self>> {
        let level = |isa: Isa| {
            let device = Cpu::new().with_isa(isa)?.to_any();
            Ok(Self { name: isa.to_string(), device, options: PlanOptions::new() })
        };
        Isa::available().map(level).collect()
    }

    pub fn gpus() -> Result<Vec<Self>> {
        let device = Gpu::new(0)?.to_any();
        let variant =
            |name: &str| Self { name: name.into(), device: device.clone(), options: PlanOptions::new().variant(name) };
        Ok(variant_names().into_iter().map(variant).collect())
    }

    pub fn each(backends: Vec<Self>, test: impl Fn(&Self) -> Result<()>) -> Result<()> {
        backends.iter().try_for_each(|backend| test(backend).map_err(|error| error.context(&backend.name)))
    }

    /// The packed words, and the number of blocks that are not finite.
    pub fn encode(&self, codec: &Lssc, values: &Values, places: &Places) -> Result<(Values, u64)> {
        let x = Guarded::input(&self.device, values, &places.values)?;
        let mut packed = Guarded::output(&self.device, DType::U16, &places.packed)?;
        let mut counter = self.device.zeros::<u64>(1)?;
        let operands = Operands::new(x.view(), packed.view_mut()).count_non_finite(&mut counter);
        codec.plan_encode_with(&self.device, &self.options)?.run_with(operands)?;
        x.check_untouched()?;
        Ok((packed.read()?, counter.to_vec()?[0]))
    }

    pub fn decode(&self, codec: &Lssc, words: &Values, places: &Places) -> Result<Values> {
        let packed = Guarded::input(&self.device, words, &places.packed)?;
        let mut y = Guarded::output(&self.device, codec.value_dtype(), &places.values)?;
        codec.plan_decode_with(&self.device, &self.options)?.run(packed.view(), y.view_mut())?;
        packed.check_untouched()?;
        y.read()
    }

    /// Encodes `values` in each quality and decodes them, and compares each step with the reference.
    pub fn check_round_trip(&self, codec: &Lssc, values: &Values, places: &Places) -> Result<()> {
        let mut words = Vec::new();
        for quality in QUALITIES {
            let codec = codec.clone().dtype(values.dtype())?.quality(quality);
            let expected = reference::encode(&codec, values.view())?;
            let (packed, non_finite_blocks) = self.encode(&codec, values, places)?;
            compare_bits(&packed, codec.packed_shape(), &Values::from_slice(&expected.packed))
                .map_err(|error| error.context(format_args!("encoding {codec:?} {places:?}")))?;
            assert_eq!(non_finite_blocks, expected.non_finite_blocks, "{} on {places:?}", self.name);
            words = expected.packed;
        }
        self.check_decoding(&codec.clone().dtype(values.dtype())?, &words, places)
    }

    /// Decodes `words` with each rounding, and compares with the reference.
    pub fn check_decoding(&self, codec: &Lssc, words: &[u16], places: &Places) -> Result<()> {
        ROUNDINGS.into_iter().try_for_each(|rounding| {
            let codec = codec.clone().rounding(rounding);
            let found = self.decode(&codec, &Values::from_slice(words), places)?;
            compare_bits(&found, codec.shape(), &decoded_by_the_reference(&codec, words)?)
                .map_err(|error| error.context(format_args!("decoding {codec:?} {places:?}")))
        })
    }
}
