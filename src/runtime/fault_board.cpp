#include "runtime/fault_board.hpp"

#include <memory>

namespace sparsesmith {
namespace {

/// A seat is a thread's number on every board. Threads share one only if more than this many launch at once.
constexpr std::size_t seat_count = 4096;

enum class Occupant : std::uint8_t { none, launches, checks };

std::array<std::atomic<Occupant>, seat_count> occupants{};
std::atomic<std::size_t> next_seat = 0;

/// Seats are taken in rotation, so that a thread that has ended leaves its report to `check` for as long as
/// possible.
struct Seat {
  Seat() {
    for (std::size_t tried = 0; tried < seat_count; ++tried) {
      last_used = number = next_seat++ % seat_count;
      if (Occupant vacant = Occupant::none;
          occupants[number].compare_exchange_strong(vacant, Occupant::launches))
        return;
    }
  }
  ~Seat() { occupants[number] = Occupant::none; }
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;

  std::size_t number = 0;
  std::size_t last_used = 0;  ///< By this thread's last launch, which may have been for another thread.
};

Seat& own_seat() {
  thread_local Seat seat;
  return seat;
}

}  // namespace

FaultBoard::FaultBoard(Device& device) : faults_(device.allocate_pinned(seat_count * sizeof(Fault))) {
  std::uninitialized_value_construct_n(static_cast<Fault*>(faults_.get()), seat_count);
}

Fault& FaultBoard::for_launch(Direction direction, const void* indices) {
  constexpr auto relaxed = std::memory_order_relaxed;
  Seat& seat = own_seat();
  ForwardPass& forward = recent_[reinterpret_cast<std::uintptr_t>(indices) % recent_.size()];
  seat.last_used = seat.number;
  if (direction == Direction::forward) {
    forward.seat.store(seat.number, relaxed);
    forward.indices.store(indices, relaxed);
  } else if (indices != nullptr && forward.indices.load(relaxed) == indices) {
    seat.last_used = forward.seat.load(relaxed);
  }
  return at(seat.last_used);
}

void FaultBoard::check_own() {
  raise_if_faulted(at(own_seat().last_used));
  raise_if_faulted(at(own_seat().number));
}

void FaultBoard::check() {
  occupants[own_seat().number] = Occupant::checks;
  check_own();
  for (std::size_t seat = 0; seat < std::min<std::size_t>(next_seat, seat_count); ++seat) {
    if (occupants[seat] != Occupant::checks) raise_if_faulted(at(seat));
  }
}

}  // namespace sparsesmith
