//! What bad input is told.

use purlin_core::internal::cards;
use purlin_lssc::internal::{Direction, schedule};
use purlin_lssc::{Compressed, Cpu, DType, Device, Lssc, Operands, PlanOptions, Quality, Result, Rounding, View, f16};

#[test]
fn messages() -> Result<()> {
    let (cpu, codec, [h100, ..]) = (Cpu::new(), Lssc::new(&[2, 3, 5])?, cards());
    let (mut encoder, mut decoder) = (codec.plan_encode(&cpu)?, codec.plan_decode(&cpu)?);
    let (mut values, mut packed) = ([f16::ZERO; 30], [0u16; 16]);
    let force = |name: &str| PlanOptions::new().variant(name);
    let stored_with = |changed: &str, value: Option<&str>| {
        let pairs = codec.metadata();
        let stored = |key: &str| pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1.as_str());
        Lssc::from_metadata(|key| if key == changed { value.map(String::from) } else { stored(key).map(String::from) })
    };
    let errors = [
        Lssc::new(&[]).map(drop),
        Lssc::new(&[16]).map(drop),
        Lssc::new(&[usize::MAX, 2]).map(drop),
        Lssc::new(&[1 << 59, 1, 1]).map(drop),
        codec.clone().dtype(DType::F64).map(drop),
        "best".parse::<Quality>().map(drop),
        "up".parse::<Rounding>().map(drop),
        codec.plan_encode_with(&cpu, &force("general")).map(drop),
        schedule(&codec, Direction::Decode, &h100, &force("fast")).map(drop),
        schedule(&Lssc::new(&[1 << 30, 1, 1])?, Direction::Decode, &h100, &force("contiguous")).map(drop),
        encoder.run(&[0f32; 30], &mut packed),
        encoder.run(&values[1..], &mut packed),
        encoder.run(View::from(&values).shaped(&[2, 5, 3])?, &mut packed),
        encoder.run(&values, &mut [0u8; 32]),
        encoder.run_with(Operands::new(&values, &mut packed).count_non_finite(&mut [0u32])),
        encoder.run_with(Operands::new(&values, &mut packed).count_non_finite(&mut [0u64; 2])),
        decoder.run(&packed[4..], &mut values),
        decoder.run(View::from(&[0u16; 32]).strided(0, &[2, 1, 8], &[16, 8, 1])?, &mut values),
        decoder.run(&packed, &mut values[1..]),
        encoder.run_with(Operands::new(&values, &mut packed).keep_signs(&mut [0u16; 3])),
        decoder.run_with_signs(&packed, &[0u8; 8], &mut values),
        Compressed::zeros(&cpu, &codec)?.with_signs(cpu.zeros(5)?).map(drop),
        Compressed::from_words(&cpu, &codec, cpu.zeros(15)?).map(drop),
        Compressed::zeros(&cpu, &codec)?.restore(&mut values[..20]),
        stored_with("codec", None).map(drop),
        stored_with("codec", Some("zfp")).map(drop),
        stored_with("format_version", Some("3")).map(drop),
        stored_with("shape", Some("2x-3")).map(drop),
        stored_with("shape", Some("30")).map(drop),
        stored_with("dtype", Some("u8")).map(drop),
    ];
    insta::assert_snapshot!(errors.map(|result| result.unwrap_err().to_string()).join("\n"));
    Ok(())
}
