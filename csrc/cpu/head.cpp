// Fuses the output layer with its softmax, a cache-sized block of logits at a time. The backward pass turns each
// block into its gradient and multiplies that out at once. It makes the block again, unless there was room to keep it.
#include <algorithm>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "common/maths.h"
#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/product.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

constexpr Index kBlock = 48;  // Tokens in a block of logits.
constexpr Index kKeptBlock = (1 + kBlock) * kPanel;

// Strides are an odd number of cache lines, which spreads a column over all the cache's sets.
constexpr Index odd_stride(Index width) { return ((width + 15) / 16 | 1) * 16; }
constexpr Index kLine = odd_stride(kPanel);

// Up to kPanel unmasked rows, with their hidden states packed.
struct Tile {
  const Index* rows;
  Index lanes;
  float* panels;  // the model's, then the frozen one's

  void pack_hidden(const HeadArgs& a) const {
    for (const auto& [layer, panel] : {std::pair{a.model, panels}, std::pair{a.frozen, frozen(a)}}) {
      const auto row = [this, layer = layer](Index i) { return layer.hidden + rows[i] * layer.width; };
      pack_lines(lanes, layer.width, row, [panel = panel](Index k) { return panel + k * kLine; });
    }
  }

  float* frozen(const HeadArgs& a) const { return panels + a.model.width * kLine; }
};

// One model's logits for a tile and a block of tokens.
class Logits {
 public:
  Logits(const HeadArgs& a, const OutputLayer& layer, const float* panel, Index lanes, Range tokens)
      : coldness_(1 / a.temperature) {
    if (!layer.width) return;
    const Index count = tokens.end - tokens.begin;
    product(count, lanes, layer.width, {layer.weight + tokens.begin * layer.width, layer.width}, {panel, kLine},
            {sums});
    for (Index v = 0; v < count; ++v) bias_[v] = layer.bias[tokens.begin + v] * coldness_;
  }

  // It ends in an addition, so the compiler cannot fuse it with what follows, and every use sees the same rounding.
  Vec at(Index v, Index lane) const { return load(sums + v * kPanel + lane) * coldness_ + bias_[v]; }

  Vec largest(Index count, Index lane) const {
    Vec top = at(count - 1, lane);
    for (Index v = 0; v + 1 < count; v += 2) top = max(top, max(at(v, lane), at(v + 1, lane)));
    return top;
  }

  alignas(64) float sums[kBlock * kPanel];

 private:
  float coldness_, bias_[kBlock];
};

Range block_of(const HeadArgs& a, Index block) { return {block * kBlock, smaller(a.vocab, (block + 1) * kBlock)}; }

// A block's place in HeadArgs::kept, or null: a line of the peaks so far, then one of exp(logit - peak) for each token.
float* kept_block(const HeadArgs& a, Index tile, Index block) {
  return tile < a.kept_tiles ? a.kept + (tile * ceil_div(a.vocab, kBlock) + block) * kKeptBlock : nullptr;
}

// A large buffer is often new from the system, and faulting it in by small pages would cost what keeping saves.
void ask_for_huge_pages([[maybe_unused]] const HeadArgs& a) {
#ifdef __linux__
  constexpr std::uintptr_t kPage = 1 << 21;
  const auto begin = round_up(reinterpret_cast<std::uintptr_t>(a.kept), kPage);
  const auto end =
      reinterpret_cast<std::uintptr_t>(a.kept + a.kept_tiles * ceil_div(a.vocab, kBlock) * kKeptBlock) / kPage * kPage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

std::vector<Index> unmasked_rows(const HeadArgs& a) {
  std::vector<Index> rows;
  rows.reserve(a.rows);
  for (Index row = 0; row < a.rows; ++row) {
    if (a.mask && !a.mask[row]) continue;
    check_token(a.tokens[row], a.vocab);
    rows.push_back(row);
  }
  return rows;
}

// The given tokens of a tile, for finding those that lie in a block.
class Targets {
 public:
  Targets(const HeadArgs& a, const Tile& tile) {
    for (Index i = 0; i < kPanel; ++i) tokens_[i] = i < tile.lanes ? static_cast<int>(a.tokens[tile.rows[i]]) : -1;
  }

  // Calls visit(lane, its token's place in the block).
  template <class Visit>
  void each_in(Range tokens, const Visit& visit) const {
    for (Index first = 0; first < kPanel; first += kLanes) {
      const Ints v = load<Ints>(tokens_ + first) - static_cast<int>(tokens.begin);
      const Ints inside = (Bits)v < static_cast<unsigned>(tokens.end - tokens.begin);
      if (max_lane((Vec)(inside & (Ints)splat(1))) == 0) continue;
      for (Index i = 0; i < kLanes; ++i) {
        if (inside[i]) visit(first + i, v[i]);
      }
    }
  }

 private:
  int tokens_[kPanel];
};

struct TileSums {
  SoftmaxSums<Vec> model[kPanelVectors], frozen[kPanelVectors];
};

void add_block(const HeadArgs& a, Index count, Index lane, const Logits& own, const Logits& other, TileSums& tile,
               float* kept) {
  SoftmaxSums<Vec> model = tile.model[lane / kLanes];
  model.raise_peak(own.largest(count, lane));
  if (a.frozen.width) {
    SoftmaxSums<Vec>& frozen = tile.frozen[lane / kLanes];
    frozen.raise_peak(other.largest(count, lane));
    Vec total{};
    for (Index v = 0; v < count; ++v) total += exp_nonpositive(other.at(v, lane) - frozen.peak);
    frozen.total += total;
  }
  // Summing a block on its own first keeps the rounding error small.
  Vec total{}, spread{}, gap{};
  if (a.entropy || a.frozen.width) {
    for (Index v = 0; v < count; ++v) {
      const Vec below = own.at(v, lane) - model.peak, e = exp_nonpositive(below);
      total += e;
      spread += weigh(e, below);
      if (a.frozen.width) gap += weigh(e, own.at(v, lane) - other.at(v, lane));
    }
  } else {
    if (kept) store(kept + lane, model.peak);
    for (Index v = 0; v < count; ++v) {
      const Vec e = exp_nonpositive(own.at(v, lane) - model.peak);
      total += e;
      if (kept) store(kept + (1 + v) * kPanel + lane, e);
    }
  }
  tile.model[lane / kLanes] = {model.peak, model.total + total, model.spread + spread, model.gap + gap};
}

SoftmaxSums<float> lane_of(const SoftmaxSums<Vec>* sums, Index lane) {
  const SoftmaxSums<Vec>& s = sums[lane / kLanes];
  const Index i = lane % kLanes;
  return {s.peak[i], s.total[i], s.spread[i], s.gap[i]};
}

// What the backward pass keeps for a tile.
struct TileGradient {
  LogitGradient<Vec> by_logit[kPanelVectors];
  bool plain;  // Neither the entropy nor the KL has a gradient.

  void fill(const HeadBackwardArgs& b, const Tile& tile) {
    plain = true;
    for (Index lane = 0; lane < kPanel; ++lane) {
      const auto g = lane < tile.lanes ? logit_gradient(b, tile.rows[lane]) : LogitGradient<float>{};
      LogitGradient<Vec>& to = by_logit[lane / kLanes];
      const Index i = lane % kLanes;
      to.peak[i] = g.peak, to.frozen_peak[i] = g.frozen_peak, to.constant[i] = g.constant;
      to.own[i] = g.own, to.other[i] = g.other, to.chosen[i] = g.chosen;
      plain &= g.own == 0 && g.other == 0;
    }
  }
};

// Overwrites a block's sums with the loss's gradient by its logits, and adds that to by_bias[token in the block].
void differentiate(const HeadArgs& a, const Tile& tile, const TileGradient& gradient, const Targets& targets,
                   Range tokens, const float* kept, Logits& own, Vec* by_bias) {
  const bool uses_frozen = a.frozen.width && !gradient.plain;
  const Logits other(a, uses_frozen ? a.frozen : OutputLayer{}, tile.frozen(a), tile.lanes, tokens);
  const auto overwrite = [&](const auto& formula) {
    for (Index lane = 0; lane < tile.lanes; lane += kLanes) {
      const LogitGradient<Vec> g = gradient.by_logit[lane / kLanes];
      for (Index v = 0; v < tokens.end - tokens.begin; ++v) {
        const Vec by_logit = formula(g, v, lane);
        store(own.sums + v * kPanel + lane, by_logit);
        by_bias[v] += by_logit;
      }
    }
  };
  if (kept) {
    Vec factors[kPanelVectors] = {};
    const Index vectors = ceil_div(tile.lanes, kLanes);
    for (Index j = 0; j < vectors; ++j) factors[j] = gradient.by_logit[j].plain(load(kept + j * kLanes));
    for (Index v = 0; v < tokens.end - tokens.begin; ++v) {  // In the order of memory, as this comes from afar.
      Vec sum = by_bias[v];
      for (Index j = 0; j < vectors; ++j) {
        const Vec by_logit = load(kept + (1 + v) * kPanel + j * kLanes) * factors[j];
        store(own.sums + v * kPanel + j * kLanes, by_logit);
        sum += by_logit;
      }
      by_bias[v] = sum;
    }
  } else if (gradient.plain) {
    overwrite([&](const auto& g, Index v, Index lane) { return g.plain(own.at(v, lane)); });
  } else {
    overwrite([&](const auto& g, Index v, Index lane) {
      return g.full(own.at(v, lane), uses_frozen ? other.at(v, lane) : Vec{});
    });
  }
  targets.each_in(tokens, [&](Index lane, Index v) {
    const float chosen = gradient.by_logit[lane / kLanes].chosen[lane % kLanes];
    own.sums[v * kPanel + lane] += chosen;
    by_bias[v][0] += chosen;
  });
}

}  // namespace

void run(const HeadArgs& a, const Launch& launch) {
  std::fill_n(a.stats, 4 * a.rows, 0.0f);
  std::fill_n(a.softmax, 4 * a.rows, 0.0f);
  const std::vector<Index> rows = unmasked_rows(a);
  const Index count = static_cast<Index>(rows.size()), tiles = ceil_div(count, kPanel);
  if (count == 0) return;
  ask_for_huge_pages(a);
  const Index blocks = ceil_div(a.vocab, kBlock), widths = a.model.width + a.frozen.width;
  // The cut does not depend on the threads, so neither does the order of the sums.
  const Index slices = Team{16}.slices(tiles, blocks / 12);
  const Arrays<float> panels(launch, launch.threads, widths * kLine);
  TileSums* sums = launch.buffer<TileSums>(tiles * slices);
  float* chosen = launch.buffer<float>(count);

  const Team team = Team{launch.threads}.sized_for(round_up(count, kLanes) * a.vocab * (widths + 16));
  team.each(tiles * slices, [&](Index task, Team own) {
    const Index first = task / slices * kPanel;
    const Tile tile{&rows[first], smaller(kPanel, count - first), panels[own.worker]};
    tile.pack_hidden(a);
    const Targets targets(a, tile);
    for (Index j = 0; j < kPanelVectors; ++j) sums[task].model[j] = sums[task].frozen[j] = SoftmaxSums<Vec>::empty();
    const Range slice = part(blocks, slices, task % slices);
    for (Index block = slice.begin; block < slice.end; ++block) {
      const Range tokens = block_of(a, block);
      Logits model(a, a.model, tile.panels, tile.lanes, tokens),
          frozen(a, a.frozen, tile.frozen(a), tile.lanes, tokens);
      for (Index lane = 0; lane < tile.lanes; lane += kLanes) {
        add_block(a, tokens.end - tokens.begin, lane, model, frozen, sums[task], kept_block(a, task / slices, block));
      }
      targets.each_in(tokens, [&](Index lane, Index v) {
        chosen[first + lane] = model.at(v, lane - lane % kLanes)[lane % kLanes];
      });
    }
  });

  team.sized_for(1000 * count).each(tiles, [&](Index tile, Team) {
    TileSums& all = sums[tile * slices];
    for (Index slice = 1; slice < slices; ++slice) {
      for (Index j = 0; j < kPanelVectors; ++j) {
        all.model[j].merge(sums[tile * slices + slice].model[j]);
        all.frozen[j].merge(sums[tile * slices + slice].frozen[j]);
      }
    }
    for (Index i = tile * kPanel; i < smaller(count, (tile + 1) * kPanel); ++i) {
      write_stats(a, rows[i], chosen[i], lane_of(all.model, i % kPanel), lane_of(all.frozen, i % kPanel));
    }
  });
  check_finite(all_finite(a.stats + kLogsumexp * a.rows, a.rows), "the hidden states or the output layer's weights");
  check_finite(all_finite(a.softmax + kFrozenLogTotal * a.rows, a.rows), "the frozen model's hidden states or weights");
}

// Threads form a grid of row groups by vocabulary slices. Each slice has its own sum for the hidden states' gradient,
// and each group its own for the weights', so no two threads write one place.
void run(const HeadBackwardArgs& b, const Launch& launch) {
  const HeadArgs& a = b.forward;
  const std::vector<Index> rows = unmasked_rows(a);
  const Index count = static_cast<Index>(rows.size()), width = a.model.width, padded = odd_stride(width);
  if (count < a.rows) std::fill_n(b.grad_hidden, a.rows * width, 0.0f);
  if (count == 0) {
    std::fill_n(b.grad_weight, a.vocab * width, 0.0f);
    std::fill_n(b.grad_bias, a.vocab, 0.0f);
    return;
  }
  const Team team = Team{launch.threads}.sized_for(3 * round_up(count, kLanes) * a.vocab * (width + 16));
  const Index blocks = ceil_div(a.vocab, kBlock), slices = larger<Index>(1, smaller<Index>(team.threads, blocks / 4));
  const Index groups = smaller(team.threads / slices, ceil_div(count, kPanel));
  const Index most_tiles = smaller(ceil_div(count, kPanel), groups * 1024 / kPanel);  // in one round

  const Arrays<float> panels(launch, most_tiles, (width + a.frozen.width) * kLine);
  const Arrays<float> hidden(launch, most_tiles, kPanel * padded);
  const Arrays<float> by_hidden(launch, most_tiles * slices, width * kPanel);
  const Arrays<float> weights(launch, launch.threads, kBlock * padded),
      by_block(launch, launch.threads, kBlock * padded);
  const Arrays<float> by_weight(launch, groups - 1, a.vocab * width), by_bias(launch, groups - 1, a.vocab);
  TileGradient* gradients = launch.buffer<TileGradient>(most_tiles);

  for (Index done = 0; done < count; done += most_tiles * kPanel) {
    const Index tiles = smaller(most_tiles, ceil_div(count - done, kPanel));
    std::vector<Tile> tile;
    std::vector<Targets> targets;
    for (Index t = 0; t < tiles; ++t) {
      tile.push_back({&rows[done + t * kPanel], smaller(kPanel, count - done - t * kPanel), panels[t]});
      targets.emplace_back(a, tile[t]);
    }
    team.each(tiles, [&](Index t, Team) {
      tile[t].pack_hidden(a);
      gradients[t].fill(b, tile[t]);
      for (Index i = 0; i < tile[t].lanes; ++i) {
        copy_padded(a.model.hidden + tile[t].rows[i] * width, width, hidden[t] + i * padded);
      }
    });

    team.each(groups * slices, [&](Index task, Team own) {
      const Index group = task / slices;
      const Range own_tiles = part(tiles, groups, group), slice = part(blocks, slices, task % slices);
      if (own_tiles.begin == own_tiles.end) return;
      float* grad_weight = group ? by_weight[group - 1] : b.grad_weight;
      float* grad_bias = group ? by_bias[group - 1] : b.grad_bias;
      for (Index block = slice.begin; block < slice.end; ++block) {
        const Range tokens = block_of(a, block);
        const Index size = tokens.end - tokens.begin;
        Vec bias_sums[kBlock] = {};
        for (Index v = 0; v < size; ++v) {
          copy_padded(a.model.weight + (tokens.begin + v) * width, width, weights[own.worker] + v * padded);
        }
        for (Index t = own_tiles.begin; t < own_tiles.end; ++t) {
          const Index lanes = tile[t].lanes;
          const float* kept = kept_block(a, done / kPanel + t, block);
          Logits g(a, kept ? OutputLayer{} : a.model, tile[t].panels, lanes, tokens);
          differentiate(a, tile[t], gradients[t], targets[t], tokens, kept, g, bias_sums);
          product(width, lanes, size, {weights[own.worker], 1, padded}, {g.sums},
                  {by_hidden[t * slices + task % slices]}, block == slice.begin ? Into::kNew : Into::kSum);
          product(size, width, lanes, {g.sums, kPanel}, {hidden[t], padded}, {by_block[own.worker], padded},
                  t == own_tiles.begin ? Into::kNew : Into::kSum);
        }
        for (Index v = 0; v < size; ++v) {
          const Index token = tokens.begin + v;
          add(grad_weight + token * width, by_block[own.worker] + v * padded, width, done ? Into::kSum : Into::kNew);
          grad_bias[token] = (done ? grad_bias[token] : 0) + sum_lanes(bias_sums[v]);
        }
      }
    });

    team.each(tiles, [&](Index t, Team) {
      float* total = by_hidden[t * slices];
      for (Index slice = 1; slice < slices; ++slice)
        add(total, by_hidden[t * slices + slice], width * kPanel, Into::kSum);
      unpack(tile[t].lanes, width, total, [&](Index i) { return b.grad_hidden + tile[t].rows[i] * width; });
    });
  }
  for (Index group = 1; group < groups; ++group) {
    add(b.grad_weight, by_weight[group - 1], a.vocab * width, Into::kSum);
    add(b.grad_bias, by_bias[group - 1], a.vocab, Into::kSum);
  }
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
