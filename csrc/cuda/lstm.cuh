// One step of an LSTM of any size, with its states in global memory.
#pragma once

#include "cuda/device.cuh"

namespace seqirl::cuda {

// Row r's item is at values[(r + offset) / repeat * stride]: `repeat` rollouts start from one state.
template <class T>
struct Strided {
  T* values;
  Index stride, offset, repeat;

  Strided(T* values, Index stride, Index offset = 0, Index repeat = 1)
      : values(values), stride(stride), offset(offset), repeat(repeat) {}

  SEQIRL_DEVICE T* operator()(Index row) const {
    return values + (repeat == 1 ? row + offset : (row + offset) / repeat) * stride;
  }
};

struct LstmStep {
  RowList rows;
  Strided<const Token> tokens;
  Strided<const float> before;  // Zeros if its values are null.
  Strided<float> after;
};

inline Index state_size(const Lstm& lstm) { return static_cast<Index>(lstm.layers.size()) * 2 * lstm.hidden; }

// One launch a layer.
void advance(const Lstm& lstm, const LstmStep& step, const Launch& launch);

}  // namespace seqirl::cuda
