# Only headers are needed: the driver and NVRTC are loaded at run time. They come from a toolkit, or
# from NVIDIA's wheels, which scripts/setup unpacks into the build folder and pip into its own.
set(candidates ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
foreach(site IN LISTS CMAKE_PREFIX_PATH ITEMS ${PROJECT_SOURCE_DIR}/build/cuda-wheels)
  list(APPEND candidates ${site} ${site}/nvidia/cu13 ${site}/nvidia/cuda_runtime ${site}/nvidia/cuda_nvrtc ${site}/nvidia/nvtx)
endforeach()

# CUDA 11's headers lack functions that we call, so a toolkit of that age is passed over.
set(cuda_includes)
foreach(root IN LISTS candidates ITEMS /usr/local/cuda /usr)
  set(old_version)
  if(EXISTS ${root}/include/cuda.h)
    file(STRINGS ${root}/include/cuda.h old_version REGEX "define CUDA_VERSION ([0-9]|10|11)[0-9][0-9][0-9]$")
  endif()
  if(NOT old_version)
    list(APPEND cuda_includes ${root}/include)
  endif()
endforeach()
set(search PATHS ${cuda_includes} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_path(SPARSESMITH_CUDA_INCLUDE cuda.h ${search})
find_path(SPARSESMITH_NVRTC_INCLUDE nvrtc.h ${search})
find_path(SPARSESMITH_NVTX_INCLUDE nvtx3/nvToolsExt.h ${search})
if(NOT SPARSESMITH_CUDA_INCLUDE OR NOT SPARSESMITH_NVRTC_INCLUDE OR NOT SPARSESMITH_NVTX_INCLUDE)
  message(FATAL_ERROR "The headers of CUDA 12 or later (cuda.h, nvrtc.h and nvtx3/) were not found. "
    "Run scripts/setup, or set CUDA_HOME to such a toolkit.")
endif()

# A place where a program looks for NVRTC. A wheel's build folders do not outlive its build.
if(NOT SKBUILD)
  get_filename_component(SPARSESMITH_NVRTC_FOLDER ${SPARSESMITH_NVRTC_INCLUDE}/../lib ABSOLUTE)
  set(SPARSESMITH_NVRTC_FOLDER "${SPARSESMITH_NVRTC_FOLDER}:${SPARSESMITH_NVRTC_FOLDER}64")
endif()
