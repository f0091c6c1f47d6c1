// The LSTM's states along given tokens.
#include "cuda/lstm.cuh"
#include "cuda/resident.cuh"

namespace seqirl::cuda {
namespace {

constexpr int kRows = 8;

// StatesArgs without the host's list of layers.
struct Job {
  const Token* tokens;
  Index batch, length, keep;
  float* states;
};

// Fuses every step of every layer, for kRows rows of a small model.
__global__ void __launch_bounds__(kThreads, 2) resident_states(ResidentModel model, Job job) {
  auto& states = shared<ResidentStates<kRows>>();
  const Index first = Index{blockIdx.x} * kRows;
  const int rows = static_cast<int>(smaller<Index>(kRows, job.batch - first)), size = model.layers * 2 * model.hidden;
  for (int i = thread(); i < kRows * size; i += kThreads) states.at(model, 0, i / size, i % size) = 0.0f;
  for (Index t = 0; t < job.length; ++t) {
    if (thread() < kRows) {
      states.tokens[thread()] =
          thread() < rows ? checked(job.tokens[(first + thread()) * job.length + t], model.inputs) : kNoToken;
    }
    __syncthreads();  // The tokens are written before they are embedded.
    states.advance(model, t);
    const Index slot = t - (job.length - job.keep);
    for (int i = thread(); slot >= 0 && i < rows * size; i += kThreads) {
      job.states[((first + i / size) * job.keep + slot) * size + i % size] =
          states.at(model, t + 1, i / size, i % size);
    }
  }
}

void run_tiled(const StatesArgs& a, const Launch& launch) {
  const Index size = state_size(a.lstm), skipped = a.length - a.keep;
  float* spare = skipped ? launch.buffer<float>(2 * a.batch * size) : nullptr;
  LstmStep step{{a.batch}, {a.tokens, a.length}, {nullptr, 0}, {nullptr, 0}};
  for (Index t = 0; t < a.length; ++t, ++step.tokens.values) {
    step.after = t < skipped ? Strided<float>{spare + t % 2 * a.batch * size, size}
                             : Strided<float>{a.states + (t - skipped) * size, a.keep * size};
    advance(a.lstm, step, launch);
    step.before = {step.after.values, step.after.stride};
  }
}

}  // namespace

void run(const StatesArgs& a, const Launch& launch) {
  if (a.batch == 0) return;
  if (!is_resident(a.lstm)) return run_tiled(a, launch);
  enqueue(launch, resident_states, ceil_div<Index>(a.batch, kRows), transpose(a.lstm, {}, 0, launch),
          Job{a.tokens, a.batch, a.length, a.keep, a.states});
}

}  // namespace seqirl::cuda
