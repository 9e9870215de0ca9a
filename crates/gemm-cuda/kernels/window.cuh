// A convolution's input, seen as the matrix X that is never written out.
//
// Row m of X is the window of one output pixel. K runs over the filter's taps and, within each, over `channel_pitch`
// channels, of which those past `channels` are zero. X's strides step over groups, along a line, and over channels.
#pragma once

#include "product.cuh"

// The first pixel of a window, which may lie in the padding.
struct Corner {
  int image, x, y;
};

// A value of K: a channel, and a pixel's distance from the corner.
struct Tap {
  int channel, x, y;
};

MIRRORED struct Window {
  int64_t image_stride, line_stride;
  int2 input, stride, dilation, padding;
  Divisor output_width, output_height, filter_width;
  Divisor channel_pitch;  // 0 if X is a plain matrix
  int channels;
  uint32_t is_grouped;

  __device__ int pitch() const { return channel_pitch.value; }
  __device__ bool exists() const { return pitch() != 0; }

  __device__ Corner corner(uint32_t row) const {
    const int x = output_width.peel(row), y = output_height.peel(row);
    return {int(row), x * stride.x - padding.x, y * stride.y - padding.y};
  }

  __device__ Tap tap(uint32_t k) const {
    const int channel = channel_pitch.peel(k), x = filter_width.peel(k);
    return {channel, x * dilation.x, int(k) * dilation.y};
  }

  __device__ void advance(Tap& tap, int count) const {
    for (tap.channel += count; tap.channel >= pitch(); tap.channel -= pitch()) {
      tap.x += dilation.x;
      if (tap.x == filter_width.value * dilation.x) tap.x = 0, tap.y += dilation.y;
    }
  }

  // How many values there are from this one on; none if 0 or less.
  __device__ int channels_left(const Corner& corner, const Tap& tap) const {
    const bool inside = uint32_t(corner.x + tap.x) < uint32_t(input.x) && uint32_t(corner.y + tap.y) < uint32_t(input.y);
    return inside ? channels - tap.channel : 0;
  }

  __device__ int64_t offset(const Matrix& x, int group, const Corner& corner, const Tap& tap) const {
    return x.offset(group, corner.x + tap.x, tap.channel) + corner.image * image_stride + (corner.y + tap.y) * line_stride;
  }
};
