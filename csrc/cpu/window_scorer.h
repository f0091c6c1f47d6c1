// Fuses embedding, convolutions, window maximum, ReLU, highway layer, output layer and sigmoid.
#pragma once

#include "cpu/filters.h"
#include "cpu/spans.h"

namespace seqirl::cpu::SEQIRL_SIMD {

struct WindowScore {
  float score;
  bool sure;  // Always, in float32. In 16 bits, if its estimated error is well inside the limit.
};

// T is float, or Pair for products in 16-bit integers.
template <class T>
class WindowScorer {
 public:
  // Up to `workers` threads call `score` at once, each with at most so many tokens and windows.
  WindowScorer(const ScoreArgs& args, Index workers, Index most_tokens, Index most_windows, const Launch& launch);

  // The score of the window at each offset of spans.tokens where one starts. `slot` is below `workers`.
  std::vector<WindowScore> score(Team team, Index slot, const Spans& spans) const;

 private:
  static constexpr bool kNarrow = std::is_same_v<T, Pair>;
  static constexpr Index kPerElement = kNarrow ? 2 : 1;

  void prepare(const Launch& launch);
  void measure_noise();
  void pool(Team team, Index slot, const Spans& spans, const std::vector<Index>& windows) const;
  void judge(Team team, Index slot, const float* features, Index lanes, WindowScore* scores) const;

  const ScoreArgs& a_;
  Filters filters_;
  Index features_, feature_stride_, depth_, blocks_;
  bool thin_;
  T* panels_;         // of the filters
  const T* highway_;  // [2 * features, depth]
  float embedding_step_ = 1;
  float* filter_steps_;   // a line for each group
  float* highway_steps_;  // [2 * features]
  float feature_variance_ = 0, out_square_ = 0, coherence_ = 0;
  Arrays<T> embedded_, narrow_features_;
  Arrays<float> convolved_, pooled_, packed_features_, partial_sums_;
};

}  // namespace seqirl::cpu::SEQIRL_SIMD
