//! `purlin info`, `bench` and `check`.

use std::process::Stdio;
use std::time::{Duration, Instant};

use purlin_harness::report::Report;

use crate::sandbox::Sandbox;

const SMALL: &str = "lssc-encode:shape=1x2x08x8";

#[test]
fn info_without_a_gpu_says_why_unless_one_is_demanded() {
    let outcome = Sandbox::new().run_without_gpu("info --threads 3");
    assert!(outcome.status == 0 && outcome.stdout.contains("threads   3"), "{outcome:#?}");
    assert!(outcome.stdout.contains("cuda:0: no GPU: "), "{outcome:#?}");
    for command in ["info", "bench", "check"] {
        assert!(Sandbox::new().fail(3, &format!("{command} --device cuda")).starts_with("error: no GPU: "));
    }
}

#[test]
fn a_bad_workload_does_not_keep_the_others_from_being_saved() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("list"), format!("# a list\nlssc-encode:shape=x\n{SMALL} copy 0.5\n")).unwrap();
    let outcome = sandbox.run("bench --quick --device cpu --variant all --from list --json report.json");
    assert_eq!((outcome.status, outcome.stderr.lines().count()), (2, 1), "{outcome:#?}");
    assert!(outcome.stdout.contains("FAILED") && outcome.stdout.contains(SMALL), "{outcome:#?}");
    let report: serde_json::Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("report.json")).unwrap()).unwrap();
    let (bad, good) = (&report["results"][0], &report["results"][1]);
    assert!(report["schema"] == 1 && report["device"]["kind"] == "cpu", "{report:#}");
    assert!(bad["ok"] == false && bad["time_us"].is_null(), "{bad:#}");
    assert!(good["ok"] == true && good["workload"] == SMALL && good["time_us"].as_f64() > Some(0.0), "{good:#}");
}

#[test]
fn a_killed_run_keeps_its_first_results_and_the_old_report() {
    ["json", "csv"].into_iter().for_each(kill_a_run_that_writes);
}

fn kill_a_run_that_writes(format: &str) {
    let sandbox = Sandbox::new();
    let (report, partial) = (sandbox.path("report"), sandbox.path("report.partial"));
    std::fs::write(&report, "an earlier run").unwrap();
    #[cfg(unix)]
    std::fs::set_permissions(&report, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let others: String = (1..=10_000).map(|images| format!("lssc-encode:shape={images}x1x4x4\n")).collect();
    std::fs::write(sandbox.path("list"), others).unwrap();
    let bench = format!("bench --quick --device cpu --{format} report {SMALL}");
    let mut child = sandbox.command(&format!("{bench} --from list")).stdout(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while !partial.exists() && start.elapsed() < Duration::from_secs(120) {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(std::fs::read_to_string(&report).unwrap(), "an earlier run");
    assert_eq!(partial.metadata().unwrap().permissions(), report.metadata().unwrap().permissions());
    let saved = Report::from_json(&std::fs::read_to_string(&partial).unwrap()).unwrap().results;
    assert_eq!(saved[0].workload, SMALL);

    let others: Vec<&str> = saved[1..].iter().map(|result| result.workload.as_str()).collect();
    sandbox.succeed(&format!("{bench} {}", others.join(" ")));
    assert!(std::fs::read_to_string(&report).unwrap().contains(SMALL) && !partial.exists());
}

#[test]
fn checking_many_steps_takes_about_as_long_as_timing_them() {
    let (sandbox, start) = (Sandbox::new(), Instant::now());
    let workload = "stencil:shape=400x400,taps=star,radius=1,steps=1000";
    sandbox.succeed(&format!("bench --quick --device cpu --threads 1 --json report.json {workload}"));
    let seconds = start.elapsed().as_secs_f64();
    let report = Report::from_json(&std::fs::read_to_string(sandbox.path("report.json")).unwrap()).unwrap();
    let run_seconds = report.results[0].time_us.unwrap() / 1e6;
    // The command needs about ten runs. A reference that made every step would take as long as 400.
    assert!(seconds < 10.0 + 50.0 * run_seconds, "{seconds} s for a run of {run_seconds} s");
}

#[test]
fn layout_conversions_are_verified_and_timed() {
    let workloads = "conv-layout:shape=2x9x4x5,to=nhwc conv-layout:shape=2x9x4x5,to=nchw,dtype=bf16";
    assert_eq!(
        Sandbox::new().succeed(&format!("bench --quick --device cpu {workloads}")).stdout.matches(" cpu ").count(),
        2
    );
}

#[test]
fn check_tallies_its_cases() {
    assert!(Sandbox::new().succeed("check lssc --device cpu --cases 3").stdout.ends_with("All 3 runs were right.\n"));
}

#[test]
fn bad_input_gets_one_line_that_names_it() {
    for (arguments, named) in [
        ("bench fft:n=8", r#"the workload is "fft""#),
        ("bench lssc-encode:shape=1x1x1x1,colour=red", r#"a key is "colour""#),
        ("bench lssc-encode:shape=99999x9999x99x99 --json report.json", "but the limit is"),
        ("bench conv-layout:shape=1x2x3x4,to=chwn", r#""chwn""#),
        ("bench conv-layout:shape=1x2x3x4,to=nhwc,dtype=f64", "dtype is f64"),
        ("bench --from absent.txt", "cannot read absent.txt"),
        ("bench --json absent/report.json", "absent/report.json"),
        ("bench --variant best", r#"--variant is "best""#),
        ("check fft", r#"the family is "fft""#),
    ] {
        let line = Sandbox::new().fail(2, &format!("{arguments} --device cpu"));
        assert!(line.contains(named), "{arguments}: {line}");
    }
}
