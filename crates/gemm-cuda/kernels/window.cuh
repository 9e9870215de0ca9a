// A convolution's input, seen as the matrix X that is never written out.
//
// Row m of X is the window of one output pixel. K runs over the filter's taps and, within each, over `channel_pitch`
// channels, of which those past `channels` are zero. For the weights' gradient X is the transpose of that, and K the pixels.
// X's strides step over groups, along a line, and over channels.
#pragma once

#include "product.cuh"

// The first pixel of a window, which may lie in the padding.
struct Corner {
  int image, x, y, z;
};

// A channel, and a pixel's distance from the corner.
struct Tap {
  int channel, x, y, z;
};

MIRRORED struct WindowAxis {
  int input, stride, dilation, start;
  int taps_end;  // the distance of a tap past the last
  Divisor output, filter;

  __device__ int peel_corner(uint32_t& pixel) const { return output.peel(pixel) * stride + start; }
  __device__ bool has(int at) const { return uint32_t(at) < uint32_t(input); }
};

MIRRORED struct Window {
  Divisor channel_pitch;  // 0 if X is a plain matrix
  int channels;
  uint16_t is_grouped, has_five_axes, sums_pixels;
  WindowAxis x, y, z;
  int64_t image_stride, plane_stride, line_stride;

  __device__ int pitch() const { return channel_pitch.value; }
  __device__ bool exists() const { return pitch() != 0; }

  template <bool HAS_DEPTH = true>
  __device__ Corner corner(uint32_t pixel) const {
    const int across = x.peel_corner(pixel), down = y.peel_corner(pixel), deep = HAS_DEPTH ? z.peel_corner(pixel) : 0;
    return {int(pixel), across, down, deep};
  }

  template <bool HAS_DEPTH = true>
  __device__ Tap tap(uint32_t index) const {
    const int channel = channel_pitch.peel(index), across = x.filter.peel(index), down = HAS_DEPTH ? y.filter.peel(index) : index;
    return {channel, across * x.dilation, down * y.dilation, HAS_DEPTH ? int(index) * z.dilation : 0};
  }

  // Moves on by `count` channels, which end at most at the next tap.
  template <bool HAS_DEPTH = true>
  __device__ void step(Tap& tap, int count) const {
    tap.channel += count;
    if (tap.channel == pitch()) tap.channel = 0, tap.x += x.dilation;
    if (tap.x == x.taps_end) tap.x = 0, tap.y += y.dilation;
    if (HAS_DEPTH && tap.y == y.taps_end) tap.y = 0, tap.z += z.dilation;
  }

  // How many values there are from this one on; none if 0 or less.
  __device__ int channels_left(const Corner& corner, const Tap& tap) const {
    return x.has(corner.x + tap.x) & y.has(corner.y + tap.y) & z.has(corner.z + tap.z) ? channels - tap.channel : 0;
  }

  __device__ int64_t offset(const Matrix& matrix, int group, const Corner& corner, const Tap& tap) const {
    return matrix.offset(group, corner.x + tap.x, tap.channel) + corner.image * image_stride + (corner.y + tap.y) * line_stride +
           (corner.z + tap.z) * plane_stride;
  }
};

// Where W's K is the pixels of several images.
MIRRORED struct Images {
  int64_t skip;  // an extra step after each; 0 if there is none
  Divisor pixels;

  __device__ int64_t before(uint32_t k) const { return pixels.divide(k) * skip; }
};
