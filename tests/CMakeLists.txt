find_package(GTest REQUIRED)

# Tests are built for a quick compile: the code under test is in the optimised layers.
set(CMAKE_CXX_FLAGS_RELEASE "-O0")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources} kernels/contract.cpp)
target_link_libraries(test_support PUBLIC sparsesmith_cli ZLIB::ZLIB GTest::gmock GTest::gtest)
target_compile_definitions(test_support PUBLIC
  SPARSESMITH_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SPARSESMITH_TEST_COMPILER="${CMAKE_CXX_COMPILER}")

file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cpp)
add_executable(unit_tests ${test_sources})
target_link_libraries(unit_tests PRIVATE test_support sparsesmith GTest::gtest_main)

add_executable(emulated_tests kernels/shim/emulated_test.cpp kernels/shim/scheduler.cpp)
target_link_libraries(emulated_tests PRIVATE test_support GTest::gtest_main)
target_link_options(emulated_tests PRIVATE -fsanitize=address,alignment)
set_target_properties(emulated_tests PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(kernels/shim/scheduler.cpp PROPERTIES COMPILE_OPTIONS -O2)

include(GoogleTest)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
gtest_discover_tests(emulated_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
