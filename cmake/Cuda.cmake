# Decides whether and for which GPUs to build the CUDA kernels. It sets `with_cuda`, and
# `cuda_definitions`, which tell cc/core/cuda_support.cc what was built.
set(with_cuda OFF)
if(NOT DETOPS_CUDA)
  message(STATUS "detops: no CUDA kernels")
  return()
endif()

if(CMAKE_CUDA_COMPILER)
  set(ENV{CUDACXX} ${CMAKE_CUDA_COMPILER})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}")
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/build_support/cuda_toolkit.py
          "--architectures=${CMAKE_CUDA_ARCHITECTURES}"
  OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT CMAKE_CUDA_ARCHITECTURES nvcc)
if(NOT nvcc AND DETOPS_CUDA STREQUAL AUTO)
  message(STATUS "detops: no CUDA kernels, as there is no nvcc")
  return()
elseif(NOT nvcc)
  message(FATAL_ERROR "DETOPS_CUDA is ${DETOPS_CUDA}, but there is no nvcc on the PATH.")
endif()

foreach(architecture ${CMAKE_CUDA_ARCHITECTURES})
  if(NOT architecture MATCHES "^([0-9]+)([af]?)(-real|-virtual)?$")
    message(FATAL_ERROR "CUDAARCHS must be native, common, all, all-major or a list such as "
                        "80-real;90, but it holds '${architecture}'.")
  endif()
  if(NOT "${CMAKE_MATCH_3}" STREQUAL -virtual)
    string(APPEND machine_code ${CMAKE_MATCH_1},)
  endif()
  # PTX such as 90a is not for later GPUs.
  if(NOT "${CMAKE_MATCH_3}" STREQUAL -real AND "${CMAKE_MATCH_2}" STREQUAL "")
    string(APPEND ptx ${CMAKE_MATCH_1},)
  endif()
endforeach()

message(STATUS "detops: CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}, with ${nvcc}. "
               "If it fails, -Ccmake.define.DETOPS_CUDA=OFF builds without them.")
set(with_cuda ON)
set(CMAKE_CUDA_COMPILER ${nvcc})
# NVIDIA's wheels keep the libraries in lib, and their nvcc looks in lib64.
cmake_path(GET nvcc PARENT_PATH nvcc_folder)
if(EXISTS ${nvcc_folder}/../lib/libcudart_static.a)
  string(APPEND CMAKE_CUDA_FLAGS " -L\"${nvcc_folder}/../lib\"")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")  # for the host's code, which only launches kernels

string(REPLACE . ";" cuda_version ${CMAKE_CUDA_COMPILER_VERSION})
list(POP_FRONT cuda_version cuda_major cuda_minor)
set(cuda_definitions DETOPS_CUDA_MAJOR=${cuda_major} DETOPS_CUDA_MINOR=${cuda_minor}
                     DETOPS_CUDA_MACHINE_CODE=${machine_code} DETOPS_CUDA_PTX=${ptx})

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(cuda_options --extended-lambda --expt-relaxed-constexpr --fmad=false
                 -Wno-deprecated-gpu-targets)
if(DETOPS_WERROR)
  list(APPEND cuda_options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
