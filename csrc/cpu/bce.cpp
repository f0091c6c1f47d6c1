// Fuses the Hamming distances, their weights, both halves of Eq. 8 and its gradient.
#include <algorithm>
#include <numeric>

#include "common/maths.h"
#include "common/windows.h"
#include "cpu/dispatch.h"
#include "cpu/faults.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

constexpr Index kChunk = 2048;  // Windows in one task.

float mean_factor(const bool* mask, Index size) {
  return 1.0f / static_cast<float>(larger<Index>(1, mask ? std::count(mask, mask + size, true) : size));
}

// Fills in the edits in each window of a range, by sliding: one token enters and one leaves.
void count_edits(const BceArgs& a, Range range, float* edits) {
  const Index window = a.length - a.windows + 1;
  for (Index i = range.begin; i < range.end;) {
    const Index start = i % a.windows, count = smaller(a.windows - start, range.end - i);
    const Token *x = a.expert + i / a.windows * a.length + start, *y = a.edited + i / a.windows * a.length + start;
    int distance = hamming_distance(x, y, window - 1);
    for (Index j = 0; j < count; ++j, ++i) {
      distance += x[j + window - 1] != y[j + window - 1];
      edits[i - range.begin] = static_cast<float>(distance);
      distance -= x[j] != y[j];
    }
  }
}

// The sum of weight(i) * softplus(sign * logit) over the counted windows of a range, and its gradient.
template <class Weight>
float half_loss(const float* logits, float sign, const bool* mask, Range range, float* gradient, const Weight& weight) {
  using Flags = std::int8_t __attribute__((vector_size(kLanes)));
  Vec sum{};
  for (Index i = range.begin; i < range.end; i += kLanes) {
    const Index count = smaller(kLanes, range.end - i);
    Ints counted = first_lanes(count);
    if (mask) {
      Flags flags{};
      count == kLanes ? std::memcpy(&flags, mask + i, kLanes) : std::memcpy(&flags, mask + i, count);
      counted = __builtin_convertvector(flags, Ints) != 0;
    }
    const Vec x = sign * load_first(logits + i, count), w = weight(i - range.begin, count);
    sum += counted ? w * softplus(x) : Vec{};
    store_first(gradient + i, counted ? sign * w * sigmoid(x) : Vec{}, count);
  }
  return sum_lanes(sum);
}

}  // namespace

void run(const BceArgs& a, const Launch& launch) {
  const Index size = a.batch * a.windows, chunks = ceil_div(size, kChunk);
  const float expert_factor = mean_factor(a.expert_mask, size), edited_factor = mean_factor(a.edited_mask, size);
  std::vector<float> losses(chunks);
  Team{launch.threads}.sized_for(64 * size).each(chunks, [&](Index chunk, Team) {
    const Range range{chunk * kChunk, smaller(size, (chunk + 1) * kChunk)};
    float edits[kChunk];
    count_edits(a, range, edits);
    const auto even = [&](Index, Index) { return splat(expert_factor); };
    const auto by_edits = [&](Index i, Index n) {
      return edit_weight(load_first(edits + i, n), a.tau) * edited_factor;
    };
    losses[chunk] = half_loss(a.expert_logits, -1, a.expert_mask, range, a.gradients, even) +
                    half_loss(a.edited_logits, 1, a.edited_mask, range, a.gradients + size, by_edits);
  });
  *a.loss = static_cast<float>(std::accumulate(losses.begin(), losses.end(), 0.0));
  check_finite(std::isfinite(*a.loss), "the logits");
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
