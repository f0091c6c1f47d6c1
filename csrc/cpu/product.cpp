#include "cpu/product.h"

namespace seqirl::cpu::SEQIRL_SIMD {
namespace {

SEQIRL_INLINE Vec multiply_add(Vec sum, Vec a, Vec b) { return sum + a * b; }

SEQIRL_INLINE Ints multiply_add(Ints sum, Ints a, Ints b) {
#if defined(__AVX512VNNI__)
  // With the intrinsic, GCC copies every sum to another register and back.
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#elif defined(__x86_64__)
#if defined(__AVX512F__)
  sum += (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  sum += (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
  sum += (Ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#endif
  asm("" : "+v"(sum));  // Keeps GCC from holding all the products at once, which spills the sums.
  return sum;
#else
  return sum + ((Ints)((Bits)a << 16) >> 16) * ((Ints)((Bits)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

SEQIRL_INLINE Vec to_floats(Vec sum) { return sum; }
using SEQIRL_SIMD::to_floats;

template <class T>
using VectorOf = std::conditional_t<std::is_same_v<T, float>, Vec, Ints>;

template <class T>
SEQIRL_INLINE const T* row_of(const Left<T>& left, Index i) {
  return left.data + (left.rows ? left.rows[i] : i) * left.stride;
}

// Rows [begin, end) by Vectors vectors, Rows at a time with all their sums in registers. Returns where it stopped.
template <int Rows, int Vectors, class T>
__attribute__((noinline)) Index tiles(Index begin, Index end, Index depth, const Left<T> left,
                                      const Lanes<const T> right, const Lanes<float> out, Into into) {
  using V = VectorOf<T>;
  for (; begin + Rows <= end; begin += Rows) {
    const T* rows[Rows];
    V sums[Rows][Vectors];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      rows[i] = row_of(left, begin + i);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = V{};
        if (j * kLanes % 16 == 0) __builtin_prefetch(out.data + (begin + i) * out.stride + j * kLanes, 1);
      }
    }
    const T* line = right.data;
    Index at = 0, remaining = depth;
    do {
      V b[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) b[j] = load<V>(line + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) sums[i][j] = multiply_add(sums[i][j], rows[i][at] - V{}, b[j]);
      }
      at += left.step;
      line += right.stride;
    } while (--remaining);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        float* to = out.data + (begin + i) * out.stride + j * kLanes;
        store(to, into == Into::kSum ? load(to) + to_floats(sums[i][j]) : to_floats(sums[i][j]));
      }
    }
  }
  return begin;
}

template <int Vectors, class T, class... Rest>
void columns(Index vectors, Index begin, Index end, Index depth, const Left<T>& left, const Rest&... rest) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return columns<Vectors - 1>(vectors, begin, end, depth, left, rest...);
  }
  begin = tiles<(Vectors == kStripVectors ? 6 : 8), Vectors>(begin, end, depth, left, rest...);
  if (begin + 2 <= end) begin = tiles<2, Vectors>(begin, end, depth, left, rest...);
  if (begin < end) tiles<1, Vectors>(begin, end, depth, left, rest...);
}

template <class T>
void blocked(Index rows, Index lanes, Index depth, Left<T> left, Lanes<const T> right, Lanes<float> out, Into into) {
  constexpr Index kRowBlock = 96;
  for (Index row = 0; row < rows; row += kRowBlock) {
    for (Index lane = 0; lane < lanes; lane += kStrip) {
      for (Index k = 0; k < depth; k += kDepthBlock) {
        columns<kStripVectors>(ceil_div(lanes - lane, kLanes), row, smaller(rows, row + kRowBlock),
                               smaller(kDepthBlock, depth - k),
                               Left<T>{left.data + k * left.step, left.stride, left.step, left.rows},
                               Lanes<const T>{right.data + k * right.stride + lane, right.stride},
                               Lanes<float>{out.data + lane, out.stride}, k ? Into::kSum : into);
      }
    }
  }
}

template <class T>
void thin(Index rows, Index lanes, Index depth, Left<T> left, Lanes<const T> right, Lanes<float> out, Into into) {
  using V = VectorOf<T>;
  constexpr Index kColumn = 16 * kDepthBlock;
  for (Index row = 0; row < rows && into == Into::kNew; ++row) store(out.data + row * out.stride, Vec{});
  for (Index start = 0; start < depth; start += kColumn) {
    const Index length = smaller(kColumn, depth - start);
    for (Index lane = 0; lane < lanes; ++lane) {
      alignas(64) T column[kColumn];
      for (Index k = 0; k < round_up(length, kLanes); ++k) {
        column[k] = k < length ? right.data[(start + k) * right.stride + lane] : 0;
      }
      for (Index row = 0; row < rows; ++row) {
        const T* a = row_of(left, row) + start;
        float total = out.data[row * out.stride + lane];
        for (Index k = 0; k < length;) {
          V sum{};
          for (const Index end = smaller(length, k + kDepthBlock); k < end; k += kLanes) {
            sum = multiply_add(sum, load_first(a + k, length - k), load<V>(column + k));
          }
          total += static_cast<float>(sum_lanes(sum));
        }
        out.data[row * out.stride + lane] = total;
      }
    }
  }
}

}  // namespace

void thin_product(Index rows, Index lanes, Index depth, Left<float> left, Lanes<const float> right, Lanes<float> out,
                  Into into) {
  thin(rows, lanes, depth, left, right, out, into);
}

void product(Index rows, Index lanes, Index depth, Left<float> left, Lanes<const float> right, Lanes<float> out,
             Into into) {
  blocked(rows, lanes, depth, left, right, out, into);
}

void product(Index rows, Index lanes, Index depth, Left<Pair> left, Lanes<const Pair> right, Lanes<float> out,
             Into into) {
  (lanes <= kThin && left.step == 1 ? thin<Pair> : blocked<Pair>)(rows, lanes, depth, left, right, out, into);
}

Vec row_dots(const float* matrix, Index rows, Index depth, const float* x) {
  Vec sums[kLanes];
#pragma GCC unroll 4
  for (Index first = 0; first < kLanes; first += 4) {
    const float* row[4];
    Vec sum[4] = {};
    for (Index i = 0; i < 4; ++i) row[i] = matrix + smaller(first + i, rows - 1) * depth;
    Index k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      for (Index i = 0; i < 4; ++i) sum[i] += load(row[i] + k) * load(x + k);
    }
    if (k < depth) {
      for (Index i = 0; i < 4; ++i) sum[i] += load_first(row[i] + k, depth - k) * load_first(x + k, depth - k);
    }
    for (Index i = 0; i < 4; ++i) sums[first + i] = sum[i];
  }
  return sum_each(sums);
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
