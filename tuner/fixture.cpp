#include "tuner/fixture.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "core/parallel.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t guard_words = 1024, guard_bytes = 4 * guard_words;

}  // namespace

Fixture::Fixture(Device& device, const Operation& operation, const Problem& problem,
                 const std::vector<IndexRows>& batches, const FixtureOptions& options)
    : device_(device),
      type_(static_cast<int>(problem.dtype)),
      misalignment_(problem.alignment % 16),
      row_gap_(options.row_gap),
      max_bytes_(options.max_bytes) {
  const Example example = operation.example(problem, batches.front(), {options.seed, options.awkward});
  Args shared{};
  shared.fault = device.fault();
  shared.rows = static_cast<int>(batches.front().rows());
  shared.max_activation = example.max_activation;
  shared.weight_scale = example.weight_scale;
  shared.psqt_scale = example.psqt_scale;
  shared.bias_scale = example.bias_scale;
  shared.padding_index = example.padding_index;
  for (const HostTensor& input : example.inputs) add_input(input, shared);
  for (const Expectation& output : example.outputs) add_output(output, shared);
  saved_ = allocate_guarded(operation.saved_bytes(problem).at(shared.rows));
  if (has_saved_state()) shared.data[saved_slot] = saved_.buffer.get();
  workspace_ = allocate_guarded(0);
  for (const IndexRows& rows : batches) {
    Args& args = batches_.emplace_back(shared);
    const std::vector<HostTensor> tensors = operation.index_tensors(problem, rows);
    for (const HostTensor& indices : tensors) add_input(indices, args);
    args.entries = static_cast<int>(std::min(tensors[0].rows * tensors[0].columns, largest_entries));
  }
}

Buffer Fixture::allocate(std::int64_t bytes) {
  std::erase_if(kept_, [&](const auto& memory) {
    const bool freed = memory.first.expired();
    if (freed) used_bytes_ -= memory.second;
    return freed;
  });
  if (bytes > max_bytes_ - used_bytes_) {
    fail(Failure::out_of_memory, "tuning needs more than the {} MB that it may use", max_bytes_ >> 20);
  }
  Buffer buffer = device_.allocate(bytes);
  used_bytes_ += bytes;
  return buffer;
}

void Fixture::set_up(const Loaded& loaded) {
  if (loaded.plan.kept_bytes == 0 || *loaded.kept) return;
  *loaded.kept = allocate_guarded(loaded.plan.kept_bytes).buffer;
  kept_.emplace_back(*loaded.kept, loaded.plan.kept_bytes + guard_bytes);
  loaded.executable->set_up(launch(loaded, 0).args, nullptr);
  device_.synchronise();
}

void* Fixture::keep(std::int64_t bytes) {
  return buffers_.emplace_back(allocate(bytes)).get();
}

void* Fixture::keep_copy(const HostTensor& tensor) {
  void* copy = keep(tensor.bytes());
  device_.upload(copy, tensor.row(0), tensor.bytes());
  return copy;
}

void Fixture::add_input(const HostTensor& tensor, Args& args) {
  const int gap = tensor.strided ? row_gap_ : 0;
  HostTensor laid_out = tensor;
  if (tensor.typed && (gap > 0 || type_ != element::float32)) {
    laid_out = HostTensor(tensor.slot, tensor.rows, tensor.columns + gap, element::bytes(type_));
    std::fill_n(laid_out.row<std::uint16_t>(0), laid_out.bytes() / 2, poison_word >> 16);
    parallel_for(tensor.rows, usable_cores(), [&](std::int64_t r) {
      for (std::int64_t c = 0; c < tensor.columns; ++c)
        element::write(type_, laid_out.row<char>(0), r * laid_out.columns + c, tensor.row(r)[c]);
    });
  }
  const int offset = tensor.typed ? misalignment_ : misalignment_ == 0 ? 0 : tensor.element_bytes;
  char* data = static_cast<char*>(keep(offset + laid_out.bytes())) + offset;
  device_.upload(data, laid_out.row(0), laid_out.bytes());
  args.data[tensor.slot] = data;
  args.pitch[tensor.slot] = static_cast<unsigned>(laid_out.columns * laid_out.element_bytes);
}

void Fixture::add_output(const Expectation& expectation, Args& args) {
  const HostTensor& value = expectation.value;
  const int type = value.typed ? type_ : element::float32, size = element::bytes(type);
  const std::int64_t stride = value.columns + (value.strided ? row_gap_ : 0),
                     guard = guard_words + (value.typed ? misalignment_ / size : 0);
  const std::int64_t count = round_up(2 * guard + std::max(value.rows, expectation.capacity) * stride, 2);
  auto* elements = static_cast<char*>(keep(count * size));
  outputs_.push_back({expectation.name,
                      expectation.direction,
                      {elements, count, guard, value.rows, value.columns, stride,
                       static_cast<const float*>(keep_copy(value)),
                       static_cast<const float*>(keep_copy(expectation.tolerance)), 1, type}});
  args.data[value.slot] = elements + guard * size;
  args.pitch[value.slot] = static_cast<unsigned>(stride * size);
}

Fixture::Guarded Fixture::allocate_guarded(std::int64_t bytes) {
  bytes = round_up(bytes, 4);
  Guarded memory{allocate(bytes + guard_bytes), bytes};
  poison(memory);
  return memory;
}

void Fixture::poison(const Guarded& memory) {
  device_.fill(memory.buffer.get(), poison_word, memory.bytes / 4 + guard_words);
}

void Fixture::poison(Direction direction) {
  if (direction == Direction::forward) poison(saved_);
  for (const Output& output : outputs_) {
    const Comparison& c = output.comparison;
    if (output.direction == direction)
      device_.fill(const_cast<void*>(c.elements), poison_word, c.count * element::bytes(c.type) / 4);
  }
}

bool Fixture::wrote_past(const void* memory, std::int64_t bytes, std::int64_t more_bytes) {
  const char* end = static_cast<const char*>(memory) + round_up(bytes, 4);
  return device_
             .compare({end, guard_words + more_bytes / 4, 0, 0, 0, 1, nullptr, nullptr, 1, element::float32})
             .count > 0;
}

std::string Fixture::broken_guard(const Plan& plan, const Args& args) {
  if (wrote_past(workspace_.buffer.get(), 0)) return "wrote before its workspace";
  for (std::size_t region = 0; region < plan.scratch.size(); ++region) {
    const std::int64_t bytes = plan.scratch[region].at(args.rows);
    if (wrote_past(args.scratch[region], bytes, round_up(bytes, Plan::region_alignment) - bytes))
      return text("wrote past region {} of its workspace", region);
  }
  const void* state = args.data[saved_slot];
  if (plan.kept_bytes > 0) return wrote_past(state, plan.kept_bytes) ? "wrote past its kept memory" : "";
  const bool is_borrowed = state != nullptr && state != saved_.buffer.get();
  return wrote_past(saved_.buffer.get(), saved_.bytes) ||
                 (is_borrowed && wrote_past(state, plan.borrowed_state.at(args.rows)))
             ? "wrote past the saved state"
             : "";
}

void Fixture::reserve(const Plan& plan, bool has_saved) {
  const std::int64_t bytes =
      plan.workspace_bytes(batches_.front().rows, has_saved) + (std::ssize(plan.scratch) + 1) * guard_bytes;
  if (bytes <= workspace_.bytes) return;
  // The old workspace goes only once the new one is there, so a failure here costs one candidate.
  const std::int64_t freed = workspace_.bytes + guard_bytes;
  workspace_ = allocate_guarded(bytes);
  used_bytes_ -= freed;
}

Launch Fixture::launch(const Loaded& loaded, int batch) const {
  Launch launch{loaded.executable.get(), batches_[static_cast<std::size_t>(batch) % batches_.size()]};
  if (*loaded.kept) launch.args.data[saved_slot] = loaded.kept->get();
  bind(loaded.plan, launch.args);
  return launch;
}

void Fixture::bind(const Plan& plan, Args& args) const {
  plan.bind(args, workspace_.buffer.get(), guard_bytes);
}

std::string Fixture::describe_mismatch(const Output& output, const Mismatches& mismatches, float scale) {
  const Comparison& c = output.comparison;
  const auto read = [&](const void* array, long long position, int type = element::float32) {
    float value = 0;
    std::uint16_t bits = 0;
    const int size = element::bytes(type);
    device_.download(size == 4 ? static_cast<void*>(&value) : &bits,
                     static_cast<const char*>(array) + position * size, size, nullptr);
    return size == 4 ? value : element::widen(type, bits);
  };
  const long long offset = static_cast<long long>(mismatches.first) - c.guard;
  const long long row = offset / c.stride, column = offset % c.stride;
  if (offset < 0 || row >= c.rows || column >= c.columns)
    return text("wrote outside {}, at element {}", output.name, offset);
  return text("{} has {} wrong element(s); [{}, {}] is {} but should be {} within {:.2g}", output.name,
              mismatches.count, row, column, read(c.elements, offset + c.guard, c.type),
              scale * read(c.expected, row * c.columns + column),
              scale * read(c.tolerance, row * c.columns + column));
}

std::string Fixture::run_and_compare(const Plan& plan, const Launch& launch, Direction direction,
                                     float scale) {
  poison(workspace_);
  device_.run({launch});
  try {
    raise_if_faulted(*device_.fault());
  } catch (const Error& error) {
    return text("reported a bad index where there is none: {}", error.what());
  }
  for (const Output& output : outputs_) {
    if (output.direction != direction) continue;
    Comparison scaled = output.comparison;
    scaled.scale = scale;
    if (const Mismatches found = device_.compare(scaled); found.count > 0)
      return describe_mismatch(output, found, scale);
  }
  return broken_guard(plan, launch.args);
}

std::string Fixture::verify(const Loaded* forward, const Loaded* backward) {
  for (const Direction direction : both_directions) {
    const Loaded* pass = direction == Direction::forward ? forward : backward;
    if (pass == nullptr) continue;
    reserve(pass->plan);
    set_up(*pass);
    poison(direction);
    if (std::string wrong = run_and_compare(pass->plan, launch(*pass, 0), direction); !wrong.empty())
      return wrong;
  }
  return {};
}

}  // namespace sparsesmith
