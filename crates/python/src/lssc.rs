//! Arrays that are compressed with LSSC.

use std::cmp::Reverse;

use purlin_core::DType;
use purlin_lssc::{DecodePlan, EncodePlan, Lssc, Operands};
use pyo3::prelude::*;

use crate::array::{Region, dense_strides};
use crate::error::{Result, bad_type};
use crate::plans::{Plan, Plans};
use crate::site::Site;

/// Below this ratio, as on tiny planes, a stash of an activation is not worth its error.
const LEAST_RATIO: f64 = 1.5;
/// From here on, partial blocks add little to a row that is folded into four.
const LEAST_FOLDED_WIDTH: usize = 64;

static ENCODERS: Plans<Lssc, EncodePlan> = Plans::new();
static DECODERS: Plans<Lssc, DecodePlan> = Plans::new();

impl Plan for EncodePlan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
}

impl Plan for DecodePlan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
}

/// An array in 10 bytes for each 4x4 block of its planes, on its own device.
#[pyclass(frozen, module = "purlin")]
pub struct Compressed {
    codec: Lssc,
    /// The words and then the signs, as an array of the values' library and type, which the restored one copies.
    memory: Py<PyAny>,
    /// The shape of the restored array, and the strides of the planes in it.
    restored_shape: Vec<usize>,
    strides: Vec<usize>,
}

fn codec_for(planes: &Region) -> Result<Lssc> {
    Ok(Lssc::new(&planes.shape)?.dtype(planes.dtype)?.full_range())
}

fn stash_bytes(codec: &Lssc) -> usize {
    codec.packed_bytes() + codec.signs_len() * size_of::<u16>()
}

/// The words and the signs in a stash's memory.
fn parts(codec: &Lssc, memory: &Region) -> [Region; 2] {
    [(0, codec.packed_len()), (codec.packed_bytes(), codec.signs_len())].map(|(offset, len)| Region {
        address: memory.address + offset as u64,
        dtype: DType::U16,
        shape: vec![len],
        strides: vec![1],
        ..*memory
    })
}

/// # Safety
/// `planes` is part of the site's first array.
unsafe fn encode(site: &Site<'_>, codec: &Lssc, planes: &Region) -> Result<Py<PyAny>> {
    let memory = site.empty(&[stash_bytes(codec).div_ceil(planes.dtype.size_bytes())])?;
    let [words, signs] = parts(codec, &memory);
    ENCODERS.run(
        site,
        codec.clone(),
        |device, options| Ok(codec.plan_encode_with(device, options)?),
        // SAFETY: the caller's promise, and the words and signs are separate parts of a new array on the same device.
        |plan, device, _| unsafe {
            let operands = Operands::new(planes.view(device)?, words.view_mut(device)?);
            Ok(plan.run_with(operands.keep_signs(signs.view_mut(device)?))?)
        },
    )?;
    Ok(memory.object.unbind())
}

#[pymethods]
impl Compressed {
    /// A new row-major array of the original's library, device, type and shape.
    fn restore<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let site = Site::of("the stash", self.memory.bind(py), &[])?;
        let (y, [words, signs]) = (site.empty(&self.restored_shape)?, parts(&self.codec, &site.first));
        let planes = Region { shape: self.codec.shape().to_vec(), strides: self.strides.clone(), ..*y };
        DECODERS.run(
            &site,
            self.codec.clone(),
            |device, options| Ok(self.codec.plan_decode_with(device, options)?),
            // SAFETY: the stash's memory is private, and keeps its size. `y` is new, and the planes cover it once.
            |plan, device, _| unsafe {
                Ok(plan.run_with_signs(words.view(device)?, signs.view(device)?, planes.view_mut(device)?)?)
            },
        )?;
        Ok(y.object)
    }

    /// The size of the compressed array.
    #[getter]
    fn nbytes(&self) -> usize {
        stash_bytes(&self.codec)
    }
}

/// Compresses `x`, whose last two axes are the plane. The codec is lossy.
///
/// `x` is float32, float16 or bfloat16. Just those values restore as positive that are, and a block with a NaN or an
/// infinity restores to no finite value. `quality` is "ccv", or "refit" for a lower error.
#[pyfunction]
#[pyo3(signature = (x, *, quality = "ccv"))]
pub fn lssc(x: &Bound<'_, PyAny>, quality: &str) -> Result<Compressed> {
    let site = Site::of("x", x, &[])?;
    let x = &*site.first;
    if !matches!(x.dtype, DType::F32 | DType::F16 | DType::BF16) {
        return Err(bad_type("x", x.dtype, "f32, f16 or bf16"));
    }
    let codec = codec_for(x)?.quality(quality.parse()?);
    // SAFETY: it is the whole of that array.
    let memory = unsafe { encode(&site, &codec, x) }?;
    Ok(Compressed {
        codec,
        memory,
        restored_shape: x.shape.clone(),
        strides: dense_strides(&x.shape, 0..x.shape.len()),
    })
}

/// The same elements as planes that suit the codec, unless they have gaps or repeats in memory.
fn planes_of_activation(x: &Region) -> Option<Region> {
    let mut order: Vec<usize> = (0..x.shape.len()).filter(|&axis| x.shape[axis] > 1).collect();
    order.sort_by_key(|&axis| Reverse(x.strides[axis]));
    if !x.has_strides(&dense_strides(&x.shape, order.iter().copied())) {
        return None;
    }
    // Neighbouring pixels are more alike than neighbouring channels, so a plane never crosses those.
    if let (4.., [.., (2..), _, 1]) = (x.shape.len(), &order[..])
        && order[..order.len() - 1].is_sorted()
    {
        let (channels, width) = (x.shape[1], x.shape[order[order.len() - 2]]);
        let pixels: usize = x.shape[2..].iter().product();
        let shape = vec![x.shape[0], channels, pixels / width, width];
        return Some(Region { strides: dense_strides(&shape, [0, 2, 3, 1].into_iter()), shape, ..*x });
    }
    let mut sizes = order.iter().rev().map(|&axis| x.shape[axis]);
    let [width, height] = [sizes.next(), sizes.next()].map(|size| size.unwrap_or(1));
    // Without an image's axes, the rows are tokens or samples. Their scales differ, so each becomes a plane of its own.
    let is_folded = x.shape.len() < 4 && width >= LEAST_FOLDED_WIDTH && width.is_multiple_of(4);
    let shape = if is_folded { vec![x.len() / width, 4, width / 4] } else { vec![sizes.product(), height, width] };
    Some(Region { strides: dense_strides(&shape, 0..3), shape, ..*x })
}

/// Compresses a tensor of any rank and order of axes, unless that would save little. It restores as flat memory.
#[pyfunction]
pub fn compress_activation(x: &Bound<'_, PyAny>) -> Result<Option<Compressed>> {
    let site = Site::of("x", x, &[])?;
    let Some(planes) = (site.first.len() > 0).then(|| planes_of_activation(&site.first)).flatten() else {
        return Ok(None);
    };
    let codec = codec_for(&planes)?;
    if (codec.value_bytes() as f64) < LEAST_RATIO * stash_bytes(&codec) as f64 {
        return Ok(None);
    }
    // SAFETY: the planes are the array's own elements.
    let memory = unsafe { encode(&site, &codec, &planes) }?;
    Ok(Some(Compressed { codec, memory, restored_shape: vec![planes.len()], strides: planes.strides }))
}
