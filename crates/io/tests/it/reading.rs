use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use purlin_core::f16;
use purlin_io::Source;

use crate::{Folder, header, npy, npy_with_header, read_fixture, read_npy};

const ONE_AND_A_HALF: [u8; 4] = 1.5f32.to_le_bytes();

#[test]
fn every_header_version_and_spelling() {
    let spellings = [
        &header("<f4", "False", "(1, 1)"),
        &header("<f4", "False", "(1L, 1L)"),
        r#"{"shape":(1,1),"fortran_order":False,"descr":"<f4"}"#,
    ];
    for (version, text) in (1..=3).flat_map(|version| spellings.map(|text| (version, text))) {
        assert_eq!(read_npy(&npy_with_header(version, text, &ONE_AND_A_HALF)), (vec![1, 1], vec![1.5f32]), "{text}");
    }
}

#[test]
fn every_form_of_one_array_is_that_array() {
    let expected = (vec![5, 7], (0..35u8).map(|index| f32::from(3 + index / 7 * 20 + index % 7 * 9)).collect());
    let arrays = ["grey.npy", "grey-fortran-big-endian.npy", "grey-i64.npy", "grey-version3.npy", "grey.txt"];
    let archives = ["grey.npz", "grey.npz:arr_0", "several.npz:grey", "several.npz:grey.npy", "grey.safetensors"];
    for name in arrays.into_iter().chain(archives).chain(["grey.png", "grey-alpha.png"]) {
        assert_eq!(read_fixture(name), expected, "{name}");
    }
}

#[test]
fn contents_count_for_more_than_the_extension() {
    for file in ["grey.npz", "grey.safetensors", "grey.png", "grey.npy"] {
        for name in ["a", "a.NPY", "a.csv", "a.jpg"] {
            assert_eq!(Folder::new().with(name, &crate::fixture(file)).read(name).unwrap(), read_fixture(file));
        }
    }
}

#[test]
fn every_type_in_either_byte_order() {
    let cases: [(&str, &[u8], f64); 12] = [
        ("f2", &[0x00, 0xc1], -2.5),
        ("f4", &ONE_AND_A_HALF, 1.5),
        ("f8", &0.1f64.to_le_bytes(), 0.1),
        ("i1", &[0xfe], -2.0),
        ("i2", &(-300i16).to_le_bytes(), -300.0),
        ("i4", &(-70_000i32).to_le_bytes(), -70_000.0),
        ("i8", &(-5_000_000_000i64).to_le_bytes(), -5e9),
        ("u1", &[0xfe], 254.0),
        ("u2", &65_000u16.to_le_bytes(), 65_000.0),
        ("u4", &4_000_000_000u32.to_le_bytes(), 4e9),
        ("u8", &10u64.pow(19).to_le_bytes(), 1e19),
        ("b1", &[2], 1.0),
    ];
    for (name, little, expected) in cases {
        let big: Vec<u8> = little.iter().rev().copied().collect();
        let orders = if little.len() == 1 { vec![('|', little)] } else { vec![('<', little), ('>', &big)] };
        for (order, bytes) in orders {
            assert_eq!(read_npy::<f64>(&npy(&format!("{order}{name}"), "(1,)", bytes)).1, [expected], "{order}{name}");
        }
    }
}

#[test]
fn scalars_empty_arrays_and_appended_arrays() {
    let scalar = npy("<f4", "()", &ONE_AND_A_HALF);
    assert_eq!(read_npy(&scalar), (vec![], vec![1.5f32]));
    assert_eq!(read_npy(&scalar.repeat(2)), (vec![], vec![1.5f32]));
    assert_eq!(read_npy::<f32>(&npy("<f8", "(0, 3)", &[])), (vec![0, 3], vec![]));
}

#[test]
fn narrowing_rounds_once_and_counts_overflow() {
    let values = [1.0 + 2f64.powi(-11) + 2f64.powi(-30), 65519.0, 65520.0, f64::INFINITY];
    let folder = Folder::new().with("a.npy", &npy("<f8", "(4,)", &values.map(f64::to_le_bytes).concat()));
    let loaded = Source::open(folder.path("a.npy")).unwrap().read::<f16>().unwrap();
    assert_eq!(loaded.values, [0x3c01, 0x7bff, 0x7c00, 0x7c00].map(f16::from_bits));
    assert_eq!(loaded.overflowed, 1);
}

#[test]
#[cfg(unix)]
fn raw_values_and_paths_with_colons() {
    let folder = Folder::new().with("é 12:30.bin", &[1, 0, 2, 0, 3, 0]).with("a:u8:1", &npy("|u1", "()", &[7]));
    assert_eq!(folder.read("é 12:30.bin:u16:1x3").unwrap(), (vec![1, 3], vec![1u16, 2, 3]));
    assert_eq!(folder.read("a:u8:1").unwrap(), (vec![], vec![7u8]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The larger shapes take several of the decoder's chunks.
    #[test]
    fn fortran_order_is_made_row_major(a in 0usize..70, b in 1usize..70, c in 1usize..70) {
        let row_major_index = |stored: usize| ((stored % a * b + stored / a % b) * c + stored / (a * b)) as i32;
        let bytes: Vec<u8> = (0..a * b * c).flat_map(|stored| row_major_index(stored).to_be_bytes()).collect();
        let file = npy_with_header(1, &header(">i4", "True", &format!("({a}, {b}, {c})")), &bytes);
        let iota: Vec<f32> = (0..a * b * c).map(|index| index as f32).collect();
        prop_assert!(read_npy(&file) == (vec![a, b, c], iota));
    }
}
