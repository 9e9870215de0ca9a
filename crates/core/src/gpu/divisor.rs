//! Division in kernels by a number that the host knows.
#![forbid(unsafe_code)]

use crate::mirrored::divisor::Divisor;

impl Divisor {
    /// `value` is at most 2^31. It may be 0 for a kernel that then never divides.
    ///
    /// The multiplier is the reciprocal, rounded up, without its leading one.
    pub fn new(value: usize) -> Self {
        let (value, shift) = (value as u64, value.next_power_of_two().ilog2());
        let multiplier = (((1 << shift) - value) << 32) / value.max(1) + 1;
        Self { value: value as u32, multiplier: multiplier as u32, shift }
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn divisors_are_exact_around_the_last_multiples() {
        let most = i32::MAX as usize;
        let near_powers = (11..31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for value in (1..2000).chain(near_powers).chain([most, 1 << 31]) {
            let (Divisor { multiplier, shift, .. }, last) = (Divisor::new(value), most / value * value);
            for number in [0, value - 1, value.min(most), last.saturating_sub(1), last, most] {
                assert_eq!(
                    (((number * multiplier as usize) >> 32) + number) >> shift,
                    number / value,
                    "{number} / {value}"
                );
            }
        }
    }
}
