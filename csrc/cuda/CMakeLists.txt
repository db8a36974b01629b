pybind11_add_module(_cuda NO_EXTRAS module.cu)
# Stated outright: otherwise the host standard is inherited, which CMake before 3.25.2 cannot ask of nvcc.
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CXX_STANDARD 17)
# Machine code for Ampere and Hopper, and PTX for what comes after. A static runtime suits any torch.
set_target_properties(_cuda PROPERTIES CUDA_ARCHITECTURES "80-real;90" CUDA_RUNTIME_LIBRARY Static)
install(TARGETS _cuda LIBRARY DESTINATION bgtool)
