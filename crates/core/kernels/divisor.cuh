// Division by a number that the host knows. `divisor.rs` makes it.
#pragma once

#include "mirrored.cuh"

// Divides numbers below 2^31 with a multiplication. A division takes twenty instructions that wait on each other.
MIRRORED struct Divisor {
  uint32_t value, multiplier, shift;

  __device__ uint32_t divide(uint32_t number) const { return (__umulhi(number, multiplier) + number) >> shift; }

  // Returns the remainder, and leaves the quotient in `number`.
  __device__ uint32_t peel(uint32_t& number) const {
    const uint32_t whole = number;
    number = divide(whole);
    return whole - number * value;
  }
};
