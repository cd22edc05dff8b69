cmake_minimum_required(VERSION 3.22)
project(sparsesmith VERSION 0.3.0 LANGUAGES C CXX)

option(SPARSESMITH_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(SPARSESMITH_THREAD_SANITIZER "Build everything under ThreadSanitizer" OFF)
option(SPARSESMITH_UNITY "Compile the sources of a layer in batches" $ENV{SPARSESMITH_UNITY})
option(SPARSESMITH_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(SPARSESMITH_FUZZ)
  add_compile_options(-g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
if(SPARSESMITH_THREAD_SANITIZER)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0")
  add_compile_options(-g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()

include(GNUInstallDirs)
include(cmake/libraries.cmake)
include(cmake/cuda_headers.cmake)
include(cmake/generate.cmake)

set(SPARSESMITH_COMMON_HEADERS <algorithm> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex>
  <optional> <set> <span> <string> <thread> <unordered_map> <vector> <fmt/core.h>)
if(SPARSESMITH_THREAD_SANITIZER)
  list(PREPEND SPARSESMITH_COMMON_HEADERS tests/support/old_glibc.hpp)
endif()

# A layer is a static library of the sources in one folder. Layers depend one way.
function(add_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(sparsesmith_${name} STATIC ${sources})
  list(TRANSFORM ARGN PREPEND sparsesmith_)
  target_link_libraries(sparsesmith_${name} PUBLIC ${ARGN})
endfunction()

add_layer(core src/core)
target_include_directories(sparsesmith_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(sparsesmith_core SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
# ARGS_FIELD takes the offsets of inherited members, which GCC and Clang both support.
target_compile_options(sparsesmith_core PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-Wno-invalid-offsetof>)
target_compile_definitions(sparsesmith_core PUBLIC SPARSESMITH_VERSION="${PROJECT_VERSION}")
target_link_libraries(sparsesmith_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_layer(kernels kernels core)
add_registry(sparsesmith_registry ${PROJECT_SOURCE_DIR}/kernels)
target_compile_options(sparsesmith_kernels PRIVATE $<$<AND:$<CONFIG:Release,RelWithDebInfo>,$<NOT:$<BOOL:${SPARSESMITH_THREAD_SANITIZER}>>>:-O3>
  -fopenmp-simd -fno-trapping-math -fno-math-errno)

add_layer(jit src/jit core)
target_include_directories(sparsesmith_jit SYSTEM PRIVATE ${SPARSESMITH_NVRTC_INCLUDE})

add_layer(cuda src/cuda jit)
target_include_directories(sparsesmith_cuda SYSTEM PUBLIC ${SPARSESMITH_CUDA_INCLUDE} ${SPARSESMITH_NVTX_INCLUDE})

add_layer(cpu src/cpu core)

add_layer(feed src/feed core)

add_layer(workload src/workload core)
target_link_libraries(sparsesmith_workload PRIVATE ZLIB::ZLIB)

# Only the program reads sample files, so the library that trainers load does without libzip.
add_layer(samples src/samples workload feed)
target_link_libraries(sparsesmith_samples PRIVATE ${libzip_LIBRARY} ZLIB::ZLIB)
target_include_directories(sparsesmith_samples SYSTEM PRIVATE ${libzip_INCLUDE_DIR})

add_layer(tuner tuner core)
set_source_files_properties(tuner/gaussian_process.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno" SKIP_PRECOMPILE_HEADERS ON)

add_layer(db db core)
# CMake 4 renamed SQLite's target, and these variables serve every version.
target_link_libraries(sparsesmith_db PRIVATE ${SQLite3_LIBRARIES})
target_include_directories(sparsesmith_db SYSTEM PRIVATE ${SQLite3_INCLUDE_DIRS})

add_layer(report src/report db)
target_link_libraries(sparsesmith_report PUBLIC nlohmann_json::nlohmann_json)

add_layer(runtime src/runtime cuda cpu workload db)
target_link_libraries(sparsesmith_runtime PRIVATE CLI11::CLI11)
set_source_files_properties(src/runtime/nvrtc_places.cpp PROPERTIES
  COMPILE_DEFINITIONS SPARSESMITH_BUILD_NVRTC_FOLDER="${SPARSESMITH_NVRTC_FOLDER}")

add_layer(tuning src/tuning runtime tuner)
target_link_libraries(sparsesmith_tuning PRIVATE nlohmann_json::nlohmann_json)

add_layer(serving src/serving runtime kernels)

add_layer(cli src/cli tuning report samples)
target_link_libraries(sparsesmith_cli PRIVATE CLI11::CLI11)

add_executable(sparsesmith_program src/cli/main.cpp)
target_link_libraries(sparsesmith_program PRIVATE sparsesmith_cli sparsesmith_registry)
set_target_properties(sparsesmith_program PROPERTIES OUTPUT_NAME sparsesmith BUILD_RPATH $ORIGIN)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(sparsesmith SHARED ${api_sources})
add_library(sparsesmith::sparsesmith ALIAS sparsesmith)
target_link_libraries(sparsesmith PRIVATE sparsesmith_serving sparsesmith_feed sparsesmith_registry)
target_include_directories(sparsesmith PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The CPU's helper threads sleep in this library's code, so it must never be unloaded.
target_link_options(sparsesmith PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/api/exports.map LINKER:-z,nodelete)

# Conda's PyTorch may load a libstdc++ older than the compiler's, so there we carry our own where we can.
if(SKBUILD OR DEFINED ENV{CONDA_PREFIX})
  include(CheckLinkerFlag)
  check_linker_flag(CXX -static-libstdc++ has_static_libstdcxx)
  if(has_static_libstdcxx AND NOT SPARSESMITH_THREAD_SANITIZER)
    target_link_options(sparsesmith PRIVATE -static-libstdc++)
    target_link_options(sparsesmith_program PRIVATE -static-libstdc++)
  endif()
endif()

# Most of a build's time would go to reading these again. A layer with flags of its own needs its own copy.
target_precompile_headers(sparsesmith_core PRIVATE ${SPARSESMITH_COMMON_HEADERS})
target_precompile_headers(sparsesmith_kernels PRIVATE ${SPARSESMITH_COMMON_HEADERS} src/core/error.hpp kernels/common/planning.hpp)
foreach(target jit cuda cpu feed workload samples tuner db report runtime tuning serving cli)
  target_precompile_headers(sparsesmith_${target} REUSE_FROM sparsesmith_core)
endforeach()

# A unity build reads each layer's headers far less often. It is for CI alone, since GCC 14 crashes on the CUDA
# layer's. The kernels' folders stay apart, so that each may use any name in its anonymous namespace.
if(SPARSESMITH_UNITY)
  set(layers core feed workload samples tuner db report runtime tuning serving cli)
  list(TRANSFORM layers PREPEND sparsesmith_)
  set_target_properties(sparsesmith ${layers} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  # The first must include fmt's formatters before any use of them, and the second has a Json type of its own.
  set_source_files_properties(src/core/text.cpp src/tuning/recording_file.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

include(cmake/install.cmake)

if(SPARSESMITH_TESTS AND NOT SKBUILD)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_executable(bench_launch scripts/bench_launch.cpp)
  target_link_libraries(bench_launch PRIVATE sparsesmith_runtime sparsesmith_tuner sparsesmith_registry sparsesmith)
  foreach(script bench_spills compile_defaults)
    add_executable(${script} scripts/${script}.cpp)
    target_link_libraries(${script} PRIVATE sparsesmith_cli sparsesmith_registry)
  endforeach()
endif()
