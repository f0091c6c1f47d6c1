// The kernels that only the CPU has, in the terms of common/args.h. On CUDA, most of this work is cuBLAS's.
#pragma once

#include "common/args.h"

namespace seqirl {

// The reward's logits, with what their backward pass needs. `rows` is batch * windows rounded up to 64, and `padded`
// is the number of features rounded up to 16.
struct LogitsArgs {
  ScoreArgs net;  // without rollouts; `scores` receives the logits, 0 where `mask` [batch, windows], if given, is false
  float dropout;  // before the output layer
  const Index* seed;      // [1]; null without dropout
  float* features;        // out [rows, padded]
  std::int32_t* winners;  // out [rows, padded]: where in its window each feature has its maximum
  float* highway;         // out [rows * 2 * features]: the gate's sigmoid and the transform, in the kernel's layout
};

struct LogitsBackwardArgs {
  LogitsArgs forward;        // with its outputs filled in
  const float* grad_logits;  // [batch, windows]
  float* grad_embedding;     // out, like the weight; and so on
  std::vector<float*> grad_filters, grad_biases;
  float *grad_highway_weight, *grad_highway_bias, *grad_out_weight, *grad_out_bias;
};

// One LSTM layer over given inputs, from a zero state. No size is 0.
struct RecurrenceArgs {
  const float* inputs;     // [batch, length, width]
  const float* weight_ih;  // [4 * hidden, width]
  const float* weight_hh;  // [4 * hidden, hidden]
  const float* bias;       // [4 * hidden]
  Index batch, length, width, hidden;
  float* outputs;  // out [batch, length, hidden]: h
  float* saved;    // out [batch, length, 5, hidden]: the four gates, then c
};

struct RecurrenceBackwardArgs {
  RecurrenceArgs forward;                                            // with its outputs filled in
  const float* grad_outputs;                                         // [batch, length, hidden]
  float *grad_inputs, *grad_weight_ih, *grad_weight_hh, *grad_bias;  // out
};

}  // namespace seqirl
