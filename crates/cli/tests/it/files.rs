//! The commands on files as people have them.

use crate::sandbox::Sandbox;

fn with_files() -> Sandbox {
    let sandbox = Sandbox::with_fixtures("files");
    std::fs::write(sandbox.path("right.csv"), "0;0;0\r\n0;0;0,5\r\n0;0;0\r\n").unwrap();
    std::fs::write(sandbox.path("row.txt"), "-1 0 1\n").unwrap();
    sandbox
}

fn result(sandbox: &Sandbox, command: &str) -> (Vec<usize>, Vec<f32>) {
    sandbox.succeed(&format!("{command} -o y.npz --device cpu --dtype f32"));
    sandbox.read("y.npz")
}

#[test]
fn every_form_of_one_array_gives_the_same_result() {
    let sandbox = with_files();
    sandbox.write("w.npy", &[2, 7], &[0.25f32; 14]);
    sandbox.write("grey.bin", &[5, 7], &sandbox.read::<f32>("grey.npy").1);
    for command in ["stencil X right.csv --boundary wrap", "conv X right.csv", "dense X w.npy"] {
        let expected = result(&sandbox, &command.replace('X', "grey.npy"));
        for form in ["grey-fortran-big-endian.npy", "several.npz:grey", "grey.png", "grey.txt", "grey.bin:f32:5x7"] {
            assert_eq!(result(&sandbox, &command.replace('X', form)), expected, "{command} on {form}");
        }
    }
}

#[test]
fn a_row_of_text_fits_each_command() {
    let sandbox = with_files();
    assert_eq!(result(&sandbox, "stencil grey.npy row.txt --boundary valid"), (vec![5, 5], vec![18.0; 25]));
    assert_eq!(result(&sandbox, "conv grey.npy row.txt"), (vec![5, 5], vec![18.0; 25]));
    assert_eq!(result(&sandbox, "stencil row.txt row.txt --boundary valid"), (vec![1], vec![2.0]));
    assert_eq!(result(&sandbox, "dense row.txt row.txt"), (vec![1], vec![2.0]));
}

#[test]
fn a_missing_batch_axis_stays_missing() {
    let sandbox = with_files();
    sandbox.write("w.npy", &[2, 3, 1, 1], &[1.0f32, 0.0, 0.0, 0.0, 0.0, 1.0]);
    sandbox.write("two.npy", &[2, 1, 1, 1], &[1.0f32, 2.0]);
    let planes: Vec<f32> = sandbox.read::<u8>("colour.npy").1.into_iter().map(f32::from).collect();
    let red_and_blue = (vec![2, 5, 7], [&planes[..35], &planes[70..]].concat());
    assert_eq!(result(&sandbox, "conv colour.npy w.npy"), red_and_blue);
    assert_eq!(result(&sandbox, "conv colour-alpha.png w.npy"), red_and_blue);
    let (shape, pixels) = result(&sandbox, "conv colour.png w.npy --layout nhwc");
    assert_eq!((&shape[..], &pixels[..4]), (&[5, 7, 2][..], &[3.0, 93.0, 12.0, 102.0][..]));
    assert_eq!(result(&sandbox, "conv grey.npy two.npy").0, [2, 5, 7]);
}

#[test]
fn a_filter_on_a_colour_picture_can_be_looked_at() {
    let sandbox = with_files();
    let half_of_right =
        |at: usize| (3 + [0, 40, 90][at / 15] + (at / 5 % 3 + 1) * 20 + (at % 5 + 2) * 9).div_ceil(2) as u8;
    let expected = (vec![3, 3, 5], (0..45).map(half_of_right).collect());
    for command in ["conv", "conv --layout nhwc", "stencil --boundary valid"] {
        sandbox.succeed(&format!("{command} colour.png right.csv -o y.png --device cpu"));
        assert_eq!(sandbox.read("y.png"), expected, "{command}");
    }
    let notes = sandbox.succeed("stencil colour-alpha.png row.txt --boundary wrap -o y.png --device cpu").stderr;
    insta::assert_snapshot!(notes, @r"
    note: colour-alpha.png holds u8; working in f32
    note: colour-alpha.png: its transparency is left out
    note: y.png shows -45.0 as black and 18.0 as white
    ");
}

#[test]
fn refusals_leave_the_old_result_whole() {
    let sandbox = with_files();
    let commands = [
        "stencil several.npz slope -o grey.png",
        "stencil row.txt row.txt -o grey.png",
        "lssc encode grey.npy -o grey.png",
        "conv colour.png right.csv --groups 2 -o grey.png",
    ];
    insta::assert_snapshot!(commands.map(|command| sandbox.fail(2, command)).join("\n"));
    assert_eq!(sandbox.read::<u8>("grey.png").1[..2], [3, 12]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_beyond_the_memory_is_refused_at_once() {
    let message = with_files().fail(2, "conv grey.npy right.csv --pad 1000000 -o y.npy");
    assert!(message.starts_with("error: the memory for the operands and the result is 16000"), "{message}");
}

#[test]
#[cfg(target_os = "linux")]
fn packed_weights_count_towards_the_memory() {
    let sandbox = Sandbox::new();
    let counted_gib = |command: &str| {
        let message = sandbox.fail(2, &format!("{command} -o y.npy --device cpu"));
        message.split(' ').find_map(|word| word.parse::<u64>().ok()).expect(&message) >> 30
    };
    let sparse = |name, bytes| std::fs::File::create(sandbox.path(name)).unwrap().set_len(bytes).unwrap();
    sparse("none", 0);
    sparse("row", 1 << 30);
    sparse("rows", 1 << 40);
    // X takes 4096 GiB and W 4. Its one row is packed into a panel of at least four.
    assert!(counted_gib("dense rows:u8:1024x1073741824 row:u8:1x1073741824") >= 4096 + 4 + 16);
    // Beside the result, each filter has a bias.
    assert_eq!(counted_gib("conv none:f32:1x0x64x64 none:f32:536870912x0x1x1"), 8192 + 2);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_gets_one_line_in_every_format() {
    let sandbox = with_files();
    for name in ["y.npy", "y.npz", "y.safetensors", "y.bin", "y.csv", "y.png"] {
        std::os::unix::fs::symlink("/dev/full", sandbox.path(name)).unwrap();
        let message = sandbox.fail(2, &format!("stencil grey.npy laplacian -o {name}"));
        assert_eq!(message, format!("error: cannot write {name}: No space left on device (os error 28)"));
    }
}
