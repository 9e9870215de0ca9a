//! Launches the products of one convolution.

use purlin_core::internal::{Memory, fill_bytes};
use purlin_core::{DType, Gpu, Result, ViewMut};
use purlin_gemm_cuda::{self as engine, Addresses};
use purlin_layout::{Rearrange, Side};

use super::phases::has_holes;
use super::{Piece, ProductSchedule};
use crate::forms::Request;
use crate::lowering::Part;
use crate::problem::Direction;
use crate::storage::Forms;
use crate::views::{Tensor, Views};

#[derive(Debug)]
pub(crate) struct ProductLauncher {
    part: Part,
    pieces: Vec<(Piece, engine::Launcher)>,
    /// Only where some outputs have no terms.
    filler: Option<(Gpu, Rearrange)>,
}

impl ProductLauncher {
    pub(crate) fn load(gpu: &Gpu, part: &Part, schedule: &ProductSchedule) -> Result<Self> {
        let load =
            |(piece, schedule): &(Piece, engine::Schedule)| Ok((*piece, engine::Launcher::new(gpu, schedule.clone())?));
        let has_holes = part.problem.direction == Direction::Transposed && has_holes(&part.problem);
        Ok(Self {
            part: *part,
            pieces: schedule.pieces.iter().map(load).collect::<Result<_>>()?,
            filler: has_holes.then(|| Rearrange::load(gpu)).transpose()?.map(|rearrange| (gpu.clone(), rearrange)),
        })
    }

    fn reads_weights(&self) -> bool {
        self.part.problem.direction != Direction::Weights
    }

    pub(crate) fn requests(&self) -> impl Iterator<Item = Request> {
        self.pieces.iter().filter(|_| self.reads_weights()).map(|(piece, _)| piece.request(self.part.selection))
    }

    /// Each launcher with its operands and its part of the scratch, or `None` if it cannot take the views.
    fn launches<'a>(
        &'a self,
        forms: Forms<'a>,
        views: &'a Views,
        scratch: u64,
    ) -> impl Iterator<Item = Option<(&'a engine::Launcher, Addresses, u64)>> {
        self.pieces.iter().enumerate().map(move |(index, (piece, launcher))| {
            let weights = self.reads_weights().then(|| forms.product(&piece.request(self.part.selection)));
            let operands = piece.operands(&self.part.problem.layer, &launcher.schedule().problem(), views, weights)?;
            let first = &self.pieces[0].1;
            let (operands, scratch) = match index {
                0 => (operands, scratch),
                _ => (first.with_x_as_read(operands, scratch), scratch + first.schedule().x_copy_bytes() as u64),
            };
            launcher.takes(&operands).then_some((launcher, operands, scratch))
        })
    }

    pub(crate) fn takes(&self, forms: Forms<'_>, views: &Views) -> bool {
        let adds_in_holes = self.filler.is_some() && views.residual.is_some() && self.has_bias(forms);
        !adds_in_holes && self.launches(forms, views, 0).all(|launch| launch.is_some())
    }

    fn has_bias(&self, forms: Forms<'_>) -> bool {
        forms.product(&self.pieces[0].0.request(self.part.selection)).bias().is_some()
    }

    /// Writes the bias, the residual or zeros to all outputs, if some have no terms. It needs what [`Self::launch`] does.
    unsafe fn fill_holes(&self, forms: Forms<'_>, Views { output, residual, .. }: &Views) -> Result<()> {
        let Some((gpu, rearrange)) = &self.filler else { return Ok(()) };
        let has_bias = self.has_bias(forms);
        if let Some(len) = output.dense_len().filter(|_| !has_bias && residual.is_none()) {
            // SAFETY: the caller's promise; those cells are the output.
            return fill_bytes(gpu, unsafe { ViewMut::from_raw(gpu, output.address, output.dtype, &[len], &[1]) }?, 0);
        }
        let side = |view: Tensor| Side { address: view.address, strides: view.all_strides(), dtype: view.dtype };
        let address = forms.bias().map_or(0, Memory::address);
        let bias = Side { address, strides: [0, has_bias.into(), 0, 0, 0], dtype: DType::F32 };
        let source = residual.map_or(bias, |(view, _)| side(view));
        // SAFETY: the caller's promise; there is a bias or a zero for each channel.
        unsafe { rearrange.launch(source, side(*output), self.part.problem.operand_sizes()[1]) }
    }

    /// # Safety
    /// It [takes](Self::takes) the views. They, the forms and the scratch are valid for the problem on this stream.
    pub(crate) unsafe fn launch(&self, forms: Forms<'_>, views: &Views, scratch: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.fill_holes(forms, views) }?;
        self.launches(forms, views, scratch).try_for_each(|launch| {
            let (launcher, operands, scratch) = launch.expect("it takes the views");
            // SAFETY: the caller's promise.
            unsafe { launcher.run(operands, scratch) }
        })
    }
}
