// Runs a grid on one CPU thread, with a fiber for each CUDA thread. A thread runs until it must wait, and a warp until
// it reaches a barrier. So each gets as far ahead of the others as CUDA allows, and a missing barrier changes results.
// SEQIRL_SHIM_ORDER gives the order of blocks, warps and lanes: "forward", "reverse", or a number that seeds shuffles.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

dim3 threadIdx, blockIdx, gridDim;

namespace shim {
namespace {

constexpr unsigned kLanes = 32;
constexpr std::size_t kStackBytes = 1 << 17, kSharedBytes = 48 << 10;

// What a thread waits for: one of these, or the barrier on that line of the source.
constexpr int kAtShuffle = -1, kAtEnd = -2;

using Place = void* [5];

struct Fiber {
  Place place;
  int waits_for;
  bool vote;
};

struct Allocation {
  const void* key;
  std::vector<float4> memory;
};

std::vector<Fiber> fibers;
Place scheduler;
const std::function<void()>* body;
std::uint64_t offered[kLanes], exchanged[kLanes];
bool any_vote;
std::vector<Allocation> allocations;
const char* first_fault;

// swapcontext would make a system call at each switch, and the sanitizer would scrub the stack at each jump.
__attribute__((noipa, no_sanitize("address", "undefined"))) void jump(Place to) { __builtin_longjmp(to, 1); }

__attribute__((noipa, no_sanitize("address", "undefined"))) void switch_to(Place from, Place to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait_for(int what) {
  fibers[threadIdx.x].waits_for = what;
  switch_to(fibers[threadIdx.x].place, scheduler);
}

void fiber_main() {
  for (;;) {
    wait_for(kAtEnd);
    (*body)();
  }
}

__attribute__((noipa, no_sanitize("address", "undefined"))) void start(const ucontext_t& context) {
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void make_fibers(unsigned threads) {
  static std::vector<std::vector<char>> stacks;
  stacks.assign(threads, std::vector<char>(kStackBytes));
  fibers.resize(threads);
  for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x].data(), 0, kStackBytes};
    context.uc_link = nullptr;
    makecontext(&context, fiber_main, 0);
    start(context);
  }
}

class Order {
 public:
  explicit Order(const char* name) : name_(name ? name : "forward"), random_(std::atoi(name_.c_str())) {}

  std::vector<unsigned> of(unsigned count) {
    std::vector<unsigned> items(count);
    std::iota(items.begin(), items.end(), 0);
    if (name_ == "reverse") {
      std::reverse(items.begin(), items.end());
    } else if (name_ != "forward") {
      std::shuffle(items.begin(), items.end(), random_);
    }
    return items;
  }

 private:
  std::string name_;
  std::minstd_rand random_;
};

// What `count` threads from `first` on all wait for. On a device, disagreeing is a hang or worse.
int agreed_wait(unsigned first, unsigned count) {
  for (unsigned i = first; i < first + count; ++i) {
    if (fibers[i].waits_for == fibers[first].waits_for) continue;
    fibers.clear();  // They are stuck inside the kernel.
    throw std::logic_error("threads diverge at a barrier or a shuffle");
  }
  return fibers[first].waits_for;
}

void run_warp(unsigned first, const std::vector<unsigned>& lanes) {
  do {
    for (const unsigned lane : lanes) {
      threadIdx.x = first + lane;
      switch_to(scheduler, fibers[first + lane].place);
    }
    std::copy_n(offered, kLanes, exchanged);
  } while (agreed_wait(first, kLanes) == kAtShuffle);
}

void run_block(unsigned threads, Order& order) {
  allocations.clear();
  do {
    const std::vector<unsigned> lanes = order.of(kLanes);
    for (const unsigned warp : order.of(threads / kLanes)) run_warp(warp * kLanes, lanes);
    any_vote = std::any_of(fibers.begin(), fibers.end(), [](const Fiber& fiber) { return fiber.vote; });
  } while (agreed_wait(0, threads) != kAtEnd);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static std::mutex one_grid;
  const std::lock_guard lock(one_grid);
  if (fibers.size() != threads) make_fibers(threads);
  Order order(std::getenv("SEQIRL_SHIM_ORDER"));
  body = &kernel;
  first_fault = nullptr;
  gridDim.x = blocks;
  for (const unsigned block : order.of(blocks)) {
    blockIdx.x = block;
    run_block(threads, order);
  }
  if (first_fault) throw std::invalid_argument(first_fault);
}

bool barrier(bool vote, int line) {
  fibers[threadIdx.x].vote = vote;
  wait_for(line);
  return any_vote;
}

const std::uint64_t* exchange(unsigned mask, std::uint64_t value) {
  require(mask == 0xffffffff, "the shim shuffles only whole warps");
  offered[threadIdx.x % kLanes] = value;
  wait_for(kAtShuffle);
  return exchanged;
}

void* shared_memory(const void* key, std::size_t bytes) {
  std::size_t total = bytes;
  for (Allocation& allocation : allocations) {
    if (allocation.key == key) return allocation.memory.data();
    total += allocation.memory.size() * sizeof(float4);
  }
  require(total <= kSharedBytes, "a block has too much shared memory");
  allocations.push_back({key, std::vector<float4>((bytes + 15) / 16, {NAN, NAN, NAN, NAN})});
  return allocations.back().memory.data();
}

void report(const char* fault) { first_fault = first_fault ? first_fault : fault; }

}  // namespace shim
