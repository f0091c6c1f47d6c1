// The sequential part of a differentiable LSTM layer, with one launch a step. A training batch has too few rows to fill
// the device with tiles, so here a warp takes 8 x 4 sums and its lanes share out their depth.
#include "common/maths.h"
#include "cuda/device.cuh"

namespace seqirl::cuda {
namespace {

constexpr int kColumns = 4, kRows = kLanes / kColumns;

// `count` vectors that lie `stride` apart. The last one stands in for any beyond it.
struct Lines {
  const float* first;
  Index stride, count;

  SEQIRL_DEVICE const float* operator[](Index i) const { return first + smaller(i, count - 1) * stride; }
};

// Leaves sums[0] of lane i holding the whole warp's sums[i]. Each round halves the sums that a lane keeps.
template <int kHalf = kLanes / 2>
SEQIRL_DEVICE void deal_totals(float (&sums)[kLanes]) {
  const bool upper = lane() & kHalf;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const float low = sums[i], high = sums[kHalf + i];
    sums[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kHalf);
  }
  if constexpr (kHalf > 1) deal_totals<kHalf / 2>(sums);
}

// Lane 4i + j gets rows[i] times columns[j]. The whole warp calls it.
SEQIRL_DEVICE float warp_product(Lines rows, Lines columns, Index depth) {
  float sums[kLanes] = {};
#pragma unroll 2
  for (Index k = lane(); k < depth; k += kLanes) {
    float weights[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) weights[j] = columns[j][k];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float x = rows[i][k];
#pragma unroll
      for (int j = 0; j < kColumns; ++j) sums[i * kColumns + j] = fmaf(x, weights[j], sums[i * kColumns + j]);
    }
  }
  deal_totals(sums);
  return sums[0];
}

// Fuses the recurrent product and the cell. A warp's columns are one unit's gates.
__global__ void __launch_bounds__(kThreads, 2) cell_forward(CellsArgs a, Index t) {
  const Index hidden = a.hidden, unit = grid_warp() % hidden, first = grid_warp() / hidden * kRows;
  if (first >= a.batch) return;
  const Index row = first + lane() / kColumns, at = row * a.length + t;
  float sum = row < a.batch ? a.sums[(4 * at + lane() % kColumns) * hidden + unit] : 0.0f;
  if (t > 0) {
    sum += warp_product({a.outputs + (first * a.length + t - 1) * hidden, a.length * hidden, a.batch - first},
                        {a.weight_hh + unit * hidden, hidden * hidden, kColumns}, hidden);
  }
  const float forget = __shfl_xor_sync(kAllLanes, sum, 1), candidate = __shfl_xor_sync(kAllLanes, sum, 2);
  const float output = __shfl_xor_sync(kAllLanes, sum, 3);
  if (lane() % kColumns != 0 || row >= a.batch) return;

  const LstmGates<float> gates = lstm_gates(sum, forget, candidate, output);
  float* saved = a.saved + 5 * at * hidden + unit;
  float c = t > 0 ? saved[-hidden] : 0.0f;
  a.outputs[at * hidden + unit] = gates.update(c);
  saved[0] = gates.input;
  saved[hidden] = gates.forget;
  saved[2 * hidden] = gates.candidate;
  saved[3 * hidden] = gates.output;
  saved[4 * hidden] = c;
}

// Fuses the next step's gradient times the weights with the cell's gradient. A warp's columns are four units.
// `carried` [batch, hidden] takes the gradient by c from each step to the one before.
__global__ void __launch_bounds__(kThreads, 2) cell_backward(CellsBackwardArgs a, Index t, float* carried) {
  const Index hidden = a.hidden, across = ceil_div<Index>(hidden, kColumns), depth = 4 * hidden;
  const Index first_unit = grid_warp() % across * kColumns, first = grid_warp() / across * kRows;
  if (first >= a.batch) return;
  const bool last = t == a.length - 1;
  float by_h = 0.0f;
  if (!last) {
    by_h = warp_product({a.grad_sums + (first * a.length + t + 1) * depth, a.length * depth, a.batch - first},
                        {a.transposed + first_unit * depth, depth, hidden - first_unit}, depth);
  }
  const Index row = first + lane() / kColumns, unit = first_unit + lane() % kColumns, at = row * a.length + t;
  if (row >= a.batch || unit >= hidden) return;

  const float* saved = a.saved + 5 * at * hidden + unit;
  const LstmGates<float> gates{saved[0], saved[hidden], saved[2 * hidden], saved[3 * hidden]};
  const float squashed = hyperbolic_tangent(saved[4 * hidden]), c_before = t > 0 ? saved[-hidden] : 0.0f;
  by_h += a.grad_outputs[at * hidden + unit];
  float& carry = carried[row * hidden + unit];
  const float by_c = (last ? 0.0f : carry) + by_h * gates.output * (1.0f - squashed * squashed);
  carry = by_c * gates.forget;
  float* by_sums = a.grad_sums + at * depth + unit;
  by_sums[0] = by_c * gates.candidate * gates.input * (1.0f - gates.input);
  by_sums[hidden] = by_c * c_before * gates.forget * (1.0f - gates.forget);
  by_sums[2 * hidden] = by_c * gates.input * (1.0f - gates.candidate * gates.candidate);
  by_sums[3 * hidden] = by_h * squashed * gates.output * (1.0f - gates.output);
}

Index blocks_for(Index batch, Index warps_across) {
  return ceil_div<Index>(ceil_div<Index>(batch, kRows) * warps_across, kWarps);
}

}  // namespace

void run(const CellsArgs& a, const Launch& launch) {
  for (Index t = 0; t < a.length; ++t) enqueue(launch, cell_forward, blocks_for(a.batch, a.hidden), a, t);
}

void run(const CellsBackwardArgs& a, const Launch& launch) {
  float* carried = launch.buffer<float>(a.batch * a.hidden);
  const Index blocks = blocks_for(a.batch, ceil_div<Index>(a.hidden, kColumns));
  for (Index t = a.length - 1; t >= 0; --t) enqueue(launch, cell_backward, blocks, a, t, carried);
}

}  // namespace seqirl::cuda
