# Also builds alone, against an installed sparsesmith: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(sparsesmith_examples CXX)
if(NOT TARGET sparsesmith::sparsesmith)
  find_package(sparsesmith REQUIRED)
endif()

# On a GPU, the examples need the CUDA runtime for their own buffers.
find_package(CUDAToolkit QUIET)
foreach(example IN ITEMS sparse_layer train)
  add_executable(${example} ${example}.cpp)
  target_compile_features(${example} PRIVATE cxx_std_17)
  target_link_libraries(${example} PRIVATE sparsesmith::sparsesmith)
  if(TARGET CUDA::cudart_static)
    target_link_libraries(${example} PRIVATE CUDA::cudart_static)
    target_compile_definitions(${example} PRIVATE WITH_CUDA)
  endif()
endforeach()
