// Lists rows by their buckets, once for all the bucketed layers of a step.
#include <numeric>

#include "core/error.hpp"
#include "kernels/dense/bucket_groups/problem.hpp"

namespace sparsesmith {
namespace {

class BucketGroups final : public OperationOf<GroupingProblem> {
 public:
  BucketGroups()
      : OperationOf(
            {.name = "bucket-groups",
             .options = {index_option(&GroupingProblem::index_type, IndexType::int64), buckets_option()},
             .args = ARGS_TYPE(GroupingArgs, "kernels/dense/bucket_groups/args.h"),
             .batch_is_public = true}) {}

  Example example(const GroupingProblem& problem, const IndexRows& batch,
                  ExampleOptions options) const override {
    Example example;
    const std::vector<std::int64_t> chosen = add_buckets(example.inputs, problem, batch.rows(), options.seed);
    const HostTensor groups(ARGS_FIELD(GroupingArgs, groups), 1, problem.buckets + 2 + batch.rows());
    const std::span order(groups.row<int>(0) + problem.buckets + 2, chosen.size());
    const auto bucket_of = [&](int row) { return chosen[static_cast<std::size_t>(row)]; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, bucket_of);
    for (std::int64_t bucket = 0; bucket < problem.buckets + 2; ++bucket)
      groups.row<int>(0)[bucket] =
          static_cast<int>(std::ranges::lower_bound(order, bucket, {}, bucket_of) - order.begin());
    example.outputs.push_back(Expectation::exactly("groups", Direction::forward, groups));
    return example;
  }

  BytesMoved bytes_moved(const GroupingProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const double bytes = batch.items * (problem.index_bytes() + 4);
    return {bytes, bytes, bytes};
  }

  ContractCases contract_cases() const override {
    return {.small = {{"groups", "buckets=3", 150}},
            .large = {{"groups_many", "buckets=300 index=int32", 20000}}};
  }

  const void* batch_in(const Args& args) const override { return args_as<GroupingArgs>(args).buckets.data; }

  std::optional<std::string> explain(const Fault& fault) const override {
    if (fault.kind != bucket_fault) return std::nullopt;
    return text("bucket {} is out of range: the layer has {} buckets", fault.value, fault.limit);
  }
};

}  // namespace

Option buckets_option() {
  return Option::count("buckets", &GroupingProblem::buckets, 1, 1 << 16)
      .with_help("The number of bucketed-linear's layers");
}

std::vector<std::int64_t> add_buckets(Inputs& inputs, const GroupingProblem& problem, std::int64_t rows,
                                      std::uint64_t seed) {
  // The middle buckets are the fullest, as with piece counts.
  Random random(seed);
  const std::int64_t first = problem.buckets >= 3 ? 1 : 0;
  std::vector<std::int64_t> chosen(static_cast<std::size_t>(rows));
  for (std::int64_t& bucket : chosen) {
    const double share = (random.uniform() + random.uniform()) / 2;
    bucket = first + static_cast<std::int64_t>(share * static_cast<double>(problem.buckets - first));
  }
  const int bytes = problem.index_bytes();
  const HostTensor& tensor = inputs.tensors.emplace_back(ARGS_FIELD(GroupingArgs, buckets), 1, rows, bytes);
  if (bytes == 8) {
    std::ranges::copy(chosen, tensor.row<std::int64_t>(0));
  } else {
    std::ranges::copy(chosen, tensor.row<std::int32_t>(0));
  }
  if (rows == 0) return chosen;
  for (const std::int64_t bad : {std::int64_t{-1}, problem.buckets, std::int64_t{1} << (4 * bytes)})
    inputs.bad_inputs.push_back({tensor.field, rows / 2, bytes, bad, "bucket"});
  return chosen;
}

DEFINE_OPERATION(BucketGroups, bucket_groups)

}  // namespace sparsesmith
