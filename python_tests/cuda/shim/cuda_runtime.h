// Stands in for CUDA's header, so that a C++ compiler builds csrc/cuda unchanged and scheduler.cpp runs it.
// Only what those kernels use is here: anything else fails to compile.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__

struct alignas(16) float4 {
  float x, y, z, w;
};

struct dim3 {
  unsigned x = 1;
};

extern dim3 threadIdx, blockIdx, gridDim;

namespace shim {

// Runs `kernel` for every thread, then throws if any of them reported a fault.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Waits for the block, and returns whether any thread voted.
bool barrier(bool vote, int line);

// Waits for the warp, and returns the 32 values that its lanes gave.
const std::uint64_t* exchange(unsigned mask, std::uint64_t value);

// The block's memory for `key`: its own allocation, and full of NaNs when the block starts.
void* shared_memory(const void* key, std::size_t bytes);

// Notes a fault and goes on, so that the sanitizer sees whether the kernel stays in bounds after it.
void report(const char* fault);

template <class T>
T from_lane(unsigned mask, T value, unsigned lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, exchange(mask, bits) + lane, sizeof value);
  return value;
}

}  // namespace shim

template <class T>
T& shared() {
  static char key;
  return *static_cast<T*>(shim::shared_memory(&key, sizeof(T)));
}

inline void require(bool condition, const char* fault) {
  if (!condition) shim::report(fault);
}

#define __syncthreads() static_cast<void>(shim::barrier(false, __LINE__))
#define __syncthreads_or(vote) shim::barrier(vote, __LINE__)

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return shim::from_lane(mask, value, lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return shim::from_lane(mask, value, (threadIdx.x % 32) ^ bits);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return shim::from_lane(mask, value, lane < distance ? lane : lane - distance);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const std::uint64_t* votes = shim::exchange(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}

// Threads change only at a barrier or a shuffle, so plain code is atomic.
inline unsigned long long atomicAdd(unsigned long long* sum, unsigned long long x) { return (*sum += x) - x; }
inline void atomicMax(int* best, int x) { *best = x > *best ? x : *best; }

inline float4 __ldg(const float4* address) { return *address; }
inline float __fmul_rn(float a, float b) { return a * b; }
#define __expf expf
#define __ffs __builtin_ffs
#define __clz __builtin_clz
#define __popc __builtin_popcount

inline int __float_as_int(float x) {
  int bits;
  std::memcpy(&bits, &x, sizeof x);
  return bits;
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
using cudaStream_t = void*;
struct cudaFuncAttributes {};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return cudaSuccess; }

inline cudaError_t cudaMemsetAsync(void* bytes, int value, std::size_t count, cudaStream_t) {
  std::memset(bytes, value, count);
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... given) {
  static_assert((sizeof(Parameters) + ...) <= 4096 && (std::is_trivially_copyable_v<Parameters> && ...));
  if (config->gridDim.x - 1 >= 0x7fffffff || config->blockDim.x - 1 >= 1024) return cudaErrorInvalidConfiguration;
  const std::tuple<Parameters...> parameters(given...);
  shim::run_grid(config->gridDim.x, config->blockDim.x, [&] { std::apply(kernel, parameters); });
  return cudaSuccess;
}
