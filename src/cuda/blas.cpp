#include "cuda/blas.hpp"

#include <array>
#include <filesystem>
#include <mutex>

#include "core/elements.h"
#include "core/shared_library.hpp"

namespace sparsesmith::cuda {
namespace {

// The few parts of cublasLt.h that are used, so that a build needs no half-gigabyte package for one header.
enum : int { status_out_of_memory = 3, status_not_supported = 15 };
enum : int { layout_rows = 2, layout_columns = 3, layout_stride = 4 };
enum : int { real_32f = 0, real_16f = 2, real_16bf = 14 };
enum : int { compute_32f = 68, compute_32f_fast_tf32 = 77 };
enum : int { transpose_a = 3, transpose_b = 4, epilogue = 7, bias_pointer = 8 };
enum : int { most_workspace = 1, reduction_schemes = 3, alignment_of_a = 5, alignment_of_d = 8 };
constexpr std::uint32_t bias_epilogue = 4, reduce_in_place = 1, reduce_in_compute_type = 2;
constexpr std::size_t workspace_alignment = 256;

struct Heuristic {
  std::uint64_t algorithm[8];
  std::size_t workspace_bytes;
  int state;
  float waves;
  int reserved[4];
};

using Destroy = int(void*);
using SetAttribute = int(void*, int, const void*, std::size_t);

void check_blas(int status, const char* doing) {
  if (status != 0) [[unlikely]] {
    fail(status == status_out_of_memory ? Failure::out_of_memory : Failure::device,
         "cuBLAS gave status {} while {}", status, doing);
  }
}

class Descriptor {
 public:
  template <class Create, class... Arguments>
  Descriptor(Create* create, Destroy* destroy, Arguments... arguments) : owner_(nullptr, destroy) {
    void* created = nullptr;
    check_blas(create(&created, arguments...), "describing a product");
    owner_.reset(created);
  }

  template <class T>
  void set(SetAttribute* setter, int attribute, T value) const {
    check_blas(setter(get(), attribute, static_cast<const void*>(&value), sizeof value),
               "describing a product");
  }

  void* get() const { return owner_.get(); }

 private:
  std::unique_ptr<void, Destroy*> owner_;
};

SharedLibrary open_library(const std::vector<std::string>& nvrtc_places) {
  const int newest = std::min(13, driver().version / 1000);
  std::vector<std::string> names, files;
  for (int major = newest; major >= 12; --major) names.push_back(text("libcublasLt.so.{}", major));
  for (const std::string& name : names) {
    if (dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) return SharedLibrary(name);
    for (std::filesystem::path place : nvrtc_places) {
      if (std::error_code ignored; std::filesystem::is_regular_file(place, ignored))
        place = place.parent_path();
      // CUDA 12's wheels have a folder each.
      if (!place.empty()) files.insert(files.end(), {place / name, place / "../../cublas/lib" / name});
    }
    files.push_back(name);
  }
  for (const std::string& file : files) {
    if (dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return SharedLibrary(file);
  }
  fail(Failure::unavailable,
       "a matrix product needs cuBLAS, and no {} was found beside NVRTC or on the loader's path. Install it "
       "with `pip install {}` or the CUDA toolkit",
       join(names, " or "), newest > 12 ? "nvidia-cublas" : "nvidia-cublas-cu12");
}

}  // namespace

struct Blas::Functions {
  int (*create)(void**);
  int (*create_product)(void**, int compute_type, int scale_type);
  int (*create_layout)(void**, int type, std::uint64_t rows, std::uint64_t columns, std::int64_t stride);
  int (*create_preference)(void**);
  Destroy *destroy, *destroy_product, *destroy_layout, *destroy_preference;
  SetAttribute *set_product, *set_layout, *set_preference;
  int (*heuristic)(void* handle, void* gemm, void* a, void* b, void* c, void* d, void* preference, int wanted,
                   Heuristic* results, int* found);
  int (*multiply)(void* handle, void* gemm, const void* alpha, const void* a, void* a_layout, const void* b,
                  void* b_layout, const void* beta, const void* c, void* c_layout, void* d, void* d_layout,
                  const void* algorithm, void* workspace, std::size_t workspace_bytes, CUstream stream);
};

Blas::Blas(std::shared_ptr<const Context> context, const std::vector<std::string>& nvrtc_places)
    : context_(std::move(context)), functions_(std::make_unique<Functions>()) {
  const Context::Scope scope(*context_);
  const RelaxedCapture relaxed;
  const SharedLibrary library = open_library(nvrtc_places);
  Functions& f = *functions_;
  library.bind(f.create, "cublasLtCreate");
  library.bind(f.destroy, "cublasLtDestroy");
  library.bind(f.create_product, "cublasLtMatmulDescCreate");
  library.bind(f.destroy_product, "cublasLtMatmulDescDestroy");
  library.bind(f.set_product, "cublasLtMatmulDescSetAttribute");
  library.bind(f.create_layout, "cublasLtMatrixLayoutCreate");
  library.bind(f.destroy_layout, "cublasLtMatrixLayoutDestroy");
  library.bind(f.set_layout, "cublasLtMatrixLayoutSetAttribute");
  library.bind(f.create_preference, "cublasLtMatmulPreferenceCreate");
  library.bind(f.destroy_preference, "cublasLtMatmulPreferenceDestroy");
  library.bind(f.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  library.bind(f.heuristic, "cublasLtMatmulAlgoGetHeuristic");
  library.bind(f.multiply, "cublasLtMatmul");
  check_blas(f.create(&handle_), "starting");
}

Blas::~Blas() {
  const Context::Scope scope(*context_);
  functions_->destroy(handle_);
}

struct Blas::Multiplier::State {
  /// cuBLAS's operands a and b, and the result.
  using Matrices = std::array<MatrixView, 3>;

  State(std::shared_ptr<const Blas> library, const Gemm& planned)
      : blas(std::move(library)),
        f(*blas->functions_),
        gemm(planned),
        operation(f.create_product, f.destroy_product, gemm.tf32 ? compute_32f_fast_tf32 : compute_32f,
                  real_32f),
        preference(f.create_preference, f.destroy_preference),
        layouts{new_layout(), new_layout(), new_layout()} {
    operation.set<std::int32_t>(f.set_product, transpose_a, gemm.right.transposed);
    operation.set<std::int32_t>(f.set_product, transpose_b, gemm.left.transposed);
    if (gemm.bias) operation.set(f.set_product, epilogue, bias_epilogue);
    preference.set<std::uint64_t>(f.set_preference, most_workspace, workspace_bytes());
    // Partial sums must not pass through a 16-bit result.
    preference.set(f.set_preference, reduction_schemes,
                   reduce_in_compute_type | (gemm.dtype == DataType::float32 ? reduce_in_place : 0));
    for (int attribute = alignment_of_a; attribute <= alignment_of_d; ++attribute)
      preference.set(f.set_preference, attribute, static_cast<std::uint32_t>(gemm.alignment));
  }

  Descriptor new_layout() const {
    const int type = gemm.dtype == DataType::float32   ? real_32f
                     : gemm.dtype == DataType::float16 ? real_16f
                                                       : real_16bf;
    return {f.create_layout, f.destroy_layout, type, std::uint64_t{1}, std::uint64_t{1}, std::int64_t{1}};
  }

  std::size_t workspace_bytes() const {
    return static_cast<std::size_t>(gemm.workspace_bytes) - workspace_alignment;
  }

  /// cuBLAS is column-major, where a row-major matrix is its own transpose: the operands change places.
  Matrices matrices_of(const Args& args, std::int64_t rows) const {
    return {gemm.view(gemm.right, args, rows), gemm.view(gemm.left, args, rows),
            gemm.view(gemm.result, args, rows)};
  }

  /// Describes these matrices to cuBLAS, and asks for its best kernel. Gives false, and keeps the last
  /// kernel, if it has none to offer.
  bool choose_kernel(const Matrices& matrices) {
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      layouts[i].set(f.set_layout, layout_rows, static_cast<std::uint64_t>(matrices[i].columns));
      layouts[i].set(f.set_layout, layout_columns, static_cast<std::uint64_t>(matrices[i].rows));
      layouts[i].set(f.set_layout, layout_stride, matrices[i].stride);
    }
    described = matrices;
    Heuristic offered{};
    int found = 0;
    const int status = f.heuristic(blas->handle_, operation.get(), layouts[0].get(), layouts[1].get(),
                                   layouts[2].get(), layouts[2].get(), preference.get(), 1, &offered, &found);
    if (status != status_not_supported) check_blas(status, "choosing a product's kernel");
    if (status != 0 || found == 0 || offered.state != 0) return false;
    kernel = offered;
    return true;
  }

  std::shared_ptr<const Blas> blas;
  const Functions& f;
  const Gemm gemm;

  std::mutex mutex;  ///< Guards the rest.
  Descriptor operation, preference;
  std::array<Descriptor, 3> layouts;
  Matrices described{};
  Heuristic kernel{};
};

Blas::Multiplier::Multiplier(std::shared_ptr<const Blas> blas, const Gemm& gemm)
    : state_(std::make_unique<State>(std::move(blas), gemm)) {
  const State::Matrices contiguous{gemm.right.contiguous(gemm.most_rows),
                                   gemm.left.contiguous(gemm.most_rows),
                                   gemm.result.contiguous(gemm.most_rows)};
  // cuBLAS reads nothing through the bias pointer here, but picks a kernel by its alignment.
  if (gemm.bias)
    state_->operation.set<std::uintptr_t>(state_->f.set_product, bias_pointer,
                                          workspace_alignment + gemm.alignment);
  if (!state_->choose_kernel(contiguous))
    fail(Failure::device, "cuBLAS has no {} kernel on this GPU for {}", name_of(gemm.dtype), gemm.text());
}

Blas::Multiplier::~Multiplier() = default;
Blas::Multiplier::Multiplier(Multiplier&&) noexcept = default;

void Blas::Multiplier::run(const Args& args, std::int64_t rows, CUstream stream) const {
  State& state = *state_;
  const Gemm& gemm = state.gemm;
  const State::Matrices matrices = state.matrices_of(args, rows);
  const auto& [a, b, result] = matrices;
  if (result.rows == 0) return;
  if (a.rows == 0) {
    const auto bytes = result.rows * result.stride * element::bytes(static_cast<int>(gemm.dtype));
    return check(driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(result.data), 0,
                                          static_cast<std::size_t>(bytes), stream),
                 "zeroing an empty product");
  }
  void* workspace = gemm.workspace.in(args).data;
  auto room = static_cast<std::size_t>(gemm.workspace_bytes);
  std::align(workspace_alignment, state.workspace_bytes(), workspace, room);

  const std::scoped_lock lock(state.mutex);
  if (gemm.bias) state.operation.set(state.f.set_product, bias_pointer, gemm.bias->in(args).data);
  const auto sizes = [](const MatrixView& matrix) { return std::pair(matrix.rows, matrix.stride); };
  if (!std::ranges::equal(matrices, state.described, {}, sizes, sizes)) state.choose_kernel(matrices);
  const float one = 1, zero = 0;
  const auto& [a_layout, b_layout, result_layout] = state.layouts;
  check_blas(state.f.multiply(state.blas->handle_, state.operation.get(), &one, a.data, a_layout.get(),
                              b.data, b_layout.get(), &zero, result.data, result_layout.get(), result.data,
                              result_layout.get(), state.kernel.algorithm, workspace, state.workspace_bytes(),
                              stream),
             "multiplying");
}

}  // namespace sparsesmith::cuda
