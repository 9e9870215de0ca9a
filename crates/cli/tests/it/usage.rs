//! What holds for the command as a whole.

use crate::sandbox::Sandbox;

#[test]
fn help_and_version_need_no_driver() {
    let sandbox = Sandbox::new();
    let help = sandbox.run_without_gpu("--help");
    assert_eq!(help.status, 0);
    assert!(help.stdout.contains("--device") && help.stdout.contains("Exit status"), "{help:#?}");
    assert_eq!(sandbox.succeed("--version").stdout, concat!("purlin ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn bad_usage_has_status_2() {
    for arguments in ["", "no-such-command", "--device tpu", "--isa mmx"] {
        assert_eq!(Sandbox::new().run(arguments).status, 2, "{arguments}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for arguments in ["--help", "info"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = Sandbox::new().command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(0), "{arguments}");
    }
}
