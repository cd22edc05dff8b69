find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(SQLite3 3.31 REQUIRED)
find_package(ZLIB REQUIRED)

# Only headers are needed: the driver and NVRTC are loaded at run time. They come from a toolkit, or
# from NVIDIA's wheels, which scripts/setup unpacks into the build folder and pip into its own.
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
foreach(site IN LISTS CMAKE_PREFIX_PATH ITEMS ${PROJECT_SOURCE_DIR}/build/cuda-wheels)
  list(APPEND cuda_roots ${site}/nvidia/cu13 ${site}/nvidia/cuda_runtime ${site}/nvidia/cuda_nvrtc ${site}/nvidia/nvtx)
endforeach()
list(APPEND cuda_roots /usr/local/cuda)
find_path(SPARSESMITH_CUDA_INCLUDE cuda.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(SPARSESMITH_NVRTC_INCLUDE nvrtc.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(SPARSESMITH_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${cuda_roots} PATH_SUFFIXES include)
if(NOT SPARSESMITH_CUDA_INCLUDE OR NOT SPARSESMITH_NVRTC_INCLUDE OR NOT SPARSESMITH_NVTX_INCLUDE)
  message(FATAL_ERROR "cuda.h, nvrtc.h or nvtx3/ was not found. Run scripts/setup, or set CUDA_HOME to a toolkit.")
endif()

# The last place where a program looks for NVRTC. A wheel's build folders do not outlive its build.
if(NOT SKBUILD)
  get_filename_component(SPARSESMITH_NVRTC_FOLDER ${SPARSESMITH_NVRTC_INCLUDE}/../lib ABSOLUTE)
  set(SPARSESMITH_NVRTC_FOLDER "${SPARSESMITH_NVRTC_FOLDER}:${SPARSESMITH_NVRTC_FOLDER}64")
endif()
