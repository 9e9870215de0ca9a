//! `purlin dense`, and through it what all commands on files share.

use purlin_core::f16;

use crate::sandbox::Sandbox;

/// X is 2x3 and W 2x3, so that `X W^T` is `[[8, -8], [26, -26]]`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &[2, 3], &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0]);
    sandbox.write("w.npy", &[2, 3], &[1.0f32, 2.0, 3.0, -1.0, -2.0, -3.0]);
    sandbox
}

fn layers_on(device: &str) {
    let sandbox = sandbox();
    sandbox.write("kn.npy", &[3, 2], &[1.0f64, -1.0, 2.0, -2.0, 3.0, -3.0]);
    sandbox.write("b.npy", &[1, 2], &[1u8, 10]);
    sandbox.write("x.bin", &[6], &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0]);
    sandbox.write("channels.npy", &[2, 2, 3, 3], &(0..36).collect::<Vec<u8>>());
    sandbox.write("none.npy", &[0, 3], &[0.0f32; 0]);
    let cases: [(&str, &[usize], &[f32]); 6] = [
        ("x.npy w.npy", &[2, 2], &[8.0, -8.0, 26.0, -26.0]),
        ("x.npy kn.npy --weights-layout kn --precision strict", &[2, 2], &[8.0, -8.0, 26.0, -26.0]),
        ("x.npy w.npy --bias b.npy --activation relu", &[2, 2], &[9.0, 2.0, 27.0, 0.0]),
        ("x.bin:f32:2x1x3 w.npy", &[2, 1, 2], &[8.0, -8.0, 26.0, -26.0]),
        ("x.bin:f32:1x2x3 channels.npy", &[1, 3, 2], &[165.0, 435.0, 180.0, 450.0, 195.0, 465.0]),
        ("none.npy w.npy", &[0, 2], &[]),
    ];
    for (arguments, shape, values) in cases {
        let outcome = sandbox.succeed(&format!("dense {arguments} -o y.npy --device {device}"));
        assert_eq!(sandbox.read("y.npy"), (shape.to_vec(), values.to_vec()), "{arguments}");
        assert_eq!(outcome.stdout + &outcome.stderr, "");
    }
}

#[test]
fn layers_on_the_cpu() {
    layers_on("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn layers_on_the_gpu() {
    layers_on("cuda");
}

#[test]
fn conversions_are_noted() {
    let sandbox = sandbox();
    sandbox.write("wide.npy", &[3], &[0.0f64, 1.0, 65520.0]);
    let notes = |arguments: &str| sandbox.succeed(&format!("dense {arguments} -o y.npy --device cpu")).stderr;

    assert_eq!(notes("wide.npy w.npy"), "note: wide.npy holds f64; working in f32\n");
    assert_eq!(sandbox.read::<f32>("y.npy"), (vec![2], vec![196562.0, -196562.0]));
    assert_eq!(
        notes("wide.npy w.npy --dtype f16"),
        "note: wide.npy: too large for f16, 1 of its values became infinite\n\
         note: y.npy: 2 of its values are infinite, or too large for f16\n"
    );
    assert_eq!(sandbox.read::<f16>("y.npy").1, [f16::INFINITY, f16::NEG_INFINITY]);
    assert_eq!(notes("x.npy w.npy --dtype bf16"), "note: y.npy cannot hold bf16; writing f32\n");
    assert_eq!(sandbox.read::<f32>("y.npy").1, [8.0, -8.0, 26.0, -26.0]);
}

#[test]
fn auto_falls_back_and_says_so_but_cuda_does_not() {
    let sandbox = sandbox();
    assert!(sandbox.fail(3, "dense x.npy w.npy -o y.npy --device cuda").starts_with("error: no GPU: "));
    let outcome = sandbox.run_without_gpu("dense x.npy w.npy -o y.npy");
    assert!(outcome.status == 0 && outcome.stderr.starts_with("note: using the CPU (no GPU: "), "{outcome:#?}");
}

#[test]
#[cfg(unix)]
fn bad_input_gets_one_line() {
    let sandbox = sandbox();
    sandbox.write("row.npy", &[3], &[0.0f32; 3]);
    let cases = [
        "missing.npy w.npy -o y.npy",
        "x.npy row.npy -o y.npy",
        "x.npy w.npy -o y.npy --weights-layout kn",
        "x.npy w.npy -o y.npy --bias row.npy",
        "x.npy w.npy -o y.npy --dtype f64",
        "x.npy w.npy -o y.npy --threads 0",
        "x.npy w.npy -o missing/y.npy",
    ];
    insta::assert_snapshot!(cases.map(|arguments| sandbox.fail(2, &format!("dense {arguments}"))).join("\n"), @r"
    error: cannot read missing.npy: No such file or directory (os error 2)
    error: the shape of W is 3, but must be one of 2 or 4 axes
    error: the shape of X is 2x3, but must be one that ends in 2, since W is 2x3
    error: the shape of the bias is 3, but must be 2
    error: --dtype is f64, but must be f32 or f16 or bf16 for this command
    error: threads is 0, but must be at least 1
    error: cannot write missing/y.npy: No such file or directory (os error 2)
    ");
}
