//! Tensors beyond 2^32 elements. They take up to 35 GB of a GPU's memory.

use purlin_conv::internal::reorder_from_nchw;
use purlin_conv::{Conv2d, DType, Device, Gpu, Layout, Padding, View, ViewMut};
use purlin_core::internal::copy;
use purlin_harness::Values;

use crate::runner::Runner;

/// The input is zeros but for its last element, whose channel the filters take from the centre of their windows.
fn the_last_element_arrives<T: purlin_conv::Float>(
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
    let one = |value: f64| Values::from_f64(dtype, &[value]).unwrap();
    copy(&gpu, one(3.0).view(), ViewMut::from(&mut x).slice(len - 1, 1).unwrap()).unwrap();

    let weight_shape = [channels, channels / groups, rows, columns];
    let taps = rows * columns;
    let weights =
        Values::from_fn(dtype, weight_shape.iter().product(), |at| f64::from(at % taps == taps / 2) * 2.0).unwrap();
    let layer = Conv2d::new(weight_shape).groups(groups).padding(Padding::Same).layout(layout).dtype(dtype);
    for runner in Runner::on(&gpu) {
        let Some(mut plan) = runner.announced().plan(&runner.pack(layer, &weights), shape) else { continue };
        // An offset that wraps would land one image's length from the start.
        let places = [len - 1, len - 1 - (1 << 32)];
        for place in places {
            copy(&gpu, one(7.0).view(), ViewMut::from(&mut y).slice(place, 1).unwrap()).unwrap();
        }
        plan.run(&x, &mut y).unwrap();
        let found = places.map(|place| {
            let mut value = one(0.0);
            copy(&gpu, View::from(&y).slice(place, 1).unwrap(), value.view_mut()).unwrap();
            value.get(0)
        });
        assert_eq!(found, [6.0, 0.0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_pass_two_to_the_32_elements() {
    use purlin_conv::f16;
    the_last_element_arrives::<f32>(DType::F32, Layout::Nchw, 4, 1, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nhwc, 32, 1, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 1, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 1, [1, 1]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nhwc, 32, 32, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 32, [3, 3]);
    the_last_element_arrives::<f16>(DType::F16, Layout::Nchw, 32, 32, [1, 3]);
}
