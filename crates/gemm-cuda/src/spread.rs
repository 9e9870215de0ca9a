//! The destination of a strided transposed convolution, which `spread.cuh` explains.
#![forbid(unsafe_code)]

use purlin_core::internal::Divisor;

use crate::matrix::PIECE_BYTES;
use crate::mirrored::product::{Access, Destination, Matrix};
use crate::mirrored::spread::{self, MOST_PHASES_ACROSS, MOST_PHASES_DEEP, MOST_PHASES_DOWN};

/// Along the depth, the rows and the columns.
pub const MOST_PHASES: [usize; 3] = [MOST_PHASES_DEEP, MOST_PHASES_DOWN, MOST_PHASES_ACROSS];

/// The cells of one axis of Y that a product writes: from each of `rows` steps of the stride, `phases` adjacent ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cells {
    pub rows: usize,
    pub phases: usize,
    pub first: isize,
    pub stride: usize,
    /// Of the axis. Cells before and after it are dropped.
    pub size: usize,
}

/// Where a product's rows and columns go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spread {
    /// The depth, the rows and the columns.
    pub cells: [Cells; 3],
    /// Those of one group, and how many of them stand together among the columns.
    pub channels: usize,
    pub run: usize,
}

impl Spread {
    /// Whether each `piece` of columns is adjacent and aligned in a tensor of these strides.
    fn has_pieces(&self, piece: usize, strides: [usize; 5]) -> bool {
        let across = self.cells[2];
        let (adjacent, counts) = match self.run {
            1 => (4, [across.phases, across.first.unsigned_abs(), across.stride, across.size]),
            run => (1, [run; 4]),
        };
        let others = (0..5).filter(|&axis| axis != adjacent).map(|axis| strides[axis]);
        strides[adjacent] == 1 && others.chain(counts).all(|count| count.is_multiple_of(piece))
    }
}

impl Destination {
    /// Spreads the outputs over a Y and a residual with these strides, in NCDHW order. Their matrices have only the
    /// step between batches. `None` if a column's offset would not fit 32 bits.
    pub fn spread(self, over: &Spread, strides: [[usize; 5]; 2]) -> Option<Self> {
        let reach = |strides: &[usize; 5]| {
            let phases = over.cells.iter().zip(&strides[2..]).map(|(cells, stride)| (cells.phases - 1) * stride);
            phases.fold((over.channels - 1) * strides[1], usize::saturating_add)
        };
        let piece = PIECE_BYTES / self.dtype.size_bytes();
        let has_pieces = |(matrix, strides): (Matrix, [usize; 5])| {
            Matrix { column_stride: 1, ..matrix }.has_vectors(piece, self.dtype) && over.has_pieces(piece, strides)
        };
        let steps = |axis: usize| strides.map(|strides| strides[axis] as u64);
        let axes = [2, 1, 0].map(|axis| {
            let Cells { rows, phases, first, stride, size } = over.cells[axis];
            let [first, stride, size] = [first as usize, stride, size].map(|cells| cells as u32);
            let [rows, phases] = [rows, phases].map(Divisor::new);
            spread::SpreadAxis { steps: steps(2 + axis), rows, phases, first, stride, size }
        });
        let spread = spread::Spread {
            axes,
            image_steps: steps(0),
            channel_steps: steps(1),
            run: Divisor::new(over.run),
            has_pieces: [self.y, self.residual].into_iter().zip(strides).all(has_pieces).into(),
        };
        strides.iter().all(|strides| u32::try_from(reach(strides)).is_ok()).then_some(Self {
            spread,
            access: Access::Spread,
            ..self
        })
    }
}
