//! The layout conversion, and the folding of batch normalisation.

use purlin_conv::internal::{index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{AnyDevice, BatchNorm, Conv2d, Cpu, DType, Device, Gpu, Layout, LayoutConversion, Weights};
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

fn layouts_are_converted(device: &AnyDevice) {
    use Layout::*;
    // With odd sizes, whole squares, few channels, small planes, and lines that are cut into tasks.
    let cases = [
        [2, 3, 37, 41],
        [3, 64, 8, 8],
        [1, 130, 9, 15],
        [2, 1, 1, 300],
        [0, 3, 4, 4],
        [2, 148, 12, 13],
        [2, 4, 20, 30],
        [2, 3, 40, 38],
        [2, 2, 40, 38],
        [2, 72, 7, 7],
        [2, 264, 14, 14],
        [3, 520, 2, 2],
    ];
    for (nchw, dtype) in cases.into_iter().flat_map(|shape| [(shape, DType::F32), (shape, DType::BF16)]) {
        let directions = [(Nchw, Nhwc), (Nhwc, Nchw)].into_iter();
        let gaps = [[0; 4], [3; 4], [8; 4], [8, 0, 0, 0], [0, 0, 8, 0]];
        let turns = directions.flat_map(|(from, to)| gaps.map(|gaps| (from, to, gaps)));
        for (from, to, gaps) in turns.chain([(Nchw, Nchw, [1; 4]), (Nhwc, Nhwc, [0, 0, 1, 0])]) {
            let (shape, values) = (reorder_from_nchw(from, nchw), nchw.iter().product());
            let values = Values::random(dtype, values, -1.0..1.0, 1).unwrap();
            let conversion = LayoutConversion::new(device, shape, from, to).unwrap();
            let (output_shape, place) =
                (conversion.output_shape(), |shape: &[usize]| Placement::new(shape).padded(&gaps).misaligned(gaps[0]));
            let mut output = Guarded::output(device, dtype, &place(&output_shape)).unwrap();
            conversion.run(Guarded::input(device, &values, &place(&shape)).unwrap().view(), output.view_mut()).unwrap();
            let expected = |index| {
                let position = reorder_from_nchw(from, reorder_to_nchw(to, position_of(index, output_shape)));
                Expected::exactly(values.get(index_of(position, shape)))
            };
            compare(&output.read().unwrap(), &output_shape, expected).unwrap();
        }
    }
}

#[test]
fn layouts_are_converted_on_the_cpu() {
    layouts_are_converted(&Cpu::new().to_any());
}

#[test]
#[ignore = "needs a GPU"]
fn layouts_are_converted_on_a_gpu() {
    layouts_are_converted(&Gpu::new(0).unwrap().to_any());
}

#[test]
fn a_folded_layer_gives_the_normalised_output() {
    let run = |weights: &[f32], bias: &[f32]| {
        let packed = Conv2d::new([2, 1, 1, 2]).pack(&Cpu::new(), Weights::new(weights).bias(bias)).unwrap();
        let mut output = [0f32; 4];
        packed.plan([1, 1, 1, 3]).unwrap().run(&[1f32, -2.0, 4.0], &mut output).unwrap();
        output
    };
    let (mut weights, mut bias) = ([1.0, 2.0, -3.0, 0.5], [0.25, -1.0]);
    let (mean, variance, scale, shift) = ([1.0, -2.0], [3.0, 15.0], [3.0, -1.0], [0.5, 8.0]);
    let plain = run(&weights, &bias);
    let normalised = std::array::from_fn(|at| {
        (plain[at] - mean[at / 2]) / f32::sqrt(variance[at / 2] + 1.0) * scale[at / 2] + shift[at / 2]
    });
    BatchNorm::new(&mean, &variance, 1.0).affine(&scale, &shift).fold_into(&mut weights, &mut bias).unwrap();
    assert_eq!(run(&weights, &bias), normalised);
}

#[test]
fn a_refused_fold_changes_nothing() {
    let (mut weights, mut bias) = ([1f32; 4], [2f32; 2]);
    let refusals = [
        (BatchNorm::new(&[0.0], &[1.0; 2], 0.0), "the mean's length"),
        (BatchNorm::new(&[0.0; 2], &[1.0; 2], 0.0).affine(&[1.0; 2], &[]), "the shift's length"),
        (BatchNorm::new(&[0.0; 2], &[4.0, -1.0], 0.5), "in channel 1"),
    ];
    for (norm, cause) in refusals {
        let message = norm.fold_into(&mut weights, &mut bias).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!((weights, bias), ([1.0; 4], [2.0; 2]));
    }
}
