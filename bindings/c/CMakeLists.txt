# Builds the libraries and the `laplan` command with cargo, and installs them as a CMake package.
cmake_minimum_required(VERSION 3.20)
project(laplan VERSION 0.1.0 LANGUAGES C)
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(LAPLAN_PROFILE release CACHE STRING "The cargo profile to build with")
set(LAPLAN_BUILT "" CACHE PATH "A folder such as target/debug to install from, in place of running cargo")

if(NOT LAPLAN_BUILT)
  find_program(CARGO cargo REQUIRED)
  string(REGEX REPLACE "^dev$" debug folder "${LAPLAN_PROFILE}")
  set(LAPLAN_BUILT "${PROJECT_BINARY_DIR}/target/${folder}")
  add_custom_target(cargo ALL USES_TERMINAL VERBATIM WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMAND "${CARGO}" build --locked --profile "${LAPLAN_PROFILE}" --target-dir "${PROJECT_BINARY_DIR}/target"
      -p laplan-c -p executor)
endif()

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/laplan")
configure_package_config_file(cmake/laplan-config.cmake.in laplan-config.cmake INSTALL_DESTINATION "${package}"
  PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(laplan-config-version.cmake COMPATIBILITY SameMinorVersion)

install(PROGRAMS "${LAPLAN_BUILT}/laplan" TYPE BIN)
install(FILES "${LAPLAN_BUILT}/liblaplan${CMAKE_SHARED_LIBRARY_SUFFIX}" "${LAPLAN_BUILT}/liblaplan.a" TYPE LIB)
install(FILES include/laplan.h TYPE INCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/laplan-config.cmake" "${PROJECT_BINARY_DIR}/laplan-config-version.cmake"
  DESTINATION "${package}")
