# cmake -B build -DCMAKE_CUDA_ARCHITECTURES=87 && cmake --build build && build/saxpy
# Add -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON for LTO.
cmake_minimum_required(VERSION 3.25)
project(saxpy CUDA CXX)

# dlatool takes nvcc's place in the device link, and CMake's flags for it stay as they are.
find_program(DLATOOL dlatool REQUIRED)
foreach(rule CMAKE_CUDA_DEVICE_LINK_EXECUTABLE CMAKE_CUDA_DEVICE_LINK_LIBRARY)
  string(REPLACE "<CMAKE_CUDA_COMPILER>" "\"${DLATOOL}\" link" ${rule} "${${rule}}")
endforeach()

set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
add_library(arithmetic STATIC arithmetic.cu)
add_executable(saxpy main.cu)
target_link_libraries(saxpy arithmetic)
