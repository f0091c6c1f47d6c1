// Cuts sequences, or their rollouts, into spans for the WindowScorer. Large jobs go through 16-bit products first, and
// the few spans whose scores that leaves in doubt go through float32 again.
#include "common/windows.h"
#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/window_scorer.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

#ifdef __x86_64__
constexpr Index kNarrowFrom = 48;  // Fewer windows than this do not pay for rounding the weights.
#else
constexpr Index kNarrowFrom = INT64_MAX;
#endif

// Numbers the spans of a call: pieces of its rows, or each rollout of each position.
class Job {
 public:
  explicit Job(const ScoreArgs& args)
      : a_(args),
        per_row_(a_.length - a_.conv.window + 1),
        most_windows_(smaller(per_row_, a_.rollouts ? a_.conv.window : kPiece)),
        pieces_(ceil_div(per_row_, kPiece)) {}

  Index most_windows() const { return most_windows_; }
  Index most_tokens() const { return most_windows_ + a_.conv.window - 1; }
  Index outputs() const { return a_.batch * (a_.rollouts ? a_.length * a_.rollouts : per_row_); }

  std::vector<Index> spans() const {
    std::vector<Index> spans;
    for (Index i = 0; i < (a_.rollouts ? outputs() : a_.batch * pieces_); ++i) {
      if (!a_.rollouts || a_.mask[i / a_.rollouts]) spans.push_back(i);
    }
    return spans;
  }

  void add(Index span, Spans& to) const {
    if (a_.rollouts) {
      const Index position = span / a_.rollouts;
      const WindowsAt at = windows_at(position % a_.length, a_.length, a_.conv.window);
      to.add(a_.tokens + position + 1 - at.head, at.head, a_.tails + span * a_.steps, at.tail);
    } else {
      const Index first = span % pieces_ * kPiece;
      to.add(a_.tokens + span / pieces_ * a_.length + first, smaller(kPiece, per_row_ - first) + a_.conv.window - 1);
    }
  }

  void write(Index span, const WindowScore* scores, Index count) const {
    if (a_.rollouts) {
      for (Index i = 0; i < count; ++i) a_.scores[span] = (i ? a_.scores[span] : 0) + scores[i].score / count;
    } else {
      float* out = a_.scores + span / pieces_ * per_row_ + span % pieces_ * kPiece;
      for (Index i = 0; i < count; ++i) out[i] = scores[i].score;
    }
  }

 private:
  static constexpr Index kPiece = 64;  // Windows in one piece of a long row.

  const ScoreArgs& a_;
  Index per_row_, most_windows_, pieces_;
};

// Returns the spans whose scores are in doubt.
template <class T>
std::vector<Index> score_spans(const ScoreArgs& a, const Job& job, const std::vector<Index>& spans,
                               const Launch& launch) {
  const Index count = static_cast<Index>(spans.size());
  if (count == 0) return {};
  // A batch should fill its panels and stay in the L2 cache, and each thread should get a few.
  const Index windows = std::clamp<Index>(count * job.most_windows() / (4 * launch.threads), 64, 384);
  const Index size = std::clamp<Index>(smaller(windows / job.most_windows(), 2560 / job.most_tokens()), 1, count);
  const Index batches = ceil_div(count, size), workers = batches > 1 ? launch.threads : 1;
  const WindowScorer<T> scorer(a, workers, size * job.most_tokens(), size * job.most_windows(), launch);

  std::vector<char> sure(count);
  Team{launch.threads}.each(batches, [&](Index b, Team team) {
    Spans batch;
    for (Index i = b * size; i < smaller(count, (b + 1) * size); ++i) job.add(spans[i], batch);
    const std::vector<WindowScore> scores = scorer.score(team, team.worker, batch);
    Index i = b * size;
    for (const Spans::Span& span : batch.spans) {
      const WindowScore *begin = &scores[span.offset], *end = begin + span.length - a.conv.window + 1;
      job.write(spans[i], begin, end - begin);
      sure[i++] = std::all_of(begin, end, [](const WindowScore& window) { return window.sure; });
    }
  });
  std::vector<Index> doubtful;
  for (Index i = 0; i < count; ++i) {
    if (!sure[i]) doubtful.push_back(spans[i]);
  }
  return doubtful;
}

}  // namespace

void run(const ScoreArgs& a, const Launch& launch) {
  check_tokens(a.tokens, a.batch * a.length, a.conv.vocab);
  check_tokens(a.tails, a.batch * a.length * a.rollouts * a.steps, a.conv.vocab);
  const Job job(a);
  std::fill_n(a.scores, job.outputs(), 0.0f);
  std::vector<Index> spans = job.spans();
  if (static_cast<Index>(spans.size()) * job.most_windows() >= kNarrowFrom)
    spans = score_spans<Pair>(a, job, spans, launch);
  score_spans<float>(a, job, spans, launch);
  check_finite(all_finite(a.scores, job.outputs()), "the reward's weights");
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
