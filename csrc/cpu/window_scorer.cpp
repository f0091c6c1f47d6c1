#include "cpu/window_scorer.h"

#include "common/maths.h"
#include "cpu/faults.h"
#include "cpu/narrow.h"

namespace seqirl::cpu::SEQIRL_SIMD {

constexpr Index kFeatureBlock = 48;

// A 16-bit score is trusted if this many estimated standard deviations stay within the promised error.
constexpr float kDeviations = 5, kPromisedError = 1e-3f;

template <class T>
WindowScorer<T>::WindowScorer(const ScoreArgs& args, Index workers, Index most_tokens, Index most_windows,
                              const Launch& launch)
    : a_(args),
      filters_(args.conv),
      features_(filters_.features),
      feature_stride_(round_up(features_, kLanes)),
      depth_(ceil_div(features_, kPerElement)),
      blocks_(ceil_div(features_, kFeatureBlock)),
      thin_(workers == 1 && most_windows <= kThin),
      panels_(launch.buffer<T>(filters_.lines / kPerElement * kPanel)),
      filter_steps_(launch.buffer<float>(filters_.group_count() * kPanel)),
      highway_steps_(launch.buffer<float>(2 * features_)),
      embedded_(launch, workers, most_tokens * filters_.width / kPerElement),
      narrow_features_(launch, workers, kNarrow ? depth_ * kPanel : 0),
      convolved_(launch, launch.threads, larger(most_tokens, filters_.most_taps * filters_.width) * kPanel),
      pooled_(launch, workers, most_windows * feature_stride_),
      packed_features_(launch, workers, features_ * kPanel),
      partial_sums_(launch, workers, blocks_ * 3 * kPanel) {
  prepare(launch);
}

template <class T>
void WindowScorer<T>::prepare(const Launch& launch) {
  const Team team = Team{launch.threads}.sized_for(16 * filters_.lines * kPanel);
  std::atomic<bool> finite{all_finite(a_.highway_bias, 2 * features_)};
  team.each(filters_.group_count(), [&](Index g, Team own) {
    const FilterGroup& group = filters_.groups[g];
    if constexpr (kNarrow) {
      if (!filters_.pack_group(group, convolved_[own.worker])) finite = false;
      narrow_panel(convolved_[own.worker], group.count, group.taps * filters_.width, panels_ + group.line / 2 * kPanel,
                   filter_steps_ + g * kPanel);
    } else {
      if (!filters_.pack_group(group, panels_ + group.line * kPanel)) finite = false;
      std::fill_n(filter_steps_ + g * kPanel, kPanel, 1.0f);
    }
  });
  check_finite(finite, "the reward's weights");

  if constexpr (kNarrow) {
    Pair* highway = launch.buffer<Pair>(2 * features_ * depth_);
    highway_ = highway;
    const Index width = filters_.width, slices = team.slices(1, 2 * features_);
    const Index joined = smaller(filters_.most_taps, ceil_div(kNarrowRun, width) + (kNarrowRun % width != 0));
    std::vector<float> steps(slices);
    team.each(slices, [&](Index i, Team) {
      const Range tokens = part(a_.conv.vocab, slices, i), rows = part(2 * features_, slices, i);
      steps[i] = narrow_step(a_.conv.embedding + tokens.begin * a_.conv.width, tokens.end - tokens.begin, a_.conv.width,
                             joined);
      for (Index row = rows.begin; row < rows.end; ++row) {
        highway_steps_[row] = narrow_step(a_.highway_weight + row * features_, 1, features_);
        narrow_row(a_.highway_weight + row * features_, features_, highway_steps_[row], highway + row * depth_);
      }
    });
    check_finite(all_finite(steps.data(), slices) && all_finite(highway_steps_, 2 * features_), "the reward's weights");
    embedding_step_ = *std::max_element(steps.begin(), steps.end());
    measure_noise();
  } else {
    highway_ = a_.highway_weight;
    std::fill_n(highway_steps_, 2 * features_, 1.0f);
  }
}

template <class T>
void WindowScorer<T>::measure_noise() {
  for (Index g = 0; g < filters_.group_count(); ++g) {
    // Either side of a product rounds with a variance of 1/12 of its step squared.
    const float variance =
        narrow_square_norm(filters_.groups[g].taps * filters_.width) * 2 / 12 / static_cast<float>(features_);
    for (Index i = 0; i < filters_.groups[g].count; ++i) {
      const float unit = filter_steps_[g * kPanel + i] * embedding_step_;
      feature_variance_ += unit * unit * variance;
    }
  }
  out_square_ = row_dots(a_.out_weight, 1, features_, a_.out_weight)[0];

  // Training makes the highway's rows alike, and their errors then add up instead of cancelling. The mean square
  // cosine between a few hundred pairs of rows says how far that has gone.
  double dots = 0, squares = 1e-60;
  for (Index row = 0; row + 1 < 2 * features_; row += ceil_div<Index>(features_, 128)) {
    const float* pair = a_.highway_weight + row * features_;
    const Vec with_first = row_dots(pair, 2, features_, pair);
    dots += double{with_first[1]} * with_first[1];
    squares += double{with_first[0]} * row_dots(pair + features_, 1, features_, pair + features_)[0];
  }
  coherence_ = smaller(1.0f, 3 * static_cast<float>(std::sqrt(dots / squares)));
}

template <class T>
std::vector<WindowScore> WindowScorer<T>::score(Team team, Index slot, const Spans& spans) const {
  const Index tokens = static_cast<Index>(spans.tokens.size()), width = filters_.width / kPerElement;
  bool finite = true;
  for (Index i = 0; i < tokens; ++i) {
    if constexpr (kNarrow) {
      const float* row = a_.conv.embedding + spans.tokens[i] * a_.conv.width;
      narrow_row(row, a_.conv.width, embedding_step_, embedded_[slot] + i * width);
    } else {
      filters_.embed(spans.tokens[i], embedded_[slot] + i * width);
      finite &= all_finite(embedded_[slot] + i * width, width);
    }
  }
  if (!finite) return std::vector<WindowScore>(tokens, {NAN, true});

  std::vector<Index> windows, slots;
  spans.distinct_runs(a_.conv.window, windows, slots);
  const Index count = static_cast<Index>(windows.size());
  pool(team, slot, spans, windows);
  std::vector<WindowScore> distinct(count), scores(tokens);
  for (Index first = 0; first < count; first += kPanel) {
    judge(team, slot, pooled_[slot] + first * feature_stride_, smaller(kPanel, count - first), &distinct[first]);
  }
  for (Index i = 0; i < tokens; ++i) scores[i] = distinct[slots[i]];
  return scores;
}

// Fills pooled_[slot] with the features [windows, feature_stride_] of the windows at these offsets.
template <class T>
void WindowScorer<T>::pool(Team team, Index slot, const Spans& spans, const std::vector<Index>& windows) const {
  const Index banks = static_cast<Index>(a_.conv.banks.size()), width = filters_.width / kPerElement;
  std::vector<std::vector<Index>> positions(banks), rows(banks);
  for (Index bank = 0; bank < banks; ++bank) spans.distinct_runs(a_.conv.banks[bank].taps, positions[bank], rows[bank]);

  team.sized_for(filters_.lines * kPanel * 8).each(filters_.group_count(), [&](Index g, Team own) {
    const FilterGroup& group = filters_.groups[g];
    const std::vector<Index>& starts = positions[group.bank];
    float* sums = convolved_[own.worker];
    product(static_cast<Index>(starts.size()), group.count, group.taps * width,
            {embedded_[slot], width, 1, starts.data()}, {panels_ + group.line / kPerElement * kPanel}, {sums});
    // Steps are positive, so the maximum can come before them, the bias and the ReLU.
    const Index reach = a_.conv.window - group.taps + 1;
    for (Index lane = 0; lane < group.count; lane += kLanes) {
      const Vec unit = load(filter_steps_ + g * kPanel + lane) * embedding_step_;
      const Vec bias = load_first(filters_.bias(group) + lane, group.count - lane);
      float* out = pooled_[slot] + group.feature + lane;
      for (const Index window : windows) {
        const Index* row = &rows[group.bank][window];
        Vec top = load(sums + row[0] * kPanel + lane);
        for (Index i = 1; i < reach; ++i) top = max(top, load(sums + row[i] * kPanel + lane));
        store_first(out, relu(top * unit + bias), group.count - lane);
        out += feature_stride_;
      }
    }
  });
}

// From up to kPanel windows' features to their scores.
template <class T>
void WindowScorer<T>::judge(Team team, Index slot, const float* features, Index lanes, WindowScore* scores) const {
  float* packed = packed_features_[slot];
  pack(lanes, features_, [&](Index i) { return features + i * feature_stride_; }, packed);
  float steps[kPanel];
  const T* right;
  if constexpr (kNarrow) {
    narrow_panel(packed, lanes, features_, narrow_features_[slot], steps);
    right = narrow_features_[slot];
  } else {
    std::fill_n(steps, kPanel, 1.0f);
    right = packed;
  }

  team.sized_for(2 * features_ * features_ * kLanes).each(blocks_, [&](Index block, Team) {
    const Index first = block * kFeatureBlock, count = smaller(kFeatureBlock, features_ - first);
    Index rows[2 * kFeatureBlock];
    for (Index i = 0; i < 2 * count; ++i) rows[i] = i % 2 * features_ + first + i / 2;
    alignas(64) float sums[2 * kFeatureBlock * kPanel];
    if constexpr (kNarrow) {
      product(2 * count, lanes, depth_, {highway_, depth_, 1, rows}, {right}, {sums});
    } else {
      float_product(thin_)(2 * count, lanes, depth_, {highway_, depth_, 1, rows}, {right}, {sums}, Into::kNew);
    }
    for (Index lane = 0; lane < lanes; lane += kLanes) {
      // Beside the logit, the squares and the sizes of d logit / d sum, each times its row's step.
      Vec logit{}, squares{}, sizes{};
      for (Index i = 0; i < count; ++i) {
        const Index f = first + i;
        const float gate_step = highway_steps_[f], transform_step = highway_steps_[features_ + f];
        const Vec unit = load(steps + lane), feature = load(packed + f * kPanel + lane);
        const Vec open = sigmoid(load(sums + 2 * i * kPanel + lane) * unit * gate_step + a_.highway_bias[f]);
        const Vec transform =
            load(sums + (2 * i + 1) * kPanel + lane) * unit * transform_step + a_.highway_bias[features_ + f];
        const Vec mixed = highway(feature, open, transform);
        logit += a_.out_weight[f] * mixed;
        if constexpr (kNarrow) {
          const Vec by_gate = (1.0f - open) * (mixed - feature) * (a_.out_weight[f] * gate_step);
          const Vec by_transform = transform > 0.0f ? open * (a_.out_weight[f] * transform_step) : Vec{};
          squares += by_gate * by_gate + by_transform * by_transform;
          sizes += magnitude(by_gate) + magnitude(by_transform);
        }
      }
      float* sums_out = partial_sums_[slot] + 3 * block * kPanel + lane;
      store(sums_out, logit), store(sums_out + kPanel, squares), store(sums_out + 2 * kPanel, sizes);
    }
  });

  for (Index lane = 0; lane < lanes; lane += kLanes) {
    Vec logit = splat(*a_.out_bias), squares{}, sizes{};
    for (Index block = 0; block < blocks_; ++block) {
      const float* sums = partial_sums_[slot] + 3 * block * kPanel + lane;
      logit += load(sums), squares += load(sums + kPanel), sizes += load(sums + 2 * kPanel);
    }
    // Three variances: of the weights' rounding, which is each row's own; of the features' error, which all rows
    // share; and of that error again as it goes round the highway.
    const Vec unit = load(steps + lane), rounding = unit * unit / 12;
    Vec error = narrow_square_norm(features_) *
                    (squares * rounding + (squares + coherence_ * sizes * sizes) * (rounding + feature_variance_)) +
                feature_variance_ * out_square_;
    for (Index i = 0; i < kLanes; ++i) error[i] = kDeviations * std::sqrt(error[i]);
    const Vec score = sigmoid(logit) + logit * 0.0f;  // NaN unless the logit is finite.
    const Vec worst = larger(sigmoid(logit + error) - score, score - sigmoid(logit - error));
    for (Index i = 0; i < smaller(kLanes, lanes - lane); ++i) {
      scores[lane + i] = {score[i], !kNarrow || worst[i] <= kPromisedError};
    }
  }
}

template class WindowScorer<float>;
template class WindowScorer<Pair>;

}  // namespace seqirl::cpu::SEQIRL_SIMD
