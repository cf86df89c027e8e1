# Builds the Python extension under scikit-build-core, and the kernels' own tests otherwise.
cmake_minimum_required(VERSION 3.18...3.31)
project(glassformer LANGUAGES CXX)

option(GLASSFORMER_EMULATE_X86 "Build AVX-512 and VNNI on AVX2, to test them anywhere" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # there are none, and Clang may lack the scanner
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The kernels need GCC or Clang. On Windows, use the ClangCL toolset.")
endif()

# The compiler must not fuse or reorder arithmetic by itself: results are promised bit for bit.
set(exact -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi)
if(MSVC)
  list(TRANSFORM exact PREPEND /clang:)
endif()

add_library(engine STATIC buffer.cpp dispatch.cpp ops.cpp pool.cpp program.cpp storage.cpp)
target_compile_options(engine PRIVATE ${exact})
find_package(Threads REQUIRED)
target_link_libraries(engine PUBLIC Threads::Threads)

# `set` names the build, and `vectors` the instruction set whose vectors it uses.
function(add_build set source vectors)
  string(TOUPPER ${vectors} macro)
  add_library(${set} OBJECT kernels/${source})
  target_compile_definitions(${set} PRIVATE GLASSFORMER_SET=${set} GLASSFORMER_${macro})
  target_compile_options(${set} PRIVATE ${exact} ${ARGN})
  target_sources(engine PRIVATE $<TARGET_OBJECTS:${set}>)
endfunction()

function(add_kernels set)
  add_build(${set} table.cpp ${set} ${ARGN})
endfunction()

function(add_byte_dot set vectors)
  string(TOUPPER ${set} macro)
  add_build(${set} bytes.cpp ${vectors} -Wno-unused-function ${ARGN}) # of the shared headers
  target_compile_definitions(${set} PRIVATE GLASSFORMER_BYTE_DOT GLASSFORMER_${macro})
endfunction()

# The compiler knows its target even when it is not this machine.
include(CheckCXXCompilerFlag)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86_64)
check_cxx_symbol_exists(__aarch64__ "" targets_aarch64)

# The baseline comes first: where builds share an inline function, the linker keeps the first copy.
add_kernels(baseline)
if(targets_x86_64)
  set(avx2_flags -mavx2 -mfma -mf16c)
  if(GLASSFORMER_EMULATE_X86)
    add_compile_definitions(GLASSFORMER_EMULATE_X86)
  else()
    set(avx512_flags -mavx512f -mavx512bw -Wno-uninitialized)  # GCC 12 warns about its own header
    set(avx512_vnni_flags -mavx512vnni)
    set(avx_vnni_flags -mavxvnni)
  endif()
  add_kernels(avx2 ${avx2_flags})
  add_byte_dot(avx2_bytes avx2 ${avx2_flags})
  check_cxx_compiler_flag(-mavxvnni has_avx_vnni)  # from GCC 11 and Clang 12
  if(has_avx_vnni)
    add_byte_dot(avx_vnni avx2 ${avx2_flags} ${avx_vnni_flags})
    target_compile_definitions(engine PRIVATE GLASSFORMER_HAS_AVX_VNNI)
  endif()
  add_kernels(avx512 ${avx2_flags} ${avx512_flags})
  add_byte_dot(avx512_vnni avx512 ${avx2_flags} ${avx512_flags} ${avx512_vnni_flags})
elseif(targets_aarch64)
  add_kernels(neon)
  add_byte_dot(neon_dot neon -march=armv8.2-a+dotprod)
endif()

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
               ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_kernels STABLE_ABI NOMINSIZE bindings.cpp)
  target_link_libraries(_kernels PRIVATE engine Python::NumPy)
  install(TARGETS _kernels LIBRARY DESTINATION glassformer/backends)
else()
  add_executable(conformance tests/conformance.cpp)
  target_link_libraries(conformance PRIVATE engine)
  add_executable(threading tests/threading.cpp)
  target_link_libraries(threading PRIVATE engine)
endif()
