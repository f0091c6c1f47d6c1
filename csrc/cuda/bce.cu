// Eq. 8. A training batch takes one block and so one launch; a larger input adds one to count and one to add up.
#include "common/maths.h"
#include "common/windows.h"
#include "cuda/device.cuh"

namespace seqirl::cuda {
namespace {

constexpr Index kOneBlock = 8 * kThreads, kMostBlocks = 1024;

// How many of this block's windows are in a mask.
SEQIRL_DEVICE Index count_in_block(const bool* mask, Index size) {
  Index count = 0;
  for (Index i = grid_thread(); i < size; i += Index{gridDim.x} * kThreads) count += mask[i];
  return sum_block(count).total;
}

template <class T>
SEQIRL_DEVICE T sum_of(const T* values, int count) {
  T sum = 0;
  for (int i = thread(); i < count; i += kThreads) sum += values[i];
  return sum_block(sum).total;
}

// counts is [2, blocks].
__global__ void __launch_bounds__(kThreads) count_windows(BceArgs a, Index* counts) {
  const Index expert = a.expert_mask ? count_in_block(a.expert_mask, a.batch * a.windows) : 0;
  const Index edited = a.edited_mask ? count_in_block(a.edited_mask, a.batch * a.windows) : 0;
  if (thread() == 0) counts[blockIdx.x] = expert, counts[gridDim.x + blockIdx.x] = edited;
}

// Fuses the Hamming distances, their weights, both halves of Eq. 8 and its gradient.
__global__ void __launch_bounds__(kThreads) weighted_bce(BceArgs a, const Index* counts, float* losses) {
  const Index size = a.batch * a.windows, window = a.length - a.windows + 1;
  const int blocks = static_cast<int>(gridDim.x);
  const auto mean_factor = [&](const bool* mask, int half) {
    const Index count = !mask         ? size
                        : blocks == 1 ? count_in_block(mask, size)
                                      : sum_of(counts + half * blocks, blocks);
    return 1.0f / static_cast<float>(larger<Index>(count, 1));
  };
  const float expert_factor = mean_factor(a.expert_mask, 0), edited_factor = mean_factor(a.edited_mask, 1);
  float loss = 0.0f;
  for (Index i = grid_thread(); i < size; i += Index{blocks} * kThreads) {
    float by_expert = 0.0f, by_edited = 0.0f;
    if (!a.expert_mask || a.expert_mask[i]) {
      loss += expert_factor * softplus(-a.expert_logits[i]);
      by_expert = -expert_factor * sigmoid(-a.expert_logits[i]);
    }
    if (!a.edited_mask || a.edited_mask[i]) {
      const Index start = i + i / a.windows * (window - 1);
      const auto edits = static_cast<float>(hamming_distance(a.expert + start, a.edited + start, window));
      const float weight = edited_factor * edit_weight(edits, a.tau);
      loss += weight * softplus(a.edited_logits[i]);
      by_edited = weight * sigmoid(a.edited_logits[i]);
    }
    a.gradients[i] = by_expert;
    a.gradients[size + i] = by_edited;
  }
  loss = sum_block(loss).total;
  if (thread() != 0) return;
  require(is_finite(loss), "NaN or infinity in the logits");
  losses[blockIdx.x] = loss;
}

__global__ void __launch_bounds__(kThreads) add_losses(const float* losses, int count, float* loss) {
  const float sum = sum_of(losses, count);
  if (thread() == 0) *loss = sum;
}

}  // namespace

void run(const BceArgs& a, const Launch& launch) {
  const Index size = a.batch * a.windows;
  Index* counts = nullptr;
  if (size <= kOneBlock) return enqueue(launch, weighted_bce, 1, a, counts, a.loss);
  const Index blocks = smaller(kMostBlocks, ceil_div<Index>(size, kThreads));
  if (a.expert_mask || a.edited_mask) {
    counts = launch.buffer<Index>(2 * blocks);
    enqueue(launch, count_windows, blocks, a, counts);
  }
  float* losses = launch.buffer<float>(blocks);
  enqueue(launch, weighted_bce, blocks, a, counts, losses);
  enqueue(launch, add_losses, 1, losses, static_cast<int>(blocks), a.loss);
}

}  // namespace seqirl::cuda
