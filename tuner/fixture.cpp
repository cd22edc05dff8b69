#include "tuner/fixture.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t guard_words = 1024, guard_bytes = 4 * guard_words;

}  // namespace

Fixture::Fixture(Device& device, const Problem& problem, const std::vector<IndexRows>& batches,
                 const FixtureOptions& options)
    : device_(device),
      type_(static_cast<int>(problem.dtype)),
      misalignment_(problem.alignment % 16),
      row_gap_(options.row_gap),
      max_bytes_(options.max_bytes) {
  const Operation& operation = *problem.op;
  made_.emplace(device, [this](std::int64_t bytes) { return allocate(bytes); });
  Workshop& workshop = device.info().kind == DeviceKind::cuda ? *made_ : Workshop::on_host();
  std::vector<Inputs> batch_inputs;
  batch_inputs.reserve(batches.size());
  for (const IndexRows& rows : batches)
    batch_inputs.push_back(operation.batch_inputs(problem, rows, workshop));
  const Example example =
      operation.example(problem, batches.front(), {options.seed, options.awkward, workshop});
  OwnedArgs shared(operation.declared.args.bytes);
  shared->fault = device.fault();
  shared->rows = static_cast<int>(batches.front().rows());
  add_inputs(example.inputs, *shared);
  for (const Expectation& output : example.outputs) add_output(output, *shared);
  saved_ = allocate_guarded(operation.saved_bytes(problem).at(shared->rows));
  if (has_saved_state()) shared->saved.data = saved_.buffer.get();
  workspace_ = allocate_guarded(0);
  for (const Inputs& inputs : batch_inputs) add_inputs(inputs, *batches_.emplace_back(shared));
  made_->finish();
  made_.reset();
  bad_inputs_ = example.inputs.bad_inputs;
}

Buffer Fixture::allocate(std::int64_t bytes) {
  if (bytes > max_bytes_ - *used_bytes_) {
    fail(Failure::out_of_memory, "tuning needs more than the {} MB that it may use", max_bytes_ >> 20);
  }
  const Buffer buffer = device_.allocate(bytes);
  *used_bytes_ += bytes;
  return {buffer.get(), [buffer, bytes, used = used_bytes_](void*) { *used -= bytes; }};
}

void Fixture::set_up(const Loaded& loaded) {
  if (loaded.plan.kept_bytes == 0 || *loaded.kept) return;
  *loaded.kept = allocate_guarded(loaded.plan.kept_bytes).buffer;
  loaded.executable->set_up(*launch(loaded, 0).args, nullptr);
  device_.synchronise();
}

void* Fixture::keep(std::int64_t bytes) {
  return buffers_.emplace_back(allocate(bytes)).get();
}

void* Fixture::keep_copy(const HostTensor& tensor) {
  if (Buffer made = made_->find(tensor)) return buffers_.emplace_back(std::move(made)).get();
  void* copy = keep(tensor.bytes());
  device_.upload(copy, tensor.row(0), tensor.bytes());
  return copy;
}

void Fixture::lay_out(const HostTensor& tensor, int gap, void* to) {
  const Buffer made = made_->find(tensor);
  const bool is_rounded = tensor.typed && type_ != element::float32;
  if (gap == 0 && !is_rounded) {
    if (!made) return device_.upload(to, tensor.row(0), tensor.bytes());
    made_->finish();
    return device_.copy(to, made.get(), tensor.bytes());
  }
  const ArgsType kernel = ARGS_TYPE(LayOutArgs, "core/items.h");
  LayOutArgs args{{},
                  made.get(),
                  to,
                  tensor.columns,
                  tensor.columns + gap,
                  type_,
                  tensor.typed ? 0 : tensor.element_bytes};
  if (made) return made_->run(kernel, args, tensor.rows * tensor.columns);
  // What lies in the gaps stays as it is on the device.
  const HostTensor copy(tensor.field, tensor.rows, args.stride, size_of(tensor));
  if (gap > 0) device_.download(copy.row(0), to, copy.bytes(), nullptr);
  args.from = tensor.row(0);
  args.to = copy.row(0);
  Workshop::on_host().run(kernel, args, tensor.rows * tensor.columns);
  device_.upload(to, copy.row(0), copy.bytes());
}

void Fixture::add_inputs(const Inputs& inputs, Args& args) {
  for (const HostTensor& tensor : inputs.tensors) add_input(tensor, args);
  for (const auto& set_scalar : inputs.scalars) set_scalar(args);
}

void Fixture::add_input(const HostTensor& tensor, Args& args) {
  const int gap = tensor.strided ? row_gap_ : 0;
  const int size = size_of(tensor);
  const int offset = tensor.typed ? misalignment_ : misalignment_ == 0 ? 0 : size;
  const std::int64_t pitch = (tensor.columns + gap) * size;
  Tensor& field = tensor.field.in(args) = {nullptr, static_cast<unsigned>(pitch)};
  if (gap == 0 && offset == 0 && size == tensor.element_bytes) {
    field.data = keep_copy(tensor);
    return;
  }
  const std::int64_t words = ceil_div(offset + tensor.rows * pitch, 4);
  char* memory = static_cast<char*>(keep(4 * words));
  device_.fill(memory, poison_word, words);
  lay_out(tensor, gap, field.data = memory + offset);
}

void Fixture::add_output(const Expectation& expectation, Args& args) {
  const HostTensor& value = expectation.value;
  const int type = value.typed ? type_ : element::float32, size = size_of(value);
  const std::int64_t stride = value.columns + (value.strided ? row_gap_ : 0),
                     guard = guard_words + (value.typed ? misalignment_ / size : 0);
  const std::int64_t count = round_up(2 * guard + std::max(value.rows, expectation.capacity) * stride, 4);
  auto* elements = static_cast<char*>(keep(count * size));
  outputs_.push_back(
      {expectation.name,
       expectation.direction,
       {elements, count, guard, value.rows, value.columns, stride, keep_copy(value),
        expectation.is_exact ? nullptr : static_cast<const float*>(keep_copy(expectation.tolerance)), 1, type,
        expectation.is_exact ? size : 0},
       expectation.grows_with_batch,
       nullptr});
  value.field.in(args) = {elements + guard * size, static_cast<unsigned>(stride * size)};
  if (!expectation.initial) return;
  auto* initial = static_cast<char*>(keep(count * size));
  device_.fill(initial, poison_word, count * size / 4);
  lay_out(*expectation.initial, static_cast<int>(stride - value.columns), initial + guard * size);
  outputs_.back().initial = initial;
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

void Fixture::reset(Direction direction) {
  if (direction == Direction::forward) poison(saved_);
  for (const Output& output : outputs_) {
    const Comparison& c = output.comparison;
    if (output.direction == direction && output.initial == nullptr)
      device_.fill(const_cast<void*>(c.elements), poison_word, c.count * c.element_bytes() / 4);
  }
  restore();
}

void Fixture::restore() {
  for (const Output& output : outputs_) {
    const Comparison& c = output.comparison;
    if (output.initial != nullptr)
      device_.copy(const_cast<void*>(c.elements), output.initial, c.count * c.element_bytes());
  }
}

std::string Fixture::digest_of(Direction direction) {
  std::string digests;
  for (const Output& output : outputs_) {
    if (output.direction != direction) continue;
    const Comparison& c = output.comparison;
    std::string bytes(static_cast<std::size_t>(c.count * c.element_bytes()), '\0');
    device_.download(bytes.data(), c.elements, std::ssize(bytes), nullptr);
    digests += digest(bytes);
  }
  return digests;
}

bool Fixture::wrote_past(const void* memory, std::int64_t bytes, std::int64_t more_bytes) {
  const char* end = static_cast<const char*>(memory) + round_up(bytes, 4);
  return device_
             .compare({end, guard_words + more_bytes / 4, 0, 0, 0, 1, nullptr, nullptr, 1, element::float32})
             .count > 0;
}

std::string Fixture::broken_guard(const Plan& plan, const Args& args) {
  if (wrote_past(workspace_.buffer.get(), 0)) return "wrote before its workspace";
  for (const Region& region : plan.scratch) {
    const std::int64_t bytes = region.bytes.at(args.rows);
    if (wrote_past(region.field.in(args).data, bytes, round_up(bytes, Plan::region_alignment) - bytes))
      return text("wrote past the region {} of its workspace", region.field.name);
  }
  const void* state = args.saved.data;
  if (plan.kept_bytes > 0) return wrote_past(state, plan.kept_bytes) ? "wrote past its kept memory" : "";
  const bool is_borrowed = state != nullptr && state != saved_.buffer.get();
  return wrote_past(saved_.buffer.get(), saved_.bytes) ||
                 (is_borrowed && wrote_past(state, plan.borrowed_state.at(args.rows)))
             ? "wrote past the saved state"
             : "";
}

void Fixture::reserve(const Plan& plan, bool has_saved) {
  const std::int64_t bytes =
      plan.workspace_bytes(batches_.front()->rows, has_saved) + (std::ssize(plan.scratch) + 1) * guard_bytes;
  if (bytes <= workspace_.bytes) return;
  // The old workspace goes only once the new one is there, so a failure here costs one candidate.
  workspace_ = allocate_guarded(bytes);
}

Launch Fixture::launch(const Loaded& loaded, int batch) const {
  Launch launch{loaded.executable.get(), batches_[static_cast<std::size_t>(batch) % batches_.size()]};
  if (*loaded.kept) launch.args->saved.data = loaded.kept->get();
  bind(loaded.plan, *launch.args);
  return launch;
}

void Fixture::bind(const Plan& plan, Args& args) const {
  plan.bind(args, workspace_.buffer.get(), guard_bytes);
}

std::string Fixture::describe_mismatch(const Output& output, const Mismatches& mismatches, float scale) {
  const Comparison& c = output.comparison;
  const long long offset = static_cast<long long>(mismatches.first) - c.guard;
  const long long row = offset / c.stride, column = offset % c.stride;
  if (offset < 0 || row >= c.rows || column >= c.columns)
    return text("wrote outside {}, at element {}", output.name, offset);
  const auto fetch = [&](const void* array, long long position, int bytes) {
    long long bits = 0;
    device_.download(&bits, static_cast<const char*>(array) + position * bytes, bytes, nullptr);
    return bits;
  };
  const auto float_of = [&](const void* array) {
    return scale * element::from_bits(static_cast<unsigned>(fetch(array, row * c.columns + column, 4)));
  };
  const int bytes = c.element_bytes();
  const auto as_text = [&](long long bits) {
    if (c.integer_bytes > 0)
      return text("{}", bytes == 1 ? bits : bits << (64 - 8 * bytes) >> (64 - 8 * bytes));
    return text("{}", bytes == 4 ? element::from_bits(static_cast<unsigned>(bits))
                                 : element::widen(c.type, static_cast<unsigned short>(bits)));
  };
  return text("{} has {} wrong element(s); [{}, {}] is {} but should be {}", output.name, mismatches.count,
              row, column, as_text(fetch(c.elements, offset + c.guard, bytes)),
              c.integer_bytes > 0
                  ? as_text(scale == 0 ? 0 : fetch(c.expected, row * c.columns + column, bytes))
                  : text("{} within {:.2g}", float_of(c.expected), float_of(c.tolerance)));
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
    if (output.direction != direction ||
        (scale == 0 && (output.grows_with_batch || output.initial != nullptr)))
      continue;
    Comparison scaled = output.comparison;
    scaled.scale = scale;
    if (const Mismatches found = device_.compare(scaled); found.count > 0)
      return describe_mismatch(output, found, scale);
  }
  return broken_guard(plan, *launch.args);
}

std::string Fixture::verify(const Loaded* forward, const Loaded* backward) {
  for (const Direction direction : both_directions) {
    const Loaded* pass = direction == Direction::forward ? forward : backward;
    if (pass == nullptr) continue;
    reserve(pass->plan);
    set_up(*pass);
    reset(direction);
    if (std::string wrong = run_and_compare(pass->plan, launch(*pass, 0), direction); !wrong.empty())
      return wrong;
  }
  return {};
}

}  // namespace sparsesmith
