// Fuses all steps of one small LSTM layer, forward and backward. Rows are independent, so threads meet only to sum
// the weights' gradient. Here the lanes run along the units, so that any batch fills them.
#include <algorithm>

#include "common/maths.h"
#include "cpu/dispatch.h"
#include "cpu/product.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

constexpr Index kRows = 24;  // At most this many rows step together.

Team team_for(const RecurrenceArgs& a, const Launch& launch) {
  return Team{launch.threads}.sized_for(a.batch * a.length * a.hidden * (4 * (a.width + a.hidden) + 400));
}

template <class Task>
void each_group(const RecurrenceArgs& a, Team team, const Task& task) {
  const Index groups = smaller(a.batch, round_up<Index>(ceil_div(a.batch, kRows), team.threads));
  team.each(groups, [&](Index i, Team own) { task(part(a.batch, groups, i), own.worker); });
}

}  // namespace

void run(const RecurrenceArgs& a, const Launch& launch) {
  const Team team = team_for(a, launch);
  const Index n = a.hidden, padded = round_up(n, kLanes),
              stride = 4 * padded + kLanes;  // Off a power of two, for the cache.
  float *weight_ih = launch.buffer<float>((a.width + n) * stride), *weight_hh = weight_ih + a.width * stride;
  team.each(8, [&](Index i, Team) {  // Transposed, with each gate padded.
    const Index gate = i / 2, depth = i % 2 ? n : a.width;
    const auto row = [&](Index unit) { return (i % 2 ? a.weight_hh : a.weight_ih) + (gate * n + unit) * depth; };
    pack_lines(n, depth, row, [&](Index k) { return (i % 2 ? weight_hh : weight_ih) + k * stride + gate * padded; });
  });
  const Arrays<float> scratch(launch, launch.threads, kRows * stride);
  each_group(a, team, [&](Range rows, int worker) {
    const Index count = rows.end - rows.begin;
    float* sums = scratch[worker];
    for (Index t = 0; t < a.length; ++t) {
      const Index first = rows.begin * a.length + t;
      product(count, 4 * padded, a.width, {a.inputs + first * a.width, a.length * a.width}, {weight_ih, stride},
              {sums, stride});
      if (t)
        product(count, 4 * padded, n, {a.outputs + (first - 1) * n, a.length * n}, {weight_hh, stride}, {sums, stride},
                Into::kSum);
      for (Index row = 0, at = first; row < count; ++row, at += a.length) {
        for (Index k = 0; k < n; k += kLanes) {
          const auto sum = [&](Index gate) {
            return load(sums + row * stride + gate * padded + k) + load_first(a.bias + gate * n + k, n - k);
          };
          const LstmGates<Vec> gates = lstm_gates(sum(0), sum(1), sum(2), sum(3));
          Vec c = t ? load_first(a.saved + (5 * at - 1) * n + k, n - k) : Vec{};
          store_first(a.outputs + at * n + k, gates.update(c), n - k);
          const Vec saved[] = {gates.input, gates.forget, gates.candidate, gates.output, c};
          for (Index i = 0; i < 5; ++i) store_first(a.saved + (5 * at + i) * n + k, saved[i], n - k);
        }
      }
    }
  });
}

void run(const RecurrenceBackwardArgs& b, const Launch& launch) {
  const RecurrenceArgs& a = b.forward;
  const Team team = team_for(a, launch);
  // A step's input and the h before it lie side by side, each padded, as do their weights and all their gradients.
  // A last vector of 1s beside them makes the bias's gradient part of the weights'.
  const Index n = a.hidden, steps = a.batch * a.length, h_at = round_up(a.width, kLanes);
  const Index both = h_at + round_up(n, kLanes), stride = both + kLanes, gate_stride = 4 * n + kLanes;
  float *weight = launch.buffer<float>(4 * n * stride), *joined = launch.buffer<float>(steps * stride);
  float* by_gate = launch.buffer<float>(steps * gate_stride);
  for (Index row = 0; row < 4 * n; ++row) {
    copy_padded(a.weight_ih + row * a.width, a.width, weight + row * stride);
    copy_padded(a.weight_hh + row * n, n, weight + row * stride + h_at);
  }
  const Arrays<float> scratch(launch, launch.threads, 2 * kRows * stride);
  each_group(a, team, [&](Range rows, int worker) {
    const Index count = rows.end - rows.begin;
    float *by_joined = scratch[worker], *by_c = by_joined + kRows * stride;  // What flows back from the step after.
    std::fill_n(by_joined, 2 * kRows * stride, 0.0f);
    for (Index t = a.length - 1; t >= 0; --t) {
      const Index first = rows.begin * a.length + t;
      for (Index row = 0, at = first; row < count; ++row, at += a.length) {
        copy_padded(a.inputs + at * a.width, a.width, joined + at * stride);
        store(joined + at * stride + both, splat(1));
        for (Index k = 0; k < n; k += kLanes) {
          store(joined + at * stride + h_at + k, t ? load_first(a.outputs + (at - 1) * n + k, n - k) : Vec{});
          const auto saved = [&](Index i) { return load_first(a.saved + (5 * at + i) * n + k, n - k); };
          const Vec input = saved(0), forget = saved(1), candidate = saved(2), output = saved(3);
          const Vec squashed = hyperbolic_tangent(saved(4)), previous = t ? saved(-1) : Vec{};
          const Vec dh = load(by_joined + row * stride + h_at + k) + load_first(b.grad_outputs + at * n + k, n - k);
          const Vec dc = load(by_c + row * stride + k) + dh * output * (1.0f - squashed * squashed);
          store(by_c + row * stride + k, dc * forget);
          const Vec grads[] = {dc * candidate * input * (1.0f - input), dc * previous * forget * (1.0f - forget),
                               dc * input * (1.0f - candidate * candidate), dh * squashed * output * (1.0f - output)};
          for (Index g = 0; g < 4; ++g) store_first(by_gate + at * gate_stride + g * n + k, grads[g], n - k);
        }
      }
      product(count, both, 4 * n, {by_gate + first * gate_stride, a.length * gate_stride}, {weight, stride},
              {by_joined, stride});
      for (Index row = 0; row < count; ++row) {
        std::copy_n(by_joined + row * stride, a.width, b.grad_inputs + (first + row * a.length) * a.width);
      }
    }
  });
  team.each(ceil_div(4 * n, 2 * kRows), [&](Index block, Team own) {
    const Index first = block * 2 * kRows, count = smaller(2 * kRows, 4 * n - first);
    float* sums = scratch[own.worker];
    product(count, stride, steps, {by_gate + first, 1, gate_stride}, {joined, stride}, {sums, stride});
    for (Index row = first; row < first + count; ++row, sums += stride) {
      std::copy_n(sums, a.width, b.grad_weight_ih + row * a.width);
      std::copy_n(sums + h_at, n, b.grad_weight_hh + row * n);
      b.grad_bias[row] = sums[both];
    }
  });
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
