# Adds the CUDA kernels to _C if they can be built, and tells the module what was built and why.
set(SEQIRL_CUDA "" CACHE STRING "AUTO, ON or OFF; by default the environment's SEQIRL_CUDA, else AUTO")
option(SEQIRL_CUDA_STRICT "Fail on any nvcc warning or register spill" OFF)

set(cuda_mode "${SEQIRL_CUDA}")
if(cuda_mode STREQUAL "")
  set(cuda_mode "$ENV{SEQIRL_CUDA}")
endif()
string(TOUPPER "${cuda_mode}" cuda_mode)
if(NOT cuda_mode MATCHES "^(AUTO|ON|OFF|)$")
  message(FATAL_ERROR "SEQIRL_CUDA must be AUTO, ON or OFF, got ${cuda_mode}")
endif()

# Sets `obstacle` to why the kernels cannot be built, or leaves it empty. enable_language cannot fail gently, so
# everything that it needs is tried here first.
function(find_cuda_obstacle)
  if(cuda_mode STREQUAL "OFF")
    set(obstacle "SEQIRL_CUDA was OFF" PARENT_SCOPE)
    return()
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT "$ENV{CUDACXX}" STREQUAL "")
    set(CMAKE_CUDA_COMPILER "$ENV{CUDACXX}" CACHE FILEPATH "nvcc" FORCE)
  endif()
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    set(obstacle "nvcc was not found" PARENT_SCOPE)
    return()
  endif()

  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9]+\\.[0-9]+)")
    set(obstacle "nvcc did not give its version" PARENT_SCOPE)
    return()
  elseif(CMAKE_MATCH_1 VERSION_LESS 12.0)
    set(obstacle "nvcc ${CMAKE_MATCH_1} is older than 12.0" PARENT_SCOPE)
    return()
  endif()

  execute_process(
    COMMAND "${CMAKE_COMMAND}" --fresh -S "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cuda_probe" -B cuda_probe -G "${CMAKE_GENERATOR}"
            "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}" "-DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER}"
            "-DCMAKE_CUDA_HOST_COMPILER=${CMAKE_CUDA_HOST_COMPILER}" "-DCMAKE_CUDA_FLAGS=${CMAKE_CUDA_FLAGS}"
    WORKING_DIRECTORY "${CMAKE_BINARY_DIR}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE log)
  if(failed)
    message(STATUS "${log}")
    # The first error, as far as it is safe inside a C string on a command line.
    string(REGEX MATCH "(error|fatal) *: +(#error -* *)?([A-Za-z0-9 _.,:'/+!-]+)" cause "${log}")
    if(cause)
      string(STRIP ": ${CMAKE_MATCH_3}" cause)
    endif()
    set(obstacle "nvcc could not build a test program${cause}" PARENT_SCOPE)
  endif()
endfunction()

set(obstacle "")
find_cuda_obstacle()
if(obstacle AND cuda_mode STREQUAL "ON")
  message(FATAL_ERROR "SEQIRL_CUDA is ON, but ${obstacle}")
elseif(obstacle)
  set(cuda_build "no kernels: ${obstacle}")
else()
  # Code for 8.0 also runs on 8.6 and 8.9. Newer devices compile the PTX for 9.0 on first use.
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
  enable_language(CUDA)
  file(GLOB cuda_kernels CONFIGURE_DEPENDS csrc/cuda/*.cu)
  target_sources(_C PRIVATE ${cuda_kernels})
  set_target_properties(_C PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 17
                                      CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Static)
  if(SEQIRL_CUDA_STRICT)
    target_compile_options(_C PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xptxas=-warn-spills,-Werror>")
  endif()
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set(cuda_definitions "SEQIRL_CUDA_ARCHITECTURES=\"${architectures}\"")
  set(cuda_build "kernels from nvcc ${CMAKE_CUDA_COMPILER_VERSION}")
endif()

message(STATUS "seqirl CUDA: ${cuda_build}")
set_property(SOURCE csrc/bindings.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${cuda_definitions} "SEQIRL_CUDA_BUILD=\"${cuda_build}\"")
