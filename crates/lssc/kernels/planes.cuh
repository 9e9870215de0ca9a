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

  template <class Form>
  __device__ Corner corner(uint32_t block) const {
    // A form with fewer than four columns has one block a strip, and one with fewer rows one strip a plane.
    const uint32_t strip = Form::COLUMNS < 4 ? block : blocks_per_strip.quotient(block);
    const uint32_t plane = Form::ROWS < 4 ? strip : strips_per_plane.quotient(strip);
    const uint32_t x = Form::COLUMNS < 4 ? 0 : 4 * (block - strip * blocks_per_strip.value);
    const uint32_t y = Form::ROWS < 4 ? 0 : 4 * (strip - plane * strips_per_plane.value);
    return {plane * height + y, x, Extent::of(height - y, width - x)};
  }

  __device__ uint64_t offset(Corner corner) const { return uint64_t{corner.row} * width + corner.column; }
};
