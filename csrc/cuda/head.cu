// The output layer with its loss. A block owns one tile of one side (rows or tokens) and walks a slice of the other
// side's tiles. Slices are added up afterwards in a fixed order, so there are no float atomics. Tiles are
// narrow, which leaves registers for a second model's logits and the running sums.
#include "common/maths.h"
#include "cuda/product.cuh"

namespace seqirl::cuda {
namespace {

using Sums = SoftmaxSums<float>;

// Enough slices to fill a large device twice over. It is a constant so that every device adds in the same order.
Index slices_for(Index owned_tiles, Index walked_tiles) {
  constexpr Index kBlocks = 512;
  return ceil_div(walked_tiles, ceil_div(walked_tiles, ceil_div(kBlocks, owned_tiles)));
}

// One block lists the unmasked rows, in order, so that the others cost nothing.
__global__ void __launch_bounds__(kThreads)
    list_rows(const bool* mask, Index size, Index* rows, unsigned long long* count) {
  Index listed = 0;
  for (Index first = 0; first < size; first += kThreads) {
    const bool kept = first + thread() < size && mask[first + thread()];
    const int in_warp = __popc(__ballot_sync(kAllLanes, kept) & ((1u << lane()) - 1));
    const BlockSum<int> sum = sum_block<int>(kept);
    if (kept) rows[listed + sum.before + in_warp] = first + thread();
    listed += sum.total;
  }
  if (thread() == 0) *count = listed;
}

RowList unmasked(const HeadArgs& a, const Launch& launch) {
  if (!a.mask) return {a.rows};
  auto* rows = launch.buffer<Index>(a.rows);
  auto* count = launch.buffer<unsigned long long>(1);
  enqueue(launch, list_rows, 1, a.mask, a.rows, rows, count);
  return {a.rows, rows, count};
}

// Which logits a tile holds.
struct Patch {
  Index first_slot, first_token;
  int rows, tokens;
};

SEQIRL_DEVICE Patch patch_at(Index row_tile, Index token_tile, Index rows, Index vocab) {
  const Index slot = row_tile * Narrow::kSide, token = token_tile * Narrow::kSide;
  return {slot, token, Narrow::extent(slot, rows), Narrow::extent(token, vocab)};
}

// Logits over the temperature, and minus infinity past the vocabulary.
SEQIRL_DEVICE Narrow logits_of(const OutputLayer& layer, float temperature, const RowList& list, const Patch& p) {
  Narrow tile;
  tile.add_product(layer.width,
                   Narrow::along(p.rows, [&](int i) { return layer.hidden + list[p.first_slot + i] * layer.width; }),
                   Narrow::along(p.tokens, [&](int j) { return layer.weight + (p.first_token + j) * layer.width; }));
  const float scale = 1.0f / temperature;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float bias = Narrow::column(j) < p.tokens ? layer.bias[p.first_token + Narrow::column(j)] : -INFINITY;
#pragma unroll
    for (int i = 0; i < 4; ++i) tile.sums[i][j] = scaled_logit(tile.sums[i][j], bias, scale);
  }
  return tile;
}

template <bool kGap>
SEQIRL_DEVICE void add_logits(Sums& sums, const float (&logits)[4], const float (&frozen)[4]) {
  float peak = logits[0];
#pragma unroll
  for (int j = 1; j < 4; ++j) peak = fmaxf(peak, logits[j]);
  sums.raise_peak(peak);
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float e = expf(logits[j] - sums.peak);
    sums.total += e;
    sums.spread += weigh(e, logits[j] - sums.peak);
    if (kGap) sums.gap += weigh(e, logits[j] - frozen[j]);
  }
}

template <int kGroup>
SEQIRL_DEVICE Sums merge_lanes(Sums sums) {
  sums.raise_peak(max_lanes<kGroup>(sums.peak));
  return {sums.peak, sum_lanes<kGroup>(sums.total), sum_lanes<kGroup>(sums.spread), sum_lanes<kGroup>(sums.gap)};
}

struct Partials {
  Index slices;
  Sums *model, *frozen;  // [slot, slice]
  float* chosen;         // [slot]: the given token's logit
};

// Fuses both models' logits with the running sums behind the logsumexp, the entropy and the KL.
template <bool kFrozen>
__global__ void __launch_bounds__(kThreads, 2) softmax_sums(HeadArgs a, RowList list, Partials out) {
  const Index down = tiles<Narrow>(list.most), row_tile = blockIdx.x % down, slice = blockIdx.x / down;
  const Index first = row_tile * Narrow::kSide, rows = list.size();
  if (first >= rows) return;
  Sums model[4], frozen[4];
  Token given[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    model[i] = frozen[i] = Sums::empty();
    given[i] = first + Narrow::row(i) < rows ? checked(a.tokens[list[first + Narrow::row(i)]], a.vocab) : kNoToken;
  }
  for (Index token_tile = slice; token_tile < tiles<Narrow>(a.vocab); token_tile += out.slices) {
    const Patch patch = patch_at(row_tile, token_tile, rows, a.vocab);
    const Narrow own = logits_of(a.model, a.temperature, list, patch);
    const Narrow other = kFrozen ? logits_of(a.frozen, a.temperature, list, patch) : Narrow{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      add_logits<kFrozen>(model[i], own.sums[i], other.sums[i]);
      if (kFrozen) add_logits<false>(frozen[i], other.sums[i], other.sums[i]);
      const Index column = given[i] - patch.first_token;
      if (column < 0 || column >= Narrow::kSide) continue;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (Narrow::column(j) == column) out.chosen[first + Narrow::row(i)] = own.sums[i][j];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    model[i] = merge_lanes<16>(model[i]);
    if (kFrozen) frozen[i] = merge_lanes<16>(frozen[i]);
    if (Narrow::column(0) != 0 || given[i] == kNoToken) continue;
    out.model[(first + Narrow::row(i)) * out.slices + slice] = model[i];
    if (kFrozen) out.frozen[(first + Narrow::row(i)) * out.slices + slice] = frozen[i];
  }
}

// Fuses the merge of a row's slices with its figures; a warp to a row.
__global__ void __launch_bounds__(kThreads) finish_stats(HeadArgs a, RowList list, Partials in) {
  const Index slot = grid_warp();
  if (slot >= list.size()) return;
  const auto merged = [&](const Sums* parts, const char* fault) {
    Sums sums = Sums::empty();
    if (!parts) return sums;
    for (Index slice = lane(); slice < in.slices; slice += kLanes) sums.merge(parts[slot * in.slices + slice]);
    sums = merge_lanes<kLanes>(sums);
    require(sums.total > 0.0f, fault);
    return sums;
  };
  const Sums model = merged(in.model, "NaN or infinity in the hidden states or the output layer's weights");
  const Sums frozen = merged(in.frozen, "NaN or infinity in the frozen model's hidden states or weights");
  if (lane() == 0) write_stats(a, list[slot], in.chosen[slot], model, frozen);
}

struct alignas(16) GradientBlock {
  float by_logit[Narrow::kSide][Narrow::kSide + 4];  // [row][token]
  LogitGradient<float> rows[Narrow::kSide];
  Token given[Narrow::kSide];

  // Computes the patch's logits again, and from them by_logit. The whole block calls it.
  SEQIRL_DEVICE void fill(const HeadBackwardArgs& b, const RowList& list, const Patch& patch, bool new_rows) {
    const HeadArgs& a = b.forward;
    if (new_rows && thread() < patch.rows) {  // The product's barriers put this before its readers.
      const Index row = list[patch.first_slot + thread()];
      rows[thread()] = logit_gradient(b, row);
      given[thread()] = a.tokens[row];
    }
    const Narrow own = logits_of(a.model, a.temperature, list, patch);
    const Narrow other = a.frozen.width ? logits_of(a.frozen, a.temperature, list, patch) : Narrow{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = Narrow::row(i);
      if (row >= patch.rows) continue;
      const LogitGradient<float> gradient = rows[row];
      const auto at = [&](int j) {
        const bool is_given = patch.first_token + Narrow::column(j) == given[row];
        return gradient.full(own.sums[i][j], other.sums[i][j]) + (is_given ? gradient.chosen : 0.0f);
      };
      *reinterpret_cast<float4*>(&by_logit[row][Narrow::column(0)]) = {at(0), at(1), at(2), at(3)};
    }
    __syncthreads();  // The whole patch is written before a product reads it.
  }
};

// out(i)[0 : width] += sum over k of left[i][k] * right(k)[0 : width]. Each element always falls to the same thread.
template <class Left, class Right, class Out>
SEQIRL_DEVICE void accumulate(int lines, int depth, Index width, Left left, Right right, Out out) {
  for (Index first = 0; first < width; first += Narrow::kSide) {
    const int columns = Narrow::extent(first, width);
    Narrow tile;
    tile.add_product(depth, left, Narrow::across(columns, [&](int k) { return right(k) + first; }));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (Narrow::row(i) >= lines) continue;
      float* line = out(Narrow::row(i)) + first;
      const float4 so_far = load_quad(line, Narrow::column(0), columns);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (Narrow::column(j) < columns) line[Narrow::column(j)] = part(so_far, j) + tile.sums[i][j];
      }
    }
  }
}

// Fuses the logits, their gradient and its product with the weights, into out [slice, rows, width].
__global__ void __launch_bounds__(kThreads, 2)
    hidden_gradient(HeadBackwardArgs b, RowList list, Index slices, float* out) {
  const HeadArgs& a = b.forward;
  auto& block = shared<GradientBlock>();
  const Index down = tiles<Narrow>(a.rows), row_tile = blockIdx.x % down, slice = blockIdx.x / down;
  const Index width = a.model.width, rows = list.size();
  if (row_tile * Narrow::kSide >= rows) return;
  for (Index token_tile = slice; token_tile < tiles<Narrow>(a.vocab); token_tile += slices) {
    const Patch p = patch_at(row_tile, token_tile, rows, a.vocab);
    block.fill(b, list, p, token_tile == slice);
    accumulate(
        p.rows, p.tokens, width, Narrow::along(p.rows, [&](int i) { return block.by_logit[i]; }),
        [&](int k) { return a.model.weight + (p.first_token + k) * width; },
        [&](int i) { return out + (slice * a.rows + list[p.first_slot + i]) * width; });
  }
}

// The same with the hidden states, into weights [slice, vocab, width], and its column sums, into biases [slice, vocab].
__global__ void __launch_bounds__(kThreads, 2)
    weight_gradient(HeadBackwardArgs b, RowList list, Index slices, float* weights, float* biases) {
  const HeadArgs& a = b.forward;
  auto& block = shared<GradientBlock>();
  const Index across = tiles<Narrow>(a.vocab), token_tile = blockIdx.x % across, slice = blockIdx.x / across;
  const Index width = a.model.width, rows = list.size(), first = slice * a.vocab + token_tile * Narrow::kSide;
  float by_bias = 0.0f;
  for (Index row_tile = slice; row_tile < tiles<Narrow>(rows); row_tile += slices) {
    const Patch p = patch_at(row_tile, token_tile, rows, a.vocab);
    block.fill(b, list, p, true);
    for (int k = 0; thread() < p.tokens && k < p.rows; ++k) by_bias += block.by_logit[k][thread()];
    accumulate(
        p.tokens, p.rows, width, Narrow::across(p.tokens, [&](int k) { return block.by_logit[k]; }),
        [&](int k) { return a.model.hidden + list[p.first_slot + k] * width; },
        [&](int i) { return weights + (first + i) * width; });
  }
  if (thread() < Narrow::extent(token_tile * Narrow::kSide, a.vocab)) biases[first + thread()] = by_bias;
}

__global__ void __launch_bounds__(kThreads) add_slices(const float* parts, Index slices, Index size, float* sums) {
  if (grid_thread() >= size) return;
  float sum = 0.0f;
  for (Index slice = 0; slice < slices; ++slice) sum += parts[slice * size + grid_thread()];
  sums[grid_thread()] = sum;
}

// A gradient that each slice adds to its own copy of. A lone slice works in the result itself.
struct Sliced {
  float *result, *parts;
  Index size, slices;

  Sliced(const Launch& launch, float* result, Index size, Index slices)
      : result(result), parts(slices > 1 ? launch.buffer<float>(slices * size) : result), size(size), slices(slices) {
    clear(launch, parts, slices * size);
  }

  void finish(const Launch& launch) const {
    if (slices > 1) enqueue(launch, add_slices, ceil_div<Index>(size, kThreads), parts, slices, size, result);
  }
};

}  // namespace

void run(const HeadArgs& a, const Launch& launch) {
  if (a.rows == 0) return;
  if (a.mask) clear(launch, a.stats, 4 * a.rows), clear(launch, a.softmax, 4 * a.rows);
  const RowList list = unmasked(a, launch);
  const Index slices = slices_for(tiles<Narrow>(a.rows), tiles<Narrow>(a.vocab));
  const Partials partials{slices, launch.buffer<Sums>(a.rows * slices),
                          a.frozen.width ? launch.buffer<Sums>(a.rows * slices) : nullptr,
                          launch.buffer<float>(a.rows)};
  enqueue(launch, a.frozen.width ? softmax_sums<true> : softmax_sums<false>, tiles<Narrow>(a.rows) * slices, a, list,
          partials);
  enqueue(launch, finish_stats, ceil_div<Index>(a.rows, kWarps), a, list, partials);
}

void run(const HeadBackwardArgs& b, const Launch& launch) {
  const HeadArgs& a = b.forward;
  const Index width = a.model.width, down = tiles<Narrow>(a.rows), across = tiles<Narrow>(a.vocab);
  if (a.rows == 0) return clear(launch, b.grad_weight, a.vocab * width), clear(launch, b.grad_bias, a.vocab);
  const RowList list = unmasked(a, launch);

  const Sliced hidden(launch, b.grad_hidden, a.rows * width, slices_for(down, across));
  enqueue(launch, hidden_gradient, down * hidden.slices, b, list, hidden.slices, hidden.parts);
  hidden.finish(launch);

  const Sliced weight(launch, b.grad_weight, a.vocab * width, slices_for(across, down));
  const Sliced bias(launch, b.grad_bias, a.vocab, weight.slices);
  enqueue(launch, weight_gradient, across * weight.slices, b, list, weight.slices, weight.parts, bias.parts);
  weight.finish(launch);
  bias.finish(launch);
}

}  // namespace seqirl::cuda
