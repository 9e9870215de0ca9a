//! What holds for the command as a whole.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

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
    for arguments in ["--help", "--version", "info", "completions zsh"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = Sandbox::new().command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(0), "{arguments}");
    }
}

#[test]
fn every_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Sandbox::new().succeed(&format!("completions {shell}")).stdout;
        assert!(script.contains("stencil") && script.contains("allow-non-finite"), "{shell}");
    }
}

#[test]
fn no_color_is_obeyed() {
    let has_colour = |no_color: &str| {
        let help = Sandbox::new().command("--help").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output();
        help.unwrap().stdout.contains(&0x1b)
    };
    assert_eq!([has_colour(""), has_colour("1")], [true, false]);
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_workload_is_refused_in_one_line_or_of_its_family(
        workload in select(purlin_suite::expand(["all"])),
        edits in prop::collection::vec((any::<Index>(), 0usize..3, "[0x=,:é -]|9{5,21}|4294967296|"), 1..4),
    ) {
        let mut letters: Vec<char> = workload.chars().collect();
        for (index, removed, inserted) in edits {
            let start = index.index(letters.len());
            letters.splice(start..letters.len().min(start + removed), inserted.chars());
        }
        let name = String::from_iter(letters);
        match purlin_suite::parse(&name) {
            Ok((family, _)) => prop_assert!(family.kinds.iter().any(|kind| workload.starts_with(kind))),
            Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1, "{}", error),
        }
    }
}
