//! Tensors beyond 2^32 elements. They take up to 35 GB of a GPU's memory.

use std::sync::Mutex;

use purlin_conv::internal::{AnyPlan, Layer, Problem, reorder_from_nchw};
use purlin_conv::{
    AnyDevice, Buffer, Conv2d, Cpu, DType, Device, Float, Gpu, Layout, Operands, Padding, PlanOptions, View, ViewMut,
    WeightGradientOperands, Weights, f16,
};
use purlin_core::internal::copy;
use purlin_harness::Values;

use crate::case::layer;
use crate::runner::Runner;

/// Held by the test that has the memory.
static MEMORY: Mutex<()> = Mutex::new(());

fn set<T: Float>(device: &impl Device, buffer: &mut Buffer<T>, place: usize, value: f64) {
    let value = Values::from_f64(T::DTYPE, &[value]).unwrap();
    copy(device, value.view(), ViewMut::from(buffer).slice(place, 1).unwrap()).unwrap();
}

fn get<T: Float>(device: &impl Device, buffer: &Buffer<T>, place: usize) -> f64 {
    let mut value = Values::zeros(T::DTYPE, 1).unwrap();
    copy(device, View::from(buffer).slice(place, 1).unwrap(), value.view_mut()).unwrap();
    value.get(0)
}

/// The input is zeros but for its last element, whose channel the filters take from the centre of their windows.
fn the_last_element_arrives<T: Float>(
    dtype: DType,
    layout: Layout,
    channels: usize,
    groups: usize,
    [rows, columns]: [usize; 2],
) {
    let gpu = Gpu::new(0).unwrap();
    let shape = reorder_from_nchw(layout, [(1 << 32) / (channels * 256 * 256) + 1, channels, 256, 256]);
    let len: usize = shape.iter().product();
    let (mut x, mut y) = (gpu.zeros::<T>(len).unwrap(), gpu.zeros::<T>(len).unwrap());
    set(&gpu, &mut x, len - 1, 3.0);

    let weight_shape = [channels, channels / groups, rows, columns];
    let taps = rows * columns;
    let weights =
        Values::from_fn(dtype, weight_shape.iter().product(), |at| f64::from(at % taps == taps / 2) * 2.0).unwrap();
    let layer = Conv2d::new(weight_shape).groups(groups).padding(Padding::Same).layout(layout).dtype(dtype);
    for runner in Runner::on(&gpu) {
        let Some(mut plan) = runner.announced().plan(&runner.pack(layer, &weights), shape) else { continue };
        // An offset that wraps would land one image's length from the start.
        let places = [len - 1, len - 1 - (1 << 32)];
        places.into_iter().for_each(|place| set(&gpu, &mut y, place, 7.0));
        plan.run(&x, &mut y).unwrap();
        assert_eq!(places.map(|place| get(&gpu, &y, place)), [6.0, 0.0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_pass_two_to_the_32_elements() {
    let _memory = MEMORY.lock();
    the_last_element_arrives::<f32>(DType::F32, Layout::Nchw, 4, 1, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nhwc, 32, 1, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 1, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 1, [1, 1]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nhwc, 32, 32, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 32, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 32, [1, 3]);
}

/// x has just over `limit` elements. Only the last of x and of y, and the weight that joins them, are not zero.
fn the_last_elements_meet<T: Float>(
    device: &AnyDevice,
    limit: usize,
    (mut layer, layout): (Layer, Layout),
    sizes: &[usize],
    tap: usize,
) {
    (layer.dtype, layer.layout) = (T::DTYPE, layout);
    let (weight_shape, options) = (layer.weight_shape(), PlanOptions::new());
    let image = [&[weight_shape[1] * layer.groups], sizes].concat();
    let shape = reorder_from_nchw(layout, [&[limit / image.iter().product::<usize>() + 1], &image[..]].concat());
    let problem = Problem::new(&layer, &shape).unwrap();
    println!("{problem}");
    let [x_len, y_len, w_len] =
        [&shape[..], &problem.output_shape(), &weight_shape].map(|shape| shape.iter().product());
    let [mut x, mut y, mut dw, mut db] =
        [x_len, y_len, w_len, weight_shape[0]].map(|len| device.zeros::<T>(len).unwrap());
    set(device, &mut x, x_len - 1, 3.0);
    set(device, &mut y, y_len - 1, 5.0);
    let joint = w_len - weight_shape[2..].iter().product::<usize>() + tap;

    let operands = WeightGradientOperands::new(&x, &y, &mut dw).bias_gradient(&mut db);
    layer.plan_weight_gradient(device, &shape, &options).unwrap().run_with(operands).unwrap();
    for (gradient, place, value) in [(&dw, joint, 15.0), (&db, weight_shape[0] - 1, 5.0)] {
        let found = gradient.to_vec().unwrap().into_iter().map(T::to_f64).enumerate();
        assert_eq!(found.filter(|&(_, value)| value != 0.0).collect::<Vec<_>>(), [(place, value)]);
    }

    let packed = layer.pack(device, Weights::new(&dw)).unwrap();
    let last_and_wrapped = |plan: purlin_conv::Result<AnyPlan>, from: &Buffer<T>, to: &mut Buffer<T>| {
        let places = [to.len() - 1, (to.len() - 1).saturating_sub(limit)];
        places.into_iter().for_each(|place| set(device, to, place, 7.0));
        plan.unwrap().run_with(Operands::new(from, &mut *to)).unwrap();
        places.map(|place| get(device, to, place))
    };
    assert_eq!(last_and_wrapped(packed.plan_input_gradient(&shape, &options), &y, &mut x), [75.0, 0.0]);
    assert_eq!(last_and_wrapped(packed.plan(&shape, &options), &x, &mut y), [1125.0, 0.0]);
}

/// Only the planner's choices run, since each takes a while.
fn all_passes_reach_past(device: &AnyDevice, limit: usize) {
    use Layout::*;
    the_last_elements_meet::<f16>(device, limit, (layer(&[16, 16, 3, 3], 1, 1), Nhwc), &[128, 128], 4);
    the_last_elements_meet::<f16>(device, limit, (layer(&[32, 8, 3, 3], 2, 1), Nchw), &[128, 128], 8);
    the_last_elements_meet::<f16>(device, limit, (layer(&[32, 1, 3, 3], 1, 32), Nchw), &[128, 128], 4);
    the_last_elements_meet::<f16>(device, limit, (layer(&[8, 8, 3, 1, 1], 1, 1), Nhwc), &[16, 32, 32], 1);
    the_last_elements_meet::<f32>(device, limit, (layer(&[8, 16, 3], 2, 1), Nhwc), &[4096], 2);
}

#[test]
fn all_passes_reach_the_last_element_on_the_cpu() {
    all_passes_reach_past(&Cpu::new().to_any(), 1 << 19);
}

#[test]
#[ignore = "needs a GPU"]
fn all_passes_reach_past_two_to_the_32_elements() {
    let _memory = MEMORY.lock();
    all_passes_reach_past(&Gpu::new(0).unwrap().to_any(), 1 << 32);
}
