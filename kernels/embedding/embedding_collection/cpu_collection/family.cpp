// Forward, a task takes some samples. Backward, the entries are sorted by table row, and a task takes the
// segments that begin in its span of them.
#include "kernels/common/host_elements.h"
#include "kernels/common/host_fault.h"
#include "kernels/embedding/embedding_collection/addressing.h"
#include "kernels/embedding/embedding_collection/planning.hpp"
#include "kernels/embedding/embedding_collection/row_rules.h"
#include "kernels/sorts/host_radix_sort.h"

namespace sparsesmith {
namespace {

void add_row(std::span<float> sums, int type, const char* row, float factor) {
  if (type == element::float32) {
    for (std::size_t c = 0; c < sums.size(); ++c) sums[c] += factor * reinterpret_cast<const float*>(row)[c];
  } else {
    for (std::size_t c = 0; c < sums.size(); ++c)
      sums[c] += factor * element::read(type, row, static_cast<long long>(c));
  }
}

void write_row(std::span<const float> sums, int type, char* row) {
  for (std::size_t c = 0; c < sums.size(); ++c) element::write(type, row, static_cast<long long>(c), sums[c]);
}

/// Each public function takes the items in [first, last), as far as the launch has them.
class HostCollection {
 public:
  HostCollection(const CollectionProblem& problem, const CollectionArgs& args)
      : problem_(problem), args_(args), lists_{args, problem.index_bytes() == 8, problem.pools()} {}

  void check_lists(unsigned /*first*/, unsigned /*last*/) {
    for (unsigned list = 0; list < lists_.count(); ++list) checked(list);
  }

  void pool_samples(unsigned first, unsigned last) {
    if (first == 0) lists_.copy_batch(0, 1);
    for (unsigned f = 0; f < static_cast<unsigned>(args_.features); ++f) {
      const Feature& feature = feature_at(args_, f);
      for (unsigned sample = first; sample < std::min(last, lists_.samples()); ++sample) {
        const unsigned list = f * lists_.samples() + sample;
        const List bag = checked(list);
        sums_.assign(feature.width, 0);
        for (unsigned entry = bag.begin; entry < bag.end; ++entry) {
          if (const char* row = checked_row(feature, entry)) add_row(sums_, type(), row, value_of(entry));
        }
        for (float& sum : sums_) sum *= factor_of(list);
        write_row(sums_, problem_.out_type(), pooled_row(lists_, list, problem_.out_type()));
      }
    }
  }

  void copy_entries(unsigned first, unsigned last) {
    if (first == 0) lists_.copy_batch(0, 1);
    for (unsigned entry = first; entry < std::min(last, entries()); ++entry) {
      const unsigned list = lists_.owner_of(entry);
      const char* row = list == no_list ? nullptr : checked_row(feature_at(args_, list), entry);
      sums_.assign(static_cast<std::size_t>(problem_.shapes().widest), 0);
      if (row != nullptr) read_elements(problem_, row, 0, static_cast<int>(sums_.size()), sums_.data());
      write_row(sums_, problem_.out_type(), args_.out.row(entry));
    }
  }

  /// Notes each entry's list, and the gradient of its value.
  void locate_entries(unsigned first, unsigned last) {
    for (unsigned entry = first; entry < std::min(last, entries()); ++entry) {
      const unsigned list = lists_.owner_of(entry);
      const char* row = list == no_list ? nullptr : checked_row(feature_of(list), entry);
      owners()[entry] = row == nullptr ? no_list : list;
      if (!problem_.values_gradient) continue;
      float& gradient = elements<float>(args_.grad_values)[entry] = 0;
      if (row == nullptr) continue;
      sums_.assign(feature_of(list).width, 0);
      add_row(sums_, problem_.out_type(), gradient_of(entry), factor_of(list));
      for (std::size_t c = 0; c < sums_.size(); ++c)
        gradient += sums_[c] * element::read(type(), row, static_cast<long long>(c));
    }
  }

  void sort(unsigned /*first*/, unsigned /*last*/) {
    unsigned& count = sorted_entries() = 0;
    for (unsigned entry = 0; entry < entries(); ++entry) {
      if (owners()[entry] == no_list) continue;
      const Feature& feature = feature_of(owners()[entry]);
      if (feature.is_frozen == 0)
        pairs()[count++] = {feature.first_row + static_cast<unsigned>(lists_.index(entry)), entry};
    }
    sort_on_host({pairs(), count}, elements<SortPair>(args_.entry_keys), problem_.shapes().rows);
    if (is_optimizer(problem_.rule)) return begin_step(args_, problem_.rule);
    std::fill_n(elements<char>(args_.grad_weight), args_.gradient_elements * problem_.element_bytes(), 0);
  }

  void update_segments(unsigned first, unsigned last) {
    const unsigned count = sorted_entries();
    for (unsigned begin = first; begin < std::min(last, count); ++begin) {
      const unsigned key = pairs()[begin].key;
      if (begin > 0 && pairs()[begin - 1].key == key) continue;
      const Feature& feature = feature_of(owners()[pairs()[begin].payload]);
      sums_.assign(feature.width, 0);
      for (unsigned at = begin; at < count && pairs()[at].key == key; ++at) {
        const unsigned entry = pairs()[at].payload, list = owners()[entry];
        add_row(sums_, problem_.out_type(), gradient_of(entry),
                gradient_scale(args_, lists_.feature_of(list)) * value_of(entry) * factor_of(list));
      }
      if (is_optimizer(problem_.rule) && !std::ranges::all_of(sums_, is_finite)) {
        std::ranges::replace_if(sums_, std::not_fn(is_finite), 0.0F);
        report_on_host(args_, not_finite_fault, key - feature.first_row, feature.rows);
      }
      apply(feature, key - feature.first_row);
    }
  }

 private:
  int type() const { return static_cast<int>(problem_.dtype); }
  unsigned entries() const { return static_cast<unsigned>(args_.entries); }
  unsigned* owners() const { return elements<unsigned>(args_.entry_rows); }
  SortPair* pairs() const { return elements<SortPair>(args_.sorted_pairs); }
  unsigned& sorted_entries() const { return *elements<unsigned>(args_.counters); }
  const Feature& feature_of(unsigned list) const { return feature_at(args_, lists_.feature_of(list)); }
  float value_of(unsigned entry) const { return problem_.values ? elements<float>(args_.values)[entry] : 1; }
  float factor_of(unsigned list) const {
    return problem_.pooling == Pooling::mean ? lists_.at(list).mean_factor() : 1;
  }
  const char* gradient_of(unsigned entry) const {
    return output_gradient(lists_, owners()[entry], entry, problem_.out_type());
  }

  List checked(unsigned number) const {
    const List list = lists_.at(number);
    if (list.is_bad) report_on_host(args_, offset_fault, list.bad_offset, args_.entries);
    return list;
  }

  const char* checked_row(const Feature& feature, unsigned entry) const {
    const long long index = lists_.index(entry);
    if (is_row_of(feature, index)) return weight_row(args_, feature, static_cast<unsigned>(index), type());
    report_on_host(args_, row_fault, index, feature.rows);
    return nullptr;
  }

  void apply(const Feature& feature, unsigned row) const {
    switch (problem_.rule) {
      case RowRule::sgd:
        return move_row<RowRule::sgd>(feature, row);
      case RowRule::adagrad:
        return move_row<RowRule::adagrad>(feature, row);
      case RowRule::rowwise_adagrad:
        return move_row<RowRule::rowwise_adagrad>(feature, row);
      case RowRule::adam:
        return move_row<RowRule::adam>(feature, row);
      default:
        return write_row(sums_, type(), gradient_row(args_, feature, row, type()));
    }
  }

  template <RowRule Rule>
  void move_row(const Feature& feature, unsigned row) const {
    constexpr bool is_rowwise = Rule == RowRule::rowwise_adagrad;
    const StepScalars scalars = *elements<StepScalars>(args_.step_scalars);
    char* weights = weight_row(args_, feature, row, type());
    float* variances = has_variances(Rule) ? variance_row(args_, feature, row, Rule) : nullptr;
    if constexpr (is_rowwise)
      *variances += std::inner_product(sums_.begin(), sums_.end(), sums_.begin(), 0.0F) /
                    static_cast<float>(feature.width);
    for (unsigned c = 0; c < feature.width; ++c) {
      float no_moment = 0, shared_variance = is_rowwise ? *variances : 0;
      const float weight =
          moved_element<Rule>(scalars, element::read(type(), weights, c), sums_[c],
                              Rule == RowRule::adam ? moment_row(args_, feature, row)[c] : no_moment,
                              has_variances(Rule) && !is_rowwise ? variances[c] : shared_variance);
      if (type() == element::float32) {
        reinterpret_cast<float*>(weights)[c] = weight;
      } else {
        reinterpret_cast<unsigned short*>(weights)[c] =
            narrow_at_random(type(), weight, scalars.noise_at(feature.first_row + row, c));
      }
    }
  }

  const CollectionProblem& problem_;
  const CollectionArgs& args_;
  Lists lists_;
  std::vector<float> sums_;
};

class CpuCollection : public FamilyOf<CollectionProblem> {
 public:
  bool supports(const CollectionTarget& target) const override {
    return target.device.kind == DeviceKind::cpu;
  }
  int priority(const CollectionTarget&) const override { return 10; }

  Space space(const CollectionTarget& target) const override {
    return Space()
        .numbers("threads", host_thread_counts(target.device))
        .numbers("task_entries", {64, 256, 1024, 4096}, Level::fine);
  }

  Config guess(const CollectionTarget& target) const override {
    return Config(name()).set("threads", target.device.processors).set("task_entries", 1024);
  }

  Plan plan(const CollectionTarget& target, const Config& config) const override {
    const CollectionProblem& problem = target.problem;
    const std::int64_t per_row = problem.entries_per_row(), span = config.number("task_entries");
    Plan plan;
    const auto add = [&](void (HostCollection::*loop)(unsigned, unsigned), Extent tasks, std::int64_t each) {
      Step step{
          collection_kernel(problem, config.family(), "kernels/embedding/embedding_collection/addressing.h",
                            config.number("threads")),
          tasks};
      step.host = [=](const Args& args, std::int64_t task) {
        (HostCollection(problem, args_as<CollectionArgs>(args)).*loop)(
            static_cast<unsigned>(task * each), static_cast<unsigned>((task + 1) * each));
      };
      plan.steps.push_back(std::move(step));
    };
    if (problem.direction == Direction::forward && problem.pools()) {
      const std::int64_t samples = ceil_div(span, per_row);
      add(&HostCollection::pool_samples, {0, 1, samples}, samples);
      return plan;
    }
    add(&HostCollection::check_lists, {1}, 1);
    if (problem.direction == Direction::forward) {
      add(&HostCollection::copy_entries, per_span(per_row, span), span);
      return plan;
    }
    plan.reserve(ARGS_FIELD(LookupArgs, entry_rows), {0, 4 * per_row});
    add(&HostCollection::locate_entries, per_span(per_row, span), span);
    if (problem.rule == RowRule::frozen) return plan;
    for (const auto pairs : {ARGS_FIELD(LookupArgs, sorted_pairs), ARGS_FIELD(LookupArgs, entry_keys)})
      plan.reserve(pairs, {0, 8 * per_row});
    plan.reserve(ARGS_FIELD(LookupArgs, counters), {sizeof(unsigned)});
    plan.reserve(ARGS_FIELD(CollectionArgs, step_scalars), {sizeof(StepScalars)});
    add(&HostCollection::sort, {1}, 1);
    add(&HostCollection::update_segments, per_span(per_row, span), span);
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuCollection, cpu_collection)

}  // namespace sparsesmith
