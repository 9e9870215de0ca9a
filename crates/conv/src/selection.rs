//! Some taps of a layer's weights, seen as the weights of another layer.
#![forbid(unsafe_code)]

use crate::layer::Layer;

/// Evenly spaced taps along one axis of a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Taps {
    pub(crate) first: usize,
    pub(crate) step: isize,
    pub(crate) count: usize,
}

impl Taps {
    pub(crate) const NONE: Self = Self::whole(0);

    pub(crate) const fn whole(count: usize) -> Self {
        Self { first: 0, step: 1, count }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selection {
    /// Within each group, filters become channels and channels filters.
    pub(crate) exchanged: bool,
    /// Along the depth, the rows and the columns.
    pub(crate) taps: [Taps; 3],
}

/// Where selected weights lie among the row-major master weights.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Located {
    pub(crate) first: usize,
    pub(crate) group_step: usize,
    pub(crate) filter_step: usize,
    pub(crate) channel_step: usize,
    pub(crate) tap_steps: [isize; 3],
}

impl Selection {
    /// All taps of `layer`, in their order.
    pub(crate) fn whole(layer: &Layer, exchanged: bool) -> Self {
        let [_, _, sizes @ ..] = layer.weight_sizes;
        Self { exchanged, taps: sizes.map(Taps::whole) }
    }

    /// A plain layer like `master` with the selected weights. Without taps it has no channels, and a filter of size 1.
    pub(crate) fn layer(&self, master: &Layer) -> Layer {
        let (filters, channels) = if self.exchanged {
            (master.channels(), master.group_filters())
        } else {
            (master.filters(), master.group_channels())
        };
        let counts @ [depth, rows, columns] = self.taps.map(|taps| taps.count);
        let weight_sizes =
            if counts.contains(&0) { [filters, 0, 1, 1, 1] } else { [filters, channels, depth, rows, columns] };
        Layer { weight_sizes, transposed: false, output_padding: [0; 3], ..*master }
    }

    pub(crate) fn locate(&self, master: &Layer) -> Located {
        let ([rows, columns], steps) = (master.filter_size(), [master.taps(), master.window()]);
        let strides = [rows * columns, columns, 1];
        Located {
            first: self.taps.iter().zip(strides).map(|(taps, stride)| taps.first * stride).sum(),
            group_step: master.group_filters() * master.taps(),
            filter_step: steps[usize::from(self.exchanged)],
            channel_step: steps[usize::from(!self.exchanged)],
            tap_steps: std::array::from_fn(|axis| self.taps[axis].step * strides[axis] as isize),
        }
    }
}

impl Located {
    /// How far a filter's weights are from the first's. Filters are counted through all groups, of `group_filters` each.
    pub(crate) fn filter(&self, filter: usize, group_filters: usize) -> usize {
        filter / group_filters * self.group_step + filter % group_filters * self.filter_step
    }
}
