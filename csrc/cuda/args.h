// The kernels that only CUDA has, in the terms of common/args.h.
#pragma once

#include "common/args.h"

namespace seqirl {

// One LSTM layer from a zero state, given the inputs' share of its gates.
struct CellsArgs {
  const float* sums;       // [batch, length, 4 * hidden]: the inputs' product plus both biases
  const float* weight_hh;  // [4 * hidden, hidden]
  Index batch, length, hidden;
  float* outputs;  // out [batch, length, hidden]
  float* saved;    // out [batch, length, 5, hidden]: the four gates, then c
};

struct CellsBackwardArgs {
  const float* transposed;    // [hidden, 4 * hidden]: weight_hh'
  const float* saved;         // from the forward pass
  const float* grad_outputs;  // [batch, length, hidden]
  Index batch, length, hidden;
  float* grad_sums;  // out [batch, length, 4 * hidden]
};

}  // namespace seqirl
