# Tests are built for a quick compile: the code under test is in the optimised layers.
set(CMAKE_CXX_FLAGS_RELEASE "-O0")

# A build under ThreadSanitizer has only the threaded tests, which spares it most of the compiling.
if(SPARSESMITH_THREAD_SANITIZER)
  add_executable(thread_tests runtime/threads_test.cpp feed/reader_test.cpp support/chess_files.cpp support/chess_games.cpp
    support/devices.cpp support/files.cpp support/records.cpp)
  target_compile_definitions(thread_tests PRIVATE SPARSESMITH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(thread_tests PRIVATE sparsesmith_runtime sparsesmith_feed sparsesmith_registry sparsesmith GTest::gmock GTest::gtest_main)
  return()
endif()

# Each folder in operations/ is an operation that only the tests have.
file(GLOB_RECURSE operation_sources CONFIGURE_DEPENDS operations/*.cpp)
list(FILTER operation_sources EXCLUDE REGEX "_test\\.cpp$")
add_registry(test_registry ${PROJECT_SOURCE_DIR}/kernels ${CMAKE_CURRENT_SOURCE_DIR}/operations)
target_sources(test_registry PRIVATE ${operation_sources})
add_executable(sparsesmith_with_test_operations ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
target_link_libraries(sparsesmith_with_test_operations PRIVATE sparsesmith_cli test_registry)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources} kernels/contract.cpp kernels/contract_cases.cpp kernels/made_on_device.cpp)
target_link_libraries(test_support PUBLIC sparsesmith_cli ZLIB::ZLIB GTest::gmock GTest::gtest)
target_compile_definitions(test_support PUBLIC
  SPARSESMITH_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SPARSESMITH_TEST_COMPILER="${CMAKE_CXX_COMPILER}")

file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cpp operations/*/*_test.cpp)
add_executable(unit_tests ${test_sources} api/plain_c.c)
target_link_libraries(unit_tests PRIVATE test_support test_registry sparsesmith GTest::gtest_main)

foreach(target test_support unit_tests)
  foreach(header IN LISTS SPARSESMITH_COMMON_HEADERS ITEMS <gmock/gmock.h>)
    string(REPLACE ">" "$<ANGLE-R>" header ${header})
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${header}>")
  endforeach()
endforeach()

if(SPARSESMITH_UNITY)
  set_target_properties(test_support unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
endif()

add_executable(faulty_sparsesmith cli/faulty_program.cpp)
target_link_libraries(faulty_sparsesmith PRIVATE sparsesmith_cli sparsesmith_registry)
add_library(range_listener MODULE cuda/range_listener.cpp)
target_include_directories(range_listener SYSTEM PRIVATE ${SPARSESMITH_NVTX_INCLUDE})
target_link_libraries(range_listener PRIVATE ${CMAKE_DL_LIBS})
add_library(no_locks MODULE cli/no_locks.c)
target_compile_definitions(no_locks PRIVATE _GNU_SOURCE)
target_link_libraries(no_locks PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(unit_tests no_locks range_listener faulty_sparsesmith sparsesmith_program sparsesmith_with_test_operations sparse_layer train)

# The sanitizers of a fuzzing build cover every layer. An ordinary build only checks that the targets compile.
add_executable(write_seeds fuzz/write_seeds.cpp)
target_link_libraries(write_seeds PRIVATE test_support sparsesmith_registry)
add_library(fuzz_targets OBJECT fuzz/targets.cpp)
target_link_libraries(fuzz_targets PRIVATE sparsesmith_tuning)
target_compile_definitions(fuzz_targets PRIVATE SPARSESMITH_FUZZ_TARGET=npy)
if(SPARSESMITH_FUZZ)
  add_custom_target(fuzzers)
  foreach(target npy npz config recording positions)
    add_executable(fuzz_${target} fuzz/targets.cpp)
    target_compile_definitions(fuzz_${target} PRIVATE SPARSESMITH_FUZZ_TARGET=${target})
    target_link_libraries(fuzz_${target} PRIVATE sparsesmith_samples sparsesmith_tuning sparsesmith_registry -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${target})
  endforeach()
endif()

add_executable(emulated_tests kernels/shim/emulated_test.cpp kernels/shim/scheduler.cpp)
target_link_libraries(emulated_tests PRIVATE test_support test_registry GTest::gtest_main)
target_link_options(emulated_tests PRIVATE -fsanitize=address,alignment)
set_target_properties(emulated_tests PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(kernels/shim/scheduler.cpp PROPERTIES COMPILE_OPTIONS -O2)

include(GoogleTest)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
gtest_discover_tests(emulated_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
