//! 2-D convolutions for NVIDIA GPUs and the CPU.
