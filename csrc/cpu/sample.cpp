// Fuses embedding, LSTM, output layer, softmax and draw, for all steps of all rollouts.
// Rollouts advance together, a chunk at a time, and one that stops gives up its lane.
#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/token_sampler.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

struct Rollout {
  Index state, number;
};

class Sampler {
 public:
  Sampler(const SampleArgs& args, Index capacity, const Launch& launch)
      : a_(args), team_{launch.threads}, lstm_(args.lstm, capacity, launch), next_(args, capacity, launch) {}

  void complete(std::vector<Rollout>& live) {
    // With the longest first, those that reach their limit leave no gaps to fill.
    std::stable_sort(live.begin(), live.end(),
                     [&](const Rollout& x, const Rollout& y) { return a_.limits[x.state] > a_.limits[y.state]; });

    // Rollouts from one state share their first distribution.
    std::vector<Index> states, lanes;
    for (const Rollout& rollout : live) {
      if (states.empty() || states.back() != rollout.state) states.push_back(rollout.state);
      lanes.push_back(size(states) - 1);
    }
    lstm_.set(team_, size(states), [&](Index i) { return state(states[i]); });
    next_.prepare(team_, lstm_, size(states));
    draw(live, 0, [&](Index i) { return lanes[i]; });
    retire(live, 0, [](Index, Index) {});
    lstm_.set(team_, size(live), [&](Index i) { return state(live[i].state); });

    for (Index step = 1; !live.empty(); ++step) {
      lstm_.step(team_, size(live), tokens_.data());
      next_.prepare(team_, lstm_, size(live));
      draw(live, step, [](Index i) { return i; });
      retire(live, step, [&](Index from, Index to) { lstm_.move(from, to); });
    }
  }

 private:
  template <class T>
  static Index size(const std::vector<T>& items) {
    return static_cast<Index>(items.size());
  }

  const float* state(Index i) const { return a_.states + i * lstm_.state_size(); }

  template <class Lane>
  void draw(const std::vector<Rollout>& live, Index step, const Lane& lane) {
    constexpr Index kGroup = 16;
    tokens_.resize(live.size());
    team_.sized_for(size(live) * 200 * (a_.lstm.hidden + 32))
        .each(ceil_div(size(live), kGroup), [&](Index g, Team own) {
          for (Index i = g * kGroup; i < smaller(size(live), (g + 1) * kGroup); ++i) {
            tokens_[i] = next_.draw(own.worker, lstm_, lane(i), live[i].state, live[i].number, step);
            a_.tokens[(live[i].state * a_.rollouts + live[i].number) * a_.steps + step] = tokens_[i];
          }
        });
    check_finite(std::count(tokens_.begin(), tokens_.end(), kNoToken) == 0, "the generator's weights");
  }

  // Fills the lane of each rollout that stops with the last one that goes on.
  template <class Move>
  void retire(std::vector<Rollout>& live, Index step, const Move& move) {
    for (Index i = size(live) - 1; i >= 0; --i) {
      if (tokens_[i] != a_.end_token && step + 1 < a_.limits[live[i].state]) continue;
      const Index last = size(live) - 1;
      if (i != last) move(last, i);
      live[i] = live[last];
      tokens_[i] = tokens_[last];
      live.pop_back();
    }
  }

  const SampleArgs& a_;
  Team team_;
  LstmBatch lstm_;
  TokenSampler next_;
  std::vector<Token> tokens_;  // The latest of each live rollout.
};

}  // namespace

void run(const SampleArgs& a, const Launch& launch) {
  std::fill_n(a.tokens, a.count * a.rollouts * a.steps, larger<Token>(a.end_token, 0));
  const Index total = a.rollouts * std::count_if(a.limits, a.limits + a.count, [](Index limit) { return limit > 0; });
  if (total == 0) return;
  // Chunks of even size, large enough to keep every thread busy and to pay for reading the weights.
  const Index chunks = ceil_div<Index>(total, 256 * larger(launch.threads, 2));
  const Index capacity = smaller(total, round_up(ceil_div(total, chunks), kPanel));
  Sampler sampler(a, capacity, launch);
  std::vector<Rollout> live;
  for (Index state = 0; state < a.count; ++state) {
    for (Index number = 0; number < a.rollouts && a.limits[state] > 0; ++number) {
      live.push_back({state, number});
      if (static_cast<Index>(live.size()) == capacity) sampler.complete(live);
    }
  }
  if (!live.empty()) sampler.complete(live);
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
