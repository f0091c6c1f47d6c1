// Rounding floats to 16-bit integers, whose products x86 takes up to twice as fast.
//
// A vector becomes whole multiples of its `step`, chosen so that each run of kNarrowRun elements has a norm of at most
// kNarrowNorm. By Cauchy-Schwarz, a run's dot product then fits 32 bits, and `product` takes it without error.
#pragma once

#include "cpu/product.h"

namespace seqirl::cpu::SEQIRL_SIMD {

constexpr Index kNarrowRun = 2 * kDepthBlock;
constexpr float kNarrowNorm = 46340;  // The square root of 2^31, rounded down.

SEQIRL_INLINE Index pairs_in(Index depth) { return ceil_div<Index>(depth, 2); }

// The finest step that suits every row of `matrix` [rows, depth]. It is not finite if an element is not.
// `joined` is how many rows, laid end to end, a run may touch.
float narrow_step(const float* matrix, Index rows, Index depth, Index joined = 1);

// Writes pairs_in(depth) pairs.
void narrow_row(const float* row, Index depth, float step, Pair* out);

// Rounds each lane of a panel by its own step, into a panel of pairs_in(depth) lines. Steps are as narrow_step's.
void narrow_panel(const float* panel, Index lanes, Index depth, Pair* out, float* steps);

// A bound on the error of one dot product, over the product of the two steps. Each element is off by at most half a
// step, and meets a vector whose absolute values add up to at most kNarrowNorm * sqrt(depth * runs). The last factor
// covers float32's own rounding.
inline float narrow_error_bound(Index depth) {
  return kNarrowNorm * std::sqrt(static_cast<float>(depth * ceil_div(depth, kNarrowRun))) * 1.25f;
}

// The largest square norm of a rounded vector, in steps.
inline float narrow_square_norm(Index depth) {
  return kNarrowNorm * kNarrowNorm * static_cast<float>(ceil_div(depth, kNarrowRun));
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
