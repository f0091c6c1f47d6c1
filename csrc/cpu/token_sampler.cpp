#include "cpu/token_sampler.h"

#include <algorithm>

#include "common/maths.h"
#include "cpu/faults.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

constexpr float kLowest = -3e38f;  // Stands for minus infinity where that would give a NaN.

// The entry in whose share of the running sum `target` falls, with `target` reduced to the part inside it.
// Rounding may carry it past the end; it then gets the last entry that has any mass.
SEQIRL_INLINE Index find(const float* masses, Index stride, Index count, float& target) {
  Index last = 0;
  for (Index i = 0; i < count; ++i) {
    const float mass = masses[i * stride];
    if (target < mass) return i;
    target -= mass;
    last = mass > 0 ? i : last;
  }
  return last;
}

// Picks an entry of masses [vectors][kLanes] in proportion to its mass: first the lane, then the vector.
SEQIRL_INLINE Index pick(const float* masses, Index vectors, Vec lane_totals, float target) {
  float totals[kLanes];
  store(totals, lane_totals);
  const Index lane = find(totals, 1, kLanes, target);
  return find(masses + lane, kLanes, vectors, target) * kLanes + lane;
}

}  // namespace

TokenSampler::TokenSampler(const SampleArgs& args, Index capacity, const Launch& launch)
    : a_(args),
      hidden_(args.lstm.hidden),
      pairs_(pairs_in(hidden_)),
      blocks_(ceil_div(args.vocab, kBlock)),
      padded_blocks_(round_up(blocks_, kLanes)),
      weight_(launch.buffer<Pair>(args.vocab * pairs_)),
      steps_(launch.buffer<float>(blocks_)),
      bounds_(launch, ceil_div(capacity, kPanel), blocks_ * kPanel),
      narrow_hidden_(launch, launch.threads, pairs_ * kPanel),
      scratch_(launch, launch.threads, 3 * padded_blocks_ + hidden_) {
  const Team team = Team{launch.threads}.sized_for(8 * a_.vocab * hidden_);
  const Index slices = team.slices(1, blocks_);
  team.each(slices, [&](Index i, Team) {
    const Range slice = part(blocks_, slices, i);
    for (Index block = slice.begin; block < slice.end; ++block) {
      const Index first = block * kBlock, end = smaller(a_.vocab, first + kBlock);
      float step = narrow_step(a_.weight + first * hidden_, end - first, hidden_);
      for (Index v = first; v < end; ++v) narrow_row(a_.weight + v * hidden_, hidden_, step, weight_ + v * pairs_);
      steps_[block] = std::all_of(a_.bias + first, a_.bias + end, [](float b) { return b < INFINITY; }) ? step : NAN;
    }
  });
  check_finite(all_finite(steps_, blocks_), "the generator's weights");
}

void TokenSampler::prepare(Team team, const LstmBatch& lstm, Index count) {
  if (blocks_ == 1) return;  // A lone block needs no bound: see `draw`.
  team = team.sized_for(round_up(count, kLanes) * a_.vocab * pairs_);
  const Index tiles = ceil_div(count, kPanel), slices = team.slices(tiles, blocks_ / 16);
  team.each(tiles * slices, [&](Index task, Team own) {
    const Index tile = task / slices, lanes = smaller(kPanel, count - tile * kPanel);
    float steps[kPanel];
    narrow_panel(lstm.output(tile), lanes, hidden_, narrow_hidden_[own.worker], steps);
    const Range slice = part(blocks_, slices, task % slices);
    for (Index block = slice.begin; block < slice.end; ++block) {
      bound_block(block, lanes, narrow_hidden_[own.worker], steps, bounds_[tile] + block * kPanel);
    }
  });
}

void TokenSampler::bound_block(Index block, Index lanes, const Pair* hidden, const float* hidden_steps,
                               float* bounds) const {
  const Index first = block * kBlock, count = smaller(kBlock, a_.vocab - first);
  alignas(64) float sums[kBlock * kPanel];
  product(count, lanes, pairs_, {weight_ + first * pairs_, pairs_}, {hidden}, {sums});
  const float to_exponent = kLog2E * 0x1p23f / a_.temperature, error = narrow_error_bound(hidden_);
  for (Index lane = 0; lane < lanes; lane += kLanes) {
    const Vec unit = load(hidden_steps + lane) * steps_[block];
    const auto logit = [&](Index v) { return load(sums + v * kPanel + lane) * unit + a_.bias[first + v]; };
    // Four tokens at a time hide the instructions' latency. A short block repeats its last, which keeps it a bound.
    const auto each_token = [count](const auto& visit) {
      Index v = 0;
      for (; v + 4 <= count; v += 4) visit(v, v + 1, v + 2, v + 3);
      if (v < count) visit(v, smaller(v + 1, count - 1), count - 1, count - 1);
    };
    Vec peak = splat(kLowest), total{};
    each_token([&](Index i, Index j, Index k, Index l) {
      peak = max(peak, max(max(logit(i), logit(j)), max(logit(k), logit(l))));
    });
    // Writing x into a float's exponent and mantissa gives the chord of 2^x between whole numbers, which is above it.
    const auto chord = [&](Index v) {
      return (Vec)truncate(max(splat(0x1p23f), (logit(v) - peak) * to_exponent + 127 * 0x1p23f));
    };
    each_token([&](Index i, Index j, Index k, Index l) { total += (chord(i) + chord(j)) + (chord(k) + chord(l)); });
    const Vec slack = unit * error + magnitude(peak) * 0x1p-20f + a_.temperature * 1e-3f;
    store(bounds + lane, peak + (slack + a_.temperature * log(total)));
  }
}

Token TokenSampler::draw(int worker, const LstmBatch& lstm, Index lane, Index state, Index rollout, Index step) const {
  // A block's bound is factor * exp(top / temperature).
  float *tops = scratch_[worker], *factors = tops + padded_blocks_, *masses = factors + padded_blocks_;
  float* hidden = masses + padded_blocks_;
  const float *output = lstm.output(lane / kPanel) + lane % kPanel, *bounds = bounds_[lane / kPanel] + lane % kPanel;
  for (Index k = 0; k < hidden_; ++k) hidden[k] = output[k * kPanel];
  if (blocks_ > 1) {
    store(tops + padded_blocks_ - kLanes, splat(-INFINITY));
    for (Index b = 0; b < blocks_; ++b) tops[b] = bounds[b * kPanel];
    for (Index b = 0; b < blocks_; b += kLanes) store(factors + b, splat(1));
  }
  const float coldness = 1 / a_.temperature;

  for (Index attempt = 0;; ++attempt) {
    const RandomBits bits = random_bits(*a_.seed, a_.first_state + state, a_.first_rollout + rollout, step, attempt);
    Index block = 0;
    if (blocks_ > 1) {
      Vec top = splat(kLowest), totals{};
      for (Index b = 0; b < blocks_; b += kLanes) top = max(top, load(tops + b));
      const float highest = max_lane(top);
      for (Index b = 0; b < blocks_; b += kLanes) {
        const Vec mass = load(factors + b) * exp_nonpositive((load(tops + b) - highest) * coldness);
        store(masses + b, mass);
        totals += mass;
      }
      const float total = sum_lanes(totals);
      if (!(total > 0)) return kNoToken;
      block = pick(masses, padded_blocks_ / kLanes, totals, uniform(bits.a) * total);
    }

    const Index first = block * kBlock, count = smaller(kBlock, a_.vocab - first);
    alignas(64) float logits[kBlock];
    Vec top = splat(kLowest), totals{};
    for (Index v = 0; v < count; v += kLanes) {
      Vec logit = row_dots(a_.weight + (first + v) * hidden_, count - v, hidden_, hidden);
      logit = first_lanes(count - v) ? logit + load_first(a_.bias + first + v, count - v) : splat(-INFINITY);
      store(logits + v, logit);
      top = max(top, logit);
    }
    const float peak = max_lane(top);
    for (Index v = 0; v < count; v += kLanes) {
      const Vec mass = exp_nonpositive((load(logits + v) - peak) * coldness);
      store(logits + v, mass);
      totals += mass;
    }
    const float total = sum_lanes(totals);
    if (blocks_ == 1 ? total > 0 : uniform(bits.b) * factors[block] < total * ::expf((peak - tops[block]) * coldness)) {
      return first + pick(logits, ceil_div(count, kLanes), totals, uniform(bits.c) * total);
    }
    if (blocks_ == 1 || attempt > 2 * blocks_) return kNoToken;
    tops[block] = peak;
    factors[block] = total;
  }
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
