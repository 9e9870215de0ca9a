//! `convolution` and `convolution_backward`.

use purlin_conv::Layout;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyTuple};

use super::choice::Form;
use super::{Attempt, Call, require};
use crate::array::{Array, Region, dense_strides};
use crate::conv::{Geometry, Layer, Pass};

/// A layer in the memory format that PyTorch would use. Its tensors' axes are always batch, channels and then the rest.
struct Chosen {
    layer: Layer,
    /// Those axes, from the outermost in memory on.
    order: Vec<usize>,
    output_shape: Vec<usize>,
}

impl Chosen {
    /// The arguments from `stride` to `groups` start at `first`.
    fn new<'py>(call: &mut Call<'_, 'py>, x: &Array<'py>, w: &Array<'py>, first: usize) -> Attempt<Self> {
        let axes = x.shape.len();
        require((3..=5).contains(&axes) && w.shape.len() == axes)?;
        let (stride, transposed, groups): (Vec<usize>, bool, _) =
            (call.value(first)?, call.value(first + 3)?, call.value(first + 5)?);
        let channels = x.shape[1];
        let cells_a_window = stride.iter().cycle().take(axes - 2).fold(1, |cells, &step| step.saturating_mul(cells));
        let windows = (x.len() / channels.max(1)).div_ceil(if transposed { 1 } else { cells_a_window.max(1) });
        let form = Form::Conv { channels, groups, window: w.shape[2..].iter().product() };
        let precision = call.choose(form, x.dtype, windows.saturating_mul(w.len()))?;

        let (padding, dilation, output_padding) =
            (call.value(first + 1)?, call.value(first + 2)?, call.value(first + 4)?);
        let geometry = Geometry { stride, padding, dilation, transposed, output_padding, groups };
        let plain = Layer::new(x, w, geometry.clone(), Layout::Nchw, precision)?;
        let output_shape = plain.output_shape()?;
        require(!output_shape.contains(&0))?;
        let is_row_major = |tensor: &Region| tensor.strides == dense_strides(&tensor.shape, 0..axes);
        let ask_pytorch = || {
            let settings = call.args.get_slice(first, first + 6);
            call.kernel.hooks.is_channels_last.bind(call.py).call1((&x.object, &w.object, settings))?.is_truthy()
        };
        if (is_row_major(x) && is_row_major(w)) || !ask_pytorch()? {
            return Ok(Self { layer: plain, order: (0..axes).collect(), output_shape });
        }
        let order: Vec<usize> = [0].into_iter().chain(2..axes).chain([1]).collect();
        let layer = Layer::new(&x.permuted(order.iter().copied()), w, geometry, Layout::Nhwc, precision)?;
        Ok(Self { layer, order, output_shape })
    }

    fn strides(&self, shape: &[usize]) -> Vec<usize> {
        dense_strides(shape, self.order.iter().copied())
    }

    fn empty<'py>(&self, call: &Call<'_, 'py>, like: &Array<'py>, shape: &[usize]) -> Attempt<Array<'py>> {
        call.empty(like, shape, &self.strides(shape))
    }

    fn dense<'py>(&self, call: &Call<'_, 'py>, images: &Array<'py>) -> Attempt<Array<'py>> {
        call.restrided(images.clone(), &self.strides(&images.shape))
    }

    fn in_layout(&self, images: &Region) -> Region {
        images.permuted(self.order.iter().copied())
    }
}

pub(super) fn take_forward<'py>(call: &mut Call<'_, 'py>) -> Attempt<Bound<'py, PyAny>> {
    let (x, w) = (call.tensor(0)?, call.tensor(1)?);
    let chosen = Chosen::new(call, &x, &w, 3)?;
    let bias = (!call.args.get_item(2)?.is_none()).then(|| call.tensor(2)).transpose()?;
    bias.as_ref().map_or(Ok(()), |bias| bias.check_bias(&x, chosen.output_shape[1]))?;

    let (x, y) = (chosen.dense(call, &x)?, chosen.empty(call, &x, &chosen.output_shape)?);
    let (site, pass) = (call.site(&x)?, Pass::Forward { bias_len: bias.as_ref().map(|bias| bias.len()) });
    // SAFETY: the devices were compared, and `y` is new.
    unsafe { chosen.layer.run(&site, pass, (&w, bias.as_deref()), &chosen.in_layout(&x), &chosen.in_layout(&y)) }?;
    Ok(y.object)
}

pub(super) fn take_backward<'py>(call: &mut Call<'_, 'py>) -> Attempt<Bound<'py, PyAny>> {
    let (x, w) = (call.tensor(1)?, call.tensor(2)?);
    let chosen = Chosen::new(call, &x, &w, 4)?;
    let (dy, [wants_dx, wants_dw, wants_db]) = (call.tensor(0)?, call.value::<[bool; 3]>(10)?);
    dy.check_like("the output's gradient", &x, "x")?;
    // The bias's gradient comes only with that of the weights.
    require(dy.shape == chosen.output_shape && (wants_dw || !wants_db))?;

    let (site, dy) = (call.site(&x)?, chosen.dense(call, &dy)?);
    let dx = wants_dx.then(|| chosen.empty(call, &x, &x.shape)).transpose()?;
    let dw = wants_dw.then(|| chosen.empty(call, &x, &w.shape)).transpose()?;
    let db = wants_db.then(|| site.empty(&dy.shape[1..2])).transpose()?;
    let from = chosen.in_layout(&dy);
    if let Some(dx) = &dx {
        // SAFETY: the devices were compared, and `dx` is new.
        unsafe { chosen.layer.run(&site, Pass::InputGradient, (&w, None), &from, &chosen.in_layout(dx)) }?;
    }
    if let Some(dw) = &dw {
        let x = chosen.dense(call, &x)?;
        // SAFETY: so are `dw` and `db`.
        unsafe { chosen.layer.run_weight_gradient(&site, (&chosen.in_layout(&x), &from), (dw, db.as_deref())) }?;
    }
    Ok(PyTuple::new(call.py, [dx, dw, db].map(|gradient| gradient.map(|gradient| gradient.object)))?.into_any())
}

/// Does what the original kernel of `convolution` does. Calling that from Python takes twice as long.
pub(super) fn pass_on<'py>(call: &Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
    let hooks = &call.kernel.hooks;
    let flags = [
        call.flag(&hooks.cudnn_benchmark)?,
        call.flag(&hooks.cudnn_deterministic)? || call.flag(&hooks.deterministic_algorithms)?,
        call.flag(&hooks.cudnn_enabled)?,
        call.allows_tf32(true)?,
    ];
    let flags = flags.map(|flag| PyBool::new(call.py, flag).to_owned().into_any());
    hooks.convolution.bind(call.py).call1(PyTuple::new(call.py, call.args.iter().chain(flags).collect::<Vec<_>>())?)
}
