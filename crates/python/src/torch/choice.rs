//! Whether Purlin's kernels would beat PyTorch's, by rules that were drawn from timings on an H100.

use purlin_dense::{DType, Precision};

/// Below these many multiply-adds a call is all launches, of which Purlin has more. PyTorch takes longer over each of a grouped layer.
const LEAST_WORK: usize = 1 << 29;
const LEAST_GROUPED_WORK: usize = 1 << 24;
/// cuDNN pads so few channels to fill its tiles.
const MOST_FIRST_LAYER_CHANNELS: usize = 4;
/// Longer windows, as in a patch embedding, fill them.
const MOST_FIRST_LAYER_WINDOW: usize = 64;
/// Wider groups go to the same matrix kernels as ordinary layers.
const MOST_NARROW_GROUP_CHANNELS: usize = 48;

/// Why a call goes to PyTorch's own kernel.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    Small,
    Level,
    Type,
    Operands,
    Memory,
    Device,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Small => "too small to gain",
            Self::Level => "PyTorch is as fast at this precision",
            Self::Type => "Purlin has no kernel for this type",
            Self::Operands => "the operands are empty, invalid or of a kind that Purlin does not take",
            Self::Memory => "no memory for packed weights",
            Self::Device => "Purlin needs compute capability 8.0 and driver 580",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Form {
    Product,
    /// With the input's channels, and the taps of a filter.
    Conv {
        channels: usize,
        groups: usize,
        window: usize,
    },
}

/// Why PyTorch should keep a call of `work` multiply-adds, if it should.
pub fn objection(form: Form, dtype: DType, precision: Precision, work: usize) -> Option<Reason> {
    let (least_work, is_narrow) = match form {
        Form::Product => (LEAST_WORK, false),
        Form::Conv { channels, groups: ..=1, window } => {
            (LEAST_WORK, channels <= MOST_FIRST_LAYER_CHANNELS && window <= MOST_FIRST_LAYER_WINDOW)
        }
        Form::Conv { channels, groups, .. } => (LEAST_GROUPED_WORK, channels / groups <= MOST_NARROW_GROUP_CHANNELS),
    };
    // Only in true f32 does PyTorch leave the tensor cores idle.
    let is_true_f32 = dtype == DType::F32 && precision != Precision::Tf32;
    if is_true_f32 || is_narrow { (work < least_work).then_some(Reason::Small) } else { Some(Reason::Level) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRUE_F32: (DType, Precision) = (DType::F32, Precision::F32);
    const REDUCED: [(DType, Precision); 3] =
        [(DType::F32, Precision::Tf32), (DType::BF16, Precision::F32), (DType::F16, Precision::F32)];

    fn conv(channels: usize, groups: usize, window: usize) -> Form {
        Form::Conv { channels, groups, window }
    }

    fn large(form: Form, (dtype, precision): (DType, Precision)) -> Option<Reason> {
        objection(form, dtype, precision, 1 << 32)
    }

    #[test]
    fn products_and_ordinary_layers_are_taken_only_in_true_f32() {
        for form in [Form::Product, conv(5, 1, 9), conv(128, 2, 9), conv(3, 1, 256)] {
            assert_eq!(large(form, TRUE_F32), None);
            assert_eq!(REDUCED.map(|types| large(form, types)), [Some(Reason::Level); 3]);
        }
    }

    #[test]
    fn first_grouped_and_depthwise_layers_are_taken_in_any_type() {
        for (channels, groups) in [(3, 1), (128, 32), (768, 768)] {
            assert_eq!(REDUCED.map(|types| large(conv(channels, groups, 49), types)), [None; 3]);
        }
    }

    #[test]
    fn small_calls_stay() {
        let verdict = |form, work| objection(form, DType::F32, Precision::F32, work);
        assert_eq!(verdict(Form::Product, 197 * 768 * 3072), Some(Reason::Small));
        assert_eq!(verdict(Form::Product, 8 * 197 * 768 * 768), None);
        assert_eq!(verdict(conv(96, 96, 49), 96 * 56 * 56 * 49), Some(Reason::Small));
    }
}
