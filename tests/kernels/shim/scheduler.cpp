#include "tests/kernels/shim/scheduler.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/kernels/shim/interface.h"

ShimDim threadIdx, blockIdx, gridDim;  // NOLINT(readability-identifier-naming): CUDA's names.

namespace sparsesmith::shim {
namespace {

constexpr std::size_t stack_bytes = std::size_t{64} * 1024;

enum class State { ready, at_exchange, at_barrier, finished };

struct Fibre {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(stack_bytes);
  State state = State::ready;
  unsigned value = 0;
  int site = 0;
};

struct Block {
  KernelFunction kernel = nullptr;
  const Args* args = nullptr;
  std::vector<Fibre> fibres = std::vector<Fibre>(1024);
  ucontext_t scheduler{};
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
  swapcontext(&fibre.context, &block().scheduler);
}

void thread_main() {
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
      if (fibre.state != State::finished) swapcontext(&block().scheduler, &fibre.context);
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
    for (Fibre& fibre : block().fibres) {
      getcontext(&fibre.context);
      fibre.context.uc_stack = {fibre.stack.data(), 0, stack_bytes};
      makecontext(&fibre.context, thread_main, 0);
      // AddressSanitizer would otherwise forget the stack's red zones at every switch.
      fibre.context.uc_stack = {};
    }
    return true;
  }();
  (void)started;
  block().kernel = kernel;
  block().args = &args;
  gridDim.x = blocks;
  const unsigned warps = (threads + 31) / 32;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = blocks - 1 - i;
    std::vector<unsigned char> shared(static_cast<std::size_t>(shared_bytes), 0xff);
    block().shared = shared.data();
    for (unsigned thread = 0; thread < threads; ++thread) block().fibres[thread].state = State::ready;
    for (bool waiting = true; waiting;) {
      waiting = false;
      for (unsigned turn = 0; turn < warps; ++turn) {
        const unsigned warp = i % 2 == 0 ? turn : warps - 1 - turn;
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
