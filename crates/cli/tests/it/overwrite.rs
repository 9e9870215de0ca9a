//! No command destroys more than an earlier result.
#![cfg(unix)]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use purlin_io::Target;

use crate::sandbox::Sandbox;

const BENCH: &str = "bench --quick --device cpu lssc-encode:shape=8x8";
const NOBODY: u32 = 65534;

/// With a model of two tensors, and a benchmark's report.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_fixtures("files");
    let header = r#"{"w":{"dtype":"U8","shape":[1,7],"data_offsets":[0,7]},"b":{"dtype":"U8","shape":[1],"data_offsets":[7,8]}}"#;
    let model = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[1; 8]].concat();
    fs::write(sandbox.path("model.safetensors"), model).unwrap();
    fs::copy(purlin_harness::fixtures_dir().join("bench/v1_cpu.json"), sandbox.path("r.json")).unwrap();
    sandbox
}

/// Why `command` refuses to write `file`, which is its last argument and must stay as it is.
#[track_caller]
fn reason(sandbox: &Sandbox, command: &str, file: &str) -> String {
    let before = fs::read(sandbox.path(file)).ok();
    let line = sandbox.fail(2, &format!("{command} {file}"));
    assert_eq!(fs::read(sandbox.path(file)).ok(), before, "{command}");
    line.replace(&format!("error: cannot write {file}: "), "").replace("; choose another output", "")
}

/// Runs `script` in a shell, where `$0` is `purlin`.
fn shell(sandbox: &Sandbox, script: &str) -> Option<i32> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(sandbox.command("").get_program()).current_dir(sandbox.path(""));
    shell.output().unwrap().status.code()
}

/// Other paths to the existing `file`, with its extension.
fn spellings(sandbox: &Sandbox, file: &str) -> [String; 5] {
    let names = ["", "./", "folder/../", "link-", "hard-"].map(|prefix| format!("{prefix}{file}"));
    fs::create_dir(sandbox.path("folder")).unwrap();
    symlink(file, sandbox.path(&names[3])).unwrap();
    fs::hard_link(sandbox.path(file), sandbox.path(&names[4])).unwrap();
    names
}

#[test]
fn an_archive_keeps_its_other_arrays() {
    let sandbox = sandbox();
    for file in spellings(&sandbox, "several.npz") {
        let reason = reason(&sandbox, "stencil several.npz:grey laplacian -o", &file);
        assert_eq!(reason, r#"its arrays "grey", "mask", "débit: 2" would be lost"#);
    }
    sandbox.succeed("lssc encode grey.npy -o words.safetensors");
    fs::write(sandbox.path("row.txt"), "1 ".repeat(7)).unwrap();
    symlink("model.safetensors", sandbox.path("disguised.npy")).unwrap();
    for command in [
        "dense grey.npy model.safetensors:w -o",
        "dense grey.npy row.txt --bias model.safetensors:b -o",
        "conv grey.npy model.safetensors:w -o",
        "stencil grey.npy model.safetensors:w -o",
        "stencil grey.npy laplacian -o",
        "lssc encode model.safetensors:w -o",
        "lssc decode words.safetensors -o",
        "report r.json --csv",
        "bench --json",
    ] {
        for file in ["model.safetensors", "disguised.npy"] {
            assert_eq!(reason(&sandbox, command, file), r#"its arrays "b", "w" would be lost"#, "{command}");
        }
    }
}

#[test]
fn a_file_keeps_all_else_that_it_holds() {
    let sandbox = sandbox();
    let described = Target::new(sandbox.path("noted.safetensors")).unwrap();
    described.described("values", vec![("unit".into(), "K".into())]).write(&[3], &[1.0f32; 3]).unwrap();
    fs::write(sandbox.path("twice.npy"), fs::read(sandbox.path("grey.npy")).unwrap().repeat(2)).unwrap();
    fs::write(sandbox.path("table.csv"), "town,May\nA,1\nB,2\nC,3\n").unwrap();
    let inputs = ["noted.safetensors", "twice.npy", "table.csv", "grey.txt", "colour-alpha.png", "grey-times-300.png"];
    let reasons = inputs.map(|file| reason(&sandbox, &format!("stencil {file} laplacian -o"), file));
    insta::assert_snapshot!(reasons.join("\n"), @r#"
    its metadata "unit" would be lost
    what follows its first array would be lost
    its headings and its labels would be lost
    its comments would be lost
    its transparency would be lost
    its 16-bit depth would be lost
    "#);

    let mut zip = fs::read(sandbox.path("grey.npz")).unwrap();
    fs::write(sandbox.path("cut.npz"), &zip[..200]).unwrap();
    let name = zip.windows(9).rposition(|window| window == b"arr_0.npy").unwrap();
    zip[name..][..9].copy_from_slice(b"model.pkl");
    fs::write(sandbox.path("torch.bin"), zip).unwrap();
    let others = ["noted.safetensors", "grey.npz", "torch.bin", "cut.npz"];
    let reasons = others.map(|file| reason(&sandbox, "stencil grey.npy laplacian -o", file));
    insta::assert_snapshot!(reasons.join("\n"), @r#"
    its metadata "unit" would be lost
    its arrays "arr_0" would be lost
    its files "model.pkl" would be lost
    what it holds is unknown (cut.npz: found a cut-off or damaged zip archive (invalid Zip archive: Could not find EOCD), but expected a whole one)
    "#);
}

#[test]
fn a_lone_input_or_an_earlier_result_is_replaced() {
    let sandbox = sandbox();
    fs::write(sandbox.path("twice.txt"), "2").unwrap();
    let doubled: Vec<f32> = sandbox.read::<f32>("grey.npy").1.iter().map(|value| 2.0 * value).collect();
    sandbox.succeed("lssc encode grey.npy -o y.safetensors");
    sandbox.succeed("stencil grey.npy twice.txt -o y.safetensors");
    assert_eq!(sandbox.read::<f32>("y.safetensors").1, doubled);
    for file in ["grey.npy", "grey.npz", "grey.safetensors"] {
        sandbox.succeed(&format!("stencil {file} twice.txt -o {file}"));
        assert_eq!(sandbox.read::<f32>(file).1, doubled, "{file}");
    }
}

#[test]
fn a_reports_files_are_all_different() {
    let sandbox = sandbox();
    for file in spellings(&sandbox, "r.json") {
        assert_eq!(reason(&sandbox, "report r.json --csv", &file), "it is also the input r.json");
        assert_eq!(reason(&sandbox, "bench --json r.json --html", &file), "it is also the output r.json");
    }
    symlink("new", sandbox.path("dangling")).unwrap();
    for file in ["new", "folder/../new", "dangling"] {
        assert_eq!(reason(&sandbox, "report r.json --json new --svg", file), "it is also the output new");
    }
    fs::write(sandbox.path("list"), "lssc-encode:shape=8x8").unwrap();
    assert_eq!(reason(&sandbox, "bench --from list --markdown", "./list"), "it is also the input list");
}

#[test]
fn an_open_descriptor_is_added_to() {
    let sandbox = sandbox();
    let table = sandbox.succeed("report r.json --csv r.csv").stdout;
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    let (csv, report) = (read("r.csv"), read("r.json"));
    symlink("/dev/stdout", sandbox.path("link")).unwrap();
    for (redirected, expected) in [
        ("/dev/stdout >> log", format!("old\n{csv}{table}")),
        ("link >> log", format!("old\n{csv}{table}")),
        ("/dev/stdout > log", format!("{csv}{table}")),
        ("/dev/fd/3 > log 3>&1", format!("{csv}{table}")),
        ("/dev/stderr 2>> log", format!("old\n{csv}")),
        ("/dev/fd/3 3>> log", format!("old\n{csv}")),
    ] {
        fs::write(sandbox.path("log"), "old\n").unwrap();
        assert_eq!(shell(&sandbox, &format!(r#""$0" report r.json --csv {redirected}"#)), Some(0), "{redirected}");
        assert_eq!(read("log"), expected, "{redirected}");
    }
    for redirected in ["log >> log", "/dev/fd/3 --svg log 3>> log", "/dev/stdout >> r.json", "/dev/stdin < log"] {
        fs::write(sandbox.path("log"), "old\n").unwrap();
        assert_eq!(shell(&sandbox, &format!(r#""$0" report r.json --csv {redirected}"#)), Some(2), "{redirected}");
        assert_eq!([read("log"), read("r.json")], ["old\n", &report], "{redirected}");
    }
}

#[test]
fn a_checkpoint_takes_no_other_files_place() {
    let sandbox = sandbox();
    let report = fs::read(sandbox.path("r.json")).unwrap();
    let cases: [(&str, &[u8]); 3] =
        [("", b"my notes"), ("", &report), ("--from out.partial", b"lssc-encode:shape=4x4")];
    for (options, contents) in cases {
        fs::write(sandbox.path("out.partial"), contents).unwrap();
        sandbox.succeed(&format!("{BENCH} --json out {options}"));
        assert_eq!(fs::read(sandbox.path("out.partial")).unwrap(), contents);
    }
    sandbox.succeed(&format!("{BENCH} --json new --csv new.partial"));
    assert!(fs::read_to_string(sandbox.path("new.partial")).unwrap().contains("lssc-encode:shape=8x8"));
    assert!(!sandbox.path("out.2.partial").exists() && !sandbox.path("new.2.partial").exists());
}

#[test]
fn a_file_that_the_user_may_not_write_is_kept() {
    let sandbox = sandbox();
    let old = File::create(sandbox.path("y.npy")).unwrap();
    // Only the group may write it, which does not count for its owner.
    old.set_permissions(Permissions::from_mode(0o464)).unwrap();
    let mut command = sandbox.command("");
    // Root may write anything, and others may not reach the build's folder.
    if old.metadata().unwrap().uid() == 0 {
        assert_eq!(shell(&sandbox, r#"cp "$0" purlin && chmod 777 . purlin grey.npy"#), Some(0));
        command = Command::new(sandbox.path("purlin"));
        command.current_dir(sandbox.path("")).uid(NOBODY).gid(NOBODY);
    }
    let output = command.args("stencil grey.npy laplacian -o y.npy --device cpu".split(' ')).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "error: cannot write y.npy: Permission denied (os error 13)\n");
    assert_eq!(fs::read(sandbox.path("y.npy")).unwrap(), b"");
}
