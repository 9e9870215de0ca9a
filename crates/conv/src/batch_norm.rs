//! Folding batch normalisation into the convolution before it.
#![forbid(unsafe_code)]

use purlin_core::Result;
use purlin_core::internal::invalid;

/// Batch normalisation as it is at inference: `(x - mean) / sqrt(variance + epsilon) * scale + shift` for each channel.
///
/// ```
/// use purlin_conv::BatchNorm;
///
/// let (mut weights, mut bias) = ([2.0f32, 4.0], [0.0f32]); // one filter, which had no bias
/// BatchNorm::new(&[1.0], &[4.0], 0.0).affine(&[3.0], &[10.0]).fold_into(&mut weights, &mut bias)?;
/// assert_eq!((weights, bias), ([3.0, 6.0], [8.5]));
/// # Ok::<(), purlin_conv::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct BatchNorm<'a> {
    mean: &'a [f32],
    variance: &'a [f32],
    epsilon: f64,
    affine: Option<[&'a [f32]; 2]>,
}

impl<'a> BatchNorm<'a> {
    /// With each channel's running mean and variance, a scale of 1 and no shift.
    pub fn new(mean: &'a [f32], variance: &'a [f32], epsilon: f64) -> Self {
        Self { mean, variance, epsilon, affine: None }
    }

    /// Each channel's learnt scale and shift, which PyTorch calls its weight and bias.
    pub fn affine(self, scale: &'a [f32], shift: &'a [f32]) -> Self {
        Self { affine: Some([scale, shift]), ..self }
    }

    /// Changes a layer's row-major `weights` and its `bias`, so that the layer alone gives the normalised output.
    ///
    /// Give zeros as the bias of a layer that has none. After an error, neither has changed.
    pub fn fold_into(&self, weights: &mut [f32], bias: &mut [f32]) -> Result<()> {
        let filters = bias.len();
        let affine = ["the scale's length", "the shift's length"].into_iter().zip(self.affine.into_iter().flatten());
        for (name, values) in
            [("the mean's length", self.mean), ("the variance's length", self.variance)].into_iter().chain(affine)
        {
            if values.len() != filters {
                return Err(invalid(name, values.len(), format_args!("the bias's, {filters}")));
            }
        }
        if !weights.len().is_multiple_of(filters) {
            return Err(invalid(
                "the number of weights",
                weights.len(),
                format_args!("a multiple of the bias's length, {filters}"),
            ));
        }
        let spread = |filter: usize| f64::from(self.variance[filter]) + self.epsilon;
        if let Some(filter) = (0..filters).find(|&filter| spread(filter) <= 0.0 || spread(filter).is_nan()) {
            return Err(invalid(
                "the variance plus epsilon",
                format_args!("{} in channel {filter}", spread(filter)),
                "above 0",
            ));
        }
        let taps = weights.len().checked_div(filters).unwrap_or(0);
        for (filter, bias) in bias.iter_mut().enumerate() {
            let [scale, shift] =
                self.affine.map_or([1.0, 0.0], |affine| affine.map(|values| f64::from(values[filter])));
            let factor = scale / spread(filter).sqrt();
            weights[filter * taps..][..taps]
                .iter_mut()
                .for_each(|weight| *weight = (f64::from(*weight) * factor) as f32);
            *bias = ((f64::from(*bias) - f64::from(self.mean[filter])) * factor + shift) as f32;
        }
        Ok(())
    }
}
