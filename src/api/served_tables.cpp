#include "api/boundary.hpp"
#include "api/embedding_calls.hpp"
#include "kernels/embedding/lookup/planning.hpp"

struct sparsesmith_served_table {
  std::unique_ptr<sparsesmith::ServedTable> served;
};

using sparsesmith::guarded;
using sparsesmith::make_table_call;
using sparsesmith::non_null;
using sparsesmith::TableUse;

namespace {

void require_budget(const char* name, std::int64_t bytes) {
  sparsesmith::require(bytes >= 0, "{} is {}; it must be 0 or more", name, bytes);
}

}  // namespace

sparsesmith_status sparsesmith_prepared_table_create(sparsesmith_runtime* runtime,
                                                     const sparsesmith_embedding_args* sample, int32_t layout,
                                                     int32_t row_order, sparsesmith_served_table** table) {
  return guarded([&] {
    non_null(table, "table") = nullptr;
    sparsesmith::Config::Values wishes;
    const auto wish = [&](const char* field, const char* parameter, int choice,
                          std::initializer_list<const char*> values) {
      sparsesmith::require(choice >= 0 && choice <= std::ssize(values), "{} is {}; it must be from 0 to {}",
                           field, choice, values.size());
      if (choice > 0) wishes[parameter] = values.begin()[choice - 1];
    };
    wish("layout", "layout", layout, {"row_major", "padded", "column_sliced", "column_major"});
    wish("row_order", "rows", row_order, {"as_given", "by_frequency"});
    *table = new sparsesmith_served_table{
        make_prepared_table(non_null(runtime, "runtime"), make_table_call(sample, TableUse::create), wishes)};
  });
}

sparsesmith_status sparsesmith_tiered_table_create(sparsesmith_runtime* runtime,
                                                   const sparsesmith_embedding_args* sample,
                                                   int64_t budget_bytes, sparsesmith_served_table** table) {
  return guarded([&] {
    non_null(table, "table") = nullptr;
    require_budget("budget_bytes", budget_bytes);
    const sparsesmith::TableCall call = make_table_call(sample, TableUse::create);
    const auto source = rows_in_memory(call.args.weight, row_bytes(call.problem));
    *table = new sparsesmith_served_table{
        make_tiered_table(non_null(runtime, "runtime"), call, *source, budget_bytes)};
  });
}

sparsesmith_status sparsesmith_file_table_create(sparsesmith_runtime* runtime,
                                                 const sparsesmith_embedding_args* sample, const char* path,
                                                 int64_t offset, int64_t budget_bytes,
                                                 int64_t host_budget_bytes,
                                                 sparsesmith_served_table** table) {
  return guarded([&] {
    non_null(table, "table") = nullptr;
    require_budget("budget_bytes", budget_bytes);
    require_budget("host_budget_bytes", host_budget_bytes);
    const sparsesmith::TableCall call = make_table_call(sample, TableUse::rank);
    auto source = sparsesmith::rows_in_file(&non_null(path, "path"), offset, call.problem.inputs,
                                            row_bytes(call.problem));
    auto& owner = non_null(runtime, "runtime");
    *table = new sparsesmith_served_table{
        tiered_host_bytes(call.problem, budget_bytes) <= host_budget_bytes
            ? make_tiered_table(owner, call, *source, budget_bytes)
            : make_disk_table(owner, call, std::move(source), budget_bytes, host_budget_bytes)};
  });
}

void sparsesmith_served_table_destroy(sparsesmith_served_table* table) {
  const sparsesmith::ForkGuard guard;
  delete table;
}

sparsesmith_status sparsesmith_served_table_lookup(sparsesmith_served_table* table,
                                                   const sparsesmith_embedding_args* args) {
  return guarded([&] {
    sparsesmith::TableCall call = make_table_call(args, TableUse::look_up);
    non_null(table, "table").served->look_up(call);
  });
}

sparsesmith_status sparsesmith_served_table_prefetch(sparsesmith_served_table* table,
                                                     const sparsesmith_embedding_args* args) {
  return guarded([&] { non_null(table, "table").served->prefetch(make_table_call(args, TableUse::rank)); });
}

sparsesmith_status sparsesmith_served_table_choice(const sparsesmith_served_table* table,
                                                   sparsesmith_choice* choice) {
  return guarded([&] {
    sparsesmith::give(choice, choice_of(non_null(table, "table").served->prepared(),
                                        sparsesmith::size_of(choice, "choice"), 0));
  });
}

sparsesmith_status sparsesmith_served_table_statistics(sparsesmith_served_table* table, int32_t reset,
                                                       sparsesmith_table_statistics* statistics) {
  return guarded([&] {
    const std::uint64_t size = sparsesmith::size_of(statistics, "statistics");
    const auto [rows, device_bytes, host_bytes, lookups, hits, host_rows, host_hits, disk_reads] =
        non_null(table, "table").served->statistics(reset != 0);
    sparsesmith::give(
        statistics, {size, rows, device_bytes, host_bytes, lookups, hits, host_rows, host_hits, disk_reads});
  });
}

sparsesmith_status sparsesmith_served_table_rerank(sparsesmith_served_table* table,
                                                   const sparsesmith_embedding_args* sample) {
  return guarded([&] {
    const auto call =
        sample == nullptr ? std::nullopt : std::optional(make_table_call(sample, TableUse::rank));
    non_null(table, "table").served->rerank(call ? &*call : nullptr);
  });
}
