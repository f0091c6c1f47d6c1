// Bad values become Python's ValueError. Throw only outside Team::each.
#pragma once

#include <stdexcept>
#include <string>

#include "cpu/simd.h"

namespace seqirl::cpu::SEQIRL_SIMD {

inline void check_token(Token token, Index vocab) {
  if (token >= 0 && token < vocab) return;
  throw std::invalid_argument("token " + std::to_string(token) + " is out of range for a vocabulary of " +
                              std::to_string(vocab));
}

inline void check_tokens(const Token* tokens, Index count, Index vocab) {
  bool bad = false;
  for (Index i = 0; i < count; ++i) bad |= static_cast<std::uint64_t>(tokens[i]) >= static_cast<std::uint64_t>(vocab);
  for (Index i = 0; bad; ++i) check_token(tokens[i], vocab);
}

inline void check_finite(bool finite, const char* what) {
  if (!finite) throw std::invalid_argument(std::string("NaN or infinity in ") + what);
}

inline bool all_finite(const float* values, Index count) {
  Vec zero_or_nan{};
  for (Index i = 0; i < count; i += kLanes) zero_or_nan += load_first(values + i, count - i) * 0.0f;
  return sum_lanes(zero_or_nan) == 0.0f;
}

}  // namespace seqirl::cpu::SEQIRL_SIMD
