find_package(Threads REQUIRED)

pybind11_add_module(_cpu NO_EXTRAS module.cpp threads.cpp paths/portable.cpp paths/avx2.cpp paths/avx512_bf16.cpp)
target_include_directories(_cpu PRIVATE . ..)
target_link_libraries(_cpu PRIVATE Threads::Threads)
# Every fused multiply-add is spelled out, so that all tile shapes round alike.
target_compile_options(_cpu PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi)

if(BGTOOL_EMULATE_AVX512)
  target_sources(_cpu PRIVATE paths/avx512_emulated.cpp)
  target_compile_definitions(_cpu PRIVATE BGTOOL_EMULATE_AVX512)
else()  # The emulated path runs the same float32 code on as many lanes, and each path is slow to build.
  target_sources(_cpu PRIVATE paths/avx512.cpp)
endif()

install(TARGETS _cpu LIBRARY DESTINATION bgtool)
