#include "tests/kernels/shim/scheduler.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "core/numbers.hpp"
#include "tests/kernels/shim/interface.h"

ShimDim threadIdx, blockIdx, gridDim;  // NOLINT(readability-identifier-naming): CUDA's names.

namespace sparsesmith::shim {
namespace {

constexpr std::size_t stack_bytes = std::size_t{64} * 1024;

enum class State { ready, at_exchange, at_barrier, finished };

/// Where a paused thread goes on. swapcontext would make a system call at every switch.
struct Place {
  void* words[5] = {};
};

[[gnu::noinline]] void jump(Place& to) {
  __builtin_longjmp(to.words, 1);
}

[[gnu::noinline]] void switch_over(Place& from, Place& to) {
  if (__builtin_setjmp(from.words) == 0) jump(to);
}

struct Fibre {
  Place place;
  std::vector<char> stack = std::vector<char>(stack_bytes);
  State state = State::ready;
  unsigned value = 0;
  int site = 0;
};

struct Block {
  KernelFunction kernel = nullptr;
  const Args* args = nullptr;
  std::vector<Fibre> fibres = std::vector<Fibre>(1024);
  Place scheduler;
  ucontext_t starter{};
  std::array<unsigned, 32> exchanged{};
  void* shared = nullptr;
};

Block& block() {
  static Block current;
  return current;
}

void pause_as(State state) {
  Fibre& fibre = block().fibres[threadIdx.x];
  fibre.state = state;
  switch_over(fibre.place, block().scheduler);
}

void thread_main() {
  if (__builtin_setjmp(block().fibres[threadIdx.x].place.words) == 0) setcontext(&block().starter);
  for (;;) {
    block().kernel(*block().args);
    pause_as(State::finished);
  }
}

/// Gives whether the warp stopped at a barrier.
bool run_warp(unsigned first, unsigned last) {
  const auto begin = block().fibres.begin() + first, end = block().fibres.begin() + last;
  for (;;) {
    for (threadIdx.x = first; threadIdx.x < last; ++threadIdx.x) {
      Fibre& fibre = block().fibres[threadIdx.x];
      if (fibre.state != State::finished) switch_over(block().scheduler, fibre.place);
    }
    const auto count = [&](State state) {
      return std::count_if(begin, end, [&](const Fibre& f) { return f.state == state; });
    };
    if (count(State::at_exchange) == 0) return count(State::at_barrier) > 0;
    if (count(State::at_exchange) != 32 ||
        std::any_of(begin, end, [&](const Fibre& f) { return f.site != begin->site; })) {
      std::fprintf(stderr, "the lanes of a warp parted before the exchange on line %d\n", begin->site);
      std::abort();
    }
    std::transform(begin, end, block().exchanged.begin(), [](const Fibre& f) { return f.value; });
  }
}

}  // namespace

void run_grid(KernelFunction kernel, const Args& args, unsigned blocks, unsigned threads,
              std::int64_t shared_bytes) {
  static const bool started = [] {
    for (threadIdx.x = 0; threadIdx.x < block().fibres.size(); ++threadIdx.x) {
      ucontext_t context{};
      getcontext(&context);
      context.uc_stack = {block().fibres[threadIdx.x].stack.data(), 0, stack_bytes};
      makecontext(&context, thread_main, 0);
      swapcontext(&block().starter, &context);
    }
    return true;
  }();
  (void)started;
  block().kernel = kernel;
  block().args = &args;
  gridDim.x = blocks;
  const unsigned warps = (threads + 31) / 32;
  // Blocks and warps take their turns in another order at each launch, as on a GPU.
  static Random random(1);
  const bool backwards = random.below(2) == 0;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = backwards ? blocks - 1 - i : i;
    const bool rising = random.below(2) == 0;
    std::vector<unsigned char> shared(static_cast<std::size_t>(shared_bytes), 0xff);
    block().shared = shared.data();
    for (unsigned thread = 0; thread < threads; ++thread) block().fibres[thread].state = State::ready;
    for (bool waiting = true; waiting;) {
      waiting = false;
      for (unsigned turn = 0; turn < warps; ++turn) {
        const unsigned warp = rising ? turn : warps - 1 - turn;
        waiting |= run_warp(32 * warp, std::min(threads, 32 * warp + 32));
      }
    }
  }
}

}  // namespace sparsesmith::shim

using sparsesmith::shim::block;
using sparsesmith::shim::pause_as;
using sparsesmith::shim::State;

void* shim_shared_memory() {
  return block().shared;
}

void shim_barrier() {
  pause_as(State::at_barrier);
}

const unsigned* shim_exchange(unsigned value, int site) {
  block().fibres[threadIdx.x].value = value;
  block().fibres[threadIdx.x].site = site;
  pause_as(State::at_exchange);
  return block().exchanged.data();
}
