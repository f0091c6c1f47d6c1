// Fuses the choice of which tokens to edit, their replacements and the padding after a copy's end.
#include "common/random.h"
#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

void edit_row(const EditArgs& a, Index row) {
  constexpr int kRun = 32;
  const Index seed = *a.seed;
  bool ended = false;
  for (Index first = 0; first < a.length; first += kRun) {
    // A loop of fixed length without branches, which the compiler spreads over vector lanes.
    std::uint32_t coin[kRun], high[kRun], low[kRun];
    for (int i = 0; i < kRun && !ended; ++i) {
      const RandomBits bits = random_bits(seed, row, 0, first + i);
      coin[i] = bits.a, high[i] = bits.b, low[i] = bits.c;
    }
    for (Index i = 0; i < smaller<Index>(kRun, a.length - first); ++i) {
      Token token = ended ? a.end_token : a.tokens[row * a.length + first + i];
      if (!ended && uniform(coin[i]) < a.rate) {
        token = other_token(token, a.vocab, a.cumulative, uniform(high[i], low[i]));
      }
      a.edited[row * a.length + first + i] = token;
      ended = token == a.end_token;
    }
  }
}

}  // namespace

void run(const EditArgs& a, const Launch& launch) {
  check_tokens(a.tokens, a.batch * a.length, a.vocab);
  const Team team = Team{launch.threads}.sized_for(200 * a.batch * a.length);
  const Index slices = team.slices(1, a.batch);
  team.each(slices, [&](Index i, Team) {
    const Range rows = part(a.batch, slices, i);
    for (Index row = rows.begin; row < rows.end; ++row) edit_row(a, row);
  });
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
