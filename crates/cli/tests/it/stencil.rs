//! `purlin stencil` on files.

use crate::sandbox::Sandbox;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("line.npy", &[4], &[1.0f32, 2.0, 3.0, 4.0]);
    sandbox.write("w.npy", &[3], &[0.0f64, 1.0, 0.5]);
    let squares: Vec<f64> = (0..12).map(|index| f64::from((index / 4 + index % 4) * (index / 4 + index % 4))).collect();
    sandbox.write("grid.npy", &[3, 4], &squares);
    sandbox
}

#[test]
fn weights_come_from_a_file() {
    let sandbox = sandbox();
    let cases: [(_, &[f32]); 5] = [
        ("", &[1.0, 3.5, 5.0, 4.0]),
        ("--boundary valid", &[3.5, 5.0]),
        ("--boundary constant --fill -2", &[2.0, 3.5, 5.0, 3.0]),
        ("--boundary wrap --steps 2", &[3.75, 6.0, 7.25, 5.5]),
        ("--steps 0", &[1.0, 2.0, 3.0, 4.0]),
    ];
    for (options, expected) in cases {
        sandbox.succeed(&format!("stencil line.npy w.npy -o y.npy {options}"));
        assert_eq!(sandbox.read::<f32>("y.npy"), (vec![expected.len()], expected.to_vec()), "{options}");
    }
}

#[test]
fn filters_and_weights_go_along_the_axis_that_is_named() {
    let sandbox = sandbox();
    let cases = [
        ("w.npy --axis 0 --boundary nearest", [0.5, 3.0, 8.5, 17.0]),
        ("w.npy --axis -1 --boundary nearest", [0.5, 3.0, 8.5, 13.5]),
        ("uniform:1,2", [0.0, 0.5, 2.5, 6.5]),
        ("sobel:0", [6.0, 12.0, 20.0, 26.0]),
        ("sobel:-1", [6.0, 20.0, 36.0, 22.0]),
        ("gaussian:0.1", [0.0, 1.0, 4.0, 9.0]),
    ];
    for (weights, first_row) in cases {
        sandbox.succeed(&format!("stencil grid.npy {weights} -o y.npy"));
        assert_eq!(sandbox.read::<f64>("y.npy").1[..4], first_row, "{weights}");
    }
}

#[test]
fn presets_take_a_spacing_and_a_boundary_for_each_axis() {
    let sandbox = sandbox();
    sandbox.succeed("stencil grid.npy laplacian -o y.npy --boundary valid,keep --spacing 0.5,2");
    assert_eq!(sandbox.read::<f64>("y.npy"), (vec![1, 4], vec![1.0, 8.5, 8.5, 16.0]));
    sandbox.succeed("stencil grid.npy heat:0.5 -o y.npy --boundary valid --spacing 2 --dtype f32");
    assert_eq!(sandbox.read::<f32>("y.npy"), (vec![1, 2], vec![4.5, 9.5]));
}

#[test]
fn a_derivative_has_a_border_of_zeros_unless_keep_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &[5], &[300.0f32; 5]);
    for (options, border) in [("", 0.0), ("--boundary keep", 300.0)] {
        sandbox.succeed(&format!("stencil x.npy laplacian -o y.npy {options}"));
        assert_eq!(sandbox.read::<f32>("y.npy").1, [border, 0.0, 0.0, 0.0, border]);
    }
}

#[test]
fn slope_has_radius_five_and_integers_become_f32() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &[11, 11], &(0..121u8).map(|index| index / 11 + index % 11).collect::<Vec<_>>());
    let notes = sandbox.succeed("stencil x.npy slope -o y.npy --boundary valid").stderr;
    assert!(notes.contains("working in f32"), "{notes}");
    let (shape, y) = sandbox.read::<f32>("y.npy");
    assert!(shape == [1, 1] && (y[0] - 2.0).abs() < 1e-5, "{shape:?} {y:?}");
}

#[test]
fn refusals() {
    let sandbox = sandbox();
    sandbox.write("4d.npy", &[1, 1, 1, 1], &[1.0f32]);
    sandbox.write("3d.npy", &[3, 3, 3], &[1.0f32; 27]);
    let cases = [
        "4d.npy laplacian",
        "line.npy slope",
        "line.npy line.npy",
        "grid.npy w.npy",
        "grid.npy slope:3",
        "grid.npy slope --boundary valid",
        "grid.npy slope --boundary wrap,wrap,wrap",
        "grid.npy slope --spacing 2",
        "grid.npy slope --dtype f16",
        "grid.npy laplacian:3",
        "grid.npy laplacian:two",
        "grid.npy laplacian --spacing 1,1,1",
        "grid.npy laplacian --spacing 0",
        "grid.npy laplacian --boundary valid --steps 2",
        "grid.npy heat",
        "grid.npy laplacian:8",
        "3d.npy heat:0.2 --steps 100",
        "grid.npy gaussian",
        "grid.npy gaussian:-1",
        "grid.npy gaussian:1,2,3",
        "grid.npy uniform:2.5",
        "grid.npy sobel:2",
        "grid.npy sobel:0 --axis 0",
        "grid.npy grid.npy --axis 0",
    ];
    let refuse = |case| format!("{case}\n  {}", sandbox.fail(2, &format!("stencil {case} -o y.npy")));
    insta::assert_snapshot!(cases.map(refuse).join("\n"));
}

#[test]
fn an_unknown_preset_is_answered_with_the_known_ones() {
    for name in ["laplace", "median:3", "heat=0.1"] {
        let presets = "slope, laplacian, laplacian:ORDER, heat:ALPHA_DT, gaussian:SIGMA, uniform:SIZE or sobel:AXIS";
        assert_eq!(
            sandbox().fail(2, &format!("stencil grid.npy {name} -o y.npy")),
            format!("error: W is {name:?}, but must be a file that exists, or a preset: {presets}")
        );
    }
}

#[test]
fn workloads_are_verified_beside_candle() {
    let sandbox = Sandbox::new();
    let workloads = [
        "stencil:shape=40x70,taps=slope,radius=5",
        "stencil:shape=9x20x30,taps=box,radius=1,steps=3,boundary=reflect",
        "stencil:shape=500,taps=star,radius=3,boundary=valid,dtype=f64",
        "stencil:shape=60x60,taps=star,radius=12,steps=2,boundary=constant",
        "stencil:shape=12x20x30,taps=star,radius=2,update=wave,steps=3",
        "stencil:shape=30x40,taps=box,radius=2,update=wave,boundary=valid",
    ];
    sandbox.succeed(&format!("bench {} --quick --device cpu --json report.json", workloads.join(" ")));
    let report: serde_json::Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("report.json")).unwrap()).unwrap();
    for (index, workload) in workloads.into_iter().enumerate() {
        let result = &report["results"][index];
        assert!(result["workload"] == workload && result["ok"] == true, "{result}");
        assert!(result["peers"][0]["rel_error"].as_f64().is_some_and(|error| error < 1e-6), "{result}");
    }
    assert!(sandbox.fail(2, "bench stencil:shape=9x9x9,taps=star,radius=20").contains("the limit is 19"));
}

#[test]
fn random_problems_pass_the_check() {
    assert!(Sandbox::new().succeed("check stencil --cases 40 --device cpu").stdout.contains("40 passed"));
}
