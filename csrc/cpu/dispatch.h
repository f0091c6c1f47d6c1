// Picks the instruction set, once for a whole kernel.
#pragma once

#include <string>
#include <vector>

#include "common/kernels.h"
#include "cpu/args.h"

#define SEQIRL_CPU_KERNELS                            \
  SEQIRL_KERNELS                                      \
  void run(const LogitsArgs&, const Launch&);         \
  void run(const LogitsBackwardArgs&, const Launch&); \
  void run(const RecurrenceArgs&, const Launch&);     \
  void run(const RecurrenceBackwardArgs&, const Launch&);

namespace seqirl::cpu {

// clang-format off
namespace baseline { SEQIRL_CPU_KERNELS }
namespace avx2 { SEQIRL_CPU_KERNELS }
namespace avx512 { SEQIRL_CPU_KERNELS }
namespace avx512_vnni { SEQIRL_CPU_KERNELS }
// clang-format on

// The names of the sets that this machine runs, lowest first.
std::vector<std::string> available_sets();

// An index into those: the highest, unless SEQIRL_SIMD names another.
std::size_t chosen_set();

template <class Args>
void run(const Args& args, const Launch& launch) {
  switch (chosen_set()) {
#ifdef __x86_64__
    case 3:
      return avx512_vnni::run(args, launch);
    case 2:
      return avx512::run(args, launch);
    case 1:
      return avx2::run(args, launch);
#endif
    default:
      return baseline::run(args, launch);
  }
}

}  // namespace seqirl::cpu
