//! What a caller is told of each mistake.

use purlin_core::internal::{Input, Variant, choose_variant};
use purlin_core::{Cpu, DType, Device, Error, PlanOptions, View, ViewMut};

struct Row(&'static str, Result<f64, &'static str>);

impl Variant for Row {
    fn name(&self) -> &str {
        self.0
    }
}

fn choose(options: PlanOptions) -> Result<&'static str, Error> {
    let table =
        [Row("slow", Ok(2.0)), Row("picky", Err("it needs Hopper")), Row("fast", Ok(1.0)), Row("twin", Ok(1.0))];
    choose_variant(&table, &options, |row| Ok((row.1?, row.0)))
}

#[test]
fn the_first_cheapest_variant_is_chosen_unless_one_is_forced() {
    assert_eq!(choose(PlanOptions::new()), Ok("fast"));
    assert_eq!(choose(PlanOptions::new().variant("slow")), Ok("slow"));
}

#[test]
fn messages_name_the_argument_its_value_and_the_limit() -> Result<(), Error> {
    let (cpu, words) = (Cpu::new(), [0u32; 12]);
    let view = View::from(&words);
    let with_gaps = view.strided(0, &[2, 2], &[4, 1])?;
    let errors = [
        view.shaped(&[5, 2]).err(),
        view.shaped(&[1; 9]).err(),
        view.shaped(&[usize::MAX, 0, 2]).err(),
        view.strided(1, &[3, 4], &[4, 1]).err(),
        view.strided(0, &[3, 4], &[4]).err(),
        view.strided(0, &[3], &[usize::MAX]).err(),
        view.slice(0, 3)?.reinterpret(DType::F64).err(),
        with_gaps.slice(0, 1).err(),
        ViewMut::from(&mut [0u8; 4]).strided(0, &[2, 2], &[1, 1]).err(),
        // SAFETY: the address is refused, so no view is made.
        unsafe { View::from_raw(&cpu, 2, DType::F32, &[1], &[1]) }.err(),
        Input::bind("x", view, &cpu, DType::F32, [12]).err(),
        Input::bind("x", view, &cpu, DType::U32, [2, 5]).err(),
        Input::bind("x", with_gaps, &cpu, DType::U32, [4]).err(),
        Input::bind("x", with_gaps, &cpu, DType::U32, [2, 2])?.contiguous().err(),
        cpu.zeros::<u8>(2)?.write(&[0]).err(),
        cpu.zeros::<u8>(1 << 59).err(),
        Cpu::new().with_threads(0).err(),
        Cpu::new().with_threads(1 << 20).err(),
        "float".parse::<DType>().err(),
        choose(PlanOptions::new().variant("picky")).err(),
        choose(PlanOptions::new().variant("best")).err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.expect("every case is a mistake").to_string()).join("\n"));
    Ok(())
}
