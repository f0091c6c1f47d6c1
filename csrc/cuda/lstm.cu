#include "common/maths.h"
#include "cuda/lstm.cuh"
#include "cuda/product.cuh"

namespace seqirl::cuda {
namespace {

struct Layer {
  LstmLayer weights;
  const float* embedding;  // Null above the first layer.
  Index inputs, width, hidden;
  Index offset;  // of its h in a state
};

// Fuses the embedding, both products and the cell. Column 4u + g is gate g of unit u, so a thread holds whole units.
__global__ void __launch_bounds__(kThreads) lstm_layer(Layer layer, LstmStep step) {
  const Index hidden = layer.hidden, across = tiles<Narrow>(4 * hidden);
  const Index first = blockIdx.x / across * Narrow::kSide, first_column = blockIdx.x % across * Narrow::kSide;
  const int rows = Narrow::extent(first, step.rows.size()), columns = Narrow::extent(first_column, 4 * hidden);
  if (rows <= 0) return;

  const auto gate = [&](int j) { return j % 4 * hidden + (first_column + j) / 4; };
  const auto below = [&](int i) -> const float* {
    const Index row = step.rows[first + i];
    if (!layer.embedding) return step.after(row) + layer.offset - 2 * hidden;
    return layer.embedding + checked(*step.tokens(row), layer.inputs) * layer.width;
  };
  const LstmLayer& w = layer.weights;
  Narrow tile;
  tile.add_product(layer.width, Narrow::along(rows, below),
                   Narrow::along(columns, [&](int j) { return w.weight_ih + gate(j) * layer.width; }));
  if (step.before.values) {
    tile.add_product(hidden,
                     Narrow::along(rows, [&](int i) { return step.before(step.rows[first + i]) + layer.offset; }),
                     Narrow::along(columns, [&](int j) { return w.weight_hh + gate(j) * hidden; }));
  }
  if (Narrow::column(0) >= columns) return;

  const Index at = layer.offset + gate(Narrow::column(0));
  float bias[4];
#pragma unroll
  for (int g = 0; g < 4; ++g) bias[g] = w.bias_ih[gate(Narrow::column(g))] + w.bias_hh[gate(Narrow::column(g))];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (Narrow::row(i) >= rows) continue;
    const Index row = step.rows[first + Narrow::row(i)];
    const float (&sums)[4] = tile.sums[i];
    float c = step.before.values ? step.before(row)[at + hidden] : 0.0f;
    const float h = lstm_cell(sums[0] + bias[0], sums[1] + bias[1], sums[2] + bias[2], sums[3] + bias[3], c);
    require(is_finite(h), "NaN or infinity in the generator's weights");
    step.after(row)[at] = h;
    step.after(row)[at + hidden] = c;
  }
}

}  // namespace

void advance(const Lstm& lstm, const LstmStep& step, const Launch& launch) {
  Layer layer{{}, lstm.embedding, lstm.inputs, lstm.width, lstm.hidden, 0};
  for (const LstmLayer& weights : lstm.layers) {
    layer.weights = weights;
    enqueue(launch, lstm_layer, tiles<Narrow>(step.rows.most) * tiles<Narrow>(4 * lstm.hidden), layer, step);
    layer.embedding = nullptr;
    layer.width = lstm.hidden;
    layer.offset += 2 * lstm.hidden;
  }
}

}  // namespace seqirl::cuda
