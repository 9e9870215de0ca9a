//! Small random convolutions, on guarded, misaligned and strided operands.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;
use purlin_conv::internal::ResidualOrder;
use purlin_conv::{Activation, Layout, Padding, Plan, Precision};
use purlin_core::{AnyDevice, DType, Device, PlanOptions};
use purlin_harness::{Guarded, Placement, Result, Values, compare, compare_bits};

use super::candle;
use super::spec::{BIAS, INPUT, RESIDUAL, Settings, Spec, WEIGHTS};
use crate::Case;

/// How many calls pass two buffers back and forth.
const CHAIN_CALLS: usize = 6;

#[derive(Debug)]
pub(super) struct RandomCase {
    spec: Spec,
    /// For the values and the placements.
    seed: u64,
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn pair(rng: &mut Rng, range: RangeInclusive<usize>) -> [usize; 2] {
    let first = rng.usize(range.clone());
    [first, if rng.bool() { first } else { rng.usize(range) }]
}

fn any_settings(rng: &mut Rng) -> Settings {
    use Activation::*;
    let (groups, dtype) = (pick(rng, [1, 1, 1, 2, 3, 7]), pick(rng, [DType::F32, DType::F16, DType::BF16]));
    let sides = Padding::Sides([(); 4].map(|()| rng.usize(..4)));
    let channels = groups * pick(rng, [0, 1, 1, 2, 3, 3, 4, 5, 8, 17]);
    Settings {
        shape: [pick(rng, [0, 1, 1, 1, 1, 2, 2, 3]), channels, rng.usize(1..20), rng.usize(1..40)],
        filters: groups * pick(rng, [1, 2, 7, 8, 9, 16, 70 / groups]),
        filter: pair(rng, 1..=5),
        stride: pair(rng, 1..=3),
        dilation: if rng.bool() { [1, 1] } else { pair(rng, 1..=3) },
        padding: pick(rng, [Padding::Valid, Padding::Same, Padding::SameLower, sides, sides]),
        groups,
        layout: pick(rng, [Layout::Nchw, Layout::Nhwc]),
        dtype,
        output_dtype: pick(rng, [dtype, dtype, DType::F32]),
        precision: pick(rng, [Precision::F32, Precision::F32, Precision::Strict, Precision::Tf32]),
        activation: pick(rng, [Identity, Identity, Identity, Relu, Relu6, LeakyRelu(0.1), Silu, Gelu, GeluTanh]),
        bias: rng.bool(),
        residual: pick(rng, [None, None, Some(ResidualOrder::BeforeActivation), Some(ResidualOrder::AfterActivation)]),
    }
}

/// Like a network's first layer, which few of all settings are.
fn first_layer(rng: &mut Rng, settings: Settings) -> Settings {
    let [batch, _, height, width] = settings.shape;
    Settings {
        shape: [batch, settings.groups * rng.usize(1..=4), height, width],
        filter: [3, 3],
        stride: [rng.usize(1..=2); 2],
        dilation: [1, 1],
        layout: Layout::Nchw,
        dtype: DType::F32,
        output_dtype: DType::F32,
        ..settings
    }
}

/// With an output that can be the next input.
fn chainable(settings: Settings) -> Settings {
    let (filters, output_dtype) = (settings.shape[1], settings.dtype);
    Settings { filters, output_dtype, stride: [1, 1], padding: Padding::Same, ..settings }
}

fn placement(rng: &mut Rng, shape: &[usize]) -> Placement {
    let mut gaps = [(); 4].map(|()| rng.usize(..4));
    if rng.usize(..4) > 0 {
        gaps[3] = 0;
    }
    match rng.usize(..3) {
        0 => Placement::new(shape),
        1 => Placement::new(shape).padded(&gaps.map(|gap| 2 * gap)),
        _ => Placement::new(shape).padded(&gaps).misaligned(rng.usize(..4)),
    }
}

impl RandomCase {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        loop {
            let settings = any_settings(rng);
            let settings = if rng.usize(..3) == 0 { first_layer(rng, settings) } else { settings };
            let settings = if rng.usize(..5) == 0 { chainable(settings) } else { settings };
            // A filter may have come out larger than the input.
            if let Ok(spec) = Spec::new(settings) {
                return Self { spec, seed: rng.u64(..) };
            }
        }
    }

    /// The last of several outputs, each of which is the next call's input.
    fn chain(&self, plan: &mut Plan, device: &AnyDevice, inputs: &[Values], waits: bool) -> Result<Values> {
        let residual = inputs[RESIDUAL].upload(device)?;
        let (mut from, mut to) = (inputs[INPUT].upload(device)?, inputs[INPUT].upload(device)?);
        for _ in 0..CHAIN_CALLS {
            plan.run_with(self.spec.operands(from.view(), residual.view(), to.view_mut()))?;
            if waits {
                device.synchronize()?;
            }
            (from, to) = (to, from);
        }
        from.read()
    }
}

impl fmt::Display for RandomCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.settings.fmt(f)
    }
}

impl Case for RandomCase {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let (spec @ Spec { settings, problem }, mut rng) = (&self.spec, Rng::with_seed(self.seed));
        if let Some(gpu) = device.as_gpu() {
            purlin_conv::internal::schedule(problem, gpu.info(), options)?;
        }
        let (inputs, shape) = (spec.random_inputs(self.seed)?, problem.output_shape());
        let guard =
            |(values, (_, shape)): (_, (_, Vec<_>))| Guarded::input(device, values, &placement(&mut rng, &shape));
        let guarded = inputs.iter().zip(spec.input_kinds()).map(guard).collect::<Result<Vec<_>>>()?;
        let mut output = Guarded::output(device, settings.output_dtype, &placement(&mut rng, &shape))?;

        let packed = problem.layer.pack(device, spec.weights(guarded[WEIGHTS].view(), guarded[BIAS].view()))?;
        let mut plan = packed.plan_with(problem.input_shape(), options)?;
        plan.run_with(spec.operands(guarded[INPUT].view(), guarded[RESIDUAL].view(), output.view_mut()))?;
        let found = output.read()?;
        guarded.iter().try_for_each(Guarded::check_untouched)?;
        compare(&found, &shape, |index| spec.expected(spec.exact(&inputs, index)))?;
        candle::cross_check(spec, &inputs, &found)?;

        if (shape, settings.output_dtype) == (problem.input_shape(), settings.dtype) {
            let waited = self.chain(&mut plan, device, &inputs, true)?;
            compare_bits(&self.chain(&mut plan, device, &inputs, false)?, &shape, &waited)?;
        }
        Ok(())
    }
}
