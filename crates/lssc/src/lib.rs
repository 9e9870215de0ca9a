//! LSSC 4x4-block activation compression for NVIDIA GPUs and the CPU.
