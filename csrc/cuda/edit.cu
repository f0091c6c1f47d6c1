// The edit sampler. It makes the same draws as the CPU's.
#include "common/random.h"
#include "cuda/device.cuh"

namespace seqirl::cuda {
namespace {

// Fuses the choice of which tokens to edit, their replacements and the padding after a copy's end; a warp to a row.
__global__ void __launch_bounds__(kThreads) edit_rows(EditArgs a) {
  const Index row = grid_warp();
  if (row >= a.batch) return;
  bool ended = false;
  for (Index first = 0; first < a.length; first += kLanes) {
    const Index position = first + lane(), at = row * a.length + position;
    const bool inside = position < a.length;
    Token token = inside ? checked(a.tokens[at], a.vocab) : 0;
    if (a.cumulative) {  // Python cannot look at these without waiting for the device.
      const Index own = a.cumulative[token + 1] - a.cumulative[token];
      require(own >= 0 && own < a.cumulative[a.vocab], "frequencies must be finite and not negative, with two above 0");
    }
    const RandomBits bits = random_bits(*a.seed, row, 0, position);
    if (uniform(bits.a) < a.rate) token = other_token(token, a.vocab, a.cumulative, uniform(bits.b, bits.c));
    const unsigned ends = __ballot_sync(kAllLanes, token == a.end_token);
    if (inside) a.edited[at] = ended || (ends & ((1u << lane()) - 1)) ? a.end_token : token;
    ended |= ends != 0;
  }
}

}  // namespace

void run(const EditArgs& a, const Launch& launch) { enqueue(launch, edit_rows, ceil_div<Index>(a.batch, kWarps), a); }

}  // namespace seqirl::cuda
