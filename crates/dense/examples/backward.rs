//! A layer's backward pass as two general products, checked against finite differences.
//!
//! With `y = x W^T` and the loss `sum(y^2) / 2`, the gradients are `dx = y W` and `dW = y^T x`.

use purlin_dense::{AnyDevice, Dense, Device, Product, Result, Weights};

const ROWS: usize = 48;
const INPUTS: usize = 80;
const OUTPUTS: usize = 56;
/// The loss is quadratic in each value, so central differences are exact at any step, and a large one hides rounding.
const STEP: f32 = 0.25;

fn wavy(len: usize, frequency: f32) -> Vec<f32> {
    (0..len).map(|index| (frequency * (index * index % 1009) as f32).sin() / 4.0).collect()
}

fn forward(device: &AnyDevice, x: &[f32], w: &[f32]) -> Result<Vec<f32>> {
    let mut y = device.zeros::<f32>(ROWS * OUTPUTS)?;
    let packed = Dense::new(OUTPUTS, INPUTS).pack(device, Weights::new(&device.upload(w)?))?;
    packed.plan(ROWS)?.run(&device.upload(x)?, &mut y)?;
    y.to_vec()
}

/// The largest difference between `gradient` and the slope of `loss`, over some of the `values`.
fn largest_difference(values: &[f32], gradient: &[f32], outputs: impl Fn(&[f32]) -> Result<Vec<f32>>) -> Result<f64> {
    let loss = |index: usize, change: f32| -> Result<f64> {
        let mut changed = values.to_vec();
        changed[index] += change;
        Ok(outputs(&changed)?.into_iter().map(|y| f64::from(y).powi(2) / 2.0).sum())
    };
    (0..values.len()).step_by(97).try_fold(0.0, |largest: f64, index| {
        let slope = (loss(index, STEP)? - loss(index, -STEP)?) / f64::from(2.0 * STEP);
        Ok(largest.max((slope - f64::from(gradient[index])).abs()))
    })
}

fn main() -> Result<()> {
    let device = AnyDevice::auto();
    let (x, w) = (wavy(ROWS * INPUTS, 0.7), wavy(OUTPUTS * INPUTS, 1.3));
    let dy = device.upload(&forward(&device, &x, &w)?)?;

    let (mut dx, mut dw) = (device.zeros::<f32>(x.len())?, device.zeros::<f32>(w.len())?);
    Product::new(ROWS, INPUTS, OUTPUTS).plan(&device)?.run(&dy, &device.upload(&w)?, &mut dx)?;
    Product::new(OUTPUTS, INPUTS, ROWS).transpose_a(true).plan(&device)?.run(&dy, &device.upload(&x)?, &mut dw)?;

    let of_x = largest_difference(&x, &dx.to_vec()?, |x| forward(&device, x, &w))?;
    let of_w = largest_difference(&w, &dw.to_vec()?, |w| forward(&device, &x, w))?;
    println!("Largest difference from finite differences: {of_x:.1e} in dx, {of_w:.1e} in dW");
    assert!(of_x < 1e-4 && of_w < 1e-4, "the gradients are wrong");
    Ok(())
}

#[test]
fn the_gradients_are_right() -> Result<()> {
    main()
}
