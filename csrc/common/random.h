// Counter-based randomness: a draw depends on the seed and on what it is for, never on threads or chunks.
#pragma once

#include "common/args.h"
#include "common/portable.h"

namespace seqirl {

struct RandomBits {
  std::uint32_t a, b, c, d;
};

// Philox4x32-10 (Salmon et al. 2011).
SEQIRL_INLINE RandomBits philox(std::uint64_t seed, RandomBits x) {
  auto low = static_cast<std::uint32_t>(seed), high = static_cast<std::uint32_t>(seed >> 32);
#if defined(__CUDACC__)
#pragma unroll
#else
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t p = std::uint64_t{0xD2511F53} * x.a, q = std::uint64_t{0xCD9E8D57} * x.c;
    x = {static_cast<std::uint32_t>(q >> 32) ^ x.b ^ low, static_cast<std::uint32_t>(q),
         static_cast<std::uint32_t>(p >> 32) ^ x.d ^ high, static_cast<std::uint32_t>(p)};
    low += 0x9E3779B9;
    high += 0xBB67AE85;
  }
  return x;
}

SEQIRL_INLINE RandomBits random_bits(Index seed, Index row, Index rollout, Index step, Index attempt = 0) {
  return philox(static_cast<std::uint64_t>(seed),
                {static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(rollout), static_cast<std::uint32_t>(step),
                 static_cast<std::uint32_t>(attempt)});
}

// In [0, 1), in steps of 2^-24.
SEQIRL_INLINE float uniform(std::uint32_t bits) { return static_cast<float>(static_cast<int>(bits >> 8)) * 0x1p-24f; }

// In [0, 1), in steps of 2^-53.
SEQIRL_INLINE double uniform(std::uint32_t high, std::uint32_t low) {
  return static_cast<double>(static_cast<Index>((std::uint64_t{high} << 21) | (low >> 11))) * 0x1p-53;
}

// Any token but `token`: uniformly, or by the frequencies that `cumulative` adds up (see EditArgs).
SEQIRL_INLINE Token other_token(Token token, Index vocab, const Index* cumulative, double u) {
  const Index below = cumulative ? cumulative[token] : token, own = cumulative ? cumulative[token + 1] - below : 1;
  auto mass = static_cast<Index>(u * static_cast<double>((cumulative ? cumulative[vocab] : vocab) - own));
  mass += mass >= below ? own : 0;
  if (!cumulative) return mass;
  Token found = 0;
  for (Index range = vocab; range > 1; range -= range / 2) {
    found += cumulative[found + range / 2] <= mass ? range / 2 : 0;
  }
  return found;
}

}  // namespace seqirl
