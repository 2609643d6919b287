# libdetops_kernels.so and its Python binding. Neither needs TensorFlow.
file(GLOB shared_sources CONFIGURE_DEPENDS registry.cc core/*.cc ops/*/op.cc)
file(GLOB cpu_sources CONFIGURE_DEPENDS ops/*/*cpu.cc)
file(GLOB gpu_sources CONFIGURE_DEPENDS ops/*/*gpu.cu)

add_library(detops_kernels SHARED ${shared_sources})
# These files are small, and most of their time goes to the standard headers. So they are compiled
# as one, and their private names must differ. Tools that read the compile commands need each file.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set_target_properties(detops_kernels PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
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
  target_link_libraries(detops_kernels PRIVATE ${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  if(NOT DETOPS_ISAS MATCHES "^(sse2|avx2|avx512)(;(sse2|avx2|avx512))*$")
    message(FATAL_ERROR "DETOPS_ISAS must list sse2, avx2 or avx512, but it is '${DETOPS_ISAS}'.")
  endif()
  foreach(isa sse2 avx2 avx512)
    if(isa IN_LIST DETOPS_ISAS)
      add_backend(${isa} ${cpu_sources})
      target_compile_definitions(${isa} PRIVATE ${all_but_the_narrowest})
      target_precompile_headers(${isa} PRIVATE core/baseline.h)
      set(all_but_the_narrowest DETOPS_WITHOUT_FLOAT64)
    endif()
  endforeach()
  if(TARGET sse2 AND NOT DETOPS_SANITIZE)
    # It serves only float64 and CPUs from before 2013. This halves its compile time.
    target_compile_options(sse2 PRIVATE $<$<CXX_COMPILER_ID:GNU>:-O1 -fpeel-loops>)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_backend(neon ${cpu_sources})
  target_precompile_headers(neon PRIVATE core/baseline.h)
else()
  message(FATAL_ERROR "detops needs x86-64 or AArch64, not ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

# nvcc takes longer over its headers than over most of our kernels, so these are compiled as one
# file. Their private names must therefore differ.
list(TRANSFORM gpu_sources REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE gpu_includes)
string(CONCAT gpu_includes ${gpu_includes})

if(DETOPS_EMULATED)
  file(CONFIGURE OUTPUT emulated.cc CONTENT "${gpu_includes}")
  add_backend(emulated ${CMAKE_CURRENT_BINARY_DIR}/emulated.cc)
  if(NOT DETOPS_SANITIZE)
    target_compile_options(emulated PRIVATE -O1)
  endif()
endif()

if(with_cuda)
  file(CONFIGURE OUTPUT cuda.cu CONTENT "#include \"cc/gpu/cub.cu\"\n${gpu_includes}")
  add_backend(cuda ${CMAKE_CURRENT_BINARY_DIR}/cuda.cu)
  target_compile_options(cuda PRIVATE --threads=0)
  # Static and hidden: the library loads without a driver, and never binds to the cuda* stubs that
  # TensorFlow exports.
  set_target_properties(detops_kernels PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  target_link_libraries(detops_kernels PRIVATE ${CMAKE_DL_LIBS})
  set_source_files_properties(core/cuda_support.cc PROPERTIES
    COMPILE_DEFINITIONS "${cuda_definitions}")
endif()

if(NOT pybind11_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_hint})
pybind11_add_module(_binding NO_EXTRAS binding/module.cc)
target_link_libraries(_binding PRIVATE detops_kernels)
# These do little work, and are slow to optimise.
set(least_optimised -O1)
if(DETOPS_SANITIZE)
  set(least_optimised -O0)
endif()
set_source_files_properties(registry.cc binding/module.cc PROPERTIES
  COMPILE_OPTIONS ${least_optimised})

install(TARGETS detops_kernels _binding LIBRARY DESTINATION detops_kernels)
