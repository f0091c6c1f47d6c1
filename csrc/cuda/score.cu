// Reward scoring: the features of every distinct window, the highway layer over them, then the means of Eq. 5.
//
// A window has one variant made of given tokens alone, and one for each rollout from each of its other positions.
// A filter's output on given tokens is computed once for all windows and variants, and its output on a rollout once
// for all windows. Both reach the features through an integer atomic maximum, whose result has no order.
#include "common/maths.h"
#include "common/windows.h"
#include "cuda/product.cuh"

namespace seqirl::cuda {
namespace {

constexpr int kBanksAtOnce = 16;
constexpr const char* kBadWeights = "NaN or infinity in the reward's weights";

struct Bank {
  FilterBank original;
  float* packed;  // [count, taps, width]: a tap is contiguous
  Index first_feature;
  Index first_tile;  // among the filter tiles of its Banks
};

// As many as one launch takes in its parameters.
struct Banks {
  Bank banks[kBanksAtOnce];
  int count;
  Index tiles, largest;  // Filter tiles in all; floats in the largest bank.
};

struct Range {
  Index begin, size;

  SEQIRL_INLINE Index last() const { return begin + size - 1; }
};

// The rows, windows and rollouts whose features are in memory at once, with what the kernels need of ScoreArgs.
struct Chunk {
  Range rows, windows, rollouts;
  Index window, length, all_rollouts, steps, vocab, width, features;
  const Token *tokens, *tails;
  const bool* mask;
  const float* embedding;
  float* pooled;  // [rows, windows, variants, features]
  float* logits;  // [rows, windows, variants, highway tiles]: each tile's share of the logit

  SEQIRL_INLINE Index variants() const { return 1 + (window - 1) * rollouts.size; }
  SEQIRL_INLINE Index size() const { return rows.size * windows.size * variants(); }
  SEQIRL_INLINE Index positions() const { return windows.size + window - 1; }

  // Window w of a row, given up to position t and then following a rollout. Rows and rollouts count from the chunk's.
  SEQIRL_DEVICE Index slot(Index row, Index w, Index t, Index rollout) const {
    const Index variant = t - w == window - 1 ? 0 : 1 + (t - w) * rollouts.size + rollout;
    return (row * windows.size + w - windows.begin) * variants() + variant;
  }

  SEQIRL_DEVICE bool wanted(Index row, Index t) const { return !mask || mask[(rows.begin + row) * length + t]; }

  SEQIRL_DEVICE bool wanted(Index slot) const {
    const Index variant = slot % variants(), place = slot / variants();
    const Index given = variant ? (variant - 1) / rollouts.size : window - 1;
    return wanted(place / windows.size, windows.begin + place % windows.size + given);
  }

  // The chunk's windows that hold position t.
  SEQIRL_DEVICE Range windows_holding(Index t) const {
    const Index first = larger(windows.begin, t - window + 1);
    return {first, smaller(t, windows.last()) - first + 1};
  }
};

// Where filters of `taps` are applied: on the given rows (t < 0), or on the rollouts from position t wherever they
// read a drawn token. Each of those sequences has the same starts, and a tile's lines run through them in order.
struct Sweep {
  Index t, copies;  // Sequences for each row.
  Range windows, starts;

  static SEQIRL_DEVICE Sweep at(const Chunk& c, Index t, Index taps) {
    const Range windows = t < 0 ? c.windows : c.windows_holding(t);
    const Index first = t < 0 ? windows.begin : larger(windows.begin, t + 2 - taps);
    return {t, t < 0 ? 1 : c.rollouts.size, windows, {first, windows.last() + c.window - taps - first + 1}};
  }
};

__global__ void __launch_bounds__(kThreads) pack_filters(const __grid_constant__ Banks group, Index width) {
  for (int b = 0; b < group.count; ++b) {
    const FilterBank& bank = group.banks[b].original;
    const Index i = grid_thread(), size = bank.taps * width;
    if (i >= bank.count * size) continue;
    group.banks[b].packed[i] = bank.weight[i / size * size + i % width * bank.taps + i % size / width];
  }
}

struct ConvolutionBlock {
  static constexpr int kColumns = Wide::kSide / 2, kLines = Wide::kSide * kColumns / kThreads;

  union alignas(16) {
    Wide::Stages stages;
    float outputs[Wide::kSide][kColumns];  // After the product: half of the tile at a time.
  };
  // Needed only after the product, which has no registers to spare for them.
  Sweep sweep;
  const float* bias;
  Index first_feature;
  // For each line: its sequence, its start in that, and where its tokens are.
  struct Line {
    Index row;
    int rollout, start;
    const Token *given, *drawn;
    int given_taps;
  } lines[Wide::kSide];

  // Raises one feature in every window that sees lines [begin, end) of this thread's column.
  SEQIRL_DEVICE void pool(const Chunk& c, int taps, int begin, int end, int filter) const {
    float* feature = c.pooled + first_feature + filter;
    const int column = thread() % kColumns, reach = static_cast<int>(c.window - taps);
    const auto raise = [&](Index slot, float value) {  // Floats above 0 are ordered as their bits are.
      if (value > 0.0f) atomicMax(reinterpret_cast<int*>(feature + slot * c.features), __float_as_int(value));
    };
    while (begin < end) {
      const Line& line = lines[begin];
      const int first = line.start,
                last = static_cast<int>(smaller<Index>(sweep.starts.last(), first + end - begin - 1));
      const auto output = [&](int start) { return outputs[begin + start - first][column]; };
      const int last_window = static_cast<int>(smaller<Index>(sweep.windows.last(), last));
      for (int w = static_cast<int>(larger<Index>(sweep.windows.begin, first - reach)); w <= last_window; ++w) {
        float best = 0.0f;
        if (sweep.t >= 0) {
          for (int start = larger(first, w); start <= smaller(last, w + reach); ++start)
            best = fmaxf(best, output(start));
          raise(c.slot(line.row, w, sweep.t, line.rollout), best);
          continue;
        }
        // The running maximum serves every rollout that leaves the row after this filter's last tap.
        for (int start = larger(first, w); start <= w + reach; ++start) {
          if (start <= last) best = fmaxf(best, output(start));
          const Index copies = start == w + reach ? 1 : c.rollouts.size;
          for (Index i = 0; i < copies; ++i) raise(c.slot(line.row, w, start + taps - 1, i), best);
        }
      }
      begin += last - first + 1;
    }
  }
};

// Turing's shared memory holds only one of these blocks, which may then have all the registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define SEQIRL_CONVOLUTION_BLOCKS 1
#else
#define SEQIRL_CONVOLUTION_BLOCKS 2
#endif

// Fuses the embedding, the convolution, the ReLU and the maximum over each window. The grid is [line tile, filter
// tile]; the given rows have the first `given_tiles` line tiles, then each position has `drawn_tiles`.
__global__ void __launch_bounds__(kThreads, SEQIRL_CONVOLUTION_BLOCKS)
    pool_filters(const __grid_constant__ Chunk c, const __grid_constant__ Banks group, Index given_tiles,
                 Index drawn_tiles) {
  auto& block = shared<ConvolutionBlock>();
  const Index filter_tile = blockIdx.x % group.tiles, line_tile = blockIdx.x / group.tiles;
  const Index later = line_tile - given_tiles;
  int b = 0;
  while (b + 1 < group.count && group.banks[b + 1].first_tile <= filter_tile) ++b;
  const Bank& bank = group.banks[b];
  const int taps = static_cast<int>(bank.original.taps);
  const Index t = later < 0 ? -1 : c.windows.begin + later / drawn_tiles;
  const Index first_line = (later < 0 ? line_tile : later % drawn_tiles) * Wide::kSide;
  const Index first_filter = (filter_tile - bank.first_tile) * Wide::kSide;
  const Sweep sweep = Sweep::at(c, t, taps);
  const int lines = Wide::extent(first_line, c.rows.size * sweep.copies * sweep.starts.size);
  const int filters = Wide::extent(first_filter, bank.original.count);
  if (lines <= 0) return;

  if (thread() == 0) {
    block.sweep = sweep;
    block.bias = bank.original.bias + first_filter;
    block.first_feature = bank.first_feature + first_filter;
  }
  bool wanted = false;
  if (thread() < lines) {
    const Index i = first_line + thread(), sequence = i / sweep.starts.size;
    const Index start = sweep.starts.begin + i % sweep.starts.size;
    const Index row = sequence / sweep.copies, rollout = sequence % sweep.copies;
    const Index origin = (c.rows.begin + row) * c.length;
    const Token* tail =
        t < 0 ? nullptr : c.tails + ((origin + t) * c.all_rollouts + c.rollouts.begin + rollout) * c.steps;
    block.lines[thread()] = {row,
                             static_cast<int>(rollout),
                             static_cast<int>(start),
                             c.tokens + origin + start,
                             tail,
                             t < 0 ? taps : static_cast<int>(t + 1 - start)};
    wanted = t < 0 || c.wanted(row, t);
  }
  if (!__syncthreads_or(wanted)) return;  // The lines are described before they are gathered.

  Wide tile;
  auto weights = Wide::along(filters, [&](int j) { return bank.packed + (first_filter + j) * taps * c.width; });
  for (int tap = 0; tap < taps; ++tap) {
    const auto embedded = [&](int i) {
      const ConvolutionBlock::Line& line = block.lines[i];
      const Token token = tap < line.given_taps ? line.given[tap] : line.drawn[tap - line.given_taps];
      return c.embedding + checked(token, c.vocab) * c.width;
    };
    tile.add_product(c.width, Wide::along(lines, embedded), weights, block.stages);
    if (weights.line) weights.line += c.width;
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float4 bias = load_quad(block.bias, Wide::column(4 * half), filters);
    float zero_or_nan = 0.0f;  // A maximum would hide a NaN.
#pragma unroll
    for (int i = 0; i < Wide::kEach; ++i) {
      const float* sums = &tile.sums[i][4 * half];
      const float4 quad{sums[0] + bias.x, sums[1] + bias.y, sums[2] + bias.z, sums[3] + bias.w};
      zero_or_nan += 0.0f * (quad.x + quad.y + quad.z + quad.w);
      *reinterpret_cast<float4*>(&block.outputs[Wide::row(i)][Wide::column(0)]) = quad;
    }
    require(zero_or_nan == 0.0f, kBadWeights);
    __syncthreads();  // The outputs are written before other threads pool them.
    const int filter = half * block.kColumns + thread() % block.kColumns;
    const int begin = thread() / block.kColumns * block.kLines;
    if (filter < filters) block.pool(c, taps, begin, smaller(lines, begin + block.kLines), filter);
    __syncthreads();  // They are pooled before the other half replaces them.
  }
}

struct Top {
  const float *highway_weight, *highway_bias, *out_weight, *out_bias;
};

// Fuses the highway layer's product, its gate and the output layer. Columns 2f and 2f + 1 are feature f's gate and
// transform, so one thread holds both.
__global__ void __launch_bounds__(kThreads, 2) highway_logits(Chunk c, Top top) {
  const Index features = c.features, across = tiles<Wide>(2 * features), column_tile = blockIdx.x % across;
  const Index first = blockIdx.x / across * Wide::kSide, first_feature = column_tile * Wide::kSide / 2;
  const int rows = Wide::extent(first, c.size()), columns = Wide::extent(2 * first_feature, 2 * features);
  if (!__syncthreads_or(thread() < rows && c.wanted(first + thread()))) return;  // A vote: it orders nothing.
  const auto unit = [&](int j) { return j % 2 * features + first_feature + j / 2; };
  Wide tile;
  tile.add_product(features, Wide::along(rows, [&](int i) { return c.pooled + (first + i) * features; }),
                   Wide::along(columns, [&](int j) { return top.highway_weight + unit(j) * features; }));
#pragma unroll
  for (int i = 0; i < Wide::kEach; ++i) {
    const Index slot = first + Wide::row(i);
    float logit = 0.0f;
#pragma unroll
    for (int j = 0; j < Wide::kEach; j += 2) {
      if (Wide::row(i) >= rows || Wide::column(j) >= columns) continue;
      const Index f = unit(Wide::column(j));
      const float open = sigmoid(tile.sums[i][j] + top.highway_bias[f]);
      const float transform = tile.sums[i][j + 1] + top.highway_bias[features + f];
      logit += top.out_weight[f] * highway(c.pooled[slot * features + f], open, transform);
    }
    logit = sum_lanes<16>(logit);
    if (Wide::column(0) == 0 && Wide::row(i) < rows) c.logits[slot * across + column_tile] = logit;
  }
}

SEQIRL_DEVICE float score_of(const Chunk& c, const Top& top, Index slot) {
  const Index across = tiles<Wide>(2 * c.features);
  float logit = *top.out_bias;
  for (Index i = 0; i < across; ++i) logit += c.logits[slot * across + i];
  require(is_finite(logit), kBadWeights);
  return sigmoid(logit);
}

// Fuses the logit's sum and its sigmoid; a thread to a window.
__global__ void __launch_bounds__(kThreads) window_scores(Chunk c, Top top, float* scores) {
  const Index slot = grid_thread();
  if (slot >= c.size()) return;
  const Index row = c.rows.begin + slot / c.windows.size, w = c.windows.begin + slot % c.windows.size;
  scores[row * (c.length - c.window + 1) + w] = score_of(c, top, slot);
}

// The same with the mean over the windows that hold a position; a thread to a rollout. Chunks add to it in turn.
__global__ void __launch_bounds__(kThreads) rollout_scores(Chunk c, Top top, float* scores) {
  const Index rollout = grid_thread() % c.rollouts.size, place = grid_thread() / c.rollouts.size;
  const Index row = place / c.positions(), t = c.windows.begin + place % c.positions();
  if (row >= c.rows.size || !c.wanted(row, t)) return;
  const Range windows = c.windows_holding(t);
  float sum = 0.0f;
  for (Index w = windows.begin; w <= windows.last(); ++w) sum += score_of(c, top, c.slot(row, w, t, rollout));
  scores[((c.rows.begin + row) * c.length + t) * c.all_rollouts + c.rollouts.begin + rollout] +=
      sum / static_cast<float>(windows_at(t, c.length, c.window).count);
}

std::vector<Banks> pack(const Convolution& conv, const Launch& launch) {
  Index floats = 0, feature = 0;
  for (const FilterBank& bank : conv.banks) floats += bank.count * bank.taps * conv.width;
  float* packed = launch.buffer<float>(floats);
  std::vector<Banks> groups;
  for (const FilterBank& bank : conv.banks) {
    if (groups.empty() || groups.back().count == kBanksAtOnce) groups.push_back({});
    Banks& group = groups.back();
    const Index size = bank.count * bank.taps * conv.width;
    group.banks[group.count++] = {bank, packed, feature, group.tiles};
    group.tiles += tiles<Wide>(bank.count);
    group.largest = larger(group.largest, size);
    packed += size;
    feature += bank.count;
  }
  for (const Banks& group : groups)
    enqueue(launch, pack_filters, ceil_div<Index>(group.largest, kThreads), group, conv.width);
  return groups;
}

void score_chunk(const Chunk& c, const std::vector<Banks>& groups, const Top& top, float* scores,
                 const Launch& launch) {
  clear(launch, c.pooled, c.size() * c.features);
  // Sized for filters of one tap, which have the most starts. The last position has no rollout.
  const Index given_tiles = tiles<Wide>(c.rows.size * c.positions());
  const Index drawn_tiles = tiles<Wide>(c.rows.size * c.rollouts.size * (c.window - 1));
  for (const Banks& group : groups) {
    const Index line_tiles = given_tiles + (c.positions() - 1) * drawn_tiles;
    enqueue(launch, pool_filters, line_tiles * group.tiles, c, group, given_tiles, drawn_tiles);
  }
  enqueue(launch, highway_logits, tiles<Wide>(c.size()) * tiles<Wide>(2 * c.features), c, top);
  const Index outputs = c.all_rollouts ? c.rows.size * c.positions() * c.rollouts.size : c.size();
  enqueue(launch, c.all_rollouts ? rollout_scores : window_scores, ceil_div<Index>(outputs, kThreads), c, top, scores);
}

}  // namespace

void run(const ScoreArgs& a, const Launch& launch) {
  if (!a.scores) return;  // An empty tensor's address.
  const Convolution& conv = a.conv;
  const Index features = conv.features(), across = tiles<Wide>(2 * features), windows = a.length - conv.window + 1;
  const Index slots = kScratchFloats / (features + across);
  const auto fit = [](Index wanted, Index room) { return smaller(wanted, larger<Index>(room, 1)); };

  Chunk most{{},         {},       {},       conv.window, a.length, a.rollouts,     a.steps, conv.vocab,
             conv.width, features, a.tokens, a.tails,     a.mask,   conv.embedding, nullptr, nullptr};
  most.rollouts.size = fit(a.rollouts, slots / conv.window);
  most.windows.size = fit(windows, slots / most.variants());
  most.rows.size = fit(a.batch, slots / (most.variants() * most.windows.size));
  most.pooled = launch.buffer<float>(most.size() * features);
  most.logits = launch.buffer<float>(most.size() * across);

  const std::vector<Banks> groups = pack(conv, launch);
  const Top top{a.highway_weight, a.highway_bias, a.out_weight, a.out_bias};
  clear(launch, a.scores, a.batch * a.length * a.rollouts);
  Chunk c = most;
  for (Index row = 0; row < a.batch; row += c.rows.size) {
    c.rows = {row, smaller(most.rows.size, a.batch - row)};
    for (Index w = 0; w < windows; w += c.windows.size) {
      c.windows = {w, smaller(most.windows.size, windows - w)};
      Index rollout = 0;
      do {
        c.rollouts = {rollout, smaller(most.rollouts.size, a.rollouts - rollout)};
        score_chunk(c, groups, top, a.scores, launch);
        rollout += c.rollouts.size;
      } while (rollout < a.rollouts);
    }
  }
}

}  // namespace seqirl::cuda
