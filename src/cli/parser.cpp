#include <CLI/CLI.hpp>
#include <cstdio>
#include <span>

#include "cli/commands.hpp"
#include "cli/problem_flags.hpp"
#include "cli/vocabulary.hpp"
#include "core/error.hpp"
#include "core/registry.hpp"
#include "tuner/strategy.hpp"

namespace sparsesmith::cli {
namespace {

int run_command(const Invocation& /*invocation*/) {
  fail(
      Failure::invalid_argument,
      "`run` is in the Python package. Install that into the trainer's environment with `pip install .`, and "
      "use `python -m sparsesmith run train.py ARGS`");
}

/// CLI11 would only say that a command is required.
void require_command(const CLI::App& app, std::span<const std::string> words) {
  Vocabulary commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.names.push_back(command->get_name());
  if (words.empty() || words.front().starts_with('-') || commands.names.empty()) return;
  const auto name = commands.find(words.front());
  require(name.has_value(), "there is no command '{}'; `{}` has: {}", excerpt(words.front()), app.get_name(),
          join(commands.names, ", "));
  require_command(*app.get_subcommand(*name), words.subspan(1));
}

class Parser {
 public:
  Parser() {
    app_.require_subcommand(1);
    app_.ignore_case();
    app_.set_version_flag("--version", SPARSESMITH_VERSION);
    add_tune();
    add_bench();
    add_problem(add("verify", "Check the winners against the float64 reference", verify_command));
    add_report();
    add_compare();
    add_problem(add("source", "Print a winner's CUDA source and launch geometry", source_command));
    add_db();
    add_replay();
    add_record();
    add("devices", "List the devices", devices_command);
    add("presets", "List the built-in problems", presets_command);
    add("doctor", "Check the driver, NVRTC and the cache", doctor_command);
    add("run", "Run a trainer on our kernels: python -m sparsesmith run train.py ...", run_command)
        .prefix_command();
  }

  Options options;
  Command* command = nullptr;

  /// Gives an exit status if there is nothing more to do.
  std::optional<int> parse(const std::vector<std::string>& arguments) {
    options.arguments = arguments;
    try {
      std::vector<std::string> reversed(arguments.rbegin(), arguments.rend());
      // A flag's name may have underscores for hyphens, as Python's keywords do.
      for (std::string& word : reversed) {
        if (word.starts_with("--")) std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
      }
      require_command(app_, arguments);
      app_.parse(reversed);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      if (arguments.empty()) std::fputs(app_.help().c_str(), stderr);
      return arguments.empty() || app_.exit(error) != 0 ? 2 : 0;
    }
  }

 private:
  CLI::App& add(const char* name, const char* description, Command* handler, CLI::App* parent = nullptr) {
    CLI::App& subcommand = *(parent == nullptr ? &app_ : parent)->add_subcommand(name, description);
    subcommand.callback([this, handler] { command = handler; });
    subcommand.add_option("--db", options.db,
                          "The cache file, then any shared ones after colons (default: SPARSESMITH_DB, or "
                          "the user's cache folder)");
    return subcommand;
  }

  /// Decimal and range-checked, where CLI11 would read "010" as octal and wrap "-1" round.
  static void add_number(CLI::App& app, const std::string& name, const std::string& description,
                         std::function<void(std::int64_t)> store, std::int64_t least = 1) {
    const auto convert = [name, least, store = std::move(store)](const std::string& typed) {
      store(parse_count(typed, name, least));
    };
    app.add_option_function<std::string>(name, convert, description)->type_name("N");
  }

  /// The commands see only the vocabulary's own names.
  template <class Target>
  static void add_word(CLI::App& app, const std::string& name, Target& target,
                       const std::string& description) {
    app.add_option(name, target, description)
        ->allow_extra_args(false)
        ->transform([name](const std::string& typed) {
          return typed.empty() ? typed : vocabulary_of(name).name_for(typed, name);
        });
  }

  CLI::App& add_problem(CLI::App& app) {
    ProblemOptions& problem = options.problem;
    app.add_option("--device", options.device,
                   "cuda[:N], cpu or all (default: the first GPU, or else the CPU)");
    const std::string usual_group = app.option_defaults()->get_group();
    app.option_defaults()->group("Naming a problem");
    add_word(app, "--preset", problem.presets, "A built-in problem; may be repeated");
    add_word(app, "--op", problem.op, join(operation_names(), ", "));
    add_number(app, "--batch", "The rows or positions in a batch",
               [&](std::int64_t n) { problem.batch = n; });
    app.add_option("--sample", problem.sample,
                   "A .npy or .npz file of real indices, or a file of chess positions");
    for (const Option* option : flagged_options()) {
      const std::string flag = option->flag_name();
      app.option_defaults()->group(help_group_of(*option));
      if (option->kind == Option::Kind::flag) {
        app.add_flag_callback(flag, [&problem, flag] { problem.flags[flag]; }, option->help);
        continue;
      }
      const bool is_count = option->kind == Option::Kind::count;
      const auto store = [&problem, flag, is_count](const std::string& typed) {
        if (is_count || !typed.empty()) problem.flags[flag] = typed;
      };
      app.add_option_function<std::string>(flag, store, option->help)->type_name(is_count ? "N" : "TEXT");
    }
    app.option_defaults()->group(usual_group);
    return app;
  }

  void add_search(CLI::App& app) {
    add_number(
        app, "--seed", "Makes the search repeatable (default 0)",
        [this](std::int64_t n) { options.seed = static_cast<std::uint64_t>(n); }, 0);
    options.strategy = default_strategy;
    add_word(app, "--strategy", options.strategy,
             text("{} (default {})", join(strategy_names(), ", "), default_strategy));
  }

  void add_tune() {
    CLI::App& app = add_problem(add("tune", "Find and store the fastest kernels", tune_command));
    app.footer(
        "Examples:\n"
        "  sparsesmith tune                        what your trainer ran untuned, or else Stockfish's net\n"
        "  sparsesmith tune --preset halfka-1024   a built-in problem; `sparsesmith presets` lists them\n"
        "  sparsesmith tune --inputs 768 --width 512 --max-active 32 --batch 16384 --budget 20s");
    add_search(app);
    app.add_option("--budget", options.budget,
                   "Time for each problem (default: SPARSESMITH_BUDGET; else 60s for each named problem, or "
                   "for all that a bare tune finds)");
    app.add_option("--label", options.label, "A note stored with the results");
    app.add_flag("--force", options.force, "Search even where there is a winner");
    app.add_option("--max-memory", options.max_memory, "The most device memory to use, such as 4G");
    app.add_option("--timeout", options.timeout,
                   "Time allowed to one candidate (default 15s, or 120s on the CPU)");
    app.add_option("--missed", options.missed,
                   "Tune only the miss with this number in `db list`, or this key; may be repeated");
    app.add_option("--parent", options.parent)
        ->group("")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    app.add_option("--worker-problem", options.worker.problem)->group("");
    app.add_option("--worker-device", options.worker.ordinal)->group("");
    app.add_option("--worker-model", options.worker.model)->group("");
    app.add_option("--worker-sample", options.worker.sample)->group("");
    app.add_option("--worker-batch", options.worker.batch)->group("");
    app.add_option("--worker-budget", options.worker.budget_s)->group("");
    app.add_option("--worker-seconds", options.worker.seconds)->group("");
    app.add_flag("--worker-one-at-a-time", options.worker.one_at_a_time)->group("");
  }

  void add_bench() {
    CLI::App& app =
        add_problem(add("bench", "Time the winner beside the default and the yardstick", bench_command));
    app.add_flag("--json", options.json, "Print JSON");
    app.add_option("--config", options.configs, "Also check and time this config; may be repeated")
        ->allow_extra_args(false);
  }

  CLI::App& add_filter(CLI::App& app) {
    app.add_option("--device", options.device,
                   "Only devices whose name holds this text, such as cuda, cpu or H100");
    add_word(app, "--op", options.problem.op, "Only this operation");
    add_word(app, "--preset", options.problem.presets, "Only this preset; may be repeated");
    app.add_option("--label", options.label, "Only runs with this label");
    return app;
  }

  void add_report() {
    CLI::App& app = add_filter(add("report", "Show the stored results", report_command));
    add_word(app, "--format", options.format,
             "text, json, csv, md, html or t4 (default: by the file's extension)");
    app.add_option("-o,--output", options.output, "Write to this file");
  }

  void add_compare() {
    CLI::App& app = add_filter(add("compare", "Show two caches' winners side by side", compare_command));
    app.add_option("files", options.files, "The caches or exports, A and B")->required()->expected(2);
    app.add_flag("--fail-on-regression", options.fail_on_regression,
                 "Exit with 1 if B is slower beyond noise");
  }

  void add_replay() {
    CLI::App& app = add("replay", "Judge a search strategy on a recorded space", replay_command);
    app.add_option("file", options.files, "A Kernel Tuner cache file, plain or gzipped")
        ->required()
        ->expected(1);
    add_search(app);
    const auto into = [](std::size_t& count) {
      return [&count](std::int64_t n) { count = static_cast<std::size_t>(n); };
    };
    add_number(app, "--evals", "Evaluations in each search (default 100)", into(options.evaluations));
    add_number(app, "--seeds", "Searches to average (default 30)", into(options.seeds));
    add_number(app, "--lookahead", "Candidates chosen before their turn (default 1; a GPU tune uses 16)",
               into(options.lookahead));
    app.add_flag("--include-failed", options.keep_failures, "Let failed configs cost an evaluation");
    app.add_flag("--noisy", options.noisy, "Race on the recorded samples");
    app.add_flag("--json", options.json, "Print JSON");
  }

  void add_record() {
    CLI::App& app = add_problem(add("record", "Time every config of one pass, for replay", record_command));
    app.add_flag("--backward", options.backward, "The backward pass instead of the forward");
    app.add_option("--fix", options.pins, "Hold a parameter at NAME=VALUE; may be repeated")
        ->allow_extra_args(false);
    app.add_option("-o,--output", options.output, "Write to this file");
  }

  void add_db() {
    CLI::App* db = app_.add_subcommand("db", "Look after the cache");
    db->require_subcommand(1);
    db->add_option("--db", options.db)->group("");
    add("list", "List the winners and the noted misses", db_list_command, db);
    CLI::App& drop = add("drop", "Forget noted misses", db_drop_command, db);
    drop.add_option("misses", options.missed, "Their numbers in `db list`, or their keys");
    drop.add_flag("--all", options.all, "Every miss");
    add("check", "Look for damage", db_check_command, db);
    add("prune", "Remove damaged rows, and history that no winner needs", db_prune_command, db);
    add_filter(
        add("export", "Write the winners and their trials to a file of their own", db_export_command, db))
        .add_option("file", options.files)
        ->required()
        ->expected(1);
    add("import", "Merge in the winners of an export or of another cache", db_import_command, db)
        .add_option("file", options.files)
        ->required()
        ->expected(1);
  }

  CLI::App app_{
      "sparsesmith tunes and launches the sparse first layer of NNUE networks, and embedding tables.",
      "sparsesmith"};
};

}  // namespace

int run(const std::vector<std::string>& arguments,
        const std::function<Platform(const Settings&)>& make_platform) {
  const double started_at = steady_seconds();
  const Log errors(LogLevel::error);
  try {
    Parser parser;
    if (const auto status = parser.parse(arguments)) return *status;
    Settings settings;
    Options& options = parser.options;
    if (!options.db.empty()) settings.name_caches(options.db);
    for (std::string* path : {&options.output, &options.problem.sample}) *path = settings.expanded(*path);
    for (std::string& path : options.files) path = settings.expanded(path);
    options.device = device_name_for(options.device).value_or(options.device);
    return parser.command({options, settings, make_platform(settings), Log(settings.log_level), started_at});
  } catch (const Error& error) {
    errors(LogLevel::error, error.what());
    return error.kind() == Failure::invalid_argument ? 2 : 1;
  } catch (const std::bad_alloc&) {
    errors(LogLevel::error, "out of memory");
    return 1;
  } catch (const std::exception& error) {
    errors(LogLevel::error, error.what());
    return 1;
  }
}

}  // namespace sparsesmith::cli
