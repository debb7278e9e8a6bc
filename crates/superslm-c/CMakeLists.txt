# Builds the two libraries with Cargo, and installs them with the header and the files for find_package and pkg-config.
cmake_minimum_required(VERSION 3.20)
project(superslm VERSION 0.1.0 LANGUAGES C)
include(CMakePackageConfigHelpers)

option(SUPERSLM_GPU "Include the GPU backend" OFF)
set(SUPERSLM_TARGET "" CACHE STRING "Rust's name for the target, when cross-compiling")
set(SUPERSLM_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
set(SUPERSLM_CARGO_OPTIONS "" CACHE STRING "A list of more options for Cargo")
find_program(CARGO cargo REQUIRED)

set(built "${SUPERSLM_TARGET_DIR}/${SUPERSLM_TARGET}/release")
set(options ${SUPERSLM_CARGO_OPTIONS})
if(SUPERSLM_GPU)
  list(APPEND options --features gpu)
endif()
if(SUPERSLM_TARGET)
  list(APPEND options --target "${SUPERSLM_TARGET}")
endif()

# Without a name of its own, a shared library is looked for by the path that it was linked from.
set(static "${CMAKE_STATIC_LIBRARY_PREFIX}superslm_c${CMAKE_STATIC_LIBRARY_SUFFIX}")
if(WIN32)
  set(shared_folder bin)
  set(shared superslm_c.dll)
  set(import libsuperslm_c.dll.a)
  if(MSVC)
    set(import superslm_c.dll.lib)
  endif()
  install(FILES "${built}/${import}" DESTINATION lib)
elseif(APPLE)
  set(shared_folder lib)
  set(shared libsuperslm_c.dylib)
  set(naming "-Clink-arg=-Wl,-install_name,@rpath/${shared}")
else()
  set(shared_folder lib)
  set(shared libsuperslm_c.so)
  set(naming "-Clink-arg=-Wl,-soname,${shared}")
endif()

# Always optimised: otherwise the model is too slow to use.
add_custom_target(superslm_c ALL
  COMMAND "${CARGO}" rustc --locked --release --lib --target-dir "${SUPERSLM_TARGET_DIR}" ${options}
    -- ${naming} --print "native-static-libs=${built}/superslm_c.libs"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

write_basic_package_version_file(superslm-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/describe.cmake.in describe.cmake @ONLY)
install(SCRIPT "${PROJECT_BINARY_DIR}/describe.cmake")
install(FILES include/superslm.h DESTINATION include)
install(PROGRAMS "${built}/${shared}" DESTINATION ${shared_folder})
install(FILES "${built}/${static}" DESTINATION lib)
install(FILES "${PROJECT_BINARY_DIR}/superslm.pc" DESTINATION lib/pkgconfig)
install(FILES "${PROJECT_BINARY_DIR}/superslm-config.cmake" "${PROJECT_BINARY_DIR}/superslm-config-version.cmake"
  DESTINATION lib/cmake/superslm)
