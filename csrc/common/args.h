// What each kernel reads and writes. Arrays are contiguous, row-major and on the kernel's device. Python has checked
// their shapes; kernels check values (token ids, NaNs) as they read them. Any size may be 0 unless it is a model's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace seqirl {

using Index = std::int64_t;
using Token = std::int64_t;

constexpr Token kNoToken = -1;

// Where and how a kernel runs. Scratch memory comes from torch, 64-byte aligned, and lives until the kernel returns.
struct Launch {
  int threads;
  std::function<void*(std::size_t)> allocate;
  void* stream = nullptr;  // On CUDA, torch's current one. Memory freed early is reused only in this stream's order.

  template <class T>
  T* buffer(Index count) const {
    return static_cast<T*>(allocate(sizeof(T) * static_cast<std::size_t>(count)));
  }
};

// As nn.LSTM holds a layer, with the gates in the order input, forget, candidate, output.
struct LstmLayer {
  const float* weight_ih;  // [4 * hidden, width] in the first layer, then [4 * hidden, hidden]
  const float* weight_hh;  // [4 * hidden, hidden]
  const float* bias_ih;    // [4 * hidden]
  const float* bias_hh;    // [4 * hidden]
};

// A state is [layers, 2 (h, then c), hidden].
struct Lstm {
  const float* embedding;  // [inputs, width]
  Index inputs, width, hidden;
  std::vector<LstmLayer> layers;
};

// Feeds given tokens to the LSTM, from a zero state.
struct StatesArgs {
  Lstm lstm;
  const Token* tokens;  // [batch, length]
  Index batch, length, keep;
  float* states;  // out [batch, keep, state]: after each of the last `keep` tokens
};

// Continues each state several times. Draws are keyed by (first_state + state, first_rollout + rollout, step).
struct SampleArgs {
  Lstm lstm;
  const float* weight;  // [vocab, hidden]
  const float* bias;    // [vocab]; minus infinity rules a token out
  Index vocab;          // at most lstm.inputs
  const float* states;  // [count, state]
  const Index* limits;  // [count]: how many tokens to draw from each state, from 0 to steps
  Index count, rollouts, steps;
  float temperature;
  Token end_token;    // stops a rollout; or kNoToken
  const Index* seed;  // [1]
  Index first_state, first_rollout;
  Token* tokens;  // out [count, rollouts, steps], padded with end_token, or with 0 if there is none
};

struct FilterBank {
  const float* weight;  // [count, width, taps]
  const float* bias;    // [count]
  Index count, taps;
};

// From tokens to a window's features: the banks' outputs side by side, each the ReLU of its maximum in the window.
struct Convolution {
  Index window;            // L in the paper
  const float* embedding;  // [vocab, width]
  Index vocab, width;
  std::vector<FilterBank> banks;

  Index features() const {
    Index total = 0;
    for (const FilterBank& bank : banks) total += bank.count;
    return total;
  }
};

// The reward D of every window, or with rollouts the inner sum of Eq. 5.
struct ScoreArgs {
  Convolution conv;
  const float* highway_weight;  // [2 * features, features]: the gate, then the transform
  const float* highway_bias;    // [2 * features]
  const float* out_weight;      // [features]
  const float* out_bias;        // [1]
  const Token* tokens;          // [batch, length], with length >= window
  Index batch, length;
  const Token* tails;     // [batch, length, rollouts, steps]: what follows tokens[b, t]; steps >= window - 1
  const bool* mask;       // [batch, length], with rollouts only: the score is 0 where it is false
  Index rollouts, steps;  // both 0 without rollouts
  float* scores;  // out [batch, length - window + 1], or [batch, length, rollouts]: the mean over windows that hold t
};

// The logits are (hidden weight' + bias) / temperature.
struct OutputLayer {
  const float* hidden;  // [rows, width]
  const float* weight;  // [vocab, width]
  const float* bias;    // [vocab]; minus infinity rules a token out
  Index width;
};

enum Stat { kLogProb, kLogsumexp, kEntropy, kKl };
// A softmax is exp(logit - peak) / total. Keeping the two apart loses no digits to a large peak.
enum SoftmaxPart { kPeak, kLogTotal, kFrozenPeak, kFrozenLogTotal };

struct HeadArgs {
  OutputLayer model, frozen;  // frozen.width is 0 without a second model
  const Token* tokens;        // [rows]
  const bool* mask;           // [rows] or null: where it is false, nothing is read and every output is 0
  Index rows, vocab;
  float temperature;
  bool entropy;
  std::uint16_t kept_tiles;  // In the padding, since past 128 bytes nvcc spills registers for this struct.
  float* stats;              // out [Stat, rows]; the entropy and the KL are 0 unless asked for
  float* softmax;            // out [SoftmaxPart, rows]
  // Out: exp(logit - peak) of the first kept_tiles tiles of unmasked rows, so that the backward pass need not make
  // those logits again. It is for the CPU, and for passes without the entropy or a frozen model.
  float* kept;
};

struct HeadBackwardArgs {
  HeadArgs forward;         // with its outputs filled in
  const float* grad_stats;  // [Stat, rows]; the entropy's and the KL's are 0 unless those were asked for
  float* grad_hidden;       // out [rows, width]
  float* grad_weight;       // out [vocab, width]
  float* grad_bias;         // out [vocab]
};

// Eq. 8 and its gradient. The window is length - windows + 1.
struct BceArgs {
  const float* expert_logits;  // [batch, windows]
  const float* edited_logits;  // [batch, windows]
  const Token* expert;         // [batch, length]
  const Token* edited;         // [batch, length]
  const bool* expert_mask;     // [batch, windows] or null: the windows that each mean is over
  const bool* edited_mask;     // likewise
  Index batch, length, windows;
  float tau;
  float* loss;       // out [1]
  float* gradients;  // out [2, batch, windows]: by the expert's logits, then by the edited copy's
};

// Draws are keyed by (row, position).
struct EditArgs {
  const Token* tokens;  // [batch, length]
  Index batch, length, vocab;
  float rate;
  const Index* cumulative;  // [vocab + 1] running frequencies from 0, at most 2^53; or null for uniform edits
  Token end_token;          // pads a copy from its first one on; or kNoToken
  const Index* seed;        // [1]
  Token* edited;            // out [batch, length]
};

}  // namespace seqirl
