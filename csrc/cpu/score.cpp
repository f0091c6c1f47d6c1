// Cuts sequences, or their rollouts, into spans for the WindowScorer. Large jobs go through 16-bit products first, and
// the few windows whose scores that leaves in doubt go through float32 again.
#include <mutex>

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

  // Adds a window's score to the output that it belongs to.
  void credit(Index span, Index window, float score) const {
    if (a_.rollouts) {
      a_.scores[span] += score / windows_at(span / a_.rollouts % a_.length, a_.length, a_.conv.window).count;
    } else {
      a_.scores[span / pieces_ * per_row_ + span % pieces_ * kPiece + window] += score;
    }
  }

 private:
  static constexpr Index kPiece = 64;  // Windows in one piece of a long row.

  const ScoreArgs& a_;
  Index per_row_, most_windows_, pieces_;
};

// Scores `count` spans of at most `most_windows` windows in batches. add(i, spans) appends the i-th, and
// use(i, its scores, how many) takes the result, on any thread.
template <class T, class Add, class Use>
void score_spans(const ScoreArgs& a, Index count, Index most_windows, const Launch& launch, const Add& add,
                 const Use& use) {
  if (count == 0) return;
  // A batch should fill its panels and stay in the L2 cache, and each thread should get a few.
  const Index most_tokens = most_windows + a.conv.window - 1;
  const Index windows = std::clamp<Index>(count * most_windows / (4 * launch.threads), 64, 384);
  const Index size = std::clamp<Index>(smaller(windows / most_windows, 2560 / most_tokens), 1, count);
  const Index batches = ceil_div(count, size), workers = batches > 1 ? launch.threads : 1;
  const WindowScorer<T> scorer(a, workers, size * most_tokens, size * most_windows, launch);
  Team{launch.threads}.each(batches, [&](Index b, Team team) {
    Spans batch;
    for (Index i = b * size; i < smaller(count, (b + 1) * size); ++i) add(i, batch);
    const std::vector<WindowScore> scores = scorer.score(team, team.worker, batch);
    Index i = b * size;
    for (const Spans::Span& span : batch.spans) use(i++, &scores[span.offset], span.length - a.conv.window + 1);
  });
}

struct Doubt {
  Index span, window;
  float score;  // the second opinion
};

}  // namespace

void run(const ScoreArgs& a, const Launch& launch) {
  check_tokens(a.tokens, a.batch * a.length, a.conv.vocab);
  check_tokens(a.tails, a.batch * a.length * a.rollouts * a.steps, a.conv.vocab);
  const Job job(a);
  std::fill_n(a.scores, job.outputs(), 0.0f);
  const std::vector<Index> spans = job.spans();
  const Index count = static_cast<Index>(spans.size());

  std::vector<Doubt> doubts;
  std::mutex doubts_lock;
  const auto add = [&](Index i, Spans& to) { job.add(spans[i], to); };
  const auto use = [&](Index i, const WindowScore* scores, Index windows) {
    for (Index w = 0; w < windows; ++w) {
      if (scores[w].sure) {
        job.credit(spans[i], w, scores[w].score);
      } else {
        const std::lock_guard<std::mutex> locked(doubts_lock);
        doubts.push_back({spans[i], w, 0});
      }
    }
  };
  count* job.most_windows() >= kNarrowFrom ? score_spans<Pair>(a, count, job.most_windows(), launch, add, use)
                                           : score_spans<float>(a, count, job.most_windows(), launch, add, use);

  // In order, so that neighbours share their work, and sums do not depend on the threads.
  std::stable_sort(doubts.begin(), doubts.end(), [](const Doubt& x, const Doubt& y) { return x.span < y.span; });
  const auto add_window = [&](Index i, Spans& to) {
    Spans whole;
    job.add(doubts[i].span, whole);
    to.add(&whole.tokens[doubts[i].window], a.conv.window);
  };
  score_spans<float>(a, static_cast<Index>(doubts.size()), 1, launch, add_window,
                     [&](Index i, const WindowScore* scores, Index) { doubts[i].score = scores->score; });
  for (const Doubt& doubt : doubts) job.credit(doubt.span, doubt.window, doubt.score);
  check_finite(all_finite(a.scores, job.outputs()), "the reward's weights");
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
