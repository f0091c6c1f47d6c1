// Exact draws from a softmax that is known only by the masses of groups of tokens. A warp picks a group, computes
// that group's logits again, and picks one of them.
#pragma once

#include "common/random.h"
#include "cuda/device.cuh"

namespace seqirl::cuda {

// total * exp(peak). A NaN or infinite logit makes the total NaN.
struct alignas(8) Mass {
  float peak, total;

  static SEQIRL_DEVICE Mass none() { return {-3e38f, 0.0f}; }

  SEQIRL_DEVICE float under(float higher_peak) const { return total * __expf(peak - higher_peak); }

  SEQIRL_DEVICE void add(Mass other) {
    const float raised = fmaxf(peak, other.peak);
    *this = {raised, under(raised) + other.under(raised)};
  }

  SEQIRL_DEVICE void add(const float (&logits)[4]) {
    const float raised = fmaxf(fmaxf(peak, logits[0]), fmaxf(fmaxf(logits[1], logits[2]), logits[3]));
    *this = {raised, under(raised)};
#pragma unroll
    for (int j = 0; j < 4; ++j) total += __expf(logits[j] - raised);
  }

  template <int kGroup>
  SEQIRL_DEVICE Mass over_lanes() const {
    const float raised = max_lanes<kGroup>(peak);
    return {raised, sum_lanes<kGroup>(under(raised))};
  }
};

// One token's draw. The whole warp calls each method with the same arguments, and gets the same result.
struct Draw {
  Index seed, state, rollout, step;
  int attempt;

  // One of `count` items, in proportion to mass(i). Each round deals the remaining items to the lanes and keeps one
  // lane's share, with a new uniform number, so a rare item is not lost in the rounding of one long sum.
  template <class MassOf>
  SEQIRL_DEVICE Index pick(Index count, MassOf mass) {
    Index first = 0, stride = 1;
    do {
      Mass share = Mass::none();
      for (Index i = first + lane() * stride; i < count; i += kLanes * stride) share.add(mass(i));
      first += pick_lane(share.under(max_lanes(share.peak))) * stride;
      stride *= kLanes;
    } while (first + stride < count);
    return first;
  }

 private:
  SEQIRL_DEVICE int pick_lane(float weight) {
    float running = weight;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, running, distance);
      if (lane() >= distance) running += earlier;
    }
    const float total = __shfl_sync(kAllLanes, running, kLanes - 1);
    require(total > 0.0f, "NaN or infinity in the generator's weights");
    const float target = total * uniform(random_bits(seed, state, rollout, step, attempt++).a);
    // However the sums round, a lane without weight is never picked.
    const unsigned possible = __ballot_sync(kAllLanes, weight > 0.0f);
    const unsigned reached = __ballot_sync(kAllLanes, running > target) & possible;
    return reached ? __ffs(reached) - 1 : kLanes - 1 - __clz(possible | 1);
  }
};

}  // namespace seqirl::cuda
