//! Times and verifies GPU and CPU kernels, with NVML readings and a roofline.
