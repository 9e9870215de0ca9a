//! Stencils at copy speed for NVIDIA GPUs and the CPU.
