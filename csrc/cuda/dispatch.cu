#include "cuda/device.cuh"

namespace seqirl::cuda {
namespace {

__global__ void probe() {}

}  // namespace

void use_device(int device) { check(cudaSetDevice(device)); }

std::string obstacle(int device) {
  try {
    use_device(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, probe));  // Fails unless the module holds code for this device.
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace seqirl::cuda
