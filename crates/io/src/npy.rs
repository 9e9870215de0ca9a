//! NumPy's `.npy`, versions 1 to 3.
//!
//! The header's dictionary is taken apart here, since npyz's parser allocates and multiplies whatever sizes it is
//! told, and refuses files from Python 2.

use std::io::{self, Read, Write};

use npyz::{AutoSerialize, Endianness, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use purlin_core::{DType, Element, bf16, f16};

use crate::error::{Fault, unexpected};
use crate::format;
use crate::stored::{Encoding, StoredType};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 20;
const TYPES: &str = "floats of 16 to 64 bits, integers or booleans";

/// Leaves `reader` at the first value.
pub(crate) fn read_header(reader: &mut impl Read) -> Result<Encoding, Fault> {
    let mut magic = Vec::new();
    reader.take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    if magic != MAGIC {
        return Err(format::refusal(&magic));
    }
    let length_bytes = match header_part(reader, 2)?[..] {
        [1, _] => 2,
        [2 | 3, _] => 4,
        ref version => return Err(unexpected(format_args!(".npy version {}", version[0]), "version 1, 2 or 3")),
    };
    let length = header_part(reader, length_bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(unexpected(format_args!("a header of {length} bytes"), format_args!("at most {MAX_HEADER_BYTES}")));
    }
    parse_dictionary(&String::from_utf8_lossy(&header_part(reader, length)?))
}

fn header_part(reader: &mut impl Read, length: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    if reader.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(unexpected("the end of the file", "the rest of its .npy header"));
    }
    Ok(bytes)
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, in any order, spacing and quotes.
fn parse_dictionary(text: &str) -> Result<Encoding, Fault> {
    let text: String = text.replace('"', "'").split_whitespace().collect();
    let after = |key: &str| text.split_once(&format!("'{key}':")).map(|(_, rest)| rest);
    let damaged = |key: &str| unexpected("a damaged .npy header", format_args!("one with a valid '{key}'"));

    let (stored, big_endian) = match after("descr") {
        Some(rest) if rest.starts_with('[') => return Err(unexpected("a structured array", TYPES)),
        rest => parse_type(rest.and_then(|rest| between(rest, '\'', '\'')).ok_or_else(|| damaged("descr"))?)?,
    };
    let shape = after("shape").and_then(parse_shape).ok_or_else(|| damaged("shape"))?;
    let mut encoding = Encoding::new(stored, shape)?;
    encoding.big_endian = big_endian;
    encoding.column_major = match after("fortran_order") {
        Some(rest) if rest.starts_with("True") => true,
        Some(rest) if rest.starts_with("False") => false,
        _ => return Err(damaged("fortran_order")),
    };
    Ok(encoding)
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.strip_prefix(open)?.split_once(close)?.0)
}

fn parse_shape(text: &str) -> Option<Vec<usize>> {
    // Python 2 wrote long integers as `3L`.
    between(text, '(', ')')?.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok()).collect()
}

/// The type, and whether it is big-endian.
fn parse_type(descr: &str) -> Result<(StoredType, bool), Fault> {
    if descr.starts_with("|O") {
        return Err(unexpected("pickled Python objects", TYPES));
    }
    if descr.get(1..) == Some("V2") {
        let found = format_args!("elements of type {descr:?}, which is how NumPy saves bf16");
        return Err(unexpected(
            found,
            "a type that it names; save the array as .safetensors, or after astype('float32')",
        ));
    }
    let known = |parsed: TypeStr| {
        let bits = parsed.size_field().checked_mul(8)?;
        let name = match parsed.type_char() {
            TypeChar::Bool => "bool".into(),
            TypeChar::Float => format!("f{bits}"),
            TypeChar::Int => format!("i{bits}"),
            TypeChar::Uint => format!("u{bits}"),
            _ => return None,
        };
        Some((StoredType::named(&name)?, parsed.endianness() == Endianness::Big))
    };
    let shown: String = descr.chars().take(20).collect();
    descr.parse().ok().and_then(known).ok_or_else(|| unexpected(format_args!("elements of type {shown:?}"), TYPES))
}

/// The format has no bf16, which is widened to f32.
pub(crate) fn write<T: Element>(writer: &mut dyn Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    fn each<T: Element, U: Element>(values: &[T]) -> impl Iterator<Item = U> {
        bytemuck::cast_slice(values).iter().copied()
    }
    match T::DTYPE {
        DType::F16 => write_as(writer, shape, each::<T, f16>(values)),
        DType::BF16 => write_as(writer, shape, each(values).map(bf16::to_f32)),
        DType::F32 => write_as(writer, shape, each::<T, f32>(values)),
        DType::F64 => write_as(writer, shape, each::<T, f64>(values)),
        DType::U8 => write_as(writer, shape, each::<T, u8>(values)),
        DType::U16 => write_as(writer, shape, each::<T, u16>(values)),
        DType::U32 => write_as(writer, shape, each::<T, u32>(values)),
        DType::U64 => write_as(writer, shape, each::<T, u64>(values)),
        other => Err(io::Error::other(format!(".npy cannot hold {other}"))),
    }
}

fn write_as<T: AutoSerialize>(
    writer: &mut dyn Write,
    shape: &[usize],
    values: impl Iterator<Item = T>,
) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
    // npyz writes value by value, so the buffer in front of it must not be behind a dynamic call.
    let mut buffered = io::BufWriter::with_capacity(1 << 16, writer);
    let mut npy = WriteOptions::<T>::new().default_dtype().shape(&shape).writer(&mut buffered).begin_nd()?;
    npy.extend(values)?;
    npy.finish()?;
    buffered.flush()
}
