// Cell and loss formulas. T is float or a vector of floats. A NaN in gives a NaN out.
#pragma once

#include "common/args.h"
#include "common/portable.h"

namespace seqirl {

template <class T>
SEQIRL_INLINE T relu(T x) {
  return larger(x, T{});
}

template <class T>
SEQIRL_INLINE T magnitude(T x) {
  return larger(x, -x);
}

template <class T>
SEQIRL_INLINE T sigmoid(T x) {
  return 1.0f / (1.0f + Elementary<T>::exp(-x));
}

template <class T>
SEQIRL_INLINE T hyperbolic_tangent(T x) {
  const T e = Elementary<T>::expm1(-2.0f * magnitude(x));
  const T t = e / (e + 2.0f);
  return x < 0.0f ? t : -t;
}

template <class T>
SEQIRL_INLINE T softplus(T x) {
  return relu(x) + Elementary<T>::log1p(Elementary<T>::exp(-magnitude(x)));
}

template <class T>
struct LstmGates {
  T input, forget, candidate, output;

  // Updates c, and returns h.
  SEQIRL_INLINE T update(T& c) const {
    c = forget * c + input * candidate;
    return output * hyperbolic_tangent(c);
  }
};

// The gates, from their sums.
template <class T>
SEQIRL_INLINE LstmGates<T> lstm_gates(T input, T forget, T candidate, T output) {
  return {sigmoid(input), sigmoid(forget), hyperbolic_tangent(candidate), sigmoid(output)};
}

template <class T>
SEQIRL_INLINE T lstm_cell(T input, T forget, T candidate, T output, T& c) {
  return lstm_gates(input, forget, candidate, output).update(c);
}

// Appendix C, with `open` the sigmoid of the gate.
template <class T>
SEQIRL_INLINE T highway(T feature, T open, T transform) {
  return feature + open * (relu(transform) - feature);
}

// (1 - q) / (1 + q) of Eq. 8. Below this τ, one edit already weighs 1.
template <class T>
SEQIRL_INLINE T edit_weight(T distance, float tau) {
  return hyperbolic_tangent(distance * (0.5f / larger(tau, 0.001f)));
}

// p * x, where a token of probability 0 adds nothing even if x is infinite.
template <class T>
SEQIRL_INLINE T weigh(T p, T x) {
  return p == 0.0f ? T{} : p * x;
}

// Sums over part of a vocabulary, with e = exp(logit - peak).
template <class T>
struct SoftmaxSums {
  T peak;
  T total;   // of e
  T spread;  // of e * (logit - peak)
  T gap;     // of e * (logit - the frozen model's logit)

  static SEQIRL_INLINE SoftmaxSums empty() { return {T{} - 3e38f, T{}, T{}, T{}}; }

  SEQIRL_INLINE void raise_peak(T candidate) {
    const T raised = larger(peak, candidate), drop = peak - raised, shrink = Elementary<T>::exp(drop);
    spread = weigh(shrink, spread + drop * total);
    gap = weigh(shrink, gap);
    total *= shrink;
    peak = raised;
  }

  SEQIRL_INLINE void merge(SoftmaxSums other) {
    raise_peak(other.peak);
    other.raise_peak(peak);
    total += other.total;
    spread += other.spread;
    gap += other.gap;
  }
};

// Writes one row of HeadArgs' outputs, from sums over the whole vocabulary and the given token's logit.
SEQIRL_INLINE void write_stats(const HeadArgs& a, Index row, float logit, const SoftmaxSums<float>& model,
                               const SoftmaxSums<float>& frozen) {
  const bool has_frozen = a.frozen.width > 0;
  const float log_total = ::logf(model.total), frozen_log_total = has_frozen ? ::logf(frozen.total) : 0.0f;
  a.stats[kLogProb * a.rows + row] = (logit - model.peak) - log_total;
  a.stats[kLogsumexp * a.rows + row] = model.peak + log_total;
  a.stats[kEntropy * a.rows + row] = a.entropy ? log_total - model.spread / model.total : 0.0f;
  a.stats[kKl * a.rows + row] =
      has_frozen ? model.gap / model.total + (frozen.peak - model.peak) + (frozen_log_total - log_total) : 0.0f;
  a.softmax[kPeak * a.rows + row] = model.peak;
  a.softmax[kLogTotal * a.rows + row] = log_total;
  a.softmax[kFrozenPeak * a.rows + row] = has_frozen ? frozen.peak : 0.0f;
  a.softmax[kFrozenLogTotal * a.rows + row] = frozen_log_total;
}

// The loss's gradient by one row's unscaled logits. With d = logit - peak, and d' the same in the frozen model, it is
// exp(d) * (constant + own * d + other * d'), plus `chosen` at the given token.
template <class T>
struct LogitGradient {
  T peak, frozen_peak, constant, own, other, chosen;

  SEQIRL_INLINE T plain(T logit) const { return Elementary<T>::exp(logit - peak) * constant; }

  SEQIRL_INLINE T full(T logit, T frozen_logit) const {
    const T d = logit - peak;
    return weigh(Elementary<T>::exp(d), constant + own * d + weigh(other, frozen_logit - frozen_peak));
  }
};

SEQIRL_INLINE LogitGradient<float> logit_gradient(const HeadBackwardArgs& b, Index row) {
  const HeadArgs& a = b.forward;
  const Index n = a.rows;
  const float by_log_prob = b.grad_stats[kLogProb * n + row], by_logsumexp = b.grad_stats[kLogsumexp * n + row];
  const float by_entropy = b.grad_stats[kEntropy * n + row], by_kl = b.grad_stats[kKl * n + row];
  const float log_total = a.softmax[kLogTotal * n + row], scale = ::expf(-log_total) / a.temperature;
  const float constant = by_logsumexp - by_log_prob - by_entropy * (a.stats[kEntropy * n + row] - log_total) +
                         weigh(by_kl, a.softmax[kFrozenLogTotal * n + row] - log_total - a.stats[kKl * n + row]);
  return {a.softmax[kPeak * n + row],
          a.softmax[kFrozenPeak * n + row],
          scale * constant,
          scale * (by_kl - by_entropy),
          scale * -by_kl,
          by_log_prob / a.temperature};
}

}  // namespace seqirl
