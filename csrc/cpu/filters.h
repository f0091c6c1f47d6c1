// The reward's filters, packed one to a lane. A position's input is then simply the embeddings from there on.
#pragma once

#include <algorithm>

#include "cpu/faults.h"
#include "cpu/product.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {

// Up to kPanel filters of one bank. Line tap * width + i of its panel multiplies element i of that tap's embedding.
struct FilterGroup {
  Index bank, first;  // the first filter's place in its bank
  Index feature;      // and among all features
  Index count, taps;
  Index line;  // where its panel starts among those of all groups
};

struct Filters {
  // Embeddings get an even width, so that they also split into pairs.
  explicit Filters(const Convolution& convolution) : conv(convolution), width(round_up<Index>(conv.width, 2)) {
    for (const FilterBank& bank : conv.banks) {
      for (Index first = 0; first < bank.count; first += kPanel) {
        groups.push_back({&bank - conv.banks.data(), first, features + first, smaller(kPanel, bank.count - first),
                          bank.taps, lines});
        lines += bank.taps * width;
      }
      features += bank.count;
      most_taps = larger(most_taps, bank.taps);
    }
  }

  Index group_count() const { return static_cast<Index>(groups.size()); }
  const float* bias(const FilterGroup& group) const { return conv.banks[group.bank].bias + group.first; }

  // Writes group.taps * width lines. Returns whether the weights are finite, since a maximum would hide a NaN.
  bool pack_group(const FilterGroup& group, float* panel) const {
    const Index taps = group.taps, depth = conv.width * taps;
    const float* weight = conv.banks[group.bank].weight + group.first * depth;
    for (Index tap = 0; tap < taps && width > conv.width; ++tap) {
      std::fill_n(panel + (tap * width + conv.width) * kPanel, kPanel, 0.0f);
    }
    pack_lines(
        group.count, depth, [&](Index i) { return weight + i * depth; },
        [&](unsigned k) { return panel + (k % unsigned(taps) * width + k / unsigned(taps)) * kPanel; });
    return all_finite(weight, group.count * depth);
  }

  void embed(Token token, float* out) const {
    out[width - 1] = 0;
    std::memcpy(out, conv.embedding + token * conv.width, sizeof(float) * conv.width);
  }

  const Convolution& conv;
  Index width, features = 0, lines = 0, most_taps = 0;
  std::vector<FilterGroup> groups;
};

}  // namespace seqirl::cpu::SEQIRL_SIMD
