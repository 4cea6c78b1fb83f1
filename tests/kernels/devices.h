// The devices and types that every kernel test runs on.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lorafleet::kernels {

enum class Processor : uint8_t {
  kCpu,        // With its best instruction set, and float32 factors.
  kCpuPaired,  // With factors in bfloat16, as on a GPU.
  kCpuAvx2,
  kCpuFallback,
  kCuda,
};

struct Device {
  std::string name;
  Processor processor = Processor::kCpu;
  DType dtype = DType::kFloat32;

  bool rounds_factors() const { return processor == Processor::kCuda || processor == Processor::kCpuPaired; }
  // For `difference`, after one operation.
  double tolerance() const;
  // The same where keys and values have passed through the pool, or on a GPU.
  double stored_tolerance() const;
};

std::ostream& operator<<(std::ostream& out, const Device& device);

std::vector<Device> cpu_devices();
std::vector<Device> all_devices();

// Skips, with the reason, where the machine lacks the device.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override;
  void TearDown() override;
};

}  // namespace lorafleet::kernels
