#include "kernels/nnue/composed_transformer/operation.hpp"

#include "core/error.hpp"
#include "kernels/nnue/double_transformer/operation.hpp"

namespace sparsesmith {
namespace {

/// Gives text such as "59808,4560,24576/768".
std::string text_of(const TableParts& parts) {
  std::vector<std::string> items;
  for (const auto& [rows, virtual_rows] : parts) {
    if (rows > 0) items.push_back(virtual_rows > 0 ? text("{}/{}", rows, virtual_rows) : text("{}", rows));
  }
  return join(items, ",");
}

TableParts parse_table_parts(std::string_view list) {
  const std::vector<std::string> items = split(list, ',');
  TableParts parts{};
  bool sound = !items.empty() && items.size() <= parts.size();
  for (std::size_t i = 0; sound && i < items.size(); ++i) {
    const std::vector<std::string> numbers = split(items[i], '/');
    if (numbers.size() == 1 || numbers.size() == 2) {
      parts[i] = {parse_integer(numbers[0]).value_or(0),
                  numbers.size() == 2 ? parse_integer(numbers[1]).value_or(-1) : 0};
    }
    sound = parts[i].rows > 0 && parts[i].rows <= largest_inputs && parts[i].virtual_rows >= 0;
  }
  require(sound, "'{}' is not a list of up to {} tables, each ROWS or ROWS/VIRTUAL_ROWS", excerpt(list),
          max_tables);
  return parts;
}

/// Typed tables give the number of inputs, unless that is typed too.
Request with_inputs_of_tables(Request request) {
  if (request.typed.contains("tables"))
    request.typed.emplace("inputs",
                          std::to_string(total_rows(parse_table_parts(request.typed.at("tables")))));
  return request;
}

class ComposedTransformer final : public DoubleTransformer {
 public:
  ComposedTransformer()
      : DoubleTransformer(
            {.name = "composed-transformer",
             .options =
                 {Option::text("tables", &LayerProblem::parts, text_of, parse_table_parts)
                      .implying_operation()
                      .with_help("The tables of composed-transformer, as ROWS[/VIRTUAL_ROWS],..."),
                  Option::word("rounding", &LayerProblem::rounding, {"none", "binary", "other"})
                      .by_default("binary")
                      .with_help(
                          "The steps of composed weights: binary (a power of two; default), other or none"),
                  Option::flag("touched_rows", &LayerProblem::touched_rows)
                      .keyed(Option::InKey::unless_default)
                      .with_help("The gradient comes with a flag for each row that is not zero")},
             .args = ARGS_TYPE(ComposedTransformerArgs, "kernels/nnue/composed_transformer/args.h"),
             .batch_is_public = true}) {}

  Stages stages(const LayerProblem& problem) const override {
    return with_composed_table(DoubleTransformer::stages(problem), problem);
  }

  std::optional<SampleUse> sample_use(const Request& request) const override {
    return DoubleTransformer::sample_use(with_inputs_of_tables(request));
  }

  /// A preset's tables stand only if they add up to the inputs. Otherwise there is one table.
  OptionValues complete(const Request& request) const override {
    OptionValues values = DoubleTransformer::complete(with_inputs_of_tables(request));
    if (request.typed.contains("tables") || !values.contains("inputs")) return values;
    if (!values.contains("tables") ||
        total_rows(parse_table_parts(values["tables"])) != number_in(values, "inputs"))
      values["tables"] = values["inputs"];
    return values;
  }

  void normalise(LayerProblem& problem) const override {
    require(problem.dtype == DataType::float32, "composed-transformer takes float32 tables, not {}",
            name_of(problem.dtype));
    for (const auto& [rows, virtual_rows] :
         std::span(problem.parts).first(static_cast<std::size_t>(problem.tables()))) {
      require(rows >= 1 && rows <= largest_inputs,
              "the number of a table's rows is {}; it must be from 1 to {}", rows, largest_inputs);
      require(virtual_rows >= 0 && virtual_rows <= rows,
              "the number of a table's virtual rows is {}; it must be from 0 to {}", virtual_rows, rows);
    }
    require(total_rows(problem.parts) == problem.inputs, "the tables have {} rows in all, but inputs is {}",
            total_rows(problem.parts), problem.inputs);
    DoubleTransformer::normalise(problem);
  }

  ContractCases contract_cases() const override {
    return {
        .small = {{"composed", "inputs=70 tables=30,8,32/5 width=56 max_active=16", 35, 0, false, true},
                  {"composed_touched", "inputs=301 tables=100,201/7 width=24 max_active=5 touched_rows=1",
                   9}},
        .large = {
            {"deterministic_composed",
             "inputs=3000 tables=1400/7,64,1536/768 width=264 max_active=100 deterministic=1", 1100},
            {"composed_touched_wide",
             "inputs=9001 tables=7465,1536/768 width=1031 psqt=7 max_active=20 touched_rows=1", 300},
            {"composed_bytes", "inputs=9001 tables=7465,1536/768 width=1032 max_active=100 touched_rows=1",
             4100},
            {"composed_byte_pairs", "inputs=900 tables=900/9 width=168 psqt=40 max_active=70", 700},
            {"composed_refused_pairs", "inputs=900 tables=900 width=136 max_active=70", 700, 0, false, true},
            {"composed_bytes_narrow", "inputs=700 tables=700/7 width=48 psqt=0 max_active=70", 900},
            {"composed_joined",
             "inputs=90 tables=90/9 width=48 psqt=0 max_active=8 joined=1 activation=squared-clipped-relu",
             60, 0, false, true},
            {"composed_head",
             "inputs=1536 tables=1536/768 width=256 psqt=0 max_active=32 rounding=none joined=1 "
             "activation=squared-clipped-relu head=8",
             1100},
            {"composed_unrounded",
             "inputs=61 tables=20/20,1,9/2,31 width=37 psqt=3 max_active=9 bias=0 rounding=none", 50}}};
  }
};

}  // namespace

std::int64_t total_rows(const TableParts& parts) {
  std::int64_t total = 0;
  for (const TablePart& part : parts) total += part.rows;
  return total;
}

Field<Tensor> weight_field(int table) {
  return table == 0 ? ARGS_FIELD(LayerArgs, weight)
                    : ARGS_FIELD(ComposedTransformerArgs, later_weights[0]) + (table - 1);
}

Field<Tensor> grad_weight_field(int table) {
  return table == 0 ? ARGS_FIELD(LayerArgs, grad_weight)
                    : ARGS_FIELD(ComposedTransformerArgs, later_grad_weights[0]) + (table - 1);
}

DEFINE_OPERATION(ComposedTransformer, composed_transformer)

}  // namespace sparsesmith
