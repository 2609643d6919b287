# libdetops_ops.so and libdetops_xla.so. They are apart so that the ops still load where the XLA
# part cannot.
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/build_support/installed_tensorflow.py
                OUTPUT_VARIABLE tensorflow_facts OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
list(GET tensorflow_facts 0 tensorflow_version)
list(GET tensorflow_facts 1 tensorflow_dir)
message(STATUS "detops: TensorFlow ${tensorflow_version}")

# Bazel adds prefixes to these folders' names in some versions.
set(external ${tensorflow_dir}/include/external)
file(GLOB third_party_headers
  ${external}/*farmhash_archive/src ${external}/*highwayhash ${external}/*ml_dtypes_py
  ${external}/*protobuf*/third_party/utf8_range)
add_library(tensorflow INTERFACE)
target_include_directories(tensorflow SYSTEM INTERFACE
  ${tensorflow_dir}/include ${third_party_headers})
target_compile_definitions(tensorflow INTERFACE
  NDEBUG _GLIBCXX_USE_CXX11_ABI=1 EIGEN_MAX_ALIGN_BYTES=64)
target_link_libraries(tensorflow INTERFACE ${tensorflow_dir}/libtensorflow_framework.so.2)
target_link_options(tensorflow INTERFACE LINKER:-z,defs)
if(tensorflow_version VERSION_GREATER_EQUAL 2.23)
  target_compile_features(tensorflow INTERFACE cxx_std_20)
  # libc++ names its namespace std::__1. Without this check, only the last link would fail.
  execute_process(COMMAND grep -q _ZNSt3__1 ${tensorflow_dir}/libtensorflow_framework.so.2
                  RESULT_VARIABLE lacks_libcxx)
  if(NOT lacks_libcxx AND NOT CMAKE_CXX_FLAGS MATCHES "stdlib=libc")
    message(FATAL_ERROR "TensorFlow ${tensorflow_version} uses libc++. Install Clang and libc++, and run: "
      "CXX=clang++ CXXFLAGS=-stdlib=libc++ pip install -Ccmake.define.DETOPS_CUDA=OFF .")
  endif()
endif()

# Against libraries of this size, the default linker takes several times as long.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold have_gold)
if(have_gold)
  target_link_options(tensorflow INTERFACE -fuse-ld=gold)
endif()

# Nearly all of these files' time goes to TensorFlow's headers. The lowering runs once a graph.
set_source_files_properties(ops.cc xla_handlers.cc PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(xla_lowering.cc PROPERTIES COMPILE_OPTIONS -O0)

add_library(detops_ops MODULE ops.cc)
target_link_libraries(detops_ops PRIVATE detops_kernels tensorflow)

add_library(detops_xla MODULE xla_lowering.cc xla_handlers.cc)
target_link_libraries(detops_xla PRIVATE
  detops_kernels ${tensorflow_dir}/libtensorflow_cc.so.2 tensorflow)

file(CONFIGURE OUTPUT tensorflow_version.txt CONTENT "${tensorflow_version}\n")
install(TARGETS detops_ops detops_xla LIBRARY DESTINATION detops_kernels)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorflow_version.txt DESTINATION detops_kernels)
