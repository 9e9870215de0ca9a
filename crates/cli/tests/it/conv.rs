//! `purlin conv`.

use purlin_core::f16;

use crate::sandbox::Sandbox;

fn agrees_with_scipy(device: &str) {
    let sandbox = Sandbox::with_fixtures("conv");
    for (arguments, result) in [
        ("x.npy w.npy --pad 0x0x2x2 --bias bias.npy --activation leaky-relu:0.125", "leaky.npy"),
        ("x.npy grouped_w.npy --pad 1x2 --stride 2x3 --dilation 3x2 --groups 2", "grouped.npy"),
        ("nhwc_x.npy w.npy --pad same --stride 2 --layout nhwc --precision strict", "nhwc_same.npy"),
        ("line.npy line_w.npy --pad 8x0 --dilation 2", "causal.npy"),
        ("line.npy line_w.npy --transposed --stride 3 --pad 1 --output-pad 1", "stretched.npy"),
        (
            "x.npy enlarged_w.npy --transposed --stride 2 --pad 1 --output-pad 1x1 --groups 2 --bias bias.npy",
            "enlarged.npy",
        ),
        ("volume.npy volume_w.npy --stride 2x1x3 --layout nhwc", "strided_volume.npy"),
        ("volume.npy volume_w.npy --transposed --stride 2 --pad 1 --layout nhwc", "enlarged_volume.npy"),
    ] {
        sandbox.succeed(&format!("conv {arguments} -o y.npy --device {device}"));
        let [(shape, found), (expected_shape, expected)] = ["y.npy", result].map(|name| sandbox.read::<f32>(name));
        assert_eq!(shape, expected_shape, "{arguments}");
        assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5), "{arguments}");
    }
}

#[test]
fn agrees_with_scipy_on_the_cpu() {
    agrees_with_scipy("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn agrees_with_scipy_on_the_gpu() {
    agrees_with_scipy("cuda");
}

#[test]
fn works_in_the_type_of_the_images() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &[1, 1, 1, 3], &[1.0, 2.0, 3.0].map(f16::from_f32));
    sandbox.write("bytes.npy", &[1, 1, 1, 3], &[1u8, 2, 255]);
    sandbox.write("w.npy", &[1, 1, 1, 2], &[1.0f64, 0.5]);
    sandbox.succeed("conv x.npy w.npy -o y.npy --device cpu");
    assert_eq!(sandbox.read("y.npy"), (vec![1, 1, 1, 2], [2.0, 3.5].map(f16::from_f32).into()));
    assert!(sandbox.succeed("conv bytes.npy w.npy -o y.npy --device cpu").stderr.contains("working in f32"));
    assert_eq!(sandbox.read::<f32>("y.npy").1, [2.0, 129.5]);
}

#[test]
fn a_bare_signal_or_volume_stays_bare_under_one_filter() {
    let sandbox = Sandbox::new();
    for (shape, w_shape, result_shape) in
        [(&[3][..], &[1, 1, 2][..], &[4][..]), (&[3, 1, 1], &[1, 1, 2, 1, 1], &[4, 1, 1])]
    {
        sandbox.write("x.npy", shape, &[1f32, 2.0, 3.0]);
        sandbox.write("w.npy", w_shape, &[1f32, 10.0]);
        for layout in ["nchw", "nhwc"] {
            sandbox.succeed(&format!("conv x.npy w.npy --transposed --layout {layout} -o y.npy --device cpu"));
            assert_eq!(sandbox.read("y.npy"), (result_shape.to_vec(), vec![1f32, 12.0, 23.0, 30.0]));
        }
    }
}

#[test]
fn refusals() {
    let sandbox = Sandbox::with_fixtures("conv");
    let arguments = [
        "bias.npy w.npy",
        "x.npy bias.npy",
        "x.npy grouped_w.npy",
        "x.npy w.npy --stride 0",
        "x.npy w.npy --groups 4",
        "x.npy w.npy --dilation 5",
        "x.npy w.npy --bias w.npy",
        "x.npy w.npy --dtype f64",
        "x.npy line_w.npy",
        "line.npy volume_w.npy",
        "line.npy line_w.npy --stride 1x2",
        "volume.npy volume_w.npy --layout nhwc --pad 1x1",
        "x.npy w.npy --transposed",
        "x.npy enlarged_w.npy --transposed --stride 2 --output-pad 2",
        "x.npy enlarged_w.npy --transposed --pad 6",
        "x.npy enlarged_w.npy --transposed --bias bias.npy",
    ];
    insta::assert_snapshot!(
        arguments.map(|arguments| sandbox.fail(2, &format!("conv {arguments} -o y.npy"))).join("\n")
    );
}
