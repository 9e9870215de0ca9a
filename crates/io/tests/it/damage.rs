//! Every reader, on files that are cut off or have some bytes changed.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::{Folder, fixture, read_fixture};

const BINARY: [&str; 9] = [
    "grey-fortran-big-endian.npy",
    "grey.npz",
    "several.npz:grey",
    "grey.safetensors",
    "colour-palette.png",
    "grey-times-300.png",
    "turned-6.jpg",
    "colour.jpg",
    "colour-progressive.jpg",
];

fn file_of(name: &str) -> &str {
    name.split(':').next().unwrap()
}

fn check_one_line_or_a_whole_array(name: &str, bytes: &[u8]) -> Result<(), TestCaseError> {
    match Folder::new().with(file_of(name), bytes).read::<f32>(name) {
        Ok((shape, values)) => prop_assert_eq!(shape.iter().product::<usize>(), values.len()),
        Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1, "{}", error),
    }
    Ok(())
}

#[test]
fn a_cut_off_file_never_gives_other_values() {
    for name in BINARY {
        let (whole, expected, mut folder) = (fixture(file_of(name)), read_fixture(name), Folder::new());
        for length in 0..whole.len() {
            folder = folder.with(file_of(name), &whole[..length]);
            assert!(folder.read(name).ok().is_none_or(|found| found == expected), "{name} cut to {length} bytes");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn changed_bytes_cause_no_panic(
        name in select(&BINARY[..]),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9', Just(0xff)]), 1..4),
    ) {
        let mut bytes = fixture(file_of(name));
        edits.into_iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = byte);
        check_one_line_or_a_whole_array(name, &bytes)?;
    }

    #[test]
    fn a_changed_archive_never_gives_other_values(name in select(&BINARY[1..3]), index: Index, byte: u8) {
        let mut bytes = fixture(file_of(name));
        *index.get_mut(&mut bytes) = byte;
        let found = Folder::new().with(file_of(name), &bytes).read(name);
        prop_assert!(found.ok().is_none_or(|found| found == read_fixture(name)));
    }

    #[test]
    fn no_text_causes_a_panic(text in r#"\[{0,3}([012]|[-,;|\t \n\r"./#e\[\]é−]){0,30}"#) {
        check_one_line_or_a_whole_array("a.csv", text.as_bytes())?;
    }
}
