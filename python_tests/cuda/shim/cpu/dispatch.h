// Stands in for the CPU back end, so that the real bindings hand CPU tensors to the CUDA kernels.
#pragma once

#include "cuda/dispatch.h"

namespace seqirl::cpu {

using cuda::run;

inline std::vector<std::string> available_sets() { return {"cuda_shim"}; }
inline std::size_t chosen_set() { return 0; }

}  // namespace seqirl::cpu
