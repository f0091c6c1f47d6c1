// The few things that let one formula serve a CUDA thread's float and a CPU's vector of floats.
#pragma once

#include <cmath>

// Always inlined, so that no copy compiled for one instruction set is linked into another's code.
#ifdef __CUDACC__
#define SEQIRL_INLINE __host__ __device__ __forceinline__
#else
#define SEQIRL_INLINE inline __attribute__((always_inline))
#endif

namespace seqirl {

// cpu/simd.h has the same for vectors.
template <class T>
struct Elementary;

template <>
struct Elementary<float> {
  static SEQIRL_INLINE float exp(float x) { return ::expf(x); }
  static SEQIRL_INLINE float expm1(float x) { return ::expm1f(x); }
  static SEQIRL_INLINE float log1p(float x) { return ::log1pf(x); }
};

// Both give `a` if either is NaN.
template <class T>
SEQIRL_INLINE T larger(T a, T b) {
  return b > a ? b : a;
}

template <class T>
SEQIRL_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SEQIRL_INLINE T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
SEQIRL_INLINE T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

}  // namespace seqirl
