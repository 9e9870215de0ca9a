//! The report's forms. The figures here are made up.

use purlin_harness::report::Report;
use purlin_harness::{Result, fixtures_dir};
use serde_json::Value;

const REPORT: &str = r#"{"schema": 1, "from_a_later_version": [1],
  "device": {"kind": "cuda", "name": "A card", "threads": 16, "l2_bytes": 50000000},
  "libraries": {"cuBLASLt": "13.0.0"},
  "ceilings": {"copy_bytes_per_second": 3e12, "f32_flops": 6e13, "tensor_f16_flops": 1e15, "launch_us": 1.25},
  "results": [
    {"workload": "dense:m=200,n=2496,k=2496", "variant": "tiled", "ok": true, "rel_error": 1.6e-7, "time_us": 22.0,
     "noise": 0.01, "copy_us": 11.9, "roofline_us": 9.6, "bytes": 28913664, "flops": 2.5e9, "new": null,
     "nvml": {"energy_uj": 9064.0, "throttle": ["sw_power_cap"], "other_processes": 1}, "bound": "memory",
     "counters": {"thread_instructions": 5e7, "dram_read_bytes": 3e7, "l2_bytes": 1e8, "tensor_use": 0.42},
     "peers": [{"name": "cublaslt", "time_us": 81.2, "rel_error": 3.7e-7},
               {"name": "cublaslt-tf32", "time_us": 19.9, "rel_error": 2.6e-4, "like_for_like": false}]},
    {"workload": "stencil:steps=64", "variant": "fused", "ok": true, "rel_error": 0, "time_us": 999.7, "steps": 64,
     "copy_us": 50.0, "roofline_us": 1100.0, "bytes": 150000000, "flops": 0, "settled": false, "bound": "later",
     "peers": [{"name": "cudnn", "time_us": null, "rel_error": null, "reason": "it is not installed"}]},
    {"workload": "layer", "variant": "taught", "warps": 4, "swept": true, "ok": true, "time_us": 300, "flops": 2.5e9,
     "operand_bytes": [2000000, 25000000, 2000000], "shares": {"arithmetic": 0.14, "issue": 0.56, "data": 0.04},
     "missing": {"counters": "CUPTI was not found; install it"},
     "kernels": [{"blocks": 9, "threads": 32, "registers": 16}, {"blocks": 132, "threads": 128, "registers": 40,
                  "shared_bytes": 1, "constant_bytes": 2, "local_bytes": 3, "largest_block": 1024, "active_warps": 4}]},
    {"workload": "layer", "variant": "wrong", "warps": 8, "swept": true, "ok": false, "error": "1 value is wrong"},
    {"workload": "conv:out=0", "ok": false, "error": "out is 0"}]}"#;

#[test]
fn the_table() -> Result<()> {
    insta::assert_snapshot!(Report::from_json(REPORT)?);
    Ok(())
}

#[test]
fn the_sweeps_bar_fills_the_width() -> Result<()> {
    let report = Report::from_json(REPORT)?;
    let width = |text: String| text.lines().find(|line| line.starts_with("taught")).unwrap().chars().count();
    assert_eq!([width(format!("{report:170}")), width(format!("{report:250}"))], [170, 250]);
    Ok(())
}

#[test]
fn markdown_and_csv() -> Result<()> {
    let report = Report::from_json(REPORT)?;
    insta::assert_snapshot!(format!("{}\n{}", report.to_markdown(), report.to_csv()));
    Ok(())
}

#[test]
fn the_page_has_every_chart_and_needs_nothing_else() -> Result<()> {
    let page = Report::from_json(REPORT)?.to_html();
    assert_eq!((page.matches("<svg").count(), page.matches("<table>").count()), (5, 2));
    for absent in ["<script", "<link", "src=", "href=", "url(", "NaN", "inf"] {
        assert!(!page.contains(absent), "{absent}");
    }
    Ok(())
}

#[test]
fn names_stay_text_in_every_form() -> Result<()> {
    let hostile = r#"=1+<b x='\"'>&lt;|[a](b)\u001b[2J\n"#;
    let names = ["A card", "dense:m=200,n=2496,k=2496", "tiled", "cublaslt", "layer", "taught", "out is 0", "13.0.0"];
    let report =
        Report::from_json(&names.iter().fold(REPORT.into(), |text: String, name| text.replace(name, hostile)))?;
    let (page, chart, markdown, csv) = (report.to_html(), report.to_svg(), report.to_markdown(), report.to_csv());
    for markup in [&page, &chart] {
        assert!(!markup.contains("<b ") && markup.contains("=1+&lt;b x=&#39;&quot;&#39;&gt;&amp;lt;|"));
    }
    assert!(!markdown.contains("+<b") && markdown.contains(r#"=1+\<b x='"'\>\&lt;\|\[a\](b)\\u{1b}"#), "{markdown}");
    assert!(!csv.contains("\"=") && csv.contains(r#""'=1+<b x='""'>"#), "{csv}");
    assert_eq!(csv.lines().count(), 1 + report.results.len());
    let compared = report.compare(&report, 0.05);
    for text in [page, chart, markdown, csv, report.to_string(), compared.to_string(), compared.warnings().concat()] {
        assert!(!text.contains('\u{1b}'));
    }
    Ok(())
}

#[test]
fn absurd_figures_still_give_a_small_page() -> Result<()> {
    for figure in ["0", "-1", "1e-300", "1e300"] {
        let text = ["2.5e9", "3e12", "6e13", "81.2", "1.6e-7", "0.56"].map(|old| REPORT.replace(old, figure));
        for report in text.iter().map(|text| Report::from_json(text)) {
            assert!(report.as_ref().map_err(Clone::clone)?.to_html().len() + report?.to_string().len() < 100_000);
        }
    }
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
    assert!(
        Report::from_json(&REPORT.replace("22.0", "null")).unwrap_err().to_string().contains("without a sound time_us")
    );
    assert!(Report::from_json(&REPORT[..100]).unwrap_err().to_string().starts_with("the report is malformed"));
}

/// Fails at the first value of `stored` that `now` has lost.
fn assert_kept(stored: &Value, now: &Value, path: &str) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_kept(value, &now[key], &format!("{path}.{key}")))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| assert_kept(item, &now[at], &format!("{path}[{at}]")))
        }
        Value::Number(number) => {
            let (stored, now) = (number.as_f64().unwrap(), now.as_f64().unwrap_or(f64::NAN));
            assert!((stored - now).abs() <= 1e-14 * stored.abs(), "{path}: {stored} became {now}");
        }
        _ => assert_eq!(stored, now, "{path}"),
    }
}

#[test]
fn reports_of_schema_1_open_whole() -> Result<()> {
    for name in ["bench/v1_cuda.json", "bench/v1_cpu.json"] {
        let stored = std::fs::read_to_string(fixtures_dir().join(name)).unwrap();
        let [stored, now] =
            [&stored, &Report::from_json(&stored)?.to_json()].map(|text| serde_json::from_str(text).unwrap());
        assert_kept(&stored, &now, name);
    }
    Ok(())
}
