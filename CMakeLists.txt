cmake_minimum_required(VERSION 3.20)
project(tlx LANGUAGES C CXX)

option(TLX_WERROR "Treat compiler warnings as errors" OFF)

find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22 /usr/lib/llvm-21)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR MATCHES "^2[12]$")
  message(FATAL_ERROR
    "TLX needs MLIR 21 or 22. `make build` finds one, or fetches it. To name your own, set "
    "MLIR_DIR to the directory that holds MLIRConfig.cmake.")
endif()
include(cmake/MLIRSupport.cmake)

tlx_tablegen(Dialect/TLX.td Dialect/Dialect.h.inc -gen-dialect-decls)
tlx_tablegen(Dialect/TLX.td Dialect/Dialect.cpp.inc -gen-dialect-defs)
tlx_tablegen(Dialect/TLX.td Dialect/Attrs.h.inc -gen-attrdef-decls -attrdefs-dialect=tlx)
tlx_tablegen(Dialect/TLX.td Dialect/Attrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=tlx)
tlx_tablegen(Dialect/TLX.td Dialect/Types.h.inc -gen-typedef-decls -typedefs-dialect=tlx)
tlx_tablegen(Dialect/TLX.td Dialect/Types.cpp.inc -gen-typedef-defs -typedefs-dialect=tlx)
tlx_tablegen(Dialect/TLX.td Dialect/Ops.h.inc -gen-op-decls)
tlx_tablegen(Dialect/TLX.td Dialect/Ops.cpp.inc -gen-op-defs)
tlx_tablegen(Dialect/Effects.td Dialect/Effects.h.inc -gen-op-interface-decls)
tlx_tablegen(Dialect/Effects.td Dialect/Effects.cpp.inc -gen-op-interface-defs)
tlx_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name TLX)

# The passes read the same table of targets as Python.
set(targets ${PROJECT_SOURCE_DIR}/python/tlx/targets.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${targets})
file(READ ${targets} TLX_TARGETS)
file(CONFIGURE OUTPUT include/tlx/Dialect/Targets.json.inc
  CONTENT "R\"json(@TLX_TARGETS@)json\"\n" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.cpp)
# The ops' generated code takes a third of the whole build to optimize, and a run hardly gains. It
# is linked last, so that the linker keeps the other files' optimized copies of inline functions.
set(generated_ops ${PROJECT_SOURCE_DIR}/lib/Dialect/Dialect.cpp)
set_source_files_properties(${generated_ops} PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
list(REMOVE_ITEM sources ${generated_ops})
list(APPEND sources ${generated_ops})
add_executable(tlx-opt tools/tlx-opt/tlx-opt.cpp ${sources} ${TLX_GENERATED})
set_target_properties(tlx-opt PROPERTIES
  CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(tlx-opt PRIVATE include)
target_include_directories(tlx-opt SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/include ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_precompile_headers(tlx-opt PRIVATE include/tlx/Passes.h)
# A run spends its time inside MLIR's libraries, so -O1 only makes the build quicker.
target_compile_options(tlx-opt PRIVATE -O1 -Wall -ffunction-sections -fdata-sections
  $<$<BOOL:${TLX_WERROR}>:-Werror> $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>)
target_compile_definitions(tlx-opt PRIVATE NDEBUG)
tlx_link_statically(tlx-opt MLIROptLib MLIRAsmParser MLIRBytecodeOpInterface MLIRBytecodeReader
  MLIRInferTypeOpInterface MLIRTransformUtils)

install(TARGETS tlx-opt RUNTIME DESTINATION bin)
