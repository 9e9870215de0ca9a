//! This crate's own classes of kernel. Each module goes with the source of its name, which explains the algorithm.

mod depthwise_columns;
mod depthwise_lines;
mod depthwise_pixels;
mod depthwise_rows;
mod depthwise_walks;
mod direct;
mod general;
mod general_weights;
mod patch;
mod patch_weights;
mod phases;
mod pointwise;
mod sliding_weights;
mod weight_tiles;
mod windows;

pub(crate) use depthwise_columns::{CLASS as COLUMNS, offer_for_any_views as columns_for_any_views};
pub(crate) use depthwise_walks::{CLASS as WALKS, offer_for_any_views as walks_for_any_views};
pub(crate) use general::CLASS as GENERAL;
pub(crate) use general_weights::CLASS as GENERAL_WEIGHTS;
pub(crate) use patch::CLASS as PATCH;

use crate::class::Class;

pub(crate) static CLASSES: [&Class; 14] = [
    &general::CLASS,
    &direct::CLASS,
    &windows::CLASS,
    &patch::CLASS,
    &pointwise::CLASS,
    &depthwise_columns::CLASS,
    &depthwise_lines::CLASS,
    &depthwise_rows::CLASS,
    &depthwise_pixels::CLASS,
    &depthwise_walks::CLASS,
    &phases::CLASS,
    &general_weights::CLASS,
    &sliding_weights::CLASS,
    &patch_weights::CLASS,
];
