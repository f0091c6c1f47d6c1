# Configures only if this nvcc, with its host compiler and runtime library, builds one of the real sources.
cmake_minimum_required(VERSION 3.24)
project(cuda_probe LANGUAGES CUDA)

set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(csrc "${CMAKE_CURRENT_LIST_DIR}/../../csrc")
try_compile(built "${CMAKE_BINARY_DIR}" SOURCES "${csrc}/cuda/dispatch.cu"
            CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${csrc}" CUDA_STANDARD 17 OUTPUT_VARIABLE log)
if(NOT built)
  message(FATAL_ERROR "${log}")
endif()
