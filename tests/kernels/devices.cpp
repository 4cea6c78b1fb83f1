// Lists the devices, and holds Highway to one instruction set for the length of a test.
#include "tests/kernels/devices.h"

#include <hwy/targets.h>

#include "kernels/backend.h"
#include "kernels/cpu/device/processor.h"

namespace lorafleet::kernels {

double Device::tolerance() const { return rounds_factors() ? stored_tolerance() : 2e-5; }

// Eight of the type's largest rounding errors, as a value is rounded at several points of an operation.
double Device::stored_tolerance() const {
  if (dtype == DType::kFloat32) return 2e-5;
  return dtype == DType::kBfloat16 ? 8 * 0x1p-8 : 8 * 0x1p-11;
}

std::ostream& operator<<(std::ostream& out, const Device& device) { return out << device.name; }

std::vector<Device> cpu_devices() {
  return {{"CpuFloat32", Processor::kCpu, DType::kFloat32},
          {"CpuBfloat16", Processor::kCpu, DType::kBfloat16},
          {"CpuPairedBfloat16", Processor::kCpuPaired, DType::kBfloat16},
          {"CpuAvx2Float32", Processor::kCpuAvx2, DType::kFloat32},
          {"CpuAvx2Bfloat16", Processor::kCpuAvx2, DType::kBfloat16},
          {"CpuFallbackFloat32", Processor::kCpuFallback, DType::kFloat32},
          {"CpuFallbackBfloat16", Processor::kCpuFallback, DType::kBfloat16}};
}

std::vector<Device> all_devices() {
  std::vector<Device> devices = cpu_devices();
  devices.push_back({"CudaBfloat16", Processor::kCuda, DType::kBfloat16});
  devices.push_back({"CudaFloat16", Processor::kCuda, DType::kFloat16});
  return devices;
}

void DeviceTest::SetUp() {
  switch (GetParam().processor) {
    case Processor::kCpu:
      break;
    case Processor::kCpuPaired:
      if (!cpu::has_pair_products()) GTEST_SKIP() << "the processor has no fast AVX512-BF16";
      break;
    case Processor::kCpuAvx2:
      if ((hwy::SupportedTargets() & HWY_AVX3) == 0)
        GTEST_SKIP() << "AVX2 is missing, or is the best there is";
      hwy::SetSupportedTargetsForTest(HWY_AVX2);
      break;
    case Processor::kCpuFallback:
      hwy::SetSupportedTargetsForTest(HWY_EMU128 | HWY_SCALAR);
      break;
    case Processor::kCuda:
      if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU, or this build has no CUDA back end";
      break;
  }
}

void DeviceTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

}  // namespace lorafleet::kernels
