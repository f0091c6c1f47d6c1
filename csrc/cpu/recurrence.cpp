// Fuses all steps of one small LSTM layer, forward and backward. Rows are independent, so threads never meet.
#include <algorithm>

#include "common/maths.h"
#include "cpu/dispatch.h"
#include "cpu/product.h"
#include "cpu/team.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

constexpr Index kRows = 24;  // At most this many rows step together.

template <class Task>
void each_group(const RecurrenceArgs& a, const Launch& launch, const Task& task) {
  const Team team = Team{launch.threads}.sized_for(a.batch * a.length * a.hidden * (4 * a.hidden + 400));
  const Index groups = smaller(a.batch, round_up<Index>(ceil_div(a.batch, kRows), team.threads));
  team.each(groups, [&](Index i, Team own) { task(part(a.batch, groups, i), own.worker); });
}

}  // namespace

void run(const RecurrenceArgs& a, const Launch& launch) {
  const Index n = a.hidden, padded = round_up(n, kLanes), stride = 4 * padded;
  float* weight = launch.buffer<float>(n * stride);  // transposed, with each gate padded
  for (Index g = 0; g < 4; ++g) {
    const auto row = [&](Index unit) { return a.weight + (g * n + unit) * n; };
    pack_lines(n, n, row, [&](Index k) { return weight + k * stride + g * padded; });
  }
  const Arrays<float> scratch(launch, launch.threads, kRows * stride);
  each_group(a, launch, [&](Range rows, int worker) {
    float* sums = scratch[worker];
    std::fill_n(sums, (rows.end - rows.begin) * stride, 0.0f);
    for (Index t = 0; t < a.length; ++t) {
      if (t) {
        const Left<float> previous{a.outputs + (rows.begin * a.length + t - 1) * n, a.length * n};
        product(rows.end - rows.begin, stride, n, previous, {weight, stride}, {sums, stride});
      }
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Index at = row * a.length + t;
        for (Index k = 0; k < n; k += kLanes) {
          const auto sum = [&](Index g) {
            return load(sums + (row - rows.begin) * stride + g * padded + k) +
                   load_first(a.inputs + (4 * at + g) * n + k, n - k);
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
  const Index n = a.hidden, padded = round_up(n, kLanes);
  float* weight = launch.buffer<float>(4 * n * padded);
  for (Index row = 0; row < 4 * n; ++row) copy_padded(a.weight + row * n, n, weight + row * padded);
  const Arrays<float> scratch(launch, launch.threads, 2 * kRows * padded);
  each_group(a, launch, [&](Range rows, int worker) {
    float *by_h = scratch[worker], *by_c = by_h + kRows * padded;  // what flows back from the step after
    std::fill_n(by_h, 2 * kRows * padded, 0.0f);
    for (Index t = a.length - 1; t >= 0; --t) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Index at = row * a.length + t, own = (row - rows.begin) * padded;
        for (Index k = 0; k < n; k += kLanes) {
          const auto saved = [&](Index i) { return load_first(a.saved + (5 * at + i) * n + k, n - k); };
          const Vec input = saved(0), forget = saved(1), candidate = saved(2), output = saved(3);
          const Vec squashed = hyperbolic_tangent(saved(4)), previous = t ? saved(-1) : Vec{};
          const Vec dh = load(by_h + own + k) + load_first(b.grad_outputs + at * n + k, n - k);
          const Vec dc = load(by_c + own + k) + dh * output * (1.0f - squashed * squashed);
          store(by_c + own + k, dc * forget);
          const Vec grads[] = {dc * candidate * input * (1.0f - input), dc * previous * forget * (1.0f - forget),
                               dc * input * (1.0f - candidate * candidate), dh * squashed * output * (1.0f - output)};
          for (Index g = 0; g < 4; ++g) store_first(b.grad_inputs + (4 * at + g) * n + k, grads[g], n - k);
        }
      }
      const Left<float> grads{b.grad_inputs + (rows.begin * a.length + t) * 4 * n, a.length * 4 * n};
      if (t) product(rows.end - rows.begin, n, 4 * n, grads, {weight, padded}, {by_h, padded});
    }
  });
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
