// Exact draws from softmax((h weight' + bias) / temperature), at the speed of 16-bit arithmetic.
//
// One pass over the vocabulary, in 16-bit integers and with a crude exponential, finds an upper bound on the mass of
// each block of tokens. A draw picks a block by those bounds, takes that block's logits in float32, and accepts with
// probability mass / bound. That is rejection sampling, so the result follows the float32 distribution exactly.
// A rejected block's bound gives way to its mass, so a draw ends however loose the bounds are.
#pragma once

#include "common/random.h"
#include "cpu/lstm_batch.h"
#include "cpu/narrow.h"

namespace seqirl::cpu::SEQIRL_SIMD {

class TokenSampler {
 public:
  TokenSampler(const SampleArgs& args, Index capacity, const Launch& launch);

  // Bounds the distributions of the first `count` lanes.
  void prepare(Team team, const LstmBatch& lstm, Index count);

  // One token from a prepared lane, keyed as SampleArgs says; kNoToken if the distribution is not finite.
  Token draw(int worker, const LstmBatch& lstm, Index lane, Index state, Index rollout, Index step) const;

 private:
  static constexpr Index kBlock = 48;

  void bound_block(Index block, Index lanes, const Pair* hidden, const float* hidden_steps, float* bounds) const;

  const SampleArgs& a_;
  Index hidden_, pairs_, blocks_, padded_blocks_;
  Pair* weight_;          // [vocab, pairs]
  float* steps_;          // [blocks]
  Arrays<float> bounds_;  // a panel [blocks] for each tile: temperature * log(bound)
  Arrays<Pair> narrow_hidden_;
  Arrays<float> scratch_;
};

}  // namespace seqirl::cpu::SEQIRL_SIMD
