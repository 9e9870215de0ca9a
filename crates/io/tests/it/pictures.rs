use purlin_io::{Source, Target};

use crate::{Folder, fixture, read_fixture, refusal};

#[track_caller]
fn assert_close(picture: &str, array: &str, tolerance: f32) {
    let ((shape, found), (expected_shape, expected)) = (read_fixture(picture), read_fixture(array));
    assert_eq!(shape, expected_shape, "{picture}");
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance), "{picture}: {found:?} {expected:?}");
}

#[test]
fn colour_pictures_are_three_planes() {
    ["colour.png", "colour-palette.png", "colour-alpha.png"]
        .into_iter()
        .for_each(|name| assert_close(name, "colour.npy", 0.0));
    ["colour.jpg", "colour-progressive.jpg", "colour-cmyk.jpg"]
        .into_iter()
        .for_each(|name| assert_close(name, "colour.npy", 3.0));
}

#[test]
fn samples_of_one_and_of_sixteen_bits() {
    let scaled = |name, factor: f32| read_fixture(name).1.iter().map(|value| value * factor).collect::<Vec<_>>();
    assert_eq!(read_fixture("grey-times-300.png").1, scaled("grey.npy", 300.0));
    assert_eq!(read_fixture("mask.png").1, scaled("several.npz:mask", 255.0));
}

#[test]
fn photographs_are_turned_upright() {
    assert_close("grey.jpg", "grey.npy", 1.0);
    (2..=8).for_each(|number| assert_close(&format!("turned-{number}.jpg"), &format!("turned-{number}.npy"), 1.0));
}

#[test]
fn a_dangling_exif_offset_does_not_lose_the_orientation() {
    assert_eq!(read_fixture("turned-without-thumbnail.jpg").0, [16, 8]);
}

#[test]
fn an_unsupported_jpeg_is_not_called_damaged() {
    let with_frame = |marker: u8, bits: u8| {
        let mut bytes = fixture("grey.jpg");
        let frame = bytes.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
        (bytes[frame + 1], bytes[frame + 4]) = (marker, bits);
        bytes
    };
    let files = [fixture("arithmetic-coded.jpg"), with_frame(0xca, 8), with_frame(0xc5, 8), with_frame(0xc1, 12)];
    let codings = ["arithmetic coding", "arithmetic coding", "lossless or hierarchical coding", "12-bit samples"];
    for (bytes, coding) in files.iter().zip(codings) {
        let remedy = "but expected an ordinary one; convert it to PNG";
        assert_eq!(
            refusal("a.jpg", bytes),
            format!("a.jpg: found a JPEG with {coding}, which is unsupported, {remedy}")
        );
    }
}

#[test]
fn an_animation_gives_its_first_frame_with_a_note() {
    for has_cover in [false, true] {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, 2, 1);
        encoder.set_depth(png::BitDepth::Four);
        encoder.set_animated(2 - u32::from(has_cover), 0).and_then(|()| encoder.set_sep_def_img(has_cover)).unwrap();
        let mut frames = encoder.write_header().unwrap();
        [0x1f, 0x23].into_iter().try_for_each(|pixels| frames.write_image_data(&[pixels])).unwrap();
        frames.finish().unwrap();
        let source = Source::open(Folder::new().with("a.png", &bytes).path("a.png")).unwrap();
        assert_eq!(source.notes(), ["only the first of its 2 frames is read"]);
        assert_eq!(source.read::<u8>().unwrap().values, [17, 255]);
    }
}

#[test]
fn stray_bytes_between_a_jpegs_headers_are_passed_over() {
    let mut bytes = fixture("grey.jpg");
    let tables = bytes.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap();
    bytes.splice(tables..tables, [0, 0, 0, 0, 0, 1]);
    assert_eq!(Folder::new().with("a.jpg", &bytes).read("a.jpg").unwrap(), read_fixture("grey.jpg"));
}

#[test]
fn only_a_change_to_the_picture_is_noted() {
    let notes = |name| Source::open(Folder::new().with(name, &fixture(name)).path(name)).unwrap().notes().join("; ");
    let expected = ["", "its transparency is left out", "turned upright, as its Exif data asks"];
    assert_eq!(["grey-alpha.png", "colour-alpha.png", "turned-6.jpg"].map(notes), expected);
}

#[test]
fn channels_may_come_last() {
    let folder = Folder::new().with("a.png", &fixture("colour-alpha.png"));
    let source = Source::open(folder.path("a.png")).unwrap().channels_last();
    assert_eq!(source.shape(), [5, 7, 3]);
    let values = source.read::<f32>().unwrap().values;
    assert_eq!(values[..6], [3.0, 43.0, 93.0, 12.0, 52.0, 102.0]);
    Target::new(folder.path("b.PNG")).unwrap().channels_last().write(&[1, 5, 7, 3], &values).unwrap();
    assert_eq!(folder.read("b.PNG").unwrap(), read_fixture("colour.npy"));
}

#[test]
fn shades_are_kept_and_other_ranges_stretched() {
    let shown = |values: [f64; 4]| {
        let folder = Folder::new();
        let written = Target::new(folder.path("a.png")).unwrap().write(&[1, 4], &values).unwrap();
        (folder.read::<u8>("a.png").unwrap().1, written.stretched)
    };
    assert_eq!(shown([2.4, 2.6, 200.0, f64::NAN]), (vec![2, 3, 200, 0], None));
    assert_eq!(shown([0.0, 0.2, 1.0, f64::INFINITY]), (vec![0, 51, 255, 255], Some([0.0, 1.0])));
    assert_eq!(shown([-10.0, 0.0, 40.0, 40.0]), (vec![0, 51, 255, 255], Some([-10.0, 40.0])));
    assert_eq!(shown([f64::MIN, 0.0, 0.0, f64::MAX]).0, [0, 128, 128, 255]);
    assert_eq!(shown([1.5, 1.8, 2.4, 2.4]), (vec![0, 85, 255, 255], Some([1.5, 2.4])));
    assert_eq!(shown([20.0, 21.0, 22.5, 25.0]).0, [0, 51, 128, 255]);
    assert_eq!(shown([20.0, 21.0, 22.0, 25.0]), (vec![20, 21, 22, 25], None));
    assert_eq!(shown([7.0; 4]), (vec![7; 4], None));
}

#[test]
fn claimed_sizes_are_checked() {
    let png_claiming = |side: u32| {
        let mut bytes = Vec::new();
        drop(png::Encoder::new(&mut bytes, side, side).write_header().unwrap());
        bytes
    };
    let mut jpeg = fixture("grey.jpg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].fill(0x30);
    let messages =
        [refusal("a.png", &png_claiming(100_000)), refusal("a.png", &png_claiming(10_000)), refusal("a.jpg", &jpeg)];
    insta::assert_snapshot!(messages.join("\n"));
}
