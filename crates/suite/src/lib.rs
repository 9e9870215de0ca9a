//! Purlin's workloads and checks, beside cuBLASLt, cuDNN and candle.
