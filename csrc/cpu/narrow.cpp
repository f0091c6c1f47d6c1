#include "cpu/narrow.h"

#include "common/maths.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

// From the largest square of a run's norm and of an element. Rounding adds at most 8 to a norm; the floor keeps a
// vector whose squares underflow from overflowing.
float step_for(float run_square, float element_square) {
  return larger(larger(std::sqrt(run_square) / (kNarrowNorm - 16), std::sqrt(element_square) / 32766), 1e-15f);
}

// Whole numbers in the low 16 bits.
SEQIRL_INLINE Bits rounded(Vec x, Vec scale) { return (Bits)(x * scale + kRounder); }

}  // namespace

float narrow_step(const float* matrix, Index rows, Index depth, Index joined) {
  Vec element{};
  float run = 0, zero_or_nan = 0;
  for (const float* row = matrix; row != matrix + rows * depth; row += depth) {
    // A run that may start anywhere in a row is bounded by whole rows.
    const Index length = joined > 1 ? depth : kNarrowRun;
    for (Index begin = 0; begin < depth; begin += length) {
      Vec squares{};
      for (Index k = begin; k < smaller(depth, begin + length); k += kLanes) {
        const Vec x = load_first(row + k, depth - k);
        element = max(element, x * x);
        squares += x * x;
      }
      const float square = sum_lanes(squares);
      run = larger(run, square);
      zero_or_nan += square * 0.0f;
    }
  }
  return step_for(run * static_cast<float>(joined), max_lane(element)) + zero_or_nan;
}

void narrow_row(const float* row, Index depth, float step, Pair* out) {
  using Shorts = std::uint16_t __attribute__((vector_size(2 * kLanes)));
  const Vec scale = splat(1 / step);
  Index k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    store(out + k / 2, __builtin_convertvector(rounded(load(row + k), scale), Shorts));
  }
  if (k == depth) return;
  const Bits rest = rounded(load_first(row + k, depth - k), scale);
  for (Index i = 0; k + i < depth; i += 2) out[(k + i) / 2] = static_cast<Pair>((rest[i] & 0xFFFF) | rest[i + 1] << 16);
}

void narrow_panel(const float* panel, Index lanes, Index depth, Pair* out, float* steps) {
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    Vec element{}, run{}, zero_or_nan{};
    for (Index begin = 0; begin < depth; begin += kNarrowRun) {
      Vec squares{};
      for (Index k = begin; k < smaller(depth, begin + kNarrowRun); ++k) {
        const Vec x = load(panel + k * kPanel + lane);
        element = max(element, x * x);
        squares += x * x;
      }
      run = max(run, squares);
      zero_or_nan += squares * 0.0f;
    }
    for (Index i = 0; i < kLanes; ++i) steps[lane + i] = step_for(run[i], element[i]) + zero_or_nan[i];
    const Vec scale = 1.0f / load(steps + lane);
    for (Index k = 0; k < depth; k += 2) {
      const Vec low = load(panel + k * kPanel + lane);
      const Vec high = k + 1 < depth ? load(panel + (k + 1) * kPanel + lane) : Vec{};
      store(out + k / 2 * kPanel + lane, (rounded(low, scale) & 0xFFFF) | rounded(high, scale) << 16);
    }
  }
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
