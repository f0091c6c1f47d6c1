#include "cuda/resident.cuh"

namespace seqirl::cuda {
namespace {

struct Originals {
  LstmLayer layers[kResidentLayers];
  OutputLayer head;
  Index vocab;
};

SEQIRL_INLINE Index floats(const Transposed& matrix) { return Index{4} * (1 + matrix.depth) * matrix.count; }

// Sets this thread's float of the matrix to value(k, column), where k is -1 for the bias.
template <class Value>
SEQIRL_DEVICE void fill(const Transposed& matrix, Value value) {
  if (grid_thread() >= floats(matrix)) return;
  const int i = static_cast<int>(grid_thread()), columns = 4 * matrix.count;
  reinterpret_cast<float*>(matrix.quads)[i] = value(i / columns - 1, i % columns);
}

// Fuses the transposes of every layer and of the head, and the sum of each layer's two biases.
__global__ void __launch_bounds__(kThreads) transpose_weights(Originals from, ResidentModel to) {
#pragma unroll
  for (int layer = 0; layer < kResidentLayers; ++layer) {
    const LstmLayer w = from.layers[layer];
    const int width = layer ? to.hidden : to.width;
    fill(to.gates[layer], [&](int k, int column) {
      const int gate = column % 4 * to.hidden + column / 4;
      if (k < 0) return w.bias_ih[gate] + w.bias_hh[gate];
      return k < width ? w.weight_ih[gate * width + k] : w.weight_hh[gate * to.hidden + k - width];
    });
  }
  fill(to.head, [&](int k, int token) {
    if (token >= from.vocab) return k < 0 ? -INFINITY : 0.0f;
    return k < 0 ? from.head.bias[token] : from.head.weight[token * to.hidden + k];
  });
}

}  // namespace

ResidentModel transpose(const Lstm& lstm, const OutputLayer& head, Index vocab, const Launch& launch) {
  const int width = static_cast<int>(lstm.width), hidden = static_cast<int>(lstm.hidden);
  ResidentModel model{lstm.embedding, lstm.inputs, width, hidden, static_cast<int>(lstm.layers.size()), {}, {}};
  Originals originals{{}, head, vocab};
  Index largest = 0;
  const auto allocate = [&](int depth, Index count) {
    const Transposed matrix{launch.buffer<float4>((1 + depth) * count), depth, static_cast<int>(count)};
    largest = larger(largest, floats(matrix));
    return matrix;
  };
  for (int layer = 0; layer < model.layers; ++layer) {
    originals.layers[layer] = lstm.layers[layer];
    model.gates[layer] = allocate((layer ? hidden : width) + hidden, hidden);
  }
  if (vocab) model.head = allocate(hidden, ceil_div<Index>(vocab, 4));
  enqueue(launch, transpose_weights, ceil_div<Index>(largest, kThreads), originals, model);
  return model;
}

}  // namespace seqirl::cuda
