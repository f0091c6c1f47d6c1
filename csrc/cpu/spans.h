// Runs of tokens whose windows are scored together, and what they have in common.
#pragma once

#include <algorithm>

#include "common/args.h"
#include "common/portable.h"

namespace seqirl::cpu::SEQIRL_SIMD {

// Spans laid end to end. Rollouts of one row begin alike, and often go on alike, so each span notes the longest
// beginning that it shares with a recent one. Whatever lies inside that is computed once.
class Spans {
 public:
  struct Span {
    Index offset, length;  // in `tokens`
    Index twin, shared;    // the first `shared` tokens are also those from offset `twin` on
  };

  std::vector<Token> tokens;
  std::vector<Span> spans;

  void add(const Token* head, Index head_length, const Token* tail = nullptr, Index tail_length = 0) {
    constexpr Index kRecent = 24;
    Span span{static_cast<Index>(tokens.size()), head_length + tail_length, 0, 0};
    tokens.insert(tokens.end(), head, head + head_length);
    tokens.insert(tokens.end(), tail, tail + tail_length);
    const Token* own = &tokens[span.offset];
    for (auto other = spans.end() - smaller<Index>(kRecent, spans.size()); other != spans.end(); ++other) {
      const Index shared =
          std::mismatch(own, own + smaller(span.length, other->length), &tokens[other->offset]).first - own;
      if (shared > span.shared) span.twin = other->offset, span.shared = shared;
    }
    spans.push_back(span);
  }

  // Lists in `starts` the offset of each distinct run of `length` tokens, and sets slots[offset], for every such run,
  // to its place in that list.
  void distinct_runs(Index length, std::vector<Index>& starts, std::vector<Index>& slots) const {
    starts.clear();
    slots.resize(tokens.size());
    for (const Span& span : spans) {
      for (Index i = 0; i + length <= span.length; ++i) {
        const bool seen = i + length <= span.shared;
        slots[span.offset + i] = seen ? slots[span.twin + i] : static_cast<Index>(starts.size());
        if (!seen) starts.push_back(span.offset + i);
      }
    }
  }
};

}  // namespace seqirl::cpu::SEQIRL_SIMD
