// Vectors as wide as the instruction set that this file is compiled for.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "common/args.h"
#include "common/portable.h"

namespace seqirl::cpu::SEQIRL_SIMD {

#if defined(__AVX512F__)
constexpr Index kLanes = 16;
#elif defined(__AVX2__)
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using LaneNumbers = std::make_integer_sequence<int, kLanes>;

template <class V = Vec>
SEQIRL_INLINE V load(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
SEQIRL_INLINE void store(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

SEQIRL_INLINE Vec splat(float x) { return x - Vec{}; }
SEQIRL_INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }
SEQIRL_INLINE Ints truncate(Vec x) { return __builtin_convertvector(x, Ints); }

template <int... I>
SEQIRL_INLINE Ints lane_numbers(std::integer_sequence<int, I...>) {
  return Ints{I...};
}

// True in the first `count` lanes.
SEQIRL_INLINE Ints first_lanes(Index count) {
  return lane_numbers(LaneNumbers{}) < static_cast<int>(smaller(count, kLanes));
}

// Reads no more than `count` floats, which is at least 1, and gives 0 in the other lanes.
SEQIRL_INLINE Vec load_first(const float* from, Index count) {
  if (count >= kLanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
  return Vec{from[0], count > 1 ? from[1] : 0.0f, count > 2 ? from[2] : 0.0f, 0.0f};
#endif
}

SEQIRL_INLINE Ints load_first(const std::int32_t* from, Index count) {
  if (count >= kLanes) return load<Ints>(from);
#if defined(__AVX2__)
  return (Ints)load_first(reinterpret_cast<const float*>(from), count);
#else
  return Ints{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

SEQIRL_INLINE void store_first(float* to, Vec v, Index count) {
  if (count >= kLanes) return store(to, v);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), v);
#else
  for (Index i = 0; i < count; ++i) to[i] = v[i];
#endif
}

// `larger`, in one instruction: GCC would compare and blend.
SEQIRL_INLINE Vec max(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xFFFF, b, a);
#elif defined(__AVX2__)
  return _mm256_max_ps(b, a);
#elif defined(__x86_64__)
  return _mm_max_ps(b, a);
#else
  return larger(a, b);
#endif
}

template <int... I>
SEQIRL_INLINE Vec shuffle(Vec a, Vec b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Ints{I...});
#endif
}

// Cuts a and b into runs of Run lanes, and interleaves their even runs (Odd = 0) or their odd ones.
template <int Run, int Odd, int... I>
SEQIRL_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return shuffle<((I & ~Run) + Odd * Run + (I & Run ? int{kLanes} : 0))...>(a, b);
}

template <int Run = 1>
SEQIRL_INLINE void transpose(Vec (&v)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & Run) continue;
    const Vec a = v[i], b = v[i | Run];
    v[i] = interleave<Run, 0>(a, b, LaneNumbers{});
    v[i | Run] = interleave<Run, 1>(a, b, LaneNumbers{});
  }
  if constexpr (2 * Run < kLanes) transpose<2 * Run>(v);
}

// Lane i of the result is the sum of v[i]. Overwrites v.
template <int Run = 1>
SEQIRL_INLINE Vec sum_each(Vec (&v)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; i += 2 * Run) {
    v[i] = interleave<Run, 0>(v[i], v[i + Run], LaneNumbers{}) + interleave<Run, 1>(v[i], v[i + Run], LaneNumbers{});
  }
  if constexpr (2 * Run < kLanes) sum_each<2 * Run>(v);
  return v[0];
}

template <int Run = kLanes / 2, class V, class Combine>
SEQIRL_INLINE auto reduce(V v, Combine combine) -> std::decay_t<decltype(v[0])> {
  // Every lane gets a true part of the result: one that met itself could overflow as an integer.
  const Vec lanes = (Vec)v;
  v = combine((V)interleave<Run, 0>(lanes, lanes, LaneNumbers{}), (V)interleave<Run, 1>(lanes, lanes, LaneNumbers{}));
  if constexpr (Run > 1) return reduce<Run / 2>(v, combine);
  return v[0];
}

template <class V>
SEQIRL_INLINE auto sum_lanes(V v) {
  return reduce(v, [](V a, V b) { return a + b; });
}

SEQIRL_INLINE float max_lane(Vec v) {
  return reduce(v, [](Vec a, Vec b) { return max(a, b); });
}

// Adding this to a float below 2^22 rounds it to a whole number, which is then the sum's low bits.
constexpr float kRounder = 0x1.8p23f;
constexpr float kLog2E = 1.44269504f, kLn2 = 0.693147181f;

// For x of at most 88, e^x = power * (1 + rest). The power is exactly 0 below -87.7.
struct SplitExp {
  Vec power, rest;
};

SEQIRL_INLINE SplitExp split_exp(Vec x) {
  x = max(x, splat(-88.0f));
  const Vec rounded = x * kLog2E + (kRounder + 127), n = rounded - (kRounder + 127);
  const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2 in two parts, the first exact when multiplied
  const Vec series = 0.5f + r * (1 / 6.0f + r * (1 / 24.0f + r * (1 / 119.65f + r * (1 / 718.0f))));
  return {(Vec)((Bits)rounded << 23), r + r * r * series};
}

SEQIRL_INLINE Vec exp_nonpositive(Vec x) {
  const auto [power, rest] = split_exp(x);
  return power + power * rest;
}

// For x from -0.5 to 1, as 2 artanh(x / (2 + x)).
SEQIRL_INLINE Vec log1p_small(Vec x) {
  const Vec s = x / (2.0f + x), q = s * s;
  return s * (2.0f + q * (2 / 3.0f + q * (2 / 5.0f + q * (2 / 7.0f + q * (2 / 9.0f + q * (2 / 11.0f + q / 6.0f))))));
}

// For positive normal x.
SEQIRL_INLINE Vec log(Vec x) {
  const Vec mantissa = (Vec)(((Ints)x & 0x007FFFFF) | 0x3F800000);
  return to_floats(((Ints)x >> 23) - 127) * kLn2 + log1p_small(mantissa - 1.0f);
}

}  // namespace seqirl::cpu::SEQIRL_SIMD

template <>
struct seqirl::Elementary<seqirl::cpu::SEQIRL_SIMD::Vec> {
  using Vec = cpu::SEQIRL_SIMD::Vec;

  // Saturates at e^80, whose reciprocal is still a normal float.
  static SEQIRL_INLINE Vec exp(Vec x) { return cpu::SEQIRL_SIMD::exp_nonpositive(smaller(x, Vec{} + 80.0f)); }

  // The formulas use these two on (-inf, 0] and on [0, 1] alone.
  static SEQIRL_INLINE Vec expm1(Vec x) {
    const auto [power, rest] = cpu::SEQIRL_SIMD::split_exp(x);
    return (power - 1.0f) + power * rest;
  }
  static SEQIRL_INLINE Vec log1p(Vec x) { return cpu::SEQIRL_SIMD::log1p_small(x); }
};
