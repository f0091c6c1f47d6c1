#include "cpu/dispatch.h"

#include <cstdlib>
#include <stdexcept>

namespace seqirl::cpu {

std::vector<std::string> available_sets() {
  std::vector<std::string> sets{"baseline"};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.emplace_back("avx2");
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return sets;
  }
  sets.emplace_back("avx512");
  if (__builtin_cpu_supports("avx512vnni")) sets.emplace_back("avx512_vnni");
#endif
  return sets;
}

std::size_t chosen_set() {
  static const std::size_t chosen = [] {
    const std::vector<std::string> sets = available_sets();
    const char* wanted = std::getenv("SEQIRL_SIMD");
    if (!wanted || !*wanted) return sets.size() - 1;
    std::string names;
    for (std::size_t i = 0; i < sets.size(); ++i) {
      if (sets[i] == wanted) return i;
      names += (i ? ", " : "") + sets[i];
    }
    throw std::invalid_argument("SEQIRL_SIMD is " + std::string(wanted) + ", but this machine runs only: " + names);
  }();
  return chosen;
}

}  // namespace seqirl::cpu
