// The C functions of an operation. An adapter gives `make_call` for its C struct, and then names the
// operation in SPARSESMITH_DEFINE_OPERATION, or in SPARSESMITH_DEFINE_FORWARD if it has no backward pass.
#pragma once

#include "api/boundary.hpp"

namespace sparsesmith {

/// What the caller is about to do, and so how much of the struct must be filled in.
enum class Purpose { size_query, prepare, launch };

template <class Struct>
sparsesmith_status saved_bytes(const Struct* args, std::int64_t* bytes) {
  return guarded([&] {
    const auto call = make_call(at_current_size(args), Direction::forward, Purpose::size_query);
    non_null(bytes, "bytes") = call.problem.op->saved_bytes(call.problem).at(call.args.rows);
  });
}

template <class Struct>
sparsesmith_status prepare(sparsesmith_runtime* runtime, const Struct* args, int direction,
                           int indices_are_ready, sparsesmith_choice* choice) {
  return guarded([&] {
    require(direction == SPARSESMITH_FORWARD || direction == SPARSESMITH_BACKWARD,
            "direction is {}; use SPARSESMITH_FORWARD or SPARSESMITH_BACKWARD", direction);
    const std::uint64_t size = size_of(choice, "choice");
    const auto call = make_call(at_current_size(args), static_cast<Direction>(direction), Purpose::prepare);
    const bool has_batch = call.problem.op->batch_in(call.args) != nullptr;
    if (indices_are_ready == SPARSESMITH_TUNE_ON_THESE && has_batch)
      non_null(runtime, "runtime").tune_on(call);
    const PreparedPointer prepared =
        non_null(runtime, "runtime").prepare(call, indices_are_ready != 0 && has_batch);
    give(choice, choice_of(prepared->on(call.stream), size, prepared->workspace_bytes(call.args)));
  });
}

template <class Struct>
sparsesmith_status launch(sparsesmith_runtime* runtime, const Struct* args, Direction direction) {
  return guarded([&] {
    const auto call = make_call(at_current_size(args), direction, Purpose::launch);
    non_null(runtime, "runtime").launch(call);
  });
}

}  // namespace sparsesmith

#define SPARSESMITH_DEFINE_FORWARD(name)                                                                    \
  sparsesmith_status sparsesmith_##name##_prepare(sparsesmith_runtime* runtime,                             \
                                                  const sparsesmith_##name##_args* args, int32_t direction, \
                                                  int32_t indices_are_ready, sparsesmith_choice* choice) {  \
    return sparsesmith::prepare(runtime, args, direction, indices_are_ready, choice);                       \
  }                                                                                                         \
  sparsesmith_status sparsesmith_##name##_forward(sparsesmith_runtime* runtime,                             \
                                                  const sparsesmith_##name##_args* args) {                  \
    return sparsesmith::launch(runtime, args, sparsesmith::Direction::forward);                             \
  }

#define SPARSESMITH_DEFINE_OPERATION(name)                                                   \
  SPARSESMITH_DEFINE_FORWARD(name)                                                           \
  sparsesmith_status sparsesmith_##name##_saved_bytes(const sparsesmith_##name##_args* args, \
                                                      int64_t* bytes) {                      \
    return sparsesmith::saved_bytes(args, bytes);                                            \
  }                                                                                          \
  sparsesmith_status sparsesmith_##name##_backward(sparsesmith_runtime* runtime,             \
                                                   const sparsesmith_##name##_args* args) {  \
    return sparsesmith::launch(runtime, args, sparsesmith::Direction::backward);             \
  }
