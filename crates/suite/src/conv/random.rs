//! Draws the problems of `purlin check`: some of any kind, and more of those that each class of kernel is for.
#![forbid(unsafe_code)]

use std::ops::RangeInclusive;

use fastrand::Rng;
use purlin_conv::internal::{Pass, ResidualOrder};
use purlin_conv::{Layout, Padding, Precision};
use purlin_core::DType;

use super::settings::{PerAxis, Settings};
use super::spec::Spec;
use crate::product::random_activation;

/// Each variant gets guarded copies of its own, so these limit the time of a case.
const MOST_ELEMENTS: usize = 600_000;
const MOST_TERMS: f64 = 1e9;

pub(super) fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn per_axis(rng: &mut Rng, range: RangeInclusive<usize>) -> PerAxis {
    if rng.bool() { [rng.usize(range); 3] } else { [(); 3].map(|()| rng.usize(range.clone())) }
}

/// An image of up to about `pixels`. Half have rows of whole vectors.
fn size(rng: &mut Rng, rank: usize, pixels: usize) -> PerAxis {
    let side = (pixels as f64).powf(1.0 / rank as f64).round() as usize;
    let [depth, rows, columns] = [(); 3].map(|()| rng.usize(1..=side).max(rng.usize(1..=side)));
    [depth, rows, columns.next_multiple_of(pick(rng, [1, 1, 4, 8]))]
}

fn any_settings(rng: &mut Rng) -> Settings {
    use Pass::{Forward, InputGradient, WeightGradient};
    let (groups, dtype) = (pick(rng, [1, 1, 1, 2, 3, 7]), pick(rng, [DType::F32, DType::F16, DType::BF16]));
    let (rank, cells) = (pick(rng, [1, 2, 2, 3]), [(); 6].map(|()| rng.usize(..4)));
    let sides = Padding::listed(rank, |side| cells[side]);
    Settings {
        pass: pick(rng, [Forward, Forward, Forward, InputGradient, InputGradient, WeightGradient, WeightGradient]),
        rank,
        batch: pick(rng, [0, 1, 1, 1, 1, 2, 2, 3]),
        channels: groups * pick(rng, [0, 1, 1, 2, 3, 3, 4, 5, 8, 17]),
        size: size(rng, rank, 500),
        out: groups * pick(rng, [1, 2, 7, 8, 9, 16, 70 / groups]),
        filter: per_axis(rng, 1..=5),
        stride: per_axis(rng, 1..=3),
        dilation: if rng.bool() { [1; 3] } else { per_axis(rng, 1..=3) },
        padding: pick(rng, [Padding::Valid, Padding::Same, Padding::SameLower, sides, sides]),
        transposed: rng.usize(..4) == 0,
        output_padding: [0; 3],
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

/// Two times in three, with a filter, stride and padding that networks use. `filters` are those of a plain 2-D layer.
fn mostly_usual<const N: usize>(rng: &mut Rng, settings: Settings, filters: [usize; N]) -> Settings {
    let (filter, stride) = match settings.rank {
        1 if settings.transposed && rng.bool() => pick(rng, [(8, 4), (10, 5), (16, 8)]),
        _ if settings.transposed && rng.usize(..4) > 0 => (pick(rng, [2, 3, 4, 4]), 2),
        1 if rng.bool() => (pick(rng, [4, 7, 9, 15, 31]), pick(rng, [1, 1, 2])),
        _ => (pick(rng, filters), pick(rng, [1, 1, 2])),
    };
    let padding = Padding::all(if filter % 2 == 1 { filter / 2 } else { (filter - stride) / 2 });
    let usual = Settings { filter: [filter; 3], stride: [stride; 3], dilation: [1; 3], padding, ..settings };
    pick(rng, [usual, usual, settings])
}

/// With a batch that is not empty, and at times several thousand pixels.
fn with_images(rng: &mut Rng, settings: Settings, pixels: usize) -> Settings {
    let pixels = pick(rng, [pixels, pixels, 6000]);
    Settings { batch: rng.usize(1..=3), size: size(rng, settings.rank, pixels), ..settings }
}

/// Like a network's first layer, or the last of one that makes images.
fn few_channels(rng: &mut Rng, settings: Settings) -> Settings {
    let (few, many) = (pick(rng, [1, 2, 3, 3, 4]), pick(rng, [8, 16, 32, 64, settings.out]));
    let is_last = (rng.usize(..5) > 0) == settings.transposed;
    let (channels, out) = if is_last { (many, few) } else { (few, many) };
    let layer = with_images(rng, Settings { channels, out, groups: 1, ..settings }, 1000);
    mostly_usual(rng, layer, [3, 3, 5, 7])
}

/// The forward pass of a 2-D layer, which has the most classes of its own.
fn forward_on_planes(rng: &mut Rng, settings: Settings) -> Settings {
    let cells = [(); 4].map(|()| rng.usize(..4));
    let (size, padding) = (size(rng, 2, 700), pick(rng, [Padding::Valid, Padding::Same, Padding::Sides(cells)]));
    Settings { pass: Pass::Forward, transposed: false, rank: 2, size, padding, ..settings }
}

fn planar_first_layer(rng: &mut Rng, settings: Settings) -> Settings {
    Settings {
        channels: settings.groups * rng.usize(1..=4),
        filter: [3; 3],
        stride: [rng.usize(1..=2); 3],
        dilation: [1; 3],
        layout: Layout::Nchw,
        dtype: DType::F32,
        output_dtype: DType::F32,
        ..forward_on_planes(rng, settings)
    }
}

/// With enough channels and pixels for several tiles of a matrix product.
fn deep(rng: &mut Rng, settings: Settings) -> Settings {
    let (groups, vector, most) = (pick(rng, [1, 1, 1, 2, 3]), pick(rng, [1, 8, 8, 32]), pick(rng, [70, 150, 300]));
    let [channels, out] =
        [8, pick(rng, [1, 8, 8])].map(|least| groups * rng.usize(least..=most).next_multiple_of(vector));
    let (filter, stride) = (per_axis(rng, 1..=3), per_axis(rng, 1..=2));
    let layer = with_images(rng, Settings { channels, out, groups, filter, stride, ..settings }, 300);
    let layer = mostly_usual(rng, layer, [1, 3, 3, 3]);
    let pointwise = Settings { filter: [1; 3], stride: [1; 3], padding: Padding::Valid, ..layer };
    pick(rng, [layer, layer, layer, pointwise])
}

fn depthwise(rng: &mut Rng, settings: Settings) -> Settings {
    let groups = pick(rng, [1, 2, 8, 8]) * rng.usize(1..=9);
    let layer = Settings {
        channels: groups,
        out: groups * pick(rng, [1, 1, 1, 1, 2]),
        groups,
        stride: per_axis(rng, 1..=2),
        dilation: pick(rng, [[1; 3], settings.dilation]),
        ..with_images(rng, settings, 1000)
    };
    mostly_usual(rng, layer, [3, 3, 5, 7])
}

/// Like the depthwise layers of networks, which keep the image's even width.
fn plain_depthwise(rng: &mut Rng, settings: Settings) -> Settings {
    let (settings, filter) = (depthwise(rng, Settings { rank: 2, ..settings }), pick(rng, [3, 3, 5, 7]));
    Settings {
        size: [1, settings.size[1], pick(rng, [2, 4, 8]) * rng.usize(1..=5)],
        filter: [filter; 3],
        stride: [1; 3],
        dilation: [1; 3],
        padding: Padding::Sides([rng.usize(..=filter), filter / 2, rng.usize(..=filter), filter / 2]),
        ..settings
    }
}

/// With a long filter or a wide dilation, on a line or on an image.
fn far_reaching_depthwise(rng: &mut Rng, settings: Settings) -> Settings {
    let settings = depthwise(rng, settings);
    let line =
        Settings { size: [1, rng.usize(1..=2), rng.usize(1..=700)], filter: [1, 1, rng.usize(1..=40)], ..settings };
    let large = Settings { filter: per_axis(rng, 1..=13), ..settings };
    let dilated = Settings { dilation: per_axis(rng, 2..=12), padding: Padding::Same, ..settings };
    pick(rng, [line, line, large, dilated])
}

/// Like the layers of ResNeXt and RegNet.
fn narrow_groups(rng: &mut Rng, settings: Settings) -> Settings {
    let groups = pick(rng, [2, 3, 4, 6, 8, 32]);
    let [channels, other] = [(); 2].map(|()| groups * pick(rng, [2, 4, 4, 8, 8, 16, 24]));
    let out = pick(rng, [channels, channels, other]);
    let layer = with_images(rng, Settings { channels, out, groups, ..settings }, 500);
    mostly_usual(rng, layer, [3, 3, 3, 5])
}

/// Like the projections of MobileNet, whose planes are whole vectors.
fn planar_pointwise(rng: &mut Rng, settings: Settings) -> Settings {
    let dtype = pick(rng, [DType::F16, DType::BF16]);
    Settings {
        batch: rng.usize(1..=3),
        channels: rng.usize(8..=70),
        size: [rng.usize(1..=3), 2 * rng.usize(1..=9), 4 * rng.usize(1..=7)],
        out: rng.usize(1..=70),
        groups: 1,
        filter: [1; 3],
        stride: [1; 3],
        padding: Padding::Valid,
        layout: Layout::Nchw,
        dtype,
        output_dtype: pick(rng, [dtype, dtype, DType::F32]),
        ..settings
    }
}

/// With an output that can be the next input.
fn chainable(settings: Settings) -> Settings {
    let (out, output_dtype) = (settings.channels, settings.dtype);
    Settings { out, output_dtype, stride: [1; 3], padding: Padding::Same, ..settings }
}

fn with_output_padding(rng: &mut Rng, settings: Settings) -> Settings {
    let has_some = settings.transposed && !matches!(settings.padding, Padding::Same | Padding::SameLower) && rng.bool();
    let cells =
        |axis: usize| if has_some { rng.usize(..settings.stride[axis].max(settings.dilation[axis])) } else { 0 };
    Settings { output_padding: [0, 1, 2].map(cells), ..settings }
}

fn is_small(spec: &Spec) -> bool {
    let elements = spec.input_kinds().map(|(_, shape)| shape.iter().product());
    spec.terms() <= MOST_TERMS && elements.into_iter().chain([spec.output_len()]).all(|len| len <= MOST_ELEMENTS)
}

pub(super) fn random_spec(rng: &mut Rng) -> Spec {
    let kind: fn(&mut Rng, Settings) -> Settings = match rng.usize(..32) {
        0 => planar_first_layer,
        1..5 => few_channels,
        5..15 => deep,
        15..19 => depthwise,
        19..21 => plain_depthwise,
        21..23 => far_reaching_depthwise,
        23..26 => narrow_groups,
        26..28 => planar_pointwise,
        _ => |_, settings| settings,
    };
    loop {
        let settings = any_settings(rng);
        let settings = kind(rng, settings);
        let is_chained = settings.pass != Pass::WeightGradient && rng.usize(..6) == 0;
        // A filter may have come out larger than the input.
        match Spec::new(if is_chained { chainable(settings) } else { with_output_padding(rng, settings) }) {
            Ok(spec) if is_small(&spec) => return spec,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use purlin_conv::internal::{schedule, variant_names};
    use purlin_core::PlanOptions;

    use super::*;

    /// On a GPU, `purlin check` fails if its cases never reach a variant.
    #[test]
    fn every_variant_suits_some_cases() {
        let specs: Vec<Spec> = (0..1000).map(|seed| random_spec(&mut Rng::with_seed(seed))).collect();
        let [h100, ..] = purlin_core::internal::cards();
        for variant in variant_names() {
            let options = PlanOptions::new().variant(variant);
            let suited = specs.iter().filter(|spec| schedule(&spec.problem, &h100, &options).is_ok());
            assert!(suited.take(3).count() == 3, "{variant}");
        }
    }
}
