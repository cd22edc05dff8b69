#include "api/boundary.hpp"
#include "api/embedding_calls.hpp"

struct sparsesmith_served_table {
  std::unique_ptr<sparsesmith::ServedTable> served;
};

using sparsesmith::guarded;
using sparsesmith::make_table_call;
using sparsesmith::non_null;
using sparsesmith::TableUse;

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
    *table = new sparsesmith_served_table{make_tiered_table(
        non_null(runtime, "runtime"), make_table_call(sample, TableUse::create), budget_bytes)};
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
    const auto [rows, device_bytes, host_bytes, lookups, hits] =
        non_null(table, "table").served->statistics(reset != 0);
    sparsesmith::give(statistics, {size, rows, device_bytes, host_bytes, lookups, hits});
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
