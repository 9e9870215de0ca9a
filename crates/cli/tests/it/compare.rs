//! `purlin compare` and `purlin report`.

use std::fs;

use purlin_harness::fixtures_dir;
use purlin_harness::report::Report;

use crate::sandbox::Sandbox;

/// With the committed baseline as `old.json`, and a changed copy as `new.json`.
fn sandbox_with(change: impl FnOnce(&mut Report)) -> Sandbox {
    let (sandbox, text) = (Sandbox::new(), fs::read_to_string(fixtures_dir().join("bench/h100.json")).unwrap());
    let mut report = Report::from_json(&text).unwrap();
    change(&mut report);
    fs::write(sandbox.path("old.json"), text).unwrap();
    fs::write(sandbox.path("new.json"), report.to_json()).unwrap();
    sandbox
}

#[test]
fn a_regression_has_status_1_and_another_card_only_a_warning() {
    let sandbox = sandbox_with(|new| {
        new.device.name = "Another".into();
        new.results[0].time_us = new.results[0].time_us.map(|us| us * 1.1);
    });
    let outcome = sandbox.run("compare old.json new.json");
    assert!(
        outcome.status == 1 && outcome.stdout.contains("+10.0%") && outcome.stdout.contains("SLOWER"),
        "{outcome:#?}"
    );
    let outcome = sandbox.succeed("compare old.json new.json --threshold 12");
    assert!(outcome.stderr.starts_with("warning: these are different devices"), "{outcome:#?}");
}

#[test]
fn a_subset_passes_if_asked_for_and_still_shows_a_regression() {
    let sandbox = sandbox_with(|new| new.results.truncate(2));
    assert_eq!(sandbox.run("compare old.json new.json").status, 1);
    assert_eq!(sandbox.succeed("compare old.json new.json --subset").stdout.lines().count(), 3);
    let slower: fn(&mut Report) = |new| new.results[0].time_us = Some(1e6);
    for change in [slower, |new| new.results[0].workload = "shares:nothing".into()] {
        let sandbox = sandbox_with(|new| {
            new.results.truncate(1);
            change(new);
        });
        assert_eq!(sandbox.run("compare old.json new.json --subset").status, 1);
    }
}

#[test]
fn a_report_that_cannot_be_used_gets_one_line() {
    let sandbox = sandbox_with(|new| new.results.clear());
    fs::write(sandbox.path("cut.json"), r#"{"schema": 1, "device": {"#).unwrap();
    fs::write(sandbox.path("later.json"), r#"{"schema": 2}"#).unwrap();
    for (name, complaint) in [
        ("new.json", "new.json has no results"),
        ("cut.json", "cut.json: the report is malformed"),
        ("later.json", "later.json: the report's schema is 2"),
        ("absent.json", "cannot read absent.json"),
    ] {
        for command in ["compare old.json", "report --html page.html"] {
            let line = sandbox.fail(2, &format!("{command} {name}"));
            assert!(line.contains(complaint), "{line}");
        }
    }
}

#[test]
fn the_readmes_chart_is_that_of_the_baseline() {
    let sandbox = sandbox_with(|_| ());
    sandbox.succeed("report old.json --svg speed.svg");
    let is_current =
        fs::read(sandbox.path("speed.svg")).unwrap() == fs::read(fixtures_dir().join("bench/h100.svg")).unwrap();
    assert!(is_current, "run: purlin report fixtures/bench/h100.json --svg fixtures/bench/h100.svg");
}

#[test]
fn a_sweep_is_written_in_every_form_and_says_why_it_has_no_counters() {
    let sandbox = Sandbox::new();
    let files = "--json r.json --html r.html --csv r.csv --markdown r.md";
    let outcome =
        sandbox.succeed(&format!("bench lssc-encode:shape=8x8 --quick --sweep --counters --device cpu {files}"));
    for part in ["Inputs: 128 bytes. Output: 32 bytes.", "DRAM", "No counters: only GPUs have them"] {
        assert!(outcome.stdout.contains(part), "{outcome:#?}");
    }
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    assert!(read("r.html").contains("<h2>Sweep of") && read("r.md").contains("### Sweep of"));
    assert_eq!(read("r.csv").lines().count(), 3);
    assert_eq!(sandbox.succeed("report r.json").stdout, outcome.stdout);
    sandbox.succeed("compare r.json r.json");
}

#[test]
#[ignore = "needs a GPU"]
fn a_free_launch_shape_is_swept_or_set() {
    let shapes = |options: &str| {
        let sandbox = Sandbox::new();
        let workload = "dense-layer:shape=9x5x7,out=6x3 --variant channel-1x1x1 --device cuda --quick --json r.json";
        sandbox.succeed(&format!("bench {workload} {options}"));
        let report = Report::from_json(&fs::read_to_string(sandbox.path("r.json")).unwrap()).unwrap();
        let sms = u64::from(report.device.sms.unwrap());
        (report.results.iter().map(|row| (row.kernels[0].threads / 32, row.kernels[0].blocks)).collect::<Vec<_>>(), sms)
    };
    assert_eq!(shapes("--sweep --blocks 5").0, [1, 2, 3, 4, 8, 12, 16, 20, 24, 28, 32].map(|warps| (warps, 5)));
    let (found, sms) = shapes("--warps 3 --blocks 2x");
    assert_eq!(found, [(3, 2 * sms)]);
}
