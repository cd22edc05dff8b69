#include "jit/nvrtc.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <filesystem>

#include "core/shared_library.hpp"
#include "core/sources.hpp"

#define SPARSESMITH_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                      \
  X(nvrtcGetNumSupportedArchs)         \
  X(nvrtcGetSupportedArchs)            \
  X(nvrtcGetErrorString)               \
  X(nvrtcCreateProgram)                \
  X(nvrtcDestroyProgram)               \
  X(nvrtcCompileProgram)               \
  X(nvrtcGetProgramLogSize)            \
  X(nvrtcGetProgramLog)                \
  X(nvrtcGetCUBINSize)                 \
  X(nvrtcGetCUBIN)

namespace sparsesmith {

struct Nvrtc::Functions {
#define X(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SPARSESMITH_NVRTC_FUNCTIONS(X)
#undef X
};

namespace {

constexpr int oldest_major = 12, latest_major = 13;

std::vector<std::string> candidate_files(const NvrtcSearch& search) {
  std::vector<std::string> files;
  std::error_code ignored;
  for (const std::string& place : search.places) {
    if (std::filesystem::is_regular_file(place, ignored)) files.push_back(place);
    for (int major = latest_major; major >= oldest_major; --major) {
      const auto file = std::filesystem::path(place) / text("libnvrtc.so.{}", major);
      if (place.empty() || std::filesystem::exists(file, ignored)) files.push_back(file);
    }
  }
  return files;
}

bool load(const std::filesystem::path& library) {
  return dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr;
}

/// NVRTC opens its builtins by bare name, which fails in a wheel's folder unless they are loaded already.
void load_builtins(const std::filesystem::path& nvrtc, int major, int minor) {
  const std::string name = text("libnvrtc-builtins.so.{}.{}", major, minor);
  const std::filesystem::path beside = nvrtc.parent_path() / name;
  if (load(beside) || load(name)) return;
  std::error_code ignored;
  if (!std::filesystem::exists(beside, ignored))
    fail(Failure::unavailable, "{} lacks its companion {}", nvrtc.string(), name);
  // The builtins need libstdc++. A bare container may have it only in the conda environment round the wheel.
  std::filesystem::path folder = beside.parent_path();
  while (folder.has_relative_path() && !load(folder / "libstdc++.so.6")) folder = folder.parent_path();
  if (!load(beside)) fail(Failure::unavailable, "cannot load {}: {}", beside.string(), dlerror());
}

/// The newest NVRTC that the driver accepts can target every card that the driver runs.
std::string advice_for(const NvrtcSearch& search) {
  const char* package =
      search.newest_major > oldest_major ? "nvidia-cuda-nvrtc~=13.0" : "nvidia-cuda-nvrtc-cu12";
  for (const std::string& place : search.places) {
    if (const std::size_t at = place.rfind(text("/{}/nvidia/", own_nvrtc_folder)); at != std::string::npos) {
      return text("Install the newest with `pip install {} --upgrade --target '{}/{}'`", package,
                  place.substr(0, at), own_nvrtc_folder);
    }
  }
  return text(
      "SPARSESMITH_NVRTC allows no other place. Unset it, or set it to the folder of a CUDA toolkit's "
      "or of `pip install {} --upgrade`",
      package);
}

}  // namespace

Nvrtc::Nvrtc(const NvrtcSearch& search, int architecture) : architecture_(architecture) {
  std::vector<std::string> reasons;
  for (const std::string& file : candidate_files(search)) {
    try {
      open(file, search.newest_major);
      return;
    } catch (const Error& error) {
      if (std::ranges::count(reasons, error.what()) == 0) reasons.emplace_back(error.what());
    }
  }
  if (reasons.empty()) reasons.push_back("no libnvrtc in " + join(search.places, ", "));
  fail(Failure::unavailable, "no usable NVRTC ({}). {}", join(reasons, "; "), advice_for(search));
}

void Nvrtc::open(const std::string& file, int newest_major) {
  const SharedLibrary library(file);
  functions_ = std::make_shared<Functions>();
#define X(name) library.bind(functions_->name, #name);
  SPARSESMITH_NVRTC_FUNCTIONS(X)
#undef X
  path_ = file_of_address(reinterpret_cast<const void*>(functions_->nvrtcVersion));
  int major = 0, minor = 0, count = 0;
  functions_->nvrtcVersion(&major, &minor);
  version_ = text("nvrtc {}.{}", major, minor);
  has_minimal_ = std::pair(major, minor) >= std::pair(12, 4);
  if (major > newest_major)
    fail(Failure::unavailable, "{} is {}, too new for a CUDA {} driver", path_, version_, newest_major);
  functions_->nvrtcGetNumSupportedArchs(&count);
  std::vector<int> architectures(static_cast<std::size_t>(count));
  functions_->nvrtcGetSupportedArchs(architectures.data());
  // A card runs the cubins of earlier architectures with its major number, as sm_121 does those of sm_120.
  std::erase_if(architectures,
                [&](int known) { return known > architecture_ || known / 10 != architecture_ / 10; });
  if (architectures.empty())
    fail(Failure::unavailable, "{} is {}, which cannot target sm_{}", path_, version_, architecture_);
  target_ = std::ranges::max(architectures);
  load_builtins(path_, major, minor);
}

std::string Nvrtc::compile(const std::string& source, const std::vector<const char*>& more_flags) const {
  const Functions& f = *functions_;
  const auto check = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS) fail(Failure::compile, "{}: {}", version_, f.nvrtcGetErrorString(result));
  };
  nvrtcProgram program = nullptr;
  check(f.nvrtcCreateProgram(&program, source.c_str(), "sparsesmith.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(f.nvrtcDestroyProgram)> owner(&program, f.nvrtcDestroyProgram);

  const std::string target = text("--gpu-architecture=sm_{}", target_);
  std::vector<const char*> flags(std::begin(kernel_flags), std::end(kernel_flags));
  flags.push_back(target.c_str());
  // This flag leaves out built-in declarations that no kernel uses. The cubin is the same, 20 ms sooner.
  if (has_minimal_) flags.push_back("--minimal");
  flags.insert(flags.end(), more_flags.begin(), more_flags.end());
  const nvrtcResult result = f.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  std::size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    check(f.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(f.nvrtcGetProgramLog(program, log.data()));
    fail(Failure::compile, "{}: {}\n{}", version_, f.nvrtcGetErrorString(result), log.c_str());
  }
  check(f.nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(f.nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace sparsesmith
