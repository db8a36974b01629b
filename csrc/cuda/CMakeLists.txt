enable_language(CUDA)
pybind11_add_module(_cuda NO_EXTRAS module.cu)
target_compile_features(_cuda PRIVATE cuda_std_17)
# Machine code for Ampere and Hopper, and PTX for what comes after. A static runtime suits any torch.
set_target_properties(_cuda PROPERTIES CUDA_ARCHITECTURES "80-real;90" CUDA_RUNTIME_LIBRARY Static)
install(TARGETS _cuda LIBRARY DESTINATION bgtool)
