// The LSTM states of a batch of sequences, one to a lane, stepped together.
#pragma once

#include "cpu/product.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {

class LstmBatch {
 public:
  LstmBatch(const Lstm& lstm, Index capacity, const Launch& launch);

  // The floats in one state.
  Index state_size() const { return 2 * layers_ * lstm_.hidden; }

  // Gives the first `count` lanes the states at state(lane).
  template <class State>
  void set(Team team, Index count, const State& state) {
    each_panel(team, count, [&](Index first, Index lanes, Index offset, float* panel) {
      pack(lanes, lstm_.hidden, [&](Index i) { return state(first + i) + offset; }, panel);
    });
  }

  // Copies them out to state(lane).
  template <class State>
  void get(Team team, Index count, const State& state) const {
    each_panel(team, count, [&](Index first, Index lanes, Index offset, const float* panel) {
      unpack(lanes, lstm_.hidden, panel, [&](Index i) { return state(first + i) + offset; });
    });
  }

  // Feeds tokens[lane], which must be in range, to the first `count` lanes.
  void step(Team team, Index count, const Token* tokens);

  void move(Index from, Index to);

  // The top layer's h for lanes from tile * kPanel on.
  const float* output(Index tile) const { return h(tile, layers_ - 1, current_); }

 private:
  // Two copies of h, since one thread writes the next while others still read the last.
  float* h(Index tile, Index layer, Index copy) const { return panels_[(tile * layers_ + layer) * 3 + copy]; }
  float* c(Index tile, Index layer) const { return h(tile, layer, 2); }

  template <class Visit>
  void each_panel(Team team, Index count, const Visit& visit) const {
    team.sized_for(16 * count * state_size()).each(ceil_div(count, kPanel), [&](Index tile, Team) {
      const Index first = tile * kPanel, lanes = smaller(kPanel, count - first);
      for (Index layer = 0; layer < layers_; ++layer) {
        visit(first, lanes, 2 * layer * lstm_.hidden, h(tile, layer, current_));
        visit(first, lanes, (2 * layer + 1) * lstm_.hidden, c(tile, layer));
      }
    });
  }

  void step_units(Index tile, Index lanes, Index layer, const float* input, Range units) const;

  const Lstm& lstm_;
  Index layers_, current_ = 0;
  bool thin_;
  Arrays<float> panels_, embedded_;
};

}  // namespace seqirl::cpu::SEQIRL_SIMD
