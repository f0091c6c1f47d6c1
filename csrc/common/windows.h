// Window geometry of Eq. 5.
#pragma once

#include "common/args.h"
#include "common/portable.h"

namespace seqirl {

// The windows that hold position t, which together cover `head` given tokens (up to t) and `tail` rollout tokens.
struct WindowsAt {
  Index first, count, head, tail;
};

SEQIRL_INLINE WindowsAt windows_at(Index t, Index length, Index window) {
  const Index first = larger<Index>(0, t - window + 1), last = smaller(t, length - window);
  return {first, last - first + 1, t - first + 1, last + window - 1 - t};
}

// How many tokens differ in the window that starts at these pointers.
SEQIRL_INLINE int hamming_distance(const Token* expert, const Token* edited, Index window) {
  int distance = 0;
  for (Index i = 0; i < window; ++i) distance += expert[i] != edited[i];
  return distance;
}

}  // namespace seqirl
