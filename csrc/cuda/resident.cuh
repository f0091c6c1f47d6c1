// Small models, for kernels that take a few rows through all their steps: the states stay in shared memory and the
// weights in cache. So few rows would not repay staging the weights as Tile does, so these are transposed once a call
// and read straight into registers, 16 contiguous bytes a lane.
#pragma once

#include "common/maths.h"
#include "cuda/product.cuh"

namespace seqirl::cuda {

constexpr int kResidentWidth = 64, kResidentLayers = 2;

inline bool is_resident(const Lstm& lstm) {
  return lstm.width <= kResidentWidth && lstm.hidden <= kResidentWidth && lstm.layers.size() <= kResidentLayers;
}

// Four columns to a quad. Row 0 is the bias, and row 1 + k multiplies input k.
struct Transposed {
  float4* quads;  // [1 + depth, count]
  int depth, count;
};

struct ResidentModel {
  const float* embedding;
  Index inputs;
  int width, hidden, layers;
  Transposed gates[kResidentLayers];  // A quad is a unit's gates. The layer's input comes first, then its own h.
  Transposed head;                    // A quad is four tokens. Those past the vocabulary have a bias of minus infinity.
};

// One launch. Without an output layer, `vocab` is 0.
ResidentModel transpose(const Lstm& lstm, const OutputLayer& head, Index vocab, const Launch& launch);

// sums[r] += inputs[k][first + r] * column[k * stride], over k.
template <int kCount, int kRows>
SEQIRL_DEVICE void add_thin_product(float (&sums)[kCount][4], const float (*inputs)[kRows], int first,
                                    const float4* column, int stride, int depth) {
#pragma unroll 8  // Enough loads in flight to cover the L2 cache's latency.
  for (int k = 0; k < depth; ++k) {
    const float4 weights = __ldg(column + k * stride);
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[r][j] = fmaf(inputs[k][first + r], part(weights, j), sums[r][j]);
    }
  }
}

// The states of a block's rows, as [unit][row]: a product reads all rows of a unit in 16-byte broadcasts.
template <int kRows>
struct alignas(16) ResidentStates {
  using Plane = float[kResidentWidth][kRows];

  Plane embedded, c[kResidentLayers];
  Plane h[2][kResidentLayers];  // Step s reads h[s % 2] and writes the other.
  Token tokens[kRows];          // The next inputs, or kNoToken in a row that has stopped.

  // Element i of a row's state before `step`, in the order of args.h.
  SEQIRL_DEVICE float& at(const ResidentModel& model, Index step, int row, int i) {
    const int layer = i / (2 * model.hidden), unit = i % model.hidden;
    return i / model.hidden % 2 ? c[layer][unit][row] : h[step % 2][layer][unit][row];
  }

  SEQIRL_DEVICE const Plane& top(const ResidentModel& model, Index step) const { return h[step % 2][model.layers - 1]; }

  // Fuses the embedding and every layer's products and cell. The whole block calls it, after a barrier.
  SEQIRL_DEVICE void advance(const ResidentModel& model, Index step) {
    for (int i = thread(); i < model.width * kRows; i += kThreads) {
      const Token token = tokens[i % kRows];
      embedded[i / kRows][i % kRows] = token == kNoToken ? 0.0f : model.embedding[token * model.width + i / kRows];
    }
    __syncthreads();  // The embeddings are written before the first layer reads them.
    const int old = step % 2, hidden = model.hidden;
#pragma unroll
    for (int layer = 0; layer < kResidentLayers; ++layer) {
      if (layer == model.layers) break;
      const int width = layer ? hidden : model.width;
      for (int i = thread(); i < hidden * kRows; i += kThreads) {
        const int unit = i / kRows, row = i % kRows;
        const float4* column = model.gates[layer].quads + unit;
        const float4 bias = __ldg(column);
        float sums[1][4] = {{bias.x, bias.y, bias.z, bias.w}};
        add_thin_product(sums, layer ? h[old ^ 1][layer - 1] : embedded, row, column + hidden, hidden, width);
        add_thin_product(sums, h[old][layer], row, column + (1 + width) * hidden, hidden, hidden);
        const float output = lstm_cell(sums[0][0], sums[0][1], sums[0][2], sums[0][3], c[layer][unit][row]);
        require(is_finite(output), "NaN or infinity in the generator's weights");
        h[old ^ 1][layer][unit][row] = output;
      }
      __syncthreads();  // This layer's state is written before the next layer or the caller reads it.
    }
  }
};

}  // namespace seqirl::cuda
