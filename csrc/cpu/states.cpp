// Runs the LSTM over given tokens, keeping the h and c of every layer, from which rollouts start.
#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/lstm_batch.h"

namespace seqirl::cpu::SEQIRL_SIMD {

void run(const StatesArgs& a, const Launch& launch) {
  check_tokens(a.tokens, a.batch * a.length, a.lstm.inputs);
  const Team team{launch.threads};
  const Index capacity = smaller<Index>(a.batch, 1024);
  LstmBatch lstm(a.lstm, capacity, launch);
  const Index size = lstm.state_size();
  const std::vector<float> zeros(size);
  std::vector<Token> column(capacity);
  for (Index first = 0; first < a.batch; first += capacity) {
    const Index count = smaller(capacity, a.batch - first);
    lstm.set(team, count, [&](Index) { return zeros.data(); });
    for (Index t = 0; t < a.length; ++t) {
      for (Index i = 0; i < count; ++i) column[i] = a.tokens[(first + i) * a.length + t];
      lstm.step(team, count, column.data());
      const Index kept = t - (a.length - a.keep);
      if (kept >= 0) lstm.get(team, count, [&](Index i) { return a.states + ((first + i) * a.keep + kept) * size; });
    }
  }
  // A NaN stays in c, so it reaches the last state.
  for (Index row = 1; a.keep && row <= a.batch; ++row) {
    check_finite(all_finite(a.states + (row * a.keep - 1) * size, size), "the generator's weights");
  }
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
