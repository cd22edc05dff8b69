# Few compute nodes have libzip, so the Python package carries the shared one that its program was linked with.
file(GLOB shared_libzip ${libzip_LIBRARY}.[0-9])

if(SKBUILD)
  # A wheel holds no links, so its library has no versioned names.
  install(TARGETS sparsesmith sparsesmith_program LIBRARY DESTINATION sparsesmith/native RUNTIME DESTINATION sparsesmith/native)
  set_target_properties(sparsesmith sparsesmith_program PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
  if(SPARSESMITH_NOTICES)
    install(DIRECTORY ${SPARSESMITH_NOTICES}/ DESTINATION sparsesmith/native/licenses)
  endif()
  # Libraries that were fetched for this build do not outlive it.
  set(names libsqlite3.so.0 libz.so.1 libbz2.so.1.0 libcrypto.so.3)
  list(TRANSFORM names PREPEND ${fetched_libraries}/)
  file(GLOB_RECURSE fetched ${names})
  foreach(link IN LISTS fetched shared_libzip)
    cmake_path(GET link FILENAME name)
    file(REAL_PATH ${link} library)
    install(FILES ${library} DESTINATION sparsesmith/native RENAME ${name})
  endforeach()
  return()
endif()

include(CMakePackageConfigHelpers)
set_target_properties(sparsesmith PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sparsesmith)
install(TARGETS sparsesmith EXPORT sparsesmith)
install(TARGETS sparsesmith_program)
install(DIRECTORY include/sparsesmith TYPE INCLUDE)
install(EXPORT sparsesmith NAMESPACE sparsesmith:: FILE sparsesmith-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(sparsesmith-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sparsesmith-config-version.cmake DESTINATION ${package_folder})

# The Python package as a wheel would hold it, for tests: put <build>/python on PYTHONPATH.
set(staged ${PROJECT_BINARY_DIR}/python/sparsesmith)
add_custom_target(sparsesmith_python ALL
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${staged}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/python/sparsesmith ${staged}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:sparsesmith> ${staged}/native/libsparsesmith.so
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:sparsesmith_program> ${shared_libzip} ${staged}/native)
