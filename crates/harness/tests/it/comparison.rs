//! Holding one report against another.

use purlin_harness::report::Report;
use purlin_harness::{Result, fixtures_dir};

fn baseline() -> Result<Report> {
    Report::from_json(&std::fs::read_to_string(fixtures_dir().join("bench/h100.json")).unwrap())
}

/// The failures and the warnings, after `change` to a copy of the baseline.
fn judge(threshold: f64, change: impl FnOnce(&mut Report)) -> Result<(Vec<String>, Vec<String>)> {
    let (old, mut new) = (baseline()?, baseline()?);
    change(&mut new);
    let comparison = old.compare(&new, threshold);
    Ok((comparison.failures().into(), comparison.warnings().into()))
}

fn slow_down(report: &mut Report, row: usize, factor: f64) {
    report.results[row].time_us = report.results[row].time_us.map(|us| us * factor);
}

#[test]
fn any_result_that_is_a_tenth_slower_fails_unless_threshold_or_noise_allow_it() -> Result<()> {
    for row in 0..baseline()?.results.len() {
        assert!(judge(0.05, |new| slow_down(new, row, 1.1))?.0[0].ends_with("results slower"));
        for (threshold, factor, noise) in [(0.05, 1.03, 0.0), (0.05, 0.5, 0.0), (0.11, 1.1, 0.0), (0.05, 1.1, 0.21)] {
            let change = |new: &mut Report| {
                slow_down(new, row, factor);
                new.results[row].noise = Some(noise);
            };
            assert_eq!(judge(threshold, change)?.0, [""; 0]);
        }
    }
    Ok(())
}

#[test]
fn a_lost_verification_a_missing_workload_and_another_kind_of_device_fail() -> Result<()> {
    assert!(judge(0.05, |new| new.results[1].ok = false)?.0[0].ends_with("not verified"));
    assert!(judge(0.05, |new| _ = new.results.remove(1))?.0[0].ends_with("missing"));
    assert_eq!(judge(0.05, |new| new.device.kind = "cpu".into())?.0, [r#"the device was "cuda", and is now "cpu""#]);
    let (failures, warnings) = judge(0.05, |new| new.device.name = "Another".into())?;
    assert!(failures.is_empty() && warnings[0].starts_with("these are different devices"), "{warnings:?}");
    Ok(())
}

#[test]
fn rows_are_paired_by_variant_and_launch_unless_a_workload_has_one() -> Result<()> {
    let report = |rows: &[(&str, &str, &str, f64)]| {
        let row = |&(workload, variant, warps, us): &(&str, &str, &str, f64)| {
            format!(
                r#"{{"workload": "{workload}", "variant": "{variant}", "warps": {warps}, "ok": true, "time_us": {us}}}"#
            )
        };
        let rows: Vec<String> = rows.iter().map(row).collect();
        Report::from_json(&format!(r#"{{"schema": 1, "device": {{}}, "results": [{}]}}"#, rows.join(",")))
    };
    let old = report(&[("a", "x", "null", 10.0), ("b", "x", "1", 10.0), ("b", "x", "2", 5.0), ("b", "y", "2", 5.0)])?;
    let new = report(&[("b", "x", "2", 7.0), ("b", "x", "1", 10.2), ("a", "y", "null", 8.0), ("c", "x", "null", 1.0)])?;
    insta::assert_snapshot!(old.compare(&new, 0.05));
    Ok(())
}

#[test]
fn the_order_of_a_workloads_fields_does_not_matter() -> Result<()> {
    let reverse = |new: &mut Report| {
        for row in &mut new.results {
            let (kind, fields) = row.workload.split_once(':').unwrap();
            row.workload = format!("{kind}:{}", fields.rsplit(',').collect::<Vec<_>>().join(","));
        }
    };
    assert_eq!(judge(0.05, reverse)?.0, [""; 0]);
    Ok(())
}

#[test]
fn comparing_and_drawing_take_time_in_proportion_to_the_rows() -> Result<()> {
    let template = Report::from_json(r#"{"schema": 1, "device": {}, "results": [{"ok": true, "time_us": 1}]}"#)?;
    let seconds = |rows: usize| {
        let mut report = template.clone();
        report.results = vec![report.results[0].clone(); rows];
        (0..).zip(&mut report.results).for_each(|(number, row)| row.workload = format!("dense:m={number:09}"));
        let time = |_| {
            let start = std::time::Instant::now();
            assert!(report.compare(&report, 0.05).failures().is_empty() && !report.to_html().is_empty());
            start.elapsed().as_secs_f64()
        };
        (0..3).map(time).fold(f64::INFINITY, f64::min)
    };
    // The square would be 900 times.
    let (few, many) = (seconds(1000), seconds(30_000));
    assert!(many < 250.0 * few, "{few} s, then {many} s");
    Ok(())
}
