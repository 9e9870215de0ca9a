//! The report's two forms. The figures are made up.

use purlin_harness::Result;
use purlin_harness::report::Report;

const REPORT: &str = r#"{"schema": 1, "from_a_later_version": [1],
  "device": {"kind": "cuda", "name": "A card", "threads": 16}, "libraries": {"cuBLASLt": "13.0.0"},
  "ceilings": {"copy_bytes_per_second": 3e12, "f32_flops": 6e13, "tensor_f16_flops": 1e15, "launch_us": 1.25},
  "results": [
    {"workload": "dense:m=200,n=2496,k=2496", "variant": "tiled", "ok": true, "rel_error": 1.6e-7, "time_us": 22.0,
     "noise": 0.01, "copy_us": 11.9, "roofline_us": 9.6, "bytes": 28913664, "flops": 2.5e9, "new": null,
     "nvml": {"energy_uj": 9064.0, "throttle": ["sw_power_cap"]},
     "peers": [{"name": "cublaslt", "time_us": 81.2, "rel_error": 3.7e-7},
               {"name": "cublaslt-tf32", "time_us": 19.9, "rel_error": 2.6e-4, "like_for_like": false}]},
    {"workload": "stencil:steps=64", "variant": "fused", "ok": true, "rel_error": 0, "time_us": 999.7, "steps": 64,
     "copy_us": 50.0, "roofline_us": 1100.0, "bytes": 150000000, "flops": 0,
     "peers": [{"name": "cudnn", "time_us": null, "rel_error": null, "reason": "it is not installed"}]},
    {"workload": "conv:out=0", "ok": false, "error": "out is 0"}]}"#;

#[test]
fn the_table() -> Result<()> {
    insta::assert_snapshot!(Report::from_json(REPORT)?);
    Ok(())
}

#[test]
fn json_round_trips_and_unknown_fields_are_ignored() -> Result<()> {
    let report = Report::from_json(REPORT)?;
    assert_eq!(Report::from_json(&report.to_json())?, report);
    assert!(report.results[0].peers[0].like_for_like && !report.to_json().contains("later_version"));
    Ok(())
}

#[test]
fn another_schema_and_a_cut_off_report_are_refused() {
    let later = Report::from_json(&REPORT.replace(r#""schema": 1"#, r#""schema": 2"#));
    assert_eq!(later.unwrap_err().to_string(), "the report's schema is 2, but must be 1");
    assert!(Report::from_json(&REPORT[..100]).unwrap_err().to_string().starts_with("the report is malformed"));
}
