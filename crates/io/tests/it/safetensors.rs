use purlin_core::bf16;
use purlin_io::{Source, Target};

use crate::{Folder, refusal};

const TWO_TENSORS: &str = r#"{"b:0": {"dtype": "I8", "shape": [3], "data_offsets": [4, 7]}, "__metadata__": null,
    "a": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]}}"#;
const VALUES: [u8; 7] = [0x60, 0xc0, 0x80, 0x3f, 1, 2, 0xfd];

fn file(header: &str, values: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), values].concat()
}

#[test]
fn tensors_are_found_by_name() {
    let folder = Folder::new().with("m.SafeTensors", &file(TWO_TENSORS, &VALUES));
    assert_eq!(folder.read("m.SafeTensors:a").unwrap(), (vec![2, 1], vec![-3.5f32, 1.0]));
    assert_eq!(folder.read("m.SafeTensors:b:0").unwrap(), (vec![3], vec![1.0f32, 2.0, -3.0]));
}

#[test]
fn a_wrong_name_is_answered_with_the_nearest_few() {
    let names = (0..300).flat_map(|layer| ["weight", "bias"].map(|part| format!("model.layers.{layer}.mlp.{part}")));
    let entries: Vec<_> =
        names.map(|name| format!(r#""{name}":{{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#)).collect();
    let model = file(&format!("{{{}}}", entries.join(",")), &[0]);
    for wanted in ["layers.97.mlp.weight", "net.model.layers.97.mlp.weight", "model.layer.97.MLP.wieght"] {
        let message = refusal(&format!("a.safetensors:{wanted}"), &model);
        assert!(message.contains(r#"expected one of "model.layers.97.mlp.weight", "#), "{message}");
        assert!(message.ends_with(" and 595 more") && message.len() < 300, "{message}");
    }
    assert!(refusal("a.safetensors", &model).len() < 300);
}

#[test]
fn a_written_file_keeps_bf16_and_its_metadata() {
    let folder = Folder::new();
    let target = Target::new(folder.path("a.safetensors")).unwrap().described("y", vec![("k".into(), "\"".into())]);
    target.write(&[1], &[bf16::from_f32(-3.5)]).unwrap();
    let header = r#"{"__metadata__":{"k":"\""},"y":{"data_offsets":[0,2],"dtype":"BF16","shape":[1]}}       "#;
    assert_eq!(std::fs::read(target.path()).unwrap(), file(header, &VALUES[..2]));
    let source = Source::open(target.path()).unwrap();
    assert_eq!((source.metadata("k"), source.metadata("y")), (Some("\""), None));
}

#[test]
fn damage_is_named() {
    let refusal = |(bytes, name): (Vec<u8>, &str)| refusal(&format!("a.safetensors{name}"), &bytes);
    let changed = |from, to| (file(&TWO_TENSORS.replace(from, to), &VALUES), ":a");
    let cases = [
        (vec![1, 2], ""),
        (b"<!DOCTYPE html>".to_vec(), ""),
        (file(TWO_TENSORS, &[])[..30].to_vec(), ""),
        (file("[]", &[]), ""),
        (file("{}", &[]), ""),
        (file(TWO_TENSORS, &VALUES), ""),
        (file(TWO_TENSORS, &VALUES), ":c"),
        (file(TWO_TENSORS, &VALUES[..6]), ":b:0"),
        changed("BF16", "F8_E4M3"),
        changed("[2, 1]", "[2, -1]"),
        changed("[2, 1]", "[4294967296, 4294967296]"),
        changed("[0, 4]", "[4, 0]"),
        changed("[0, 4]", "[18446744073709551611, 18446744073709551615]"),
        changed("null", "{\"k\": 1}"),
    ];
    insta::assert_snapshot!(cases.map(refusal).join("\n"));
}
