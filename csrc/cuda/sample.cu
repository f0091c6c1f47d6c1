// Rollouts. A small model takes one persistent kernel. A large one takes, for each step, a launch for each layer, one
// for the masses and one for the draws. The choice rests on the model alone, so that chunking cannot change a draw.
#include "cuda/draw.cuh"
#include "cuda/lstm.cuh"
#include "cuda/resident.cuh"

namespace seqirl::cuda {
namespace {

constexpr Index kResidentHead = 1 << 19;  // Weights. Past this, streaming them through every block costs too much.

// SampleArgs without the LSTM. Rollouts are numbered in the order of the output.
struct Job {
  const float *weight, *bias;
  Index vocab, hidden;
  float scale;
  const float* states;
  const Index* limits;
  Index total, rollouts, steps;
  Token end_token;
  const Index* seed;
  Index first_state, first_rollout;
  Token* tokens;

  // Draws a rollout's token at `step`, pads the rollout if that is its last, and returns it if not. The whole warp
  // calls it. choose(draw) finds the token.
  template <class Choose>
  SEQIRL_DEVICE Token extend(Index rollout, Index step, Choose choose) const {
    const Index state = rollout / rollouts, limit = smaller(limits[state], steps);
    Token* row = tokens + rollout * steps;
    if (step < limit) {
      Draw draw{*seed, first_state + state, first_rollout + rollout % rollouts, step, 0};
      const Token token = smaller(choose(draw), vocab - 1);
      if (lane() == 0) row[step] = token;
      if (++step < limit && token != end_token) return token;
    }
    for (Index i = step + lane(); i < steps; i += kLanes) row[i] = larger<Token>(end_token, 0);
    return kNoToken;
  }

  // From a top layer's h, whose elements lie `stride` apart.
  SEQIRL_DEVICE Mass token_mass(Token token, const float* h, int stride) const {
    if (token >= vocab) return Mass::none();
    const int depth = static_cast<int>(hidden);
    float sum = 0.0f;
#pragma unroll 2
    for (int k = 0; k < depth; k += 4) {
      const float4 weights = load_quad(weight + token * hidden, k, depth);
#pragma unroll
      for (int i = 0; i < 4; ++i) sum = k + i < depth ? fmaf(h[(k + i) * stride], part(weights, i), sum) : sum;
    }
    return {scaled_logit(sum, bias[token], scale), 1.0f};
  }
};

// In a resident block, two neighbouring threads form a group: 8 tokens of every 1,024.
constexpr int kGroups = kThreads / 2, kGroupRun = 8, kSweep = 4 * kThreads;

template <int kRows>
struct ResidentBlock {
  ResidentStates<kRows> states;
  Mass masses[kRows][kGroups];

  // Threads do not talk to each other until their share of the vocabulary is summed.
  SEQIRL_DEVICE void weigh_groups(const ResidentModel& model, Index step, float scale) {
    const Transposed& head = model.head;
    Mass own[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) own[r] = Mass::none();
    for (int quad = thread(); quad < head.count; quad += kThreads) {
      float sums[kRows][4] = {};
      add_thin_product(sums, states.top(model, step), 0, head.quads + head.count + quad, head.count, head.depth);
      const float4 bias = __ldg(head.quads + quad);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[r][j] = scaled_logit(sums[r][j], part(bias, j), scale);
        own[r].add(sums[r]);
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Mass pair = own[r].template over_lanes<2>();
      if (thread() % 2 == 0) masses[r][thread() / 2] = pair;
    }
  }

  SEQIRL_DEVICE Token choose(const ResidentModel& model, const Job& job, int row, Draw& draw) const {
    const Index group = draw.pick(kGroups, [&](Index i) { return masses[row][i]; });
    const auto member = [&](Index i) { return i / kGroupRun * kSweep + group * kGroupRun + i % kGroupRun; };
    const float* h = &states.top(model, draw.step)[0][row];
    const Index members = ceil_div<Index>(job.vocab, kSweep) * kGroupRun;
    return member(draw.pick(members, [&](Index i) { return job.token_mass(member(i), h, kRows); }));
  }
};

// Fuses every step of kRows rollouts: the output layer, the softmax, the draw, the embedding and the LSTM.
template <int kRows>
__global__ void __launch_bounds__(kThreads, kRows > 8 ? 1 : 2) resident_rollouts(ResidentModel model, Job job) {
  auto& block = shared<ResidentBlock<kRows>>();
  const Index first = Index{blockIdx.x} * kRows;
  const int size = model.layers * 2 * model.hidden;
  for (int row = warp(); row < kRows; row += kWarps) {
    const Index state = smaller(first + row, job.total - 1) / job.rollouts;  // Spare rows repeat the last.
    for (int i = lane(); i < size; i += kLanes) block.states.at(model, 0, row, i) = job.states[state * size + i];
    if (lane() == 0) block.states.tokens[row] = first + row < job.total ? 0 : kNoToken;
  }
  __syncthreads();  // The states are loaded before they are read.
  for (Index step = 0;; ++step) {
    block.weigh_groups(model, step, job.scale);
    __syncthreads();  // Every group's mass is written before a warp picks one.
    bool goes_on = false;
    for (int row = warp(); row < kRows; row += kWarps) {
      if (!__ballot_sync(kAllLanes, lane() == 0 && block.states.tokens[row] != kNoToken)) continue;
      const Token token = job.extend(first + row, step, [&](Draw& d) { return block.choose(model, job, row, d); });
      if (lane() == 0) block.states.tokens[row] = token;
      goes_on |= token != kNoToken;
    }
    if (!__syncthreads_or(goes_on)) return;  // The tokens are written before they are embedded.
    block.states.advance(model, step);
  }
}

// One step of a chunk of a large model's rollouts. A group is 32 tokens in a row.
struct TiledStep {
  Index first, step;  // The chunk's first rollout.
  RowList rows;       // The rollouts that are still going, from `first`.
  Strided<const float> h;
  Mass* masses;  // [slot in `rows`, group]; at step 0 [state, group], since a state's rollouts share them
  Index groups;
  Index* next_rows;
  unsigned long long* next_count;
};

// Fuses the output layer with the exponential and its sums, so that the logits never leave their registers.
__global__ void __launch_bounds__(kThreads, 2)
    weigh_groups(Job job, RowList list, Strided<const float> h, Mass* masses, Index groups) {
  // Neighbouring blocks share their weights, which then cross from memory once.
  const Index down = tiles<Wide>(list.most);
  const Index first = blockIdx.x % down * Wide::kSide, first_token = blockIdx.x / down * Wide::kSide;
  const int rows = Wide::extent(first, list.size()), columns = Wide::extent(first_token, job.vocab);
  if (rows <= 0) return;
  Wide tile;
  tile.add_product(job.hidden, Wide::along(rows, [&](int i) { return h(list[first + i]); }),
                   Wide::along(columns, [&](int j) { return job.weight + (first_token + j) * job.hidden; }));
#pragma unroll
  for (int run = 0; run < Wide::kEach; run += 4) {
    const int column = Wide::column(run);
    const float4 bias = load_quad(job.bias + first_token, column, columns);
#pragma unroll
    for (int i = 0; i < Wide::kEach; ++i) {
      float logits[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        logits[j] = column + j < columns ? scaled_logit(tile.sums[i][run + j], part(bias, j), job.scale) : -INFINITY;
      }
      Mass mass = Mass::none();
      mass.add(logits);
      mass = mass.over_lanes<kLanes / 4>();
      if (column % kLanes == 0 && column < columns && Wide::row(i) < rows) {
        masses[(first + Wide::row(i)) * groups + (first_token + column) / kLanes] = mass;
      }
    }
  }
}

// Fuses a draw with the list of rollouts that go on; a warp to each. The list's order varies, and no result with it.
__global__ void __launch_bounds__(kThreads) draw_tokens(Job job, TiledStep s) {
  const Index slot = grid_warp();
  if (slot >= s.rows.size()) return;
  const Index row = s.rows[slot], rollout = s.first + row;
  const Mass* masses = s.masses + (s.step ? slot : rollout / job.rollouts - s.first / job.rollouts) * s.groups;
  const float* h = s.h(row);
  const Token token = job.extend(rollout, s.step, [&](Draw& draw) {
    const Token first = kLanes * draw.pick(s.groups, [&](Index i) { return masses[i]; });
    return first + draw.pick(kLanes, [&](Index i) { return job.token_mass(first + i, h, 1); });
  });
  if (token != kNoToken && lane() == 0) s.next_rows[atomicAdd(s.next_count, 1ULL)] = row;
}

void run_tiled(const Lstm& lstm, const Job& job, const Launch& launch) {
  const Index size = state_size(lstm), top = size - 2 * lstm.hidden, groups = ceil_div<Index>(job.vocab, kLanes);
  const Index chunk = smaller(job.total, larger<Index>(Wide::kSide, kScratchFloats / (2 * (size + groups + 2))));
  auto* states = launch.buffer<float>(2 * chunk * size);
  auto* masses = launch.buffer<Mass>(chunk * groups);
  auto* lists = launch.buffer<Index>(2 * chunk);
  auto* counts = launch.buffer<unsigned long long>(job.steps);
  const auto weigh = [&](const RowList& list, const Strided<const float>& h) {
    enqueue(launch, weigh_groups, tiles<Wide>(list.most) * tiles<Wide>(job.vocab), job, list, h, masses, groups);
  };

  for (Index first = 0; first < job.total; first += chunk) {
    const Index count = smaller(chunk, job.total - first), first_state = first / job.rollouts;
    clear(launch, counts, job.steps);
    RowList rows{count};
    Strided<const float> now{job.states, size, first, job.rollouts};
    weigh({(first + count - 1) / job.rollouts - first_state + 1}, {job.states + top, size, first_state});
    for (Index step = 0; step < job.steps; ++step) {
      if (step) {
        float* after = states + step % 2 * chunk * size;
        advance(lstm, {rows, {job.tokens + step - 1, job.steps, first}, now, {after, size}}, launch);
        now = {after, size};
        weigh(rows, {after + top, size});
      }
      Index* next = lists + step % 2 * chunk;
      const Strided<const float> h{now.values + top, size, now.offset, now.repeat};
      enqueue(launch, draw_tokens, ceil_div<Index>(count, kWarps), job,
              TiledStep{first, step, rows, h, masses, groups, next, counts + step});
      rows = {count, next, counts + step};
    }
  }
}

}  // namespace

void run(const SampleArgs& a, const Launch& launch) {
  const Job job{a.weight,
                a.bias,
                a.vocab,
                a.lstm.hidden,
                1.0f / a.temperature,
                a.states,
                a.limits,
                a.count * a.rollouts,
                a.rollouts,
                a.steps,
                a.end_token,
                a.seed,
                a.first_state,
                a.first_rollout,
                a.tokens};
  if (job.total == 0 || job.steps == 0) return;
  if (!is_resident(a.lstm) || a.vocab * a.lstm.hidden > kResidentHead) return run_tiled(a.lstm, job, launch);
  const ResidentModel model = transpose(a.lstm, {nullptr, a.weight, a.bias, a.lstm.hidden}, a.vocab, launch);
  // Sixteen rows halve the weights' traffic, once there are enough to fill a large device. The draws are the same.
  if (job.total >= 2048) return enqueue(launch, resident_rollouts<16>, ceil_div<Index>(job.total, 16), model, job);
  enqueue(launch, resident_rollouts<8>, ceil_div<Index>(job.total, 8), model, job);
}

}  // namespace seqirl::cuda
