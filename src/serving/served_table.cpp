#include "serving/served_table.hpp"

#include "core/error.hpp"
#include "kernels/embedding/lookup/lookup_operation.hpp"
#include "kernels/embedding/prepared_table/layout.hpp"
#include "kernels/embedding/prepared_table/ranking.hpp"

namespace sparsesmith {
namespace {

class PreparedTable final : public ServedTable {
 public:
  PreparedTable(Runtime& runtime, const TableCall& sample, const Config::Values& wishes)
      : ServedTable(runtime, sample) {
    Choice choice = runtime.prepare(sample, true)->choice;
    for (const auto& [name, value] : wishes) {
      if (choice.candidate.config.is(name, value)) continue;
      choice.candidate.config.set(name, value);
      choice.winner.reset();
    }
    choose(sample, std::move(choice));
    const Candidate& chosen = prepared().choice.candidate;
    table_ = device_.allocate(bytes_ = chosen.plan.kept_bytes);
    if (layout_of(problem_, chosen.config).reordered) {
      const std::vector<unsigned> places = places_by_frequency(counts_of(sample), problem_.inputs);
      places_ = device_.allocate(4 * problem_.inputs);
      device_.upload(places_.get(), places.data(), 4 * problem_.inputs);
      bytes_ += 4 * problem_.inputs;
    }
    PreparedTableArgs args = sample.args;
    bind(args);
    prepared().executable->set_up(args, sample.stream);
    device_.synchronise();
  }

  ~PreparedTable() override { wait_quietly(); }

  TableStatistics statistics(bool) override { return {problem_.inputs, bytes_}; }

 private:
  void bind(PreparedTableArgs& args) override {
    args.saved.data = table_.get();
    args.row_places.data = places_.get();
  }

  Buffer table_, places_;
  std::int64_t bytes_ = 0;
};

}  // namespace

ServedTable::ServedTable(Runtime& runtime, const TableCall& sample)
    : runtime_(runtime),
      device_(*runtime.open(sample.ordinal, sample.stream).device),
      problem_(sample.problem),
      ordinal_(sample.ordinal) {
  require(!device_.is_capturing(sample.stream), "a table cannot be made while a graph is being captured");
}

void ServedTable::choose(const TableCall& sample, Choice choice) {
  choice_ = std::move(choice);
  kernels_[sample.problem] = for_sample_ = runtime_.prepare_as(sample, *choice_, layout_parameters);
}

void ServedTable::require_same_table(const TableCall& call) const {
  require(call.ordinal == ordinal_, "device is {}, but the table is on {}", call.ordinal, ordinal_);
  require_same_shape(call);
}

void ServedTable::require_same_shape(const TableCall& call) const {
  const LookupProblem& given = call.problem;
  require(given.inputs == problem_.inputs && given.width == problem_.width && given.dtype == problem_.dtype,
          "the call names a {} x {} {} table, but this one is {} x {} {}", given.inputs, given.width,
          name_of(given.dtype), problem_.inputs, problem_.width, name_of(problem_.dtype));
}

std::vector<unsigned> ServedTable::counts_of(const TableCall& sample) const {
  const PreparedTableArgs& args = sample.args;
  std::vector<unsigned> counts = count_lookups(
      download_integers(device_, sample.problem.index_type, args.indices.data, args.entries, sample.stream),
      problem_.inputs);
  if (args.padding_index >= 0 && sample.problem.pooling != Pooling::none)
    counts.data()[args.padding_index] = 0;
  return counts;
}

void ServedTable::wait_quietly() noexcept {
  try {
    device_.synchronise();
  } catch (const Error&) {
    return;  // A lost device reads nothing more.
  }
}

void ServedTable::look_up(TableCall& call) {
  require_same_table(call);
  call.problem.tiered = problem_.tiered;
  const Call erased = call;
  std::shared_lock lock(mutex_);
  auto found = kernels_.find(erased.problem);
  if (found == kernels_.end()) [[unlikely]] {
    lock.unlock();
    PreparedPointer loaded = runtime_.prepare_as(erased, *choice_, layout_parameters);
    {
      const std::unique_lock adding(mutex_);
      kernels_[erased.problem] = std::move(loaded);
    }
    lock.lock();
    found = kernels_.find(erased.problem);
  }
  bind(call.args);
  runtime_.launch(erased, *found->second);
}

void ServedTable::rerank(const TableCall*) {
  fail(Failure::invalid_argument, "only a tiered table can be ranked again; prepare a new table instead");
}

std::unique_ptr<ServedTable> make_prepared_table(Runtime& runtime, const TableCall& sample,
                                                 const Config::Values& wishes) {
  return std::make_unique<PreparedTable>(runtime, sample, wishes);
}

}  // namespace sparsesmith
