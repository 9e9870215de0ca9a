//! Small random convolutions, on guarded, misaligned and strided operands.
#![forbid(unsafe_code)]

use std::cell::OnceCell;
use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;
use purlin_conv::internal::{AnyPlan, ResidualOrder};
use purlin_conv::{Layout, Padding, Precision};
use purlin_core::{AnyDevice, DType, Device, PlanOptions};
use purlin_harness::{Expected, Guarded, Placement, Result, Values, compare, compare_bits};
use rayon::prelude::*;

use super::candle;
use super::spec::{BIAS, INPUT, RESIDUAL, Settings, Spec, WEIGHTS};
use crate::Case;
use crate::product::random_activation;

/// How many calls pass two buffers back and forth.
const CHAIN_CALLS: usize = 6;

#[derive(Debug)]
pub(super) struct RandomCase {
    spec: Spec,
    /// For the values and the placements.
    seed: u64,
    /// Worked out for the first variant that takes the case.
    expected: OnceCell<Vec<Expected>>,
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn pair(rng: &mut Rng, range: RangeInclusive<usize>) -> [usize; 2] {
    let first = rng.usize(range.clone());
    [first, if rng.bool() { first } else { rng.usize(range) }]
}

fn any_settings(rng: &mut Rng) -> Settings {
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
        activation: random_activation(rng),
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

/// With enough channels and pixels for several tiles of a matrix product.
fn deep(rng: &mut Rng, settings: Settings) -> Settings {
    let (groups, vector) = (pick(rng, [1, 1, 1, 2, 3]), pick(rng, [1, 8, 8]));
    let [channels, filters] =
        [rng.usize(8..=150), rng.usize(1..=200)].map(|count| groups * (count / groups).max(1).next_multiple_of(vector));
    let shape = [rng.usize(1..=3), channels, rng.usize(1..=16), rng.usize(1..=20)];
    let layer = Settings { shape, filters, groups, filter: pair(rng, 1..=3), stride: pair(rng, 1..=2), ..settings };
    let pointwise = Settings { filter: [1, 1], stride: [1, 1], padding: Padding::Valid, ..layer };
    pick(rng, [layer, layer, pointwise])
}

fn depthwise(rng: &mut Rng, settings: Settings) -> Settings {
    let (groups, filter) = (pick(rng, [1, 2, 8, 8]) * rng.usize(1..=9), [pick(rng, [3, 5, 7]); 2]);
    Settings {
        shape: [rng.usize(1..=2), groups, rng.usize(1..=33), rng.usize(1..=33)],
        filters: groups * pick(rng, [1, 1, 1, 2]),
        groups,
        filter: pick(rng, [filter, filter, filter, settings.filter]),
        stride: pair(rng, 1..=2),
        dilation: pick(rng, [[1, 1], [1, 1], settings.dilation]),
        ..settings
    }
}

/// Like the depthwise layers of networks, which keep the image's size.
fn plain_depthwise(rng: &mut Rng, settings: Settings) -> Settings {
    let settings @ Settings { shape: [batch, channels, height, _], .. } = depthwise(rng, settings);
    let size = pick(rng, [3, 3, 5, 7]);
    Settings {
        shape: [batch, channels, height, pick(rng, [2, 4, 8]) * rng.usize(1..=5)],
        filter: [size; 2],
        stride: [1, 1],
        dilation: [1, 1],
        padding: Padding::Sides([rng.usize(..=size), size / 2, rng.usize(..=size), size / 2]),
        ..settings
    }
}

/// With a long filter or a wide dilation, on a line or on an image.
fn far_reaching_depthwise(rng: &mut Rng, settings: Settings) -> Settings {
    let settings @ Settings { shape: [batch, channels, ..], .. } = depthwise(rng, settings);
    let line = Settings {
        shape: [batch, channels, rng.usize(1..=2), rng.usize(1..=700)],
        filter: [1, rng.usize(1..=40)],
        ..settings
    };
    let large = Settings { filter: pair(rng, 1..=13), ..settings };
    let dilated = Settings { dilation: pair(rng, 2..=12), padding: Padding::Same, ..settings };
    pick(rng, [line, line, large, dilated])
}

/// Like the layers of ResNeXt and RegNet.
fn narrow_groups(rng: &mut Rng, settings: Settings) -> Settings {
    let ([batch, _, height, width], groups) = (settings.shape, pick(rng, [2, 4, 6, 8]));
    let channels = groups * pick(rng, [4, 8, 16, 24]);
    Settings { shape: [batch, channels, height, width], filters: channels, groups, filter: [3, 3], ..settings }
}

/// Like the projections of MobileNet, whose planes are whole vectors.
fn planar_pointwise(rng: &mut Rng, settings: Settings) -> Settings {
    let dtype = pick(rng, [DType::F16, DType::BF16]);
    Settings {
        shape: [rng.usize(1..=3), rng.usize(8..=70), 2 * rng.usize(1..=9), 4 * rng.usize(1..=7)],
        filters: rng.usize(1..=70),
        groups: 1,
        filter: [1, 1],
        stride: [1, 1],
        padding: Padding::Valid,
        layout: Layout::Nchw,
        dtype,
        output_dtype: pick(rng, [dtype, dtype, DType::F32]),
        ..settings
    }
}

/// With an output that can be the next input.
fn chainable(settings: Settings) -> Settings {
    let (filters, output_dtype) = (settings.shape[1], settings.dtype);
    Settings { filters, output_dtype, stride: [1, 1], padding: Padding::Same, ..settings }
}

/// A tidy operand is whole, or aligned channels of a larger tensor, as the fast paths want.
fn placement(rng: &mut Rng, shape: &[usize], layout: Layout, tidy: bool) -> Placement {
    let (whole, mut gaps) = (Placement::new(shape), [(); 4].map(|()| rng.usize(..4)));
    if rng.usize(..4) > 0 {
        gaps[3] = 0;
    }
    match rng.usize(..3) {
        0 => whole,
        _ if tidy && layout == Layout::Nhwc => whole.padded(&[0, 0, 8 * gaps[0], 0]).misaligned(8),
        _ if tidy => whole.padded(&[8 * gaps[0], 0, 0, 0]).misaligned(8),
        1 => whole.padded(&gaps.map(|gap| 2 * gap)),
        _ => whole.padded(&gaps).misaligned(rng.usize(..4)),
    }
}

impl RandomCase {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        loop {
            let settings = any_settings(rng);
            let settings = match rng.usize(..16) {
                0 => first_layer(rng, settings),
                1..5 => deep(rng, settings),
                5..7 => depthwise(rng, settings),
                7..9 => plain_depthwise(rng, settings),
                9..11 => far_reaching_depthwise(rng, settings),
                11 => narrow_groups(rng, settings),
                12 => planar_pointwise(rng, settings),
                _ => settings,
            };
            let settings = if rng.usize(..5) == 0 { chainable(settings) } else { settings };
            // A filter may have come out larger than the input.
            if let Ok(spec) = Spec::new(settings) {
                return Self { spec, seed: rng.u64(..), expected: OnceCell::new() };
            }
        }
    }

    /// The last of several outputs, each of which is the next call's input.
    fn chain(&self, plan: &mut AnyPlan, device: &AnyDevice, inputs: &[Values], waits: bool) -> Result<Values> {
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
        let (mut inputs, shape, tidy) = (spec.random_inputs(self.seed)?, problem.output_shape(), rng.usize(..3) > 0);
        let is_finite = rng.usize(..6) > 0;
        for values in inputs[..=WEIGHTS].iter_mut().filter(|values| !is_finite && !values.is_empty()) {
            values.set(rng.usize(..values.len()), pick(&mut rng, [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.0]));
        }
        let mut placement = |shape: &[usize]| placement(&mut rng, shape, settings.layout, tidy);
        let guard = |(values, (_, shape)): (_, (_, Vec<_>))| Guarded::input(device, values, &placement(&shape));
        let guarded = inputs.iter().zip(spec.input_kinds()).map(guard).collect::<Result<Vec<_>>>()?;
        let mut output = Guarded::output(device, settings.output_dtype, &placement(&shape))?;

        let packed = problem.layer.pack(device, spec.weights(guarded[WEIGHTS].view(), guarded[BIAS].view()))?;
        let mut plan = packed.plan(&problem.input_shape(), options)?;
        plan.run_with(spec.operands(guarded[INPUT].view(), guarded[RESIDUAL].view(), output.view_mut()))?;
        let found = output.read()?;
        guarded.iter().try_for_each(Guarded::check_untouched)?;
        let exact = |index| spec.expected(spec.exact(&inputs, index));
        let expected = self.expected.get_or_init(|| (0..found.len()).into_par_iter().map(exact).collect());
        compare(&found, &shape, |index| expected[index])?;
        // candle's ReLU drops NaN.
        if is_finite {
            candle::cross_check(spec, &inputs, &found)?;
        }

        if (shape, settings.output_dtype) == (problem.input_shape(), settings.dtype) {
            let waited = self.chain(&mut plan, device, &inputs, true)?;
            compare_bits(&self.chain(&mut plan, device, &inputs, false)?, &shape, &waited)?;
        }
        Ok(())
    }
}
