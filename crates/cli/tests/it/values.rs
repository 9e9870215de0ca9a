//! What the commands do to values on their way in and out, and what they say about it.

use std::fs;

use purlin_core::f16;

use crate::sandbox::Sandbox;

/// The notes of a command that writes `output`.
fn notes(sandbox: &Sandbox, command: &str, output: &str) -> String {
    sandbox.succeed(&format!("{command} -o {output} --device cpu")).stderr
}

/// `10^9 + i^2` as raw values of 32 and of 64 bits.
fn with_large_integers() -> Sandbox {
    let (sandbox, values) = (Sandbox::new(), [0u32, 1, 2, 3, 4].map(|i| 1_000_000_000 + i * i));
    sandbox.write("32.bin", &[5], &values);
    sandbox.write("64.bin", &[5], &values.map(u64::from));
    sandbox
}

#[test]
fn a_stencil_on_large_integers_works_in_f64() {
    let sandbox = with_large_integers();
    for grid in ["32.bin:i32:5", "32.bin:u32:5", "64.bin:i64:5", "64.bin:u64:5"] {
        let notes = notes(&sandbox, &format!("stencil {grid} laplacian --boundary valid"), "y.npy");
        assert!(notes.ends_with("; working in f64\n"), "{notes}");
        assert_eq!(sandbox.read::<f64>("y.npy").1, [2.0; 3], "{grid}");
    }
}

#[test]
fn rounded_values_are_counted() {
    let sandbox = with_large_integers();
    sandbox.write("ones.npy", &[1, 5], &[1.0f32; 5]);
    sandbox.write("odd.npy", &[1, 3], &[2048u16, 2049, 2051]);
    sandbox.write("vast.npy", &[3], &[1 << 53, (1 << 53) + 1, u64::MAX]);
    fs::write(sandbox.path("row.txt"), "0.1 16777217 1/3 4 5").unwrap();
    for (command, note) in [
        ("dense 64.bin:i64:5 ones.npy", "64.bin: 4 of its values were rounded to f32"),
        ("conv ones.npy 32.bin:i32:1x5", "32.bin: 4 of its values were rounded to f32"),
        ("stencil 64.bin:i64:5 laplacian --dtype f32", "64.bin: 4 of its values were rounded to f32"),
        ("stencil vast.npy laplacian", "vast.npy: 2 of its values were rounded to f64"),
        ("lssc encode odd.npy", "odd.npy: 2 of its values were rounded to f16"),
        ("dense ones.npy row.txt", "row.txt: 1 of its values were rounded to f32"),
    ] {
        let notes = notes(&sandbox, command, "y.npy");
        assert!(notes.ends_with(&format!("note: {note}\n")), "{command}: {notes}");
    }
}

#[test]
fn results_that_overflow_are_counted() {
    let sandbox = Sandbox::new();
    sandbox.write("f16.npy", &[3, 1], &[300.0, 1.0, -300.0].map(f16::from_f32));
    sandbox.write("f32.npy", &[3, 1], &[1e37f32, 1.0, -1e37]);
    sandbox.write("f64.npy", &[3, 1], &[1e307f64, 1.0, -1e307]);
    fs::write(sandbox.path("w.txt"), "300").unwrap();
    for (command, dtype) in
        [("dense", "f16"), ("conv", "f16"), ("dense", "f32"), ("stencil", "f32"), ("stencil", "f64")]
    {
        let notes = notes(&sandbox, &format!("{command} {dtype}.npy w.txt"), "y.csv");
        assert_eq!(notes, format!("note: y.csv: 2 of its values are infinite, or too large for {dtype}\n"));
        assert_eq!(fs::read_to_string(sandbox.path("y.csv")).unwrap(), "inf\n300.0\n-inf\n");
    }
    fs::write(sandbox.path("slope.txt"), "-300 1 300").unwrap();
    sandbox.write("ends.npy", &[3], &[f32::INFINITY; 3]);
    let notes = notes(&sandbox, "stencil ends.npy slope.txt --boundary valid", "y.npy");
    assert_eq!(notes, "note: y.npy: 1 of its values are NaN\n");
}

#[test]
fn a_narrow_range_is_stretched_unless_one_is_given() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &[1, 3], &[1.5f32, 1.8, 2.4]);
    fs::write(sandbox.path("one.txt"), "1").unwrap();
    for command in ["stencil", "conv"] {
        let said = notes(&sandbox, &format!("{command} x.npy one.txt"), "y.png");
        assert_eq!(said, "note: y.png shows 1.5 as black and 2.4 as white\n");
        assert_eq!(sandbox.read::<u8>("y.png").1, [0, 85, 255]);
        notes(&sandbox, &format!("{command} x.npy one.txt --range -0.55:2"), "y.png");
        assert_eq!(sandbox.read::<u8>("y.png").1, [205, 235, 255]);
    }
}

#[test]
fn a_sharpened_picture_is_clipped() {
    let sandbox = Sandbox::with_fixtures("files");
    sandbox.write("x.png", &[1, 7], &[10.0f32, 10.0, 10.0, 200.0, 100.0, 100.0, 100.0]);
    fs::write(sandbox.path("sharpen.txt"), "-1 3 -1").unwrap();
    fs::write(sandbox.path("edges.txt"), "-1 2 -1").unwrap();
    for command in ["stencil --boundary valid", "conv", "conv --layout nhwc"] {
        let shades = |operands: &str| {
            let notes = notes(&sandbox, &format!("{command} {operands}"), "y.png");
            (sandbox.read::<u8>("y.png").1[..5].to_vec(), notes.contains("2 of its values are clipped"))
        };
        assert_eq!(shades("x.png sharpen.txt"), (vec![10, 0, 255, 0, 100], true), "{command}");
        assert_eq!(shades("x.png sharpen.txt --range -510:510"), (vec![130, 83, 250, 128, 153], false), "{command}");
        assert_eq!(shades("x.png edges.txt"), (vec![101, 0, 255, 48, 101], false), "{command}");
        // The picture's own values, from 16 bits to 8.
        assert_eq!(shades("grey-times-300.png sharpen.txt").0, [14, 25, 35, 46, 56], "{command}");
    }
}

#[test]
fn no_option_is_ignored_in_silence() {
    let sandbox = Sandbox::with_fixtures("files");
    let refusals = [
        "stencil grey.npy laplacian --fill 5 -o y.npy",
        "stencil grey.npy laplacian --fill 0 --boundary wrap,nearest -o y.npy",
        "stencil grey.npy laplacian --range 0:9 -o y.npy",
        "stencil grey.npy laplacian --range 9:0 -o y.png",
        "conv colour.png grey.npy --groups 1 -o y.npy",
    ];
    insta::assert_snapshot!(refusals.map(|command| sandbox.fail(2, command)).join("\n"), @r"
    error: --fill is given, but must be left out unless a --boundary is constant
    error: --fill is given, but must be left out unless a --boundary is constant
    error: y.npy: found the range 0.0:9.0, but expected none, since only a .png has one
    error: y.png: found the range 9.0:0.0, but expected finite ends, the lower one first
    error: --groups is 1, but must be left out, since W has 2 axes
    ");
    assert!(notes(&sandbox, "dense grey.npy grey.npy --precision tf32", "y.npy").contains("tf32 changes nothing"));
    assert!(sandbox.succeed("completions bash --threads 2").stderr.contains("change nothing"));
}
