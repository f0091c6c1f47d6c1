// The reward for training, in float32: its logits and their backward pass, for the unmasked windows alone.
// Only the position that won a maximum has a gradient, so the convolutions' backward pass is sparse.
#include <numeric>

#include "common/maths.h"
#include "common/random.h"
#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/filters.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

constexpr Index kFeatureBlock = 48;

// What both passes start from. Windows are numbered among the unmasked ones, and a tile is kPanel of them.
class Network {
 public:
  Network(const LogitsArgs& args, const Launch& launch)
      : a(args),
        net(args.net),
        filters(net.conv),
        features(filters.features),
        padded(round_up<Index>(features, 16)),
        blocks(ceil_div(features, kFeatureBlock)),
        per_row(net.length - net.conv.window + 1),
        embedded_size(net.batch * net.length * filters.width + kPanel),
        embedded(launch.buffer<float>(embedded_size)) {
    check_tokens(net.tokens, net.batch * net.length, net.conv.vocab);
    for (Index i = 0; i < net.batch * per_row; ++i) {
      if (!net.mask || net.mask[i]) windows.push_back(i);
    }
    count = static_cast<Index>(windows.size());
    tiles = ceil_div(count, kPanel);
    for (Index i = 0; i < net.batch * net.length; ++i) filters.embed(net.tokens[i], embedded + i * filters.width);
    std::fill_n(embedded + embedded_size - kPanel, kPanel, 0.0f);  // The backward pass reads whole panels' widths.
    for (const Index window : windows) offsets.push_back(window / per_row * net.length + window % per_row);
  }

  Index lanes(Index tile) const { return smaller(kPanel, count - tile * kPanel); }
  Range block(Index i) const { return {i * kFeatureBlock, smaller(features, (i + 1) * kFeatureBlock)}; }

  // Two lines for each feature: its gate, then its transform.
  float* highway_lines(float* all, Index tile, Index f) const { return all + (tile * features + f) * 2 * kPanel; }
  Index highway_row(Index line) const { return line % 2 * features + line / 2; }

  void pack_features(Index tile, Range range, float* panel) const {
    const auto row = [&](Index i) { return a.features + (tile * kPanel + i) * padded + range.begin; };
    pack(lanes(tile), range.end - range.begin, row, panel);
  }

  // What dropout multiplies feature f by in each window of a tile; both passes draw the same.
  void dropout_factors(Index tile, Index f, float* factors) const {
    if (a.dropout == 0) return void(std::fill_n(factors, kPanel, 1.0f));
    constexpr int kCalls = kPanel / 4;
    const Index seed = *a.seed;
    const float rate = a.dropout, kept = rate < 1 ? 1 / (1 - rate) : 0;
    const auto factor = [&](std::uint32_t bits) { return uniform(bits) < rate ? 0.0f : kept; };
    for (int i = 0; i < kCalls; ++i) {
      const RandomBits bits = random_bits(seed, tile, f, i);
      factors[i] = factor(bits.a), factors[i + kCalls] = factor(bits.b);
      factors[i + 2 * kCalls] = factor(bits.c), factors[i + 3 * kCalls] = factor(bits.d);
    }
  }

  const LogitsArgs& a;
  const ScoreArgs& net;
  Filters filters;
  Index features, padded, blocks, per_row, count, tiles, embedded_size;
  float* embedded;                      // [batch * length, filters.width]
  std::vector<Index> windows, offsets;  // each window's place among the logits, and its first token's among the tokens
};

void pool(const Network& n, const Launch& launch) {
  const Filters& filters = n.filters;
  const Team team = Team{launch.threads}.sized_for(filters.lines * kPanel * (8 + n.count));
  float* panels = launch.buffer<float>(filters.lines * kPanel);
  std::atomic<bool> finite{all_finite(n.embedded, n.embedded_size)};
  team.each(filters.group_count(), [&](Index g, Team) {
    if (!filters.pack_group(filters.groups[g], panels + filters.groups[g].line * kPanel)) finite = false;
  });
  check_finite(finite, "the reward's weights");

  const Index window = n.net.conv.window, chunk = std::clamp<Index>(2048 / window, 1, n.count);
  const Arrays<float> convolved(launch, launch.threads, chunk * window * kPanel);
  team.each(ceil_div(n.count, chunk) * filters.group_count(), [&](Index task, Team own) {
    const FilterGroup& group = filters.groups[task % filters.group_count()];
    const Index first = task / filters.group_count() * chunk, end = smaller(n.count, first + chunk);
    const Index reach = window - group.taps + 1;
    std::vector<Index> positions, first_rows;  // Windows that overlap share their positions.
    for (Index i = first; i < end; ++i) {
      const Index from = positions.empty() ? n.offsets[i] : larger(n.offsets[i], positions.back() + 1);
      for (Index p = from; p < n.offsets[i] + reach; ++p) positions.push_back(p);
      first_rows.push_back(static_cast<Index>(positions.size()) - reach);
    }
    product(static_cast<Index>(positions.size()), group.count, group.taps * filters.width,
            {n.embedded, filters.width, 1, positions.data()}, {panels + group.line * kPanel}, {convolved[own.worker]});
    for (Index i = first; i < end; ++i) {
      for (Index lane = 0; lane < group.count; lane += kLanes) {
        const float* sums = convolved[own.worker] + first_rows[i - first] * kPanel + lane;
        Vec top = load(sums);
        Ints winner{};
        for (int p = 1; p < reach; ++p) {
          winner = load(sums + p * kPanel) > top ? p + Ints{} : winner;
          top = max(top, load(sums + p * kPanel));
        }
        const Index at = i * n.padded + group.feature + lane, left = group.count - lane;
        store_first(n.a.features + at, relu(top + load_first(filters.bias(group) + lane, left)), left);
        store_first(reinterpret_cast<float*>(n.a.winners + at), (Vec)winner, left);
      }
      if (&group == &filters.groups[0])
        std::fill(n.a.features + i * n.padded + n.features, n.a.features + (i + 1) * n.padded, 0);
    }
  });
}

// Takes the gradient back through the output and highway layers, into a panel by_feature[tile] for each tile.
void highway_backward(const Network& n, const LogitsBackwardArgs& b, const Arrays<float>& by_feature,
                      const Launch& launch) {
  const Team team = Team{launch.threads}.sized_for(4 * n.features * n.features * round_up(n.count, kLanes));
  float* by_sum = launch.buffer<float>(n.tiles * n.features * 2 * kPanel);
  const Arrays<float> by_weight(launch, launch.threads, 2 * kFeatureBlock * n.padded);
  std::vector<float> grad(n.tiles * kPanel);
  for (Index i = 0; i < n.count; ++i) grad[i] = b.grad_logits[n.windows[i]];
  *b.grad_out_bias = static_cast<float>(std::accumulate(grad.begin(), grad.end(), 0.0));

  team.each(n.blocks, [&](Index block, Team own) {
    const Range range = n.block(block);
    const Index size = range.end - range.begin;
    Vec by_bias[2 * kFeatureBlock] = {}, by_out[kFeatureBlock] = {};
    if (n.count == 0) std::fill_n(by_weight[own.worker], 2 * size * n.padded, 0.0f);
    for (Index tile = 0; tile < n.tiles; ++tile) {
      alignas(64) float features[kFeatureBlock * kPanel], factors[kPanel];
      n.pack_features(tile, range, features);
      for (Index i = 0, f = range.begin; i < size; ++i, ++f) {
        n.dropout_factors(tile, f, factors);
        for (Index lane = 0; lane < n.lanes(tile); lane += kLanes) {
          const float* saved = n.highway_lines(n.a.highway, tile, f) + lane;
          const Vec feature = load(features + i * kPanel + lane), open = load(saved), transform = load(saved + kPanel);
          const Vec upstream = load(&grad[tile * kPanel + lane]) * load(factors + lane);
          const Vec by_mixed = upstream * n.net.out_weight[f], mixed = highway(feature, open, transform);
          const Vec by_gate = by_mixed * (1.0f - open) * open * (relu(transform) - feature);
          const Vec by_transform = transform > 0.0f ? by_mixed * open : Vec{};
          store(n.highway_lines(by_sum, tile, f) + lane, by_gate);
          store(n.highway_lines(by_sum, tile, f) + kPanel + lane, by_transform);
          store(by_feature[tile] + f * kPanel + lane, by_mixed * (1.0f - open));
          by_out[i] += upstream * mixed, by_bias[2 * i] += by_gate, by_bias[2 * i + 1] += by_transform;
        }
      }
      product(2 * size, n.features, n.lanes(tile), {n.highway_lines(by_sum, tile, range.begin), kPanel},
              {n.a.features + tile * kPanel * n.padded, n.padded}, {by_weight[own.worker], n.padded},
              tile ? Into::kSum : Into::kNew);
    }
    for (Index line = 0; line < 2 * size; ++line) {
      const Index row = n.highway_row(2 * range.begin + line);
      std::copy_n(by_weight[own.worker] + line * n.padded, n.features, b.grad_highway_weight + row * n.features);
      b.grad_highway_bias[row] = sum_lanes(by_bias[line]);
      b.grad_out_weight[range.begin + line / 2] = sum_lanes(by_out[line / 2]);
    }
  });

  // The weights are read down their columns, so a copy brings each piece into the cache for all the tiles.
  constexpr Index kColumns = 96, kLines = kDepthBlock;
  const Index strips = ceil_div(n.features, kColumns), groups = team.slices(strips, n.tiles / 4);
  team.each(strips * groups, [&](Index task, Team) {
    const Index first = task / groups * kColumns, columns = smaller(kColumns, n.features - first);
    const Range tiles = part(n.tiles, groups, task % groups);
    for (Index line = 0; line < 2 * n.features; line += kLines) {
      const Index lines = smaller(kLines, 2 * n.features - line);
      alignas(64) float piece[kLines * kColumns];
      for (Index i = 0; i < lines; ++i) {
        copy_padded(n.net.highway_weight + n.highway_row(line + i) * n.features + first, columns, piece + i * kColumns);
      }
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        product(columns, n.lanes(tile), lines, {piece, 1, kColumns}, {n.highway_lines(by_sum, tile, line / 2)},
                {by_feature[tile] + first * kPanel}, Into::kSum);
      }
    }
  });
}

struct Win {
  Index at;  // in the embedded tokens
  float grad;
};

// Lists the positions at which feature f has a gradient, and returns how many. It has no branch to mispredict.
Index find_wins(const Network& n, const Arrays<float>& by_feature, Index f, Win* wins) {
  Index count = 0, last = -1;
  float sum = 0;
  for (Index w = 0; w < n.count; ++w) {
    const Index position = n.offsets[w] + n.a.winners[w * n.padded + f];
    const int moved = position != last, active = n.a.features[w * n.padded + f] > 0;
    count += moved & (sum != 0);
    sum = sum * static_cast<float>(1 - moved) +
          by_feature[w / kPanel][f * kPanel + w % kPanel] * static_cast<float>(active);
    wins[count] = {position * n.filters.width, sum};
    last = position;
  }
  return count + (sum != 0);
}

// One filter's gradient, and its share of the embedded tokens'. `filter` is [taps, width], padded with 0 to a panel's
// width, and is overwritten with its gradient.
void filter_backward(const Win* wins, Index count, const float* embedded, Index depth, float* filter,
                     float* by_embedded) {
  constexpr Index kRun = 4;  // vectors in registers
  for (Index k = 0; k < depth; k += kRun * kLanes) {
    Vec weight[kRun], sum[kRun] = {};
    for (Index j = 0; j < kRun; ++j) weight[j] = load(filter + k + j * kLanes);
    for (Index w = 0; w < count; ++w) {
      const Win win = wins[w];
      for (Index j = 0, at = win.at + k; j < kRun; ++j, at += kLanes) {
        sum[j] += win.grad * load(embedded + at);
        store(by_embedded + at, load(by_embedded + at) + win.grad * weight[j]);
      }
    }
    for (Index j = 0; j < kRun; ++j) store(filter + k + j * kLanes, sum[j]);
  }
}

void pool_backward(const Network& n, const LogitsBackwardArgs& b, const Arrays<float>& by_feature,
                   const Launch& launch) {
  const Convolution& conv = n.net.conv;
  const Index width = n.filters.width;
  const Team team = Team{launch.threads}.sized_for(8 * n.filters.lines * kPanel * n.count);
  // Each slice takes its share of every bank, and has its own sum for the embedded tokens.
  const Index slices = smaller(team.threads, 16);
  const Arrays<float> by_embedded(launch, slices, n.embedded_size);
  const Arrays<float> scratch(launch, slices, n.filters.most_taps * width + kPanel);
  team.each(slices, [&](Index slice, Team) {
    std::fill_n(by_embedded[slice], n.embedded_size, 0.0f);
    std::vector<Win> wins(n.count + 1);
    for (Index k = 0, first = 0; k < static_cast<Index>(conv.banks.size()); first += conv.banks[k++].count) {
      const FilterBank& bank = conv.banks[k];
      const Range own = part(bank.count, slices, slice);
      for (Index i = own.begin, f = first + i; i < own.end; ++i, ++f) {
        const Index count = find_wins(n, by_feature, f, wins.data());
        b.grad_biases[k][i] = 0;
        for (Index w = 0; w < count; ++w) b.grad_biases[k][i] += wins[w].grad;
        float* filter = scratch[slice];
        const auto each_weight = [&](const auto& visit) {
          for (Index tap = 0; tap < bank.taps; ++tap) {
            for (Index e = 0; e < conv.width; ++e)
              visit(filter[tap * width + e], (i * conv.width + e) * bank.taps + tap);
          }
        };
        std::fill_n(filter, bank.taps * width + kPanel, 0.0f);
        each_weight([&](float& ours, Index theirs) { ours = bank.weight[theirs]; });
        filter_backward(wins.data(), count, n.embedded, bank.taps * width, filter, by_embedded[slice]);
        each_weight([&](float ours, Index theirs) { b.grad_filters[k][theirs] = ours; });
      }
    }
  });
  for (Index slice = 0; slice < slices; ++slice) {
    for (Index i = 0; i < n.net.batch * n.net.length; ++i) {
      add(b.grad_embedding + n.net.tokens[i] * conv.width, by_embedded[slice] + i * width, conv.width);
    }
  }
}

}  // namespace

void run(const LogitsArgs& a, const Launch& launch) {
  const Network n(a, launch);
  std::fill_n(a.net.scores, a.net.batch * n.per_row, 0.0f);
  if (n.count == 0) return;
  pool(n, launch);

  const Team team = Team{launch.threads}.sized_for(2 * n.features * n.features * round_up(n.count, kLanes));
  const Index slices = team.slices(n.tiles, n.blocks);
  const Arrays<float> packed(launch, launch.threads, n.features * kPanel), parts(launch, n.tiles, n.blocks * kPanel);
  team.each(n.tiles * slices, [&](Index task, Team own) {
    const Index tile = task / slices;
    n.pack_features(tile, {0, n.features}, packed[own.worker]);
    const Range slice = part(n.blocks, slices, task % slices);
    for (Index block = slice.begin; block < slice.end; ++block) {
      const Range range = n.block(block);
      Index rows[2 * kFeatureBlock];
      for (Index line = 2 * range.begin; line < 2 * range.end; ++line)
        rows[line - 2 * range.begin] = n.highway_row(line);
      product(2 * (range.end - range.begin), n.lanes(tile), n.features, {a.net.highway_weight, n.features, 1, rows},
              {packed[own.worker]}, {n.highway_lines(a.highway, tile, range.begin)});
      Vec logits[kPanelVectors] = {};
      for (Index f = range.begin; f < range.end; ++f) {
        alignas(64) float factors[kPanel];
        n.dropout_factors(tile, f, factors);
        for (Index lane = 0; lane < n.lanes(tile); lane += kLanes) {
          float* sums = n.highway_lines(a.highway, tile, f) + lane;
          const Vec open = sigmoid(load(sums) + a.net.highway_bias[f]);
          const Vec transform = load(sums + kPanel) + a.net.highway_bias[n.features + f];
          store(sums, open);
          store(sums + kPanel, transform);
          const Vec mixed = highway(load(packed[own.worker] + f * kPanel + lane), open, transform);
          logits[lane / kLanes] += mixed * load(factors + lane) * a.net.out_weight[f];
        }
      }
      std::memcpy(parts[tile] + block * kPanel, logits, sizeof logits);
    }
  });
  for (Index i = 0; i < n.count; ++i) {
    float logit = *a.net.out_bias;
    for (Index block = 0; block < n.blocks; ++block) logit += parts[i / kPanel][block * kPanel + i % kPanel];
    a.net.scores[n.windows[i]] = logit;
  }
  check_finite(all_finite(a.net.scores, a.net.batch * n.per_row), "the reward's weights");
}

void run(const LogitsBackwardArgs& b, const Launch& launch) {
  const Network n(b.forward, launch);
  std::fill_n(b.grad_embedding, n.net.conv.vocab * n.net.conv.width, 0.0f);
  const Arrays<float> by_feature(launch, n.tiles, n.features * kPanel);
  highway_backward(n, b, by_feature, launch);
  pool_backward(n, b, by_feature, launch);
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
