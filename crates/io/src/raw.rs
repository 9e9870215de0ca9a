//! Bare little-endian values in row-major order, named like `image.bin:f32:1x3x416x416`.

use std::io::{self, Write};
use std::path::Path;

use purlin_core::Element;

use crate::error::{Fault, unexpected};
use crate::stored::{Encoding, StoredType};

/// The file, type and shape in `name`, unless its colons are just part of a path.
pub(crate) fn split_name(name: &Path) -> Option<(&Path, &str, &str)> {
    let (rest, shape) = name.to_str()?.rsplit_once(':')?;
    let (path, stored) = rest.rsplit_once(':')?;
    let is_raw = !name.exists() && (Path::new(path).exists() || StoredType::named(stored).is_some());
    is_raw.then_some((Path::new(path), stored, shape))
}

pub(crate) fn encoding(stored: &str, shape: &str) -> Result<Encoding, Fault> {
    let stored = StoredType::named(stored).ok_or_else(|| {
        let names = StoredType::ALL.map(|stored| stored.to_string()).join(", ");
        unexpected(format_args!("the type {stored:?}"), format_args!("one of {names}"))
    })?;
    let sizes = shape.split(['x', 'X']).map(str::parse).collect::<Result<_, _>>();
    Encoding::new(stored, sizes.map_err(|_| unexpected(format_args!("the shape {shape:?}"), "sizes like 2x3"))?)
}

pub(crate) fn write<T: Element>(writer: &mut dyn Write, values: &[T]) -> io::Result<()> {
    const { assert!(cfg!(target_endian = "little"), "raw files are little-endian") };
    writer.write_all(bytemuck::cast_slice(values))
}
