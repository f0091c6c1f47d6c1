cmake_minimum_required(VERSION 3.24)
project(seqirl LANGUAGES CXX)

option(SEQIRL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=fast;-fno-math-errno;-fno-trapping-math>")
if(SEQIRL_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O1;-g1;-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# NO_EXTRAS: link-time optimisation would mix the instruction sets.
pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp csrc/cpu/dispatch.cpp)
install(TARGETS _C DESTINATION seqirl)

# On Linux the module shares torch's OpenMP threads. On macOS a second libomp crashes, so it runs on one thread.
if(NOT APPLE)
  find_package(OpenMP COMPONENTS CXX)
endif()

# The CPU kernels are compiled once for each instruction set, the lowest first: where two objects hold the same inline
# function of the standard library, the linker keeps the first.
file(GLOB cpu_kernels CONFIGURE_DEPENDS csrc/cpu/*.cpp)
list(FILTER cpu_kernels EXCLUDE REGEX "dispatch.cpp$")
function(add_instruction_set name)
  add_library(${name} OBJECT ${cpu_kernels})
  target_compile_definitions(${name} PRIVATE SEQIRL_SIMD=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${name} PUBLIC OpenMP::OpenMP_CXX)
  endif()
  target_link_libraries(_C PRIVATE ${name})
endfunction()

add_instruction_set(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" SEQIRL_X86)
if(SEQIRL_X86)
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx2 -mfma -mavx2)
  add_instruction_set(avx512 ${avx512})
  add_instruction_set(avx512_vnni ${avx512} -mavx512vnni)
endif()

include(cmake/cuda.cmake)
