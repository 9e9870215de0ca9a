//! How many blocks an SM's shared memory holds.
#![forbid(unsafe_code)]

use super::info::GpuInfo;

/// The driver keeps this much for each block.
const RESERVED_BYTES: usize = 1024;

fn sm_bytes(card: &GpuInfo) -> usize {
    card.shared_bytes_per_block as usize + RESERVED_BYTES
}

/// How many blocks of `shared_bytes` fit.
pub fn blocks_that_fit(card: &GpuInfo, shared_bytes: usize) -> usize {
    sm_bytes(card) / (shared_bytes + RESERVED_BYTES)
}

/// The least shared bytes of a block with which no more than `blocks` fit.
pub fn shared_bytes_that_limit_to(card: &GpuInfo, blocks: usize) -> usize {
    (sm_bytes(card) / (blocks + 1) + 1).saturating_sub(RESERVED_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::info::cards;

    #[test]
    fn a_byte_less_would_let_another_block_in() {
        for (card, blocks) in cards().iter().flat_map(|card| (1..32).map(move |blocks| (card, blocks))) {
            let bytes = shared_bytes_that_limit_to(card, blocks);
            assert_eq!([bytes, bytes - 1].map(|bytes| blocks_that_fit(card, bytes)), [blocks, blocks + 1]);
        }
    }
}
