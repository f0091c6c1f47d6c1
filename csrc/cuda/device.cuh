// Launches, shared memory, faults and warp-wide steps. Every kernel has a one-dimensional grid of 256-thread blocks
// and at most 48 KB of shared memory, which any device grants without being asked.
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <stdexcept>

#include "common/portable.h"
#include "cuda/dispatch.h"

// A kernel whose scratch memory would pass this works in chunks.
#ifndef SEQIRL_SCRATCH_BYTES
#define SEQIRL_SCRATCH_BYTES (1 << 28)
#endif

#define SEQIRL_DEVICE __device__ __forceinline__

#ifdef __CUDACC__  // <cassert> leaves this out of release builds.
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned, const char*) noexcept
    __attribute__((noreturn));
#endif

namespace seqirl::cuda {

constexpr int kThreads = 256, kLanes = 32, kWarps = kThreads / kLanes;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr Index kScratchFloats = SEQIRL_SCRATCH_BYTES / sizeof(float);

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, where CUDA can recover.
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

template <class... Parameters, class... Arguments>
void enqueue(const Launch& launch, void (*kernel)(Parameters...), Index blocks, const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > INT_MAX) throw std::invalid_argument("the input is too large for one CUDA grid");
  cudaLaunchConfig_t config{};
  config.gridDim.x = static_cast<unsigned>(blocks);
  config.blockDim.x = kThreads;
  config.stream = static_cast<cudaStream_t>(launch.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
void clear(const Launch& launch, T* values, Index count) {
  if (count) check(cudaMemsetAsync(values, 0, sizeof(T) * count, static_cast<cudaStream_t>(launch.stream)));
}

// The shim that runs these kernels on a CPU has its own two.
#ifdef __CUDACC__
// The block's one T, not initialised.
template <class T>
SEQIRL_DEVICE T& shared() {
  __shared__ T value;
  return value;
}

// A device-side assertion that release builds keep, as torch's are.
SEQIRL_DEVICE void require(bool condition, const char* fault) {
  if (!condition) __assert_fail(fault, "seqirl", 0, "");
}
#endif

SEQIRL_DEVICE bool is_finite(float x) { return fabsf(x) < INFINITY; }

SEQIRL_DEVICE Token checked(Token token, Index vocab) {
  const bool known = token >= 0 && token < vocab;
  require(known, "a token is out of range for the vocabulary");
  return known ? token : 0;
}

// Rounded here and not inside a later multiply-add, so that the largest logit minus the peak is exactly 0.
SEQIRL_DEVICE float scaled_logit(float product, float bias, float scale) { return __fmul_rn(product + bias, scale); }

SEQIRL_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
SEQIRL_DEVICE int lane() { return thread() % kLanes; }
SEQIRL_DEVICE int warp() { return thread() / kLanes; }
SEQIRL_DEVICE Index grid_thread() { return Index{blockIdx.x} * kThreads + thread(); }
SEQIRL_DEVICE Index grid_warp() { return Index{blockIdx.x} * kWarps + warp(); }

// Over each group of kGroup neighbouring lanes, in a fixed order. The whole warp calls these.
template <int kGroup = kLanes, class T>
SEQIRL_DEVICE T sum_lanes(T value) {
#pragma unroll
  for (int step = 1; step < kGroup; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kGroup = kLanes>
SEQIRL_DEVICE float max_lanes(float value) {
#pragma unroll
  for (int step = 1; step < kGroup; step *= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

// Over the threads before this one's warp, and over the whole block.
template <class T>
struct BlockSum {
  T before, total;
};

template <class T>
SEQIRL_DEVICE BlockSum<T> sum_block(T value) {
  auto& sums = shared<T[kWarps]>();
  value = sum_lanes(value);
  if (lane() == 0) sums[warp()] = value;
  __syncthreads();  // Every warp's sum is written before any is read.
  BlockSum<T> sum{};
  for (int i = 0; i < kWarps; ++i) {
    if (i == warp()) sum.before = sum.total;
    sum.total += sums[i];
  }
  __syncthreads();  // All are read before the next call writes them.
  return sum;
}

// The rows that a kernel works on: all `most`, or a list that an earlier kernel made and whose size the host never
// learns. Grids are sized for `most`, and blocks past the list's end return at once.
struct RowList {
  Index most;
  const Index* rows = nullptr;
  const unsigned long long* count = nullptr;

  SEQIRL_DEVICE Index size() const { return rows ? static_cast<Index>(*count) : most; }
  SEQIRL_DEVICE Index operator[](Index slot) const { return rows ? rows[slot] : slot; }
};

}  // namespace seqirl::cuda
