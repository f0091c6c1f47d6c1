// The one matrix product behind every CPU kernel.
//
// Its right side is a panel, [depth][kPanel], in which each vector lane belongs to one sequence. Its left side is
// broadcast, an element at a time. So weights are used as torch holds them, any width works without padding, and a
// softmax or an LSTM cell runs down the lanes with no horizontal step.
#pragma once

#include "cpu/simd.h"

namespace seqirl::cpu::SEQIRL_SIMD {

// As many vectors as leave registers for six rows of sums.
constexpr Index kStripVectors = kLanes == 16 ? 4 : 2, kStrip = kStripVectors * kLanes;
// A panel is one or more such strips wide, so that the left side comes from memory once for all of them.
constexpr Index kPanel = 64, kPanelVectors = kPanel / kLanes;

// Two 16-bit integers, neighbours along the depth: the operand of x86's fastest exact product (see narrow.h).
using Pair = std::int32_t;

// Sums move from registers to float memory after this much depth, which keeps a panel's part in the L1 cache.
constexpr Index kDepthBlock = 128;

template <class T>
struct Left {
  const T* data;
  Index stride;                 // between rows
  Index step = 1;               // along the depth
  const Index* rows = nullptr;  // which rows to use, if not 0, 1, 2 and so on
};

// Rows of whole vectors.
template <class T>
struct Lanes {
  T* data;
  Index stride = kPanel;
};

enum class Into { kNew, kSum };

// out[i][lane] = (or +=) the sum over k of left[i][k] * right[k][lane], for `lanes` rounded up to whole vectors.
void product(Index rows, Index lanes, Index depth, Left<float> left, Lanes<const float> right, Lanes<float> out,
             Into into = Into::kNew);
void product(Index rows, Index lanes, Index depth, Left<Pair> left, Lanes<const Pair> right, Lanes<float> out,
             Into into = Into::kNew);

// With this few lanes, it is faster to run the vectors along the depth, which also reads the left side in order.
constexpr Index kThin = 2;

// `product` for at most kThin lanes and a left step of 1. The 16-bit `product` turns to it by itself, since its sums
// are exact. In float32 the rounding differs, so callers choose, by something that does not depend on the threads.
void thin_product(Index rows, Index lanes, Index depth, Left<float> left, Lanes<const float> right, Lanes<float> out,
                  Into into = Into::kNew);

inline auto float_product(bool thin) -> decltype(&thin_product) {
  if (thin) return thin_product;
  return product;
}

// Lane i is the dot product of x and row i of `matrix` [rows, depth]; lanes past `rows` repeat the last row's.
Vec row_dots(const float* matrix, Index rows, Index depth, const float* x);

// Copies a row, and fills its last vector with 0.
inline void copy_padded(const float* from, Index count, float* to) {
  for (Index k = 0; k < count; k += kLanes) store(to + k, load_first(from + k, count - k));
}

inline void add(float* to, const float* from, Index count, Into into = Into::kSum) {
  for (Index k = 0; k < count; k += kLanes) {
    const Vec x = load_first(from + k, count - k);
    store_first(to + k, into == Into::kSum ? x + load_first(to + k, count - k) : x, count - k);
  }
}

// Makes row(i), for i below `lanes`, lane i of a panel whose k-th line is at line(k). Fills the last vector with 0.
template <class Row, class Line>
void pack_lines(Index lanes, Index depth, const Row& row, const Line& line) {
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    const float* rows[kLanes];
    for (Index i = 0; i < kLanes; ++i) rows[i] = lane + i < lanes ? row(lane + i) : nullptr;
    for (Index k = 0; k < depth; k += kLanes) {
      Vec square[kLanes];
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; ++i) square[i] = rows[i] ? load_first(rows[i] + k, depth - k) : Vec{};
      transpose(square);
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; ++i) {
        if (k + i < depth) store(line(k + i) + lane, square[i]);
      }
    }
  }
}

template <class Row>
void pack(Index lanes, Index depth, const Row& row, float* panel) {
  pack_lines(lanes, depth, row, [panel](Index k) { return panel + k * kPanel; });
}

// The reverse of `pack`.
template <class Row>
void unpack(Index lanes, Index depth, const float* panel, const Row& row) {
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    for (Index k = 0; k < depth; k += kLanes) {
      Vec square[kLanes];
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; ++i) square[i] = k + i < depth ? load(panel + (k + i) * kPanel + lane) : Vec{};
      transpose(square);
      for (Index i = 0; i < smaller(kLanes, lanes - lane); ++i) store_first(row(lane + i) + k, square[i], depth - k);
    }
  }
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
