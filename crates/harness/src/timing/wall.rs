//! Samples of calls on the CPU.
#![forbid(unsafe_code)]

use std::time::Instant;

use super::{Budget, Calls, MAX_CALLS_A_SAMPLE, Samples, calls_a_sample};
use crate::error::Result;

/// After another's turn, untimed calls for this long take back the caches, the threads and the vector units.
const LEAD_IN_US: f64 = 5e3;
/// Beside a longer call, all that is lost in the noise.
const LEAD_IN_BELOW_US: f64 = 40e3;

pub(super) fn elapsed_us(work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e6)
}

/// Each contender's time for a call, once for each round.
pub(super) fn sample(contenders: usize, sets: usize, budget: Budget, calls: &mut Calls<'_>) -> Result<Samples> {
    let warm_up = |contender| {
        let first_us = elapsed_us(&mut || calls(contender, 0))?;
        if first_us < budget.us { elapsed_us(&mut || calls(contender, 0)) } else { Ok(first_us) }
    };
    let rough_us: Vec<Result<f64>> = (0..contenders).map(warm_up).collect();
    let lead_in_calls = |us: f64| match contenders > 1 && us < LEAD_IN_BELOW_US {
        true => ((LEAD_IN_US / us).ceil() as usize).min(MAX_CALLS_A_SAMPLE),
        false => 0,
    };
    let round_us =
        rough_us.iter().flatten().map(|&us| us * (lead_in_calls(us) + calls_a_sample(us, sets)) as f64).sum();
    let mut samples: Samples = rough_us.iter().map(|us| us.clone().map(|_| Vec::new())).collect();
    let mut round = |samples: &mut Samples| {
        for (contender, (slot, rough_us)) in samples.iter_mut().zip(&rough_us).enumerate() {
            let (Ok(so_far), &Ok(rough_us)) = (&mut *slot, rough_us) else { continue };
            let count = calls_a_sample(rough_us, sets);
            let lead_in = (0..lead_in_calls(rough_us)).try_for_each(|_| calls(contender, 0));
            let mut batch = || (0..count).try_for_each(|number| calls(contender, number % sets.max(1)));
            match lead_in.and_then(|()| elapsed_us(&mut batch)) {
                Ok(batch_us) => so_far.push(batch_us / count as f64),
                Err(error) => *slot = Err(error),
            }
        }
        Ok(())
    };
    let rounds = budget.rounds(contenders, round_us);
    budget.spend(&mut samples, |samples| elapsed_us(&mut || (0..rounds).try_for_each(|_| round(samples))))?;
    Ok(samples)
}
