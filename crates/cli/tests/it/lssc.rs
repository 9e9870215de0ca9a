//! `purlin lssc`.

use purlin_core::{bf16, f16};
use purlin_harness::fixtures_dir;
use purlin_io::Target;

use crate::sandbox::Sandbox;

fn bits(sandbox: &Sandbox, name: &str) -> (Vec<usize>, Vec<u16>) {
    let (shape, values) = sandbox.read::<f16>(name);
    (shape, values.into_iter().map(f16::to_bits).collect())
}

fn files_match_ccv(device: &str) {
    let sandbox = Sandbox::new();
    for (kind, shape) in [("normal", "1x1x113x114"), ("zeros", "48x3x5"), ("nonfinite", "1x8x14x14")] {
        for part in ["input", "packed", "decoded"] {
            let fixture = fixtures_dir().join(format!("lssc/{kind}_{shape}.{part}.npy"));
            std::fs::copy(fixture, sandbox.path(&format!("{part}.npy"))).unwrap();
        }
        let outcome = sandbox.succeed(&format!("lssc encode input.npy -o p.npy --allow-non-finite --device {device}"));
        assert_eq!(outcome.stderr.contains("94 of its blocks"), kind == "nonfinite", "{outcome:?}");
        assert_eq!(sandbox.read::<u16>("p.npy"), sandbox.read::<u16>("packed.npy"));
        sandbox.succeed(&format!("lssc decode p.npy -o y.npy --shape {shape} --device {device}"));
        assert_eq!(bits(&sandbox, "y.npy"), bits(&sandbox, "decoded.npy"));
    }
}

#[test]
fn files_match_ccv_on_the_cpu() {
    files_match_ccv("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn files_match_ccv_on_the_gpu() {
    files_match_ccv("cuda");
}

#[test]
fn other_types_are_narrowed_and_the_rounding_can_be_chosen() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &[1, 4], &[0.0f64, 2.0, 3.0, 5.0]);
    let outcome = sandbox.succeed("lssc encode x.npy -o p.raw --device cpu");
    assert_eq!(outcome.stdout, "1x4 f16 in 8 bytes, ratio 1.00, RMSE 2.355e-1, largest error 3.340e-1\n");
    assert_eq!(outcome.stderr, "note: x.npy holds f64; working in f16\n");
    for (rounding, inner) in [("toward-zero", 0x3eaa), ("nearest", 0x3eab)] {
        sandbox.succeed(&format!("lssc decode p.raw:u16:4 -o y.npy --shape 1x4 --rounding {rounding} --device cpu"));
        assert_eq!(bits(&sandbox, "y.npy"), (vec![1, 4], vec![0, inner, inner + 0x400, 0x4500]));
    }
}

#[test]
fn containers_are_written_as_the_committed_ones_and_need_no_shape() {
    let (sandbox, example) = (Sandbox::new(), [1.0f32, -1.0, 0.25, 0.5, 0.0, -0.5]);
    sandbox.write("f16.npy", &[1, 2, 3], &example.map(f16::from_f32));
    sandbox.write("f32.npy", &[1, 2, 3], &example);
    sandbox.write("bf16.safetensors", &[1, 2, 3], &example.map(|value| bf16::from_f32(value * 2f32.powi(127))));
    for (dtype, extension) in [("f16", "npy"), ("f32", "npy"), ("bf16", "safetensors")] {
        sandbox.succeed(&format!("lssc encode {dtype}.{extension} -o p.safetensors --device cpu"));
        let committed = std::fs::read(fixtures_dir().join(format!("lssc/v1_{dtype}.safetensors"))).unwrap();
        assert_eq!(std::fs::read(sandbox.path("p.safetensors")).unwrap(), committed, "{dtype}");
        sandbox.succeed(&format!("lssc decode p.safetensors -o y_{dtype}.safetensors --device cpu"));
    }
    let halves = sandbox.read::<f16>("y_f16.safetensors").1;
    assert_eq!(sandbox.read("y_f32.safetensors"), (vec![1, 2, 3], halves.iter().map(|value| value.to_f32()).collect()));
    assert_eq!(sandbox.read::<bf16>("y_bf16.safetensors").1[..3], [0x7f00, 0xff00, 0x7e2a].map(bf16::from_bits));
}

#[test]
fn the_printed_errors_are_those_of_the_decoded_file() {
    let sandbox = Sandbox::new();
    let x: Vec<f32> = (0..20 * 49).map(|index| (index as f32).powi(2).sin()).collect();
    sandbox.write("x.npy", &[20, 7, 7], &x);
    let [plain, refitted] = ["ccv", "refit"].map(|quality| {
        let printed = sandbox.succeed(&format!("lssc encode x.npy -o p.npy --quality {quality} --device cpu")).stdout;
        sandbox.succeed("lssc decode p.npy -o y.npy --shape 20x7x7 --dtype f32 --device cpu");
        let y = sandbox.read::<f32>("y.npy").1;
        let errors = || x.iter().zip(&y).map(|(&x, &y)| (f64::from(x) - f64::from(y)).abs());
        let (rmse, largest) = ((errors().map(|e| e * e).sum::<f64>() / 980.0).sqrt(), errors().fold(0.0, f64::max));
        assert_eq!(
            printed,
            format!("20x7x7 f32 in 640 bytes, ratio 6.12, RMSE {rmse:.3e}, largest error {largest:.3e}\n")
        );
        rmse
    });
    assert!(refitted < plain);
}

#[test]
fn bad_input_gets_one_line() {
    let sandbox = Sandbox::new();
    let mut values = [1.0f32; 2 * 4 * 8];
    // The least f32 that narrows to infinity, and the one before it.
    (values[3], values[45], values[57]) = (65520f32.next_down(), 65520.0, f32::NAN);
    sandbox.write("x.npy", &[2, 4, 8], &values);
    sandbox.write("flat.npy", &[4], &values[..4]);
    sandbox.write("p.npy", &[2, 1, 8], &[0u16; 16]);
    for (name, version, shape) in [("v3", "3", "2x4x8"), ("short", "1", "2x4x9"), ("good", "1", "2x4x8")] {
        let pairs = [("codec", "lssc"), ("format_version", version), ("shape", shape), ("dtype", "bf16")];
        let metadata = pairs.map(|(key, value)| (key.into(), value.into())).into();
        let target = Target::new(sandbox.path(&format!("{name}.safetensors"))).unwrap();
        target.described("packed", metadata).write(&[2, 1, 8], &[0u16; 16]).unwrap();
    }
    let lines = [
        "encode x.npy",
        "encode flat.npy",
        "encode x.npy --dtype bf16",
        "encode x.npy --dtype f64",
        "decode p.npy",
        "decode p.npy --shape 2,4,8",
        "decode p.npy --shape 2x4x9",
        "decode p.npy --shape 2x8x4",
        "decode p.npy --shape 99999999999x99999999999",
        "decode x.npy --shape 2x4x8",
        "decode p.npy --shape 2x4x8 --dtype bf16",
        "decode v3.safetensors",
        "decode short.safetensors",
        "decode good.safetensors --shape 2x4x7",
        "decode good.safetensors --dtype f16",
    ]
    .map(|arguments| format!("{arguments}\n{}\n", sandbox.fail(2, &format!("lssc {arguments} -o out.npy"))));
    insta::assert_snapshot!(lines.concat());
}

#[test]
fn bare_words_with_another_tools_metadata_are_decoded() {
    let sandbox = Sandbox::new();
    let target = Target::new(sandbox.path("words.safetensors")).unwrap();
    target.described("words", vec![("format".into(), "pt".into())]).write(&[1, 4], &[0x3C00u16, 0x3C00, 0, 0]).unwrap();
    sandbox.succeed("lssc decode words.safetensors --shape 1x2 --device cpu -o y.csv");
    assert_eq!(std::fs::read_to_string(sandbox.path("y.csv")).unwrap().trim(), "1.0,1.0");
}
