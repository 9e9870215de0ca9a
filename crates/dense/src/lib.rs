//! Dense layers and matrix products with f32 accuracy on tensor cores.
