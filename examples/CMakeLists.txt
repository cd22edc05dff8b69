# Also builds alone, against an installed sparsesmith: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(sparsesmith_examples CXX)
if(NOT TARGET sparsesmith::sparsesmith)
  find_package(sparsesmith REQUIRED)
endif()

add_executable(train train.cpp)
target_compile_features(train PRIVATE cxx_std_17)
target_link_libraries(train PRIVATE sparsesmith::sparsesmith)

# `train cuda` needs the CUDA runtime for its own buffers.
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cudart_static)
  target_link_libraries(train PRIVATE CUDA::cudart_static)
  target_compile_definitions(train PRIVATE WITH_CUDA)
endif()
