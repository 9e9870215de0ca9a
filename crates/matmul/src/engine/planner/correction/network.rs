//! A perceptron with two hidden layers of ReLU.

use super::features::FEATURES;

/// Of the input, of the hidden layers, and of the output.
pub const WIDTHS: [usize; 4] = [FEATURES, 128, 64, 1];

const SIZES: [usize; 3] = [(WIDTHS[0] + 1) * WIDTHS[1], (WIDTHS[1] + 1) * WIDTHS[2], (WIDTHS[2] + 1) * WIDTHS[3]];
const COUNT: usize = SIZES[0] + SIZES[1] + SIZES[2];

/// Little-endian f32. Each layer has a row of weights for each input, and then a row of biases.
static PARAMETERS: [f32; COUNT] = decode(include_bytes!("network.bin"));

const fn decode(bytes: &[u8; 4 * COUNT]) -> [f32; COUNT] {
    let (words, mut values, mut index) = (bytes.as_chunks().0, [0.0; COUNT], 0);
    while index < COUNT {
        values[index] = f32::from_le_bytes(words[index]);
        index += 1;
    }
    values
}

fn layer<const WIDTH: usize>(inputs: &[f32], parameters: &[f32]) -> [f32; WIDTH] {
    let rows = parameters.as_chunks::<WIDTH>().0;
    let mut sums = rows[inputs.len()];
    for (input, row) in inputs.iter().zip(rows).filter(|&(&input, _)| input != 0.0) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += input * weight);
    }
    sums
}

/// From -1 to 1.
pub(super) fn verdict(features: &[f32; FEATURES]) -> f32 {
    let first = layer::<{ WIDTHS[1] }>(features, &PARAMETERS).map(|sum| sum.max(0.0));
    let second = layer::<{ WIDTHS[2] }>(&first, &PARAMETERS[SIZES[0]..]).map(|sum| sum.max(0.0));
    let [sum] = layer(&second, &PARAMETERS[SIZES[0] + SIZES[1]..]);
    libm::tanhf(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_has_a_row_for_each_input_and_then_its_biases() {
        assert_eq!(layer(&[2.0, 0.0, -1.0], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 0.5, 0.25]), [-2.5, -1.75]);
    }

    #[test]
    fn all_parameters_are_finite() {
        assert!(PARAMETERS.iter().all(|parameter| parameter.is_finite()));
    }
}
