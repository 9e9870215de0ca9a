//! The committed cost model against the committed timings.

use purlin_core::internal::cards;
use purlin_suite::fit::{Timings, committed_terms};

fn timings(lines: usize) -> Timings {
    let text = std::fs::read_to_string(purlin_harness::fixtures_dir().join("bench/timings.txt")).unwrap();
    assert!(text.len() < 1_000_000);
    let [h100, ..] = cards();
    Timings::parse(&text.lines().take(lines).collect::<Vec<_>>().join("\n"), h100).unwrap()
}

#[test]
fn its_choices_are_near_the_fastest() {
    let timings = timings(usize::MAX);
    let quality = timings.quality(&committed_terms());
    assert!(quality.slowdown < 1.04 && quality.error < 1.15, "{quality}");
    assert_eq!(timings.unknown_schedules, 0, "time the schedules again, or drop those lines");
}

#[test]
fn a_fit_mends_terms_that_were_spoilt() {
    let (timings, mut spoilt) = (timings(1500), committed_terms());
    spoilt.rows.iter_mut().flat_map(|row| row.values.iter_mut().step_by(2)).for_each(|value| *value *= 2.0);
    let [before, after] = [spoilt.clone(), timings.fit(spoilt, 60)].map(|table| timings.quality(&table));
    assert!(after.slowdown < before.slowdown && after.error - 1.0 < (before.error - 1.0) / 2.0, "{before}; {after}");
}
