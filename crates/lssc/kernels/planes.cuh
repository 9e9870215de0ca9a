// Where blocks lie in a gapless tensor of fewer than 2^30 blocks, whose rows can be numbered in 32 bits.
//
// A strip is one row of blocks. Strips are numbered through all planes, and follow each other without gaps both as
// values and as blocks.
#pragma once

#include "block.cuh"

// Divides numbers below 2^31 by a multiplication. Rust's `Divisor` makes it.
struct Divisor {
  uint32_t value, multiplier, shift;

  __device__ uint32_t quotient(uint32_t n) const { return __umulhi(2 * n, multiplier) >> shift; }
};

// A block's first cell, with rows numbered through all planes.
struct Corner {
  uint32_t row, column;
  Extent extent;
};

struct Planes {
  uint32_t height, width, blocks;
  Divisor strips_per_plane, blocks_per_strip;

  __device__ Corner corner(uint32_t block) const {
    const uint32_t strip = blocks_per_strip.quotient(block), plane = strips_per_plane.quotient(strip);
    const uint32_t y = 4 * (strip - plane * strips_per_plane.value), x = 4 * (block - strip * blocks_per_strip.value);
    return {plane * height + y, x, Extent::of(height - y, width - x)};
  }

  __device__ uint64_t offset(Corner corner) const { return uint64_t{corner.row} * width + corner.column; }
};
