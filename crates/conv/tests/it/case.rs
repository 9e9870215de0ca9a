//! A layer of any rank with its operands, taken through any pass by every variant.

use purlin_conv::internal::{AnyPlan, Exact, Layer, Pass, Problem, Reference, ResidualOrder, variant_names};
use purlin_conv::{
    Activation, AnyDevice, DType, Device, Error, Layout, Operands, Padding, PlanOptions, Result, Update,
    WeightGradientOperands, WeightGradientPlan, Weights,
};
use purlin_harness::{Expected, Guarded, Placement, Values, compare_at, sample_indices};

/// Makes a CPU test and a GPU test of each `fn(&[AnyDevice])`. All variants then share its operands and references.
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use purlin_conv::{Device, Gpu};

            #[test]
            fn cpu() {
                super::$test(&crate::runner::Runner::cpus().map(|runner| runner.device).collect::<Vec<_>>());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$test(&[Gpu::new(0).unwrap().to_any()]);
            }
        }
    )*};
}
pub(crate) use on_every_device;

/// About the most terms that the reference sums for one result. Larger ones are sampled.
const REFERENCE_TERMS: usize = 400_000;

/// Padded to keep the size at a stride of 1, where the filter's is odd.
pub fn layer(weight_shape: &[usize], stride: usize, groups: usize) -> Layer {
    let mut layer = Layer::new(weight_shape).unwrap().with_stride(&[stride]).unwrap();
    let cells = weight_shape[2..].iter().map(|size| ((size - 1) / 2).to_string()).collect::<Vec<_>>();
    (layer.groups, layer.padding) = (groups, Padding::parse(&cells.join("x"), layer.rank()).unwrap());
    layer
}

pub fn transposed(mut layer: Layer) -> Layer {
    layer.transposed = true;
    layer
}

pub fn in_both_layouts(mut layer: Layer) -> [Layer; 2] {
    [Layout::Nchw, Layout::Nhwc].map(|layout| {
        layer.layout = layout;
        layer
    })
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Epilogue {
    None,
    /// A bias and a ReLU.
    Fused,
    /// A bias, a residual and a SiLU, with weights that were refilled. The weights' gradient is added to an old one.
    Added,
}
pub const EPILOGUES: [Epilogue; 3] = [Epilogue::None, Epilogue::Fused, Epilogue::Added];

pub struct Case {
    pub layer: Layer,
    pub shape: Vec<usize>,
    pub x: Values,
    pub w: Values,
    pub dy: Values,
    pub epilogue: Epilogue,
    /// Unused elements along each axis of every view, and before its first.
    pub gaps: [usize; 5],
    pub offset: usize,
    /// Every view has its first axis innermost.
    pub is_column_major: bool,
    /// `dy` is one value, which its view repeats.
    pub is_broadcast: bool,
}

/// What one variant made of one pass.
pub struct Outcome {
    pub name: String,
    pub values: Values,
    /// The bias's gradient, with the weights'.
    pub bias: Option<Values>,
    /// The larger relative L2 error of those.
    pub error: f64,
}

impl Outcome {
    /// Which of two NaNs an addition passes on depends on the order of its operands, so all count as one.
    pub fn has_bits_of(&self, other: &Self) -> bool {
        let bits = |outcome: &Self| {
            let all = [&outcome.values].into_iter().chain(&outcome.bias).flat_map(Values::to_f64);
            all.map(|value| (!value.is_nan()).then(|| value.to_bits())).collect::<Vec<_>>()
        };
        bits(self) == bits(other)
    }
}

/// The reference's values at some indices of a result.
struct Sample<'a> {
    shape: &'a [usize],
    indices: Vec<usize>,
    exact: Vec<Exact>,
}

impl<'a> Sample<'a> {
    /// Of a result that is the sum of this many terms in all.
    fn new(shape: &'a [usize], terms: usize, exact: impl Fn(usize) -> Exact) -> Self {
        let count = REFERENCE_TERMS * shape.iter().product::<usize>() / (2 * terms).max(1);
        let indices = sample_indices(shape, count.clamp(1, 2000), 0);
        Self { shape, exact: indices.iter().map(|&index| exact(index)).collect(), indices }
    }

    fn error_of(&self, found: &Values, name: &str) -> f64 {
        let expected = |index| {
            let exact = self.exact[self.indices.binary_search(&index).unwrap()];
            Expected::within(exact.value, exact.tolerance).rounded_to(found.dtype())
        };
        compare_at(found, self.shape, &self.indices, expected).unwrap_or_else(|error| panic!("{name}: {error}"))
    }
}

fn random(dtype: DType, shape: &[usize], seed: u64) -> Values {
    Values::random(dtype, shape.iter().product(), -1.0..1.0, seed).unwrap()
}

/// The planner's own choice, and on a GPU each variant that takes the pass.
fn plans<Plan>(
    device: &AnyDevice,
    pass: Pass,
    plan: impl Fn(&PlanOptions) -> Result<Plan>,
) -> Vec<(&'static str, Plan)> {
    let takes_all = if pass == Pass::WeightGradient { "general-weights" } else { "general" };
    let forced = |variant| match plan(&PlanOptions::new().variant(variant)) {
        Err(Error::UnsuitableVariant { .. }) if variant != takes_all => None,
        plan => Some((variant, plan.unwrap())),
    };
    let variants = device.as_gpu().map_or(Vec::new(), |_| variant_names());
    [("the default", plan(&PlanOptions::new()).unwrap())]
        .into_iter()
        .chain(variants.into_iter().filter_map(forced))
        .collect()
}

/// One pass of a case, and what it adds to its result and to the bias's.
struct Trial<'a> {
    case: &'a Case,
    problem: Problem,
    residual: Option<Values>,
    bias: Values,
}

impl Trial<'_> {
    fn input(&self, device: &AnyDevice, values: &Values, shape: &[usize]) -> Guarded {
        Guarded::input(device, values, &self.case.place(shape)).unwrap()
    }

    /// It holds `old`, or else poison.
    fn output(&self, device: &AnyDevice, old: Option<&Values>, shape: &[usize]) -> Guarded {
        let poisoned = || Guarded::output(device, self.problem.layer.output_type(), &self.case.place(shape)).unwrap();
        old.map_or_else(poisoned, |old| self.input(device, old, shape))
    }

    fn dy(&self, device: &AnyDevice) -> Guarded {
        let shape = self.problem.layer_shapes()[1];
        let repeated = Placement::new(&shape).strides(&vec![0; shape.len()]);
        Guarded::input(device, &self.case.dy, &if self.case.is_broadcast { repeated } else { self.case.place(&shape) })
            .unwrap()
    }

    fn twice(&self, device: &AnyDevice, variant: &str, mut run: impl FnMut() -> (Values, Option<Values>)) -> Outcome {
        let (name, (values, bias)) = (format!("{} by {variant} on {device:?}", self.problem), run());
        let again = run();
        assert!(values == again.0 && bias == again.1, "{name}: a second run gave other bits");
        Outcome { name, values, bias, error: 0.0 }
    }

    fn weight_gradients(&self, device: &AnyDevice) -> Vec<Outcome> {
        let (Case { shape, x, .. }, layer) = (self.case, &self.problem.layer);
        let (x, dy, old) = (self.input(device, x, shape), self.dy(device), self.residual.as_ref());
        let plans = plans(device, Pass::WeightGradient, |options| layer.plan_weight_gradient(device, shape, options));
        let outcome = |(variant, mut plan): (_, WeightGradientPlan)| {
            self.twice(device, variant, || {
                let mut dw = self.output(device, old, &layer.weight_shape());
                let mut db = self.output(device, old.and(Some(&self.bias)), &[layer.output_channels()]);
                let operands =
                    WeightGradientOperands::new(x.view(), dy.view(), dw.view_mut()).bias_gradient(db.view_mut());
                plan.run_with(operands.update(if old.is_some() { Update::Accumulate } else { Update::Overwrite }))
                    .unwrap();
                (dw.read().unwrap(), Some(db.read().unwrap()))
            })
        };
        plans.into_iter().map(outcome).collect()
    }

    fn images(&self, device: &AnyDevice, layer: &Layer) -> Vec<Outcome> {
        let (Case { shape, x, w, epilogue, .. }, pass, result_shape) =
            (self.case, self.problem.pass(), self.problem.output_shape());
        let (w, b) = (self.input(device, w, &layer.weight_shape()), self.input(device, &self.bias, &[self.bias.len()]));
        let stale = self.input(device, &random(layer.dtype, &layer.weight_shape(), 6), &layer.weight_shape());
        let weights = |w| if *epilogue == Epilogue::None { Weights::new(w) } else { Weights::new(w).bias(b.view()) };
        let packed =
            layer.pack(device, weights(if *epilogue == Epilogue::Added { &stale } else { &w }.view())).unwrap();
        let (input, plans) = match pass {
            Pass::Forward => (self.input(device, x, shape), plans(device, pass, |options| packed.plan(shape, options))),
            _ => (self.dy(device), plans(device, pass, |options| packed.plan_input_gradient(shape, options))),
        };
        if *epilogue == Epilogue::Added {
            packed.refill(weights(w.view())).unwrap();
        }
        let residual = self.residual.as_ref().map(|values| self.input(device, values, &result_shape));
        let outcome = |(variant, mut plan): (_, AnyPlan)| {
            self.twice(device, variant, || {
                let mut output = self.output(device, None, &result_shape);
                let operands = Operands::new(input.view(), output.view_mut());
                plan.run_with(residual.iter().fold(operands, |operands, values| operands.residual(values.view())))
                    .unwrap();
                (output.read().unwrap(), None)
            })
        };
        plans.into_iter().map(outcome).collect()
    }
}

impl Case {
    /// With random operands without gaps. `shape` is that of the layer's input, in its layout's order.
    pub fn new(layer: Layer, shape: &[usize]) -> Self {
        let output_shape = Problem::new(&layer, shape).unwrap().output_shape();
        let [x, w, dy] = [(shape, 1), (&layer.weight_shape(), 2), (&output_shape, 3)]
            .map(|(shape, seed)| random(layer.dtype, shape, seed));
        let (shape, epilogue) = (shape.to_vec(), Epilogue::None);
        Self { layer, shape, x, w, dy, epilogue, gaps: [0; 5], offset: 0, is_column_major: false, is_broadcast: false }
    }

    /// Puts infinities at corners, where they meet the padding, and a NaN in between.
    pub fn not_finite(mut self) -> Self {
        let (x_len, w_len, dy_len) = (self.x.len(), self.w.len(), self.dy.len());
        self.x.set(0, f64::INFINITY);
        self.x.set(x_len / 2 + 7, f64::NAN);
        self.x.set(x_len - 9, f64::NEG_INFINITY);
        self.w.set(w_len / 3, f64::INFINITY);
        self.dy.set(8, f64::INFINITY);
        self.dy.set(dy_len - 1, f64::NEG_INFINITY);
        self
    }

    fn place(&self, shape: &[usize]) -> Placement {
        let placement = Placement::new(shape).padded(&self.gaps[..shape.len()]).misaligned(self.offset);
        let reversed: Vec<_> = (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
        if self.is_column_major { placement.strides(&reversed) } else { placement }
    }

    /// Runs a pass twice by each variant on each device. The bits must repeat, and keep to the reference's bounds.
    pub fn verify(&self, devices: &[AnyDevice], pass: Pass) -> Vec<Outcome> {
        let mut layer = self.layer;
        layer.activation = [Activation::Identity, Activation::Relu, Activation::Silu][self.epilogue as usize];
        let (problem, dtype) = (Problem::of(pass, &layer, &self.shape).unwrap(), layer.output_type());
        let (shape, bias_shape, is_added) =
            (problem.output_shape(), [layer.output_channels()], self.epilogue == Epilogue::Added);
        let trial = Trial {
            case: self,
            problem,
            residual: is_added.then(|| random(dtype, &shape, 4)),
            bias: random(dtype, &bias_shape, 5),
        };

        let (input, weights, has_bias) = match pass {
            Pass::Forward => (&self.x, &self.w, self.epilogue != Epilogue::None),
            Pass::InputGradient => (&self.dy, &self.w, false),
            Pass::WeightGradient => (&self.x, &self.dy, is_added),
        };
        let residual = trial.residual.as_ref().map(|values| |at| values.get(at));
        let reference = Reference {
            problem: &problem,
            input: &|at| input.get(at),
            weights: &|at| weights.get(at),
            bias: &|at| if has_bias { trial.bias.get(at) } else { 0.0 },
            residual: residual.as_ref().map(|values| (values as _, ResidualOrder::BeforeActivation)),
        };
        let pixels = problem.batch * problem.axes().iter().map(|axis| axis.output).product::<usize>();
        let sample = Sample::new(&shape, pixels * self.w.len(), |index| reference.at(index));
        let bias_sample = (pass == Pass::WeightGradient)
            .then(|| Sample::new(&bias_shape, self.dy.len(), |at| reference.bias_gradient(at)));

        let run =
            |device| if bias_sample.is_some() { trial.weight_gradients(device) } else { trial.images(device, &layer) };
        let mut outcomes: Vec<_> = devices.iter().flat_map(run).collect();
        for Outcome { name, values, bias, error } in &mut outcomes {
            let bias_error = bias_sample.as_ref().zip(bias.as_ref()).map(|(sample, bias)| sample.error_of(bias, name));
            *error = sample.error_of(values, name).max(bias_error.unwrap_or(0.0));
        }
        outcomes
    }
}
