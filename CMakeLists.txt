cmake_minimum_required(VERSION 3.24)
project(bgtool LANGUAGES CXX)

option(BGTOOL_CUDA "Build the CUDA module where nvcc is found" ON)
option(BGTOOL_EMULATE_AVX512 "For tests: add the AVX-512 path's logic with its intrinsics in software" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_subdirectory(csrc/cpu)

if(BGTOOL_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    add_subdirectory(csrc/cuda)
  endif()
endif()
