//! Decodes PNG and JPEG, once the size that a header claims is found to fit the file and the memory.

use std::io::Cursor;

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::Picture;
use crate::error::{Fault, damaged, unexpected};
use crate::stored::{MAX_DEFLATE_RATIO, check_memory};

const MAX_PIXELS: usize = 1 << 28;
/// Each block of 64 pixels takes at least a bit.
const MAX_JPEG_PIXELS_A_BYTE: usize = 64 * 8;
/// The samples, and beside them their rearranged copy or a progressive JPEG's 16-bit coefficients.
const WORKING_COPIES: usize = 3;

impl Picture {
    pub(crate) const MAX_FILE_BYTES: u64 = 2 << 30;

    pub(crate) fn from_png(file: &[u8]) -> Result<Self, Fault> {
        let damage = |cause| damaged("PNG", cause);
        let mut decoder = png::Decoder::new(Cursor::new(file));
        decoder.set_transformations(png::Transformations::EXPAND);
        let header = decoder.read_header_info().map_err(damage)?;
        let (width, height) = (header.width as usize, header.height as usize);
        let pixels_in_file = file.len().saturating_mul(8 * MAX_DEFLATE_RATIO as usize) / header.bits_per_pixel();
        check_size("PNG", [width, height], pixels_in_file)?;
        let mut reader = decoder.read_info().map_err(damage)?;
        let (colour, depth) = reader.output_color_type();
        let (channels, sample_bytes) = (colour.samples(), depth as usize / 8);
        let mut samples = allocate(width * height * channels * sample_bytes)?;
        let frame = reader.next_frame(&mut samples).map_err(damage)?;
        if frame.buffer_size() != samples.len() {
            return Err(damaged("PNG", "its first frame is not the size of the picture"));
        }
        let orientation = orientation(reader.info().exif_metadata.as_deref());
        // The picture that other viewers show may come before the animation's own frames.
        let is_extra = reader.info().frame_control.is_none();
        let frames = reader.info().animation_control.map_or(1, |all| u64::from(all.num_frames) + u64::from(is_extra));
        Ok(Self { samples, sample_bytes, channels, width, height, orientation, frames, channels_last: false })
    }

    pub(crate) fn from_jpeg(file: &[u8]) -> Result<Self, Fault> {
        let damage = |cause| match unsupported_coding(file) {
            Some(coding) => unexpected(
                format_args!("a JPEG with {coding}, which is unsupported"),
                "an ordinary one; convert it to PNG",
            ),
            None => damaged("JPEG", cause),
        };
        let options =
            DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
        decoder.decode_headers().map_err(damage)?;
        let (width, height) = decoder.dimensions().unwrap_or_default();
        check_size("JPEG", [width, height], file.len().saturating_mul(MAX_JPEG_PIXELS_A_BYTE))?;
        let colour = decoder.input_colorspace().filter(|&colour| colour == ColorSpace::Luma).unwrap_or(ColorSpace::RGB);
        // Stray bytes between headers do no harm, but unless it is strict the decoder makes up missing pixels.
        decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(colour));
        let channels = colour.num_components();
        let mut samples = allocate(width * height * channels)?;
        decoder.decode_into(&mut samples).map_err(damage)?;
        let orientation = orientation(decoder.exif().map(Vec::as_slice));
        Ok(Self { samples, sample_bytes: 1, channels, width, height, orientation, frames: 1, channels_last: false })
    }
}

/// What the frame's header asks for, if the decoder lacks it. Its own errors do not tell that from damage.
fn unsupported_coding(file: &[u8]) -> Option<&'static str> {
    let mut rest = file.get(2..)?;
    loop {
        rest = match *rest {
            [0xff, 0xc9..=0xcb | 0xcd..=0xcf, ..] => return Some("arithmetic coding"),
            [0xff, 0xc3 | 0xc5..=0xc7 | 0xf7, ..] => return Some("lossless or hierarchical coding"),
            [0xff, 0xc0..=0xc2, _, _, bits, ..] => return (bits == 12).then_some("12-bit samples"),
            [0xff, 0xff, ..] => &rest[1..],
            [0xff, _, high, low, ..] => rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?,
            _ => return None,
        };
    }
}

fn check_size(kind: &str, [width, height]: [usize; 2], pixels_in_file: usize) -> Result<(), Fault> {
    match width.saturating_mul(height) {
        pixels if pixels > MAX_PIXELS => {
            Err(unexpected(format_args!("{width} by {height} pixels"), format_args!("at most {MAX_PIXELS} in all")))
        }
        pixels if pixels == 0 || pixels > pixels_in_file => {
            Err(damaged(kind, format_args!("it cannot hold {width} by {height} pixels")))
        }
        _ => Ok(()),
    }
}

fn allocate(bytes: usize) -> Result<Vec<u8>, Fault> {
    check_memory("a picture", bytes.saturating_mul(WORKING_COPIES)).map(|()| vec![0; bytes])
}

/// Like viewers, this uses as much of the Exif data as can be read.
fn orientation(exif: Option<&[u8]>) -> u32 {
    let read = |bytes: &[u8]| {
        let fields = exif::Reader::new().continue_on_error(true).read_raw(bytes.to_vec());
        let fields = fields.or_else(|error| error.distill_partial_result(drop)).ok()?;
        fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)
    };
    exif.and_then(read).unwrap_or(1)
}
