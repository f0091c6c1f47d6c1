// The tiled float32 product under every large kernel. A block's 16 x 16 threads each keep N x N sums in registers,
// which the caller then consumes in place. Each sum runs over k in order, so it has the same bits in any tile.
#pragma once

#include "cuda/device.cuh"

namespace seqirl::cuda {

// values[first] to values[first + 3], with 0 from `size` on. One 16-byte load where alignment allows.
SEQIRL_DEVICE float4 load_quad(const float* values, int first, int size) {
  if (!values || first >= size) return {};
  const float* p = values + first;
  const int left = size - first;
  if (left >= 4 && reinterpret_cast<std::uintptr_t>(p) % 16 == 0) return *reinterpret_cast<const float4*>(p);
  return {p[0], left > 1 ? p[1] : 0.0f, left > 2 ? p[2] : 0.0f, left > 3 ? p[3] : 0.0f};
}

SEQIRL_DEVICE float part(const float4& quad, int i) {
  return i == 0 ? quad.x : i == 1 ? quad.y : i == 2 ? quad.z : quad.w;
}

template <int N>
struct Tile {
  // Each thread copies exactly one quad of each operand in a step.
  static constexpr int kEach = N, kSide = 16 * N, kDepth = 4 * kThreads / kSide;

  // [k][line]. The padding moves the quads that a warp transposes to different banks.
  using Stage = float[kDepth][kSide + 4];
  struct alignas(16) Stages {
    Stage left[2], right[2];
  };

  // An operand whose lines (the tile's rows or columns) are contiguous in k.
  struct Along {
    const float* line;

    static SEQIRL_DEVICE int own_line() { return thread() / (kDepth / 4); }
    static SEQIRL_DEVICE int own_k() { return thread() % (kDepth / 4) * 4; }
    SEQIRL_DEVICE float4 fetch(int k, int depth) const { return load_quad(line, k + own_k(), depth); }
    static SEQIRL_DEVICE void stash(Stage& stage, float4 quad) {
#pragma unroll
      for (int i = 0; i < 4; ++i) stage[own_k() + i][own_line()] = part(quad, i);
    }
  };

  // An operand that is contiguous across its lines.
  template <class Find>
  struct Across {
    Find find;
    int lines;

    static SEQIRL_DEVICE int own_line() { return thread() % (kSide / 4) * 4; }
    static SEQIRL_DEVICE int own_k() { return thread() / (kSide / 4); }
    SEQIRL_DEVICE float4 fetch(int k, int depth) const {
      return load_quad(k + own_k() < depth ? find(k + own_k()) : nullptr, own_line(), lines);
    }
    static SEQIRL_DEVICE void stash(Stage& stage, float4 quad) {
      *reinterpret_cast<float4*>(&stage[own_k()][own_line()]) = quad;
    }
  };

  // find(i) points to line i, so gathering and interleaving lines is free. Lines from `lines` on are zeros.
  template <class Find>
  static SEQIRL_DEVICE Along along(int lines, Find find) {
    return {Along::own_line() < lines ? find(Along::own_line()) : nullptr};
  }

  // find(k) points to element k of the first line.
  template <class Find>
  static SEQIRL_DEVICE Across<Find> across(int lines, Find find) {
    return {find, lines};
  }

  // How many of `size` lines lie in the tile that starts at `first`.
  static SEQIRL_DEVICE int extent(Index first, Index size) {
    return static_cast<int>(smaller<Index>(kSide, size - first));
  }

  // Where sums[i][j] lies. A thread has runs of four, 64 apart, so that a half-warp reads 256 contiguous bytes of a
  // stage. The 16 lanes of a half-warp share their rows.
  static SEQIRL_DEVICE int row(int i) { return i / 4 * 64 + thread() / 16 * 4 + i % 4; }
  static SEQIRL_DEVICE int column(int j) { return j / 4 * 64 + thread() % 16 * 4 + j % 4; }

  float sums[N][N] = {};

  // sums += left right'. The whole block calls it. The next step's loads are in flight during this one's arithmetic.
  template <class Left, class Right>
  SEQIRL_DEVICE void add_product(Index size, Left left, Right right, Stages& stages = shared<Stages>()) {
    const int depth = static_cast<int>(size);
    float4 next_left = left.fetch(0, depth), next_right = right.fetch(0, depth);
    for (int k = 0, turn = 0; k < depth; k += kDepth, turn ^= 1) {
      left.stash(stages.left[turn], next_left);
      right.stash(stages.right[turn], next_right);
      __syncthreads();  // This stage is written before it is read, and the other is read before it is rewritten.
      next_left = left.fetch(k + kDepth, depth);
      next_right = right.fetch(k + kDepth, depth);
      add_stage(stages.left[turn], stages.right[turn]);
    }
    __syncthreads();  // The last stage is read before its memory is used again.
  }

 private:
  SEQIRL_DEVICE void add_stage(const Stage& left, const Stage& right) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      float4 x[N / 4], y[N / 4];
#pragma unroll
      for (int run = 0; run < N / 4; ++run) {
        x[run] = *reinterpret_cast<const float4*>(&left[k][row(4 * run)]);
        y[run] = *reinterpret_cast<const float4*>(&right[k][column(4 * run)]);
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
#pragma unroll
        for (int j = 0; j < N; ++j) sums[i][j] = fmaf(part(x[i / 4], i % 4), part(y[j / 4], j % 4), sums[i][j]);
      }
    }
  }
};

using Wide = Tile<8>;    // 128 x 128: 16 multiply-adds for each 16-byte read of shared memory.
using Narrow = Tile<4>;  // 64 x 64: half that, but four times the blocks, and registers to spare.

template <class T>
SEQIRL_INLINE Index tiles(Index size) {
  return ceil_div<Index>(size, T::kSide);
}

}  // namespace seqirl::cuda
