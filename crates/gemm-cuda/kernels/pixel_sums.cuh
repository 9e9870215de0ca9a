// What `exact_sums.cuh` does, where K is the pixels. A warp's 16 rows are then adjacent channels under one tap.
#pragma once

#include "exact_sums.cuh"

struct PixelSums {
  const ExactSums& of;

  // All lanes get it.
  __device__ float one(int row, int column) const {
    float sum = 0.0f;
#pragma unroll 1
    for (int k = of.k_begin + fresh_lane_index(); k < of.k_end; k += 32) {
      int count;
      const float* const x = x_at(row, k, count);
      sum = fmaf(value(x, 0, count), w_at(column, k), sum);
    }
    return sum_across_warp(sum);
  }

  // Each lane stages the channels of one pixel, and sums one column.
  __device__ void stage_band(int first_column, char* staging) const {
    float totals[16] = {};
#pragma unroll 1
    for (int first = of.k_begin; first < of.k_end; first += 32) {
      const int lane = fresh_lane_index(), column = min(first_column + lane, of.tile.column_end - 1);
      int count;
      const float* const x = x_at(of.tile.first_row, first + lane, count);
      __syncwarp();  // the panel has been read
#pragma unroll
      for (int i = 0; i < 16; i += 4)
        reinterpret_cast<float4*>(staging)[8 * i + lane] = {value(x, i, count), value(x, i + 1, count), value(x, i + 2, count), value(x, i + 3, count)};
      __syncwarp();  // and written again
      float parts[16] = {};
#pragma unroll 2
      for (int pixel = 0; pixel < 32; pixel++) {
        const float w = w_at(column, first + pixel);
#pragma unroll
        for (int i = 0; i < 16; i++) parts[i] = fmaf(reinterpret_cast<const float*>(staging)[i / 4 * 128 + 4 * pixel + i % 4], w, parts[i]);
      }
      add_part(totals, parts);
    }
    const int lane = fresh_lane_index();
    __syncwarp();  // X has been read
#pragma unroll
    for (int row = 0; row < 16; row++) reinterpret_cast<float*>(staging + panel_offset(row, lane / 4))[lane % 4] = totals[row];
    __syncwarp();  // the sums have been written
  }

 private:
  __device__ static float value(const float* first, int index, int count) { return __uint_as_float(load_element<float>(first + index, index, count)); }

  // `count` becomes the number of channels from there on.
  __device__ const float* x_at(int row, int k, int& count) const {
    const Window& window = of.f.window;
    asm volatile("" : "+r"(row));  // the tap is cheaper to compute again than to keep
    const Corner corner = window.corner(k);
    const Tap tap = window.tap(row);
    count = k < of.k_end ? window.channels_left(corner, tap) : 0;
    return reinterpret_cast<const float*>(of.f.x.base) + window.offset(of.f.x, of.batch, corner, tap);
  }

  __device__ float w_at(int column, int k) const { return value(of.f.w.at<float>(of.batch, column, k) + of.f.w_images.before(k), 0, of.k_end - k); }
};
