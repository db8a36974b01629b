cmake_minimum_required(VERSION 3.24)
project(bgtool LANGUAGES CXX)

option(BGTOOL_CUDA "Build the CUDA module where nvcc 11.8 or later is found" ON)
option(BGTOOL_EMULATE_AVX512 "For tests: add the AVX-512 path's logic with its intrinsics in software" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_subdirectory(csrc/cpu)

if(BGTOOL_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 11.8)  # The first to know Hopper.
      message(WARNING "nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than 11.8, so the GPU's filter will run in torch.")
    else()
      add_subdirectory(csrc/cuda)
    endif()
  endif()
endif()
