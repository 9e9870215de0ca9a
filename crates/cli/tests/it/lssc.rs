//! `purlin lssc`.

use purlin_core::f16;
use purlin_harness::fixtures_dir;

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
    assert_eq!(outcome.stdout, "1x4 in 8 bytes, ratio 1.00\n");
    assert_eq!(outcome.stderr, "note: x.npy holds f64; working in f16\n");
    for (rounding, inner) in [("toward-zero", 0x3eaa), ("nearest", 0x3eab)] {
        sandbox.succeed(&format!("lssc decode p.raw:u16:4 -o y.npy --shape 1x4 --rounding {rounding} --device cpu"));
        assert_eq!(bits(&sandbox, "y.npy"), (vec![1, 4], vec![0, inner, inner + 0x400, 0x4500]));
    }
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
    let lines = [
        "encode x.npy",
        "encode flat.npy",
        "encode x.npy --dtype bf16",
        "decode p.npy",
        "decode p.npy --shape 2,4,8",
        "decode p.npy --shape 2x4x9",
        "decode p.npy --shape 2x8x4",
        "decode p.npy --shape 99999999999x99999999999",
        "decode x.npy --shape 2x4x8",
    ]
    .map(|arguments| format!("{arguments}\n{}\n", sandbox.fail(2, &format!("lssc {arguments} -o out.npy"))));
    insta::assert_snapshot!(lines.concat());
}
