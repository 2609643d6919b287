# libdetops_kernels.so and its Python binding. Neither needs TensorFlow.
file(GLOB shared_sources CONFIGURE_DEPENDS registry.cc core/*.cc */op.cc)
file(GLOB cpu_sources CONFIGURE_DEPENDS */*cpu.cc)
file(GLOB gpu_sources CONFIGURE_DEPENDS */*gpu.cu)

add_library(detops_kernels SHARED ${shared_sources})
find_package(Threads REQUIRED)
target_link_libraries(detops_kernels PRIVATE Threads::Threads)
target_link_options(detops_kernels PRIVATE LINKER:--exclude-libs,ALL)
if(NOT DETOPS_SANITIZE)
  target_link_options(detops_kernels PRIVATE LINKER:-z,defs)
endif()

function(add_backend name)
  add_library(${name} OBJECT ${ARGN})
  string(TOUPPER ${name} macro)
  target_compile_definitions(${name} PRIVATE DETOPS_${macro})
  target_compile_definitions(detops_kernels PRIVATE DETOPS_HAS_${macro})
  target_precompile_headers(${name} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/core/baseline.h>")
  target_link_libraries(detops_kernels PRIVATE ${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  if(NOT DETOPS_ISAS MATCHES "^(sse2|avx2|avx512)(;(sse2|avx2|avx512))*$")
    message(FATAL_ERROR "DETOPS_ISAS must list sse2, avx2 or avx512, but it is '${DETOPS_ISAS}'.")
  endif()
  foreach(isa ${DETOPS_ISAS})
    add_backend(${isa} ${cpu_sources})
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_backend(neon ${cpu_sources})
else()
  message(FATAL_ERROR "detops needs x86-64 or AArch64, not ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

# A source file has one language, so the host compiler reaches each .cu through a wrapper.
foreach(source ${gpu_sources})
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "#include \"cc/${name}\"\n")
  list(APPEND emulated_sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
endforeach()
add_backend(emulated ${emulated_sources})
if(NOT DETOPS_SANITIZE)
  target_compile_options(emulated PRIVATE -O1)
endif()

if(with_cuda)
  add_backend(cuda gpu/cub.cu ${gpu_sources})
  # Static and hidden: the library loads without a driver, and never binds to the cuda* stubs that
  # TensorFlow exports.
  target_link_libraries(detops_kernels PRIVATE CUDA::cudart_static)
  target_compile_definitions(detops_kernels PRIVATE
    DETOPS_CUDA_VERSION="${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
endif()

if(NOT pybind11_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_hint})
pybind11_add_module(_binding NO_EXTRAS binding/module.cc)
target_link_libraries(_binding PRIVATE detops_kernels)
if(DETOPS_SANITIZE)
  # These do little work, and instrumented code is slow to optimise.
  set_source_files_properties(registry.cc binding/module.cc PROPERTIES COMPILE_OPTIONS -O0)
endif()

install(TARGETS detops_kernels _binding LIBRARY DESTINATION detops_kernels)
