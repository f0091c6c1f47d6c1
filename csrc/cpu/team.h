// Threads, and scratch memory for each of them.
#pragma once

#include <atomic>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "common/args.h"
#include "common/portable.h"

namespace seqirl::cpu::SEQIRL_SIMD {

// The threads that a piece of work may use. `worker` numbers the calling thread. Tasks must not throw.
struct Team {
  int threads, worker = 0;

  // The same team, or one thread if the work, in multiply-adds or the like, would not pay for waking the others.
  Team sized_for(Index work) const { return {work < 400'000 ? 1 : threads, worker}; }

  // Calls task(i, team) for each i below count. A lone task inherits the whole team, and otherwise gets one thread.
  template <class Task>
  void each(Index count, const Task& task) const {
#ifdef _OPENMP
    if (threads > 1 && count > 1) {
      std::atomic<Index> next{0};
#pragma omp parallel num_threads(threads)
      for (Index i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(i, Team{1, omp_get_thread_num()});
      return;
    }
#endif
    for (Index i = 0; i < count; ++i) task(i, *this);
  }

  // Into how many slices, at most `most`, to cut each of `count` tasks so that all threads finish together.
  Index slices(Index count, Index most) const {
    return threads == 1 ? 1 : larger<Index>(1, smaller(most, ceil_div<Index>(8 * threads, larger<Index>(count, 1))));
  }
};

struct Range {
  Index begin, end;
};

// The i-th of `parts` even parts of [0, count).
SEQIRL_INLINE Range part(Index count, Index parts, Index i) { return {count * i / parts, count * (i + 1) / parts}; }

// `count` arrays of `size` elements that share no cache line: one for each thread, say.
template <class T>
class Arrays {
 public:
  Arrays(const Launch& launch, Index count, Index size)
      : stride_(round_up<Index>(size, 64)), data_(launch.buffer<T>(count * stride_)) {}

  T* operator[](Index i) const { return data_ + i * stride_; }

 private:
  Index stride_;
  T* data_;
};

}  // namespace seqirl::cpu::SEQIRL_SIMD
