//! Gradient descent on the errors of the corrected estimates, and on the time lost by choosing among them.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use fastrand::Rng;

use crate::network::{Network, column};
use crate::timings::{Problem, Timing};

const PASSES: usize = 100;
const PROBLEMS_A_STEP: usize = 64;
const LEARNING_RATE: f64 = 0.004;
const WARM_UP_STEPS: f64 = 100.0;
const WEIGHT_DECAY: f64 = 0.1;

/// Errors past this logarithm count in proportion, and not by their square.
const LARGE_ERROR: f64 = 0.04;
/// The weight of an error that all schedules of a problem share. It matters only beside conv's own variants.
const SHARED_ERROR: f64 = 0.5;
/// The weight of the time lost by a choice that is blurred by about so much.
const CHOICE: f64 = 0.2;
const BLUR: f64 = 0.03;

pub fn fit(problems: &[Problem]) -> Result<Network> {
    let mut rng = Rng::with_seed(0);
    let network = Network::untrained(problems, &mut rng)?;
    let settings = ParamsAdamW { beta2: 0.99, weight_decay: WEIGHT_DECAY, ..ParamsAdamW::default() };
    let mut optimizer = AdamW::new(network.layers.clone(), settings)?;
    let mut order: Vec<_> = problems.iter().collect();
    let (mut step, steps) = (0.0, (PASSES * problems.len().div_ceil(PROBLEMS_A_STEP)) as f64);
    for pass in 1..=PASSES {
        eprint!("\rpass {pass} of {PASSES}");
        rng.shuffle(&mut order);
        for batch in order.chunks(PROBLEMS_A_STEP) {
            step += 1.0;
            optimizer.set_learning_rate(LEARNING_RATE * (step / WARM_UP_STEPS).min(1.0 - step / steps));
            optimizer.backward_step(&loss(&network, batch)?)?;
        }
    }
    eprintln!();
    Ok(network)
}

fn loss(network: &Network, problems: &[&Problem]) -> Result<Tensor> {
    let timings: Vec<&Timing> = problems.iter().copied().flatten().collect();
    let owners = (0u32..).zip(problems).flat_map(|(index, problem)| std::iter::repeat_n(index, problem.len()));
    let owners = Tensor::from_iter(owners, &Device::Cpu)?;
    let zeros = Tensor::zeros(problems.len(), DType::F32, &Device::Cpu)?;
    // Gives each schedule the sum over its problem.
    let pooled = |values: &Tensor| zeros.index_add(&owners, values, 0)?.index_select(&owners, 0);
    let shares = |values: Tensor| &values / pooled(&values)?;
    let softened = |errors: &Tensor| (errors.sqr()? + LARGE_ERROR * LARGE_ERROR)?.sqrt();

    // The fastest schedules matter most.
    let weights = shares(column(&timings, |timing| (-3.0 * timing.log_loss).exp() + 0.1)?)?;
    let costs = network.log_costs(&timings)?;
    let errors = (&costs - column(&timings, |timing| timing.log_time)?)?;
    let shared = pooled(&(&errors * &weights)?)?;
    let misfits = (softened(&(errors - &shared)?)? + (softened(&shared)? * SHARED_ERROR)?)?;

    let mut rest = costs.to_vec1::<f32>()?.into_iter();
    let least = problems.iter().map(|problem| rest.by_ref().take(problem.len()).fold(f32::INFINITY, f32::min));
    let least = Tensor::from_iter(least, &Device::Cpu)?.index_select(&owners, 0)?;
    let chances = shares(((least - costs)? / BLUR)?.exp()?)?;
    let regrets = column(&timings, |timing| timing.log_loss + 4.0 * timing.log_loss.powi(2))?;
    ((misfits * weights)? + ((chances * regrets)? * CHOICE)?)?.sum_all()? / problems.len() as f64
}
