// What the bindings see of the CUDA back end. It needs no CUDA header.
#pragma once

#include <string>

#include "common/kernels.h"
#include "cuda/args.h"

namespace seqirl::cuda {

SEQIRL_KERNELS
void run(const CellsArgs&, const Launch&);
void run(const CellsBackwardArgs&, const Launch&);

// Gives this thread the device's context. The module has its own CUDA runtime, which torch does not set up.
void use_device(int device);

// Why the kernels cannot run on this device, or "" if they can.
std::string obstacle(int device);

}  // namespace seqirl::cuda
