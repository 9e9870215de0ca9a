//! Pictures as arrays: PNG and JPEG in, and PNG out.

mod canvas;
mod decoders;

pub(crate) use canvas::Canvas;

use crate::error::Fault;
use crate::remarks::Remarks;
use crate::stored::{Encoding, StoredType};

/// A decoded picture, whose pixels lie as in its file.
pub(crate) struct Picture {
    /// Big-endian, with a pixel's channels side by side.
    samples: Vec<u8>,
    sample_bytes: usize,
    /// Grey or red, green and blue; then alpha, if the number is even.
    channels: usize,
    width: usize,
    height: usize,
    /// Exif's number for how to turn and mirror it; 1 is upright.
    orientation: u32,
    /// In the file. Only the first is decoded.
    frames: u64,
    pub(crate) channels_last: bool,
}

impl Picture {
    fn colours(&self) -> usize {
        if self.channels < 3 { 1 } else { 3 }
    }

    fn is_transposed(&self) -> bool {
        (5..=8).contains(&self.orientation)
    }

    fn upright_size(&self) -> [usize; 2] {
        if self.is_transposed() { [self.width, self.height] } else { [self.height, self.width] }
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        let [height, width] = self.upright_size();
        match self.colours() {
            1 => vec![height, width],
            colours if self.channels_last => vec![height, width, colours],
            colours => vec![colours, height, width],
        }
    }

    /// The encoding of what [`Self::into_values`] returns.
    pub(crate) fn encoding(&self) -> Result<Encoding, Fault> {
        let stored = if self.sample_bytes == 1 { StoredType::U8 } else { StoredType::U16 };
        let mut encoding = Encoding::new(stored, self.shape())?;
        encoding.big_endian = true;
        Ok(encoding)
    }

    /// How the array differs from the stored pixels.
    pub(crate) fn remarks(&self) -> Remarks {
        let (pixel_bytes, colour_bytes) = (self.channels * self.sample_bytes, self.colours() * self.sample_bytes);
        let is_clear = |pixel: &[u8]| pixel[colour_bytes..].iter().any(|&byte| byte != u8::MAX);
        let mut remarks = Remarks::default();
        if self.samples.chunks_exact(pixel_bytes).any(is_clear) {
            remarks.leave_out("transparency", "its transparency is left out");
        }
        if self.frames > 1 {
            remarks.leave_out("other frames", format_args!("only the first of its {} frames is read", self.frames));
        }
        if (2..=8).contains(&self.orientation) {
            remarks.note("turned upright, as its Exif data asks");
        }
        remarks
    }

    /// The colours of the upright picture, in row-major order of its shape.
    pub(crate) fn into_values(self) -> Vec<u8> {
        let ([height, width], colours) = (self.upright_size(), self.colours());
        let (passes, run_bytes) =
            if self.channels_last { (1, colours * self.sample_bytes) } else { (colours, self.sample_bytes) };
        let mut values = Vec::with_capacity(height * width * passes * run_bytes);
        for (channel, row) in (0..passes).flat_map(|channel| (0..height).map(move |row| (channel, row))) {
            for column in 0..width {
                let start = (self.stored_pixel(row, column) * self.channels + channel) * self.sample_bytes;
                values.extend_from_slice(&self.samples[start..][..run_bytes]);
            }
        }
        values
    }

    fn stored_pixel(&self, row: usize, column: usize) -> usize {
        let (row, column) = if self.is_transposed() { (column, row) } else { (row, column) };
        let row = if matches!(self.orientation, 3 | 4 | 6 | 7) { self.height - 1 - row } else { row };
        let column = if matches!(self.orientation, 2 | 3 | 7 | 8) { self.width - 1 - column } else { column };
        row * self.width + column
    }
}
