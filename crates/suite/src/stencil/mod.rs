//! Stencils: `stencil:shape=[Dx]HxW,taps=slope|star|box|heat|gaussian,radius=R[,steps=][,boundary=][,dtype=][,update=wave]`.
#![forbid(unsafe_code)]

mod candle;
mod case;
mod expected;
mod workload;

use crate::family::Family;

pub(crate) static FAMILY: Family = Family {
    name: "stencil",
    kinds: &["stencil"],
    parse: workload::parse,
    variants: purlin_stencil::internal::variant_names,
    random_case: case::random,
};

/// Which weights of the window are not zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pattern {
    /// Those on the axes through the centre.
    Star,
    /// All.
    Box,
}

impl Pattern {
    /// The window of these radii and its weights, which come from `draw`, scaled so that their magnitudes sum to at most 1.
    fn weights(self, radii: &[usize], mut draw: impl FnMut() -> f64) -> (Vec<usize>, Vec<f64>) {
        let window: Vec<usize> = radii.iter().map(|radius| 2 * radius + 1).collect();
        let weight = |index| {
            let place = purlin_harness::coordinates(index, &window);
            let axes_off_centre = place.iter().zip(radii).filter(|(at, centre)| at != centre).count();
            if self == Self::Box || axes_off_centre <= 1 { draw() } else { 0.0 }
        };
        let mut weights: Vec<f64> = (0..window.iter().product()).map(weight).collect();
        let total = weights.iter().map(|weight| weight.abs()).sum::<f64>().max(f64::MIN_POSITIVE);
        weights.iter_mut().for_each(|weight| *weight /= total);
        (window, weights)
    }
}
