//! `.safetensors`: the length of a JSON header in 8 bytes, that header, and then little-endian, row-major values.
//!
//! The safetensors crate wants the whole file in memory, and writes its metadata in a random order.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use purlin_core::Element;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::contents::Contents;
use crate::error::{Fault, unexpected};
use crate::stored::{Encoding, StoredType};
use crate::{name, raw};

const METADATA_KEY: &str = "__metadata__";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(crate) struct Header {
    tensors: Map<String, Value>,
    pub(crate) metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

/// Leaves `reader` where the offsets of the values count from.
pub(crate) fn read_header(reader: &mut impl Read) -> Result<Header, Fault> {
    let cut_off = || unexpected("the end of the file", "the rest of its safetensors header");
    let mut bytes = Vec::new();
    reader.take(8).read_to_end(&mut bytes)?;
    let length = u64::from_le_bytes(std::mem::take(&mut bytes).try_into().map_err(|_| cut_off())?);
    if length > MAX_HEADER_BYTES {
        let expected = format_args!("a safetensors header of at most {MAX_HEADER_BYTES}");
        return Err(unexpected(format_args!("a header of {length} bytes"), expected));
    }
    if (reader.take(length).read_to_end(&mut bytes)? as u64) < length {
        return Err(cut_off());
    }
    let mut tensors: Map<String, Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
    let metadata: Option<_> =
        serde_json::from_value(tensors.remove(METADATA_KEY).unwrap_or_default()).map_err(damaged)?;
    Ok(Header { tensors, metadata: metadata.unwrap_or_default() })
}

fn damaged(cause: serde_json::Error) -> Fault {
    unexpected(format_args!("a damaged header ({cause:.80})", cause = cause.to_string()), "one of safetensors")
}

impl Header {
    pub(crate) fn into_contents(self) -> Contents {
        let arrays = self.tensors.into_iter().map(|(name, _)| name).collect();
        Contents { arrays, metadata: self.metadata.into_keys().collect(), ..Contents::default() }
    }

    /// The encoding and offset of the tensor of this name, or else of the only one.
    pub(crate) fn find(&self, name: Option<&str>) -> Result<(Encoding, u64), Fault> {
        let names: Vec<&str> = self.tensors.keys().map(String::as_str).collect();
        let entry = &self.tensors[names[name::choose(&names, name)?]];
        let Entry { dtype, shape, data_offsets: [start, end] } = Entry::deserialize(entry).map_err(damaged)?;
        let stored = StoredType::named(&dtype).ok_or_else(|| {
            unexpected(format_args!("elements of type {dtype:.20?}"), "floats of 16 to 64 bits, integers or booleans")
        })?;
        let encoding = Encoding::new(stored, shape)?;
        match end.checked_sub(start) {
            Some(bytes) if bytes == encoding.bytes() => Ok((encoding, start)),
            bytes => Err(encoding.wrong_size(bytes.unwrap_or(0))),
        }
    }
}

pub(crate) fn write<T: Element>(
    writer: &mut dyn Write,
    name: &str,
    metadata: &[(String, String)],
    shape: &[usize],
    values: &[T],
) -> io::Result<()> {
    let dtype = T::DTYPE.to_string().to_uppercase();
    let entry = json!({"data_offsets": [0, size_of_val(values)], "dtype": dtype, "shape": shape});
    let mut header = BTreeMap::from([(name, entry)]);
    if !metadata.is_empty() {
        header.insert(METADATA_KEY, json!(metadata.iter().cloned().collect::<BTreeMap<_, _>>()));
    }
    let mut bytes = serde_json::to_vec(&header)?;
    // Readers that map the file want the values aligned.
    bytes.resize(bytes.len().next_multiple_of(8), b' ');
    writer.write_all(&(bytes.len() as u64).to_le_bytes())?;
    writer.write_all(&bytes)?;
    raw::write(writer, values)
}
