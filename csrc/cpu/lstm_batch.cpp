#include "cpu/lstm_batch.h"

#include "common/maths.h"

namespace seqirl::cpu::SEQIRL_SIMD {

constexpr Index kUnitBlock = 24;

LstmBatch::LstmBatch(const Lstm& lstm, Index capacity, const Launch& launch)
    : lstm_(lstm),
      layers_(static_cast<Index>(lstm.layers.size())),
      thin_(capacity <= kThin),
      panels_(launch, ceil_div(capacity, kPanel) * layers_ * 3, lstm.hidden * kPanel),
      embedded_(launch, launch.threads, lstm.width * kPanel) {}

void LstmBatch::step(Team team, Index count, const Token* tokens) {
  const Index tiles = ceil_div(count, kPanel), blocks = ceil_div(lstm_.hidden, kUnitBlock);
  team = team.sized_for(round_up(count, kLanes) * 4 * lstm_.hidden * (lstm_.width + lstm_.hidden));
  const Index slices = team.slices(tiles, blocks);
  for (Index layer = 0; layer < layers_; ++layer) {
    team.each(tiles * slices, [&](Index task, Team own) {
      const Index tile = task / slices, lanes = smaller(kPanel, count - tile * kPanel);
      float* input = layer ? h(tile, layer - 1, 1 - current_) : embedded_[own.worker];
      if (layer == 0) {
        const auto row = [&](Index i) { return lstm_.embedding + tokens[tile * kPanel + i] * lstm_.width; };
        pack(lanes, lstm_.width, row, input);
      }
      const Range slice = part(blocks, slices, task % slices);
      for (Index unit = slice.begin * kUnitBlock; unit < slice.end * kUnitBlock; unit += kUnitBlock) {
        step_units(tile, lanes, layer, input, {unit, smaller(lstm_.hidden, unit + kUnitBlock)});
      }
    });
  }
  current_ = 1 - current_;
}

void LstmBatch::step_units(Index tile, Index lanes, Index layer, const float* input, Range units) const {
  const LstmLayer& weights = lstm_.layers[layer];
  const Index hidden = lstm_.hidden, width = layer ? hidden : lstm_.width, count = units.end - units.begin;
  // The four gates of a unit are rows `hidden` apart, and become neighbours here.
  Index rows[4 * kUnitBlock];
  for (Index i = 0; i < 4 * count; ++i) rows[i] = i % 4 * hidden + units.begin + i / 4;
  alignas(64) float sums[4 * kUnitBlock * kPanel];
  const auto multiply = float_product(thin_);
  multiply(4 * count, lanes, width, {weights.weight_ih, width, 1, rows}, {input}, {sums}, Into::kNew);
  multiply(4 * count, lanes, hidden, {weights.weight_hh, hidden, 1, rows}, {h(tile, layer, current_)}, {sums},
           Into::kSum);
  float *cells = c(tile, layer) + units.begin * kPanel, *outputs = h(tile, layer, 1 - current_) + units.begin * kPanel;
  for (Index i = 0; i < count; ++i) {
    for (Index lane = 0; lane < lanes; lane += kLanes) {
      const auto gate = [&](Index g) {
        const Index row = rows[4 * i + g];
        return load(sums + (4 * i + g) * kPanel + lane) + (weights.bias_ih[row] + weights.bias_hh[row]);
      };
      Vec cell = load(cells + i * kPanel + lane);
      store(outputs + i * kPanel + lane, lstm_cell(gate(0), gate(1), gate(2), gate(3), cell));
      store(cells + i * kPanel + lane, cell);
    }
  }
}

void LstmBatch::move(Index from, Index to) {
  for (Index layer = 0; layer < layers_; ++layer) {
    for (const Index copy : {current_, Index{2}}) {
      const float* source = h(from / kPanel, layer, copy) + from % kPanel;
      float* target = h(to / kPanel, layer, copy) + to % kPanel;
      for (Index k = 0; k < lstm_.hidden; ++k) target[k * kPanel] = source[k * kPanel];
    }
  }
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
