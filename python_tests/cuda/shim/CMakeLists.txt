# A stand-in for seqirl._C whose only back end is the CUDA kernels, run on the CPU under the sanitizers.
cmake_minimum_required(VERSION 3.24)
project(seqirl_shim LANGUAGES CXX)

set(CSRC "${CMAKE_CURRENT_LIST_DIR}/../../../csrc" CACHE PATH "The sources to run")
set(CMAKE_CXX_STANDARD 17)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# A copy, since beside the original its own cpu/dispatch.h would come first.
configure_file("${CSRC}/bindings.cpp" bindings.cpp COPYONLY)
file(GLOB kernels CONFIGURE_DEPENDS "${CSRC}/cuda/*.cu")
pybind11_add_module(_C NO_EXTRAS "${CMAKE_BINARY_DIR}/bindings.cpp" scheduler.cpp ${kernels})
target_include_directories(_C PRIVATE . "${CSRC}")
# So little scratch memory that small tests work in chunks.
target_compile_definitions(_C PRIVATE SEQIRL_SCRATCH_BYTES=262144 "SEQIRL_CUDA_BUILD=\"the shim\"")
target_link_options(_C PRIVATE -fsanitize=address,undefined)

# Fibers switch stacks behind the back of shadow stacks and of the sanitizer's own.
target_compile_options(_C PRIVATE -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing -fcf-protection=none)
set(sanitize -g1 -fsanitize=address,bounds,alignment,integer-divide-by-zero -fno-sanitize-recover=all
             --param=asan-use-after-return=0 -fno-sanitize-address-use-after-scope)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O2;-march=native;-ffp-contract=off;${sanitize}")
set_source_files_properties(scheduler.cpp PROPERTIES COMPILE_OPTIONS -O2)
