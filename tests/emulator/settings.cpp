// Reads the EMULATED_* variables.
#include "tests/emulator/settings.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <thread>

#include "base/error.h"

namespace lorafleet::emulator {
namespace {

constexpr size_t kKiB = size_t{1} << 10;
constexpr size_t kMiB = size_t{1} << 20;

// The first has few processors, so that grids are small and their blocks loop, and the least shared memory of
// any GPU that is served.
constexpr std::array<GpuModel, 4> kModels = {{{"GPU", 80, 6, 24'576 * kMiB, 99 * kKiB},
                                              {"L4", 89, 58, 22'480 * kMiB, 99 * kKiB},
                                              {"A100", 80, 108, 81'040 * kMiB, 163 * kKiB},
                                              {"H100", 90, 132, 81'000 * kMiB, 227 * kKiB}}};

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

Settings read_settings() {
  const std::string name = variable("EMULATED_GPU", "GPU");
  const auto* model = std::ranges::find(kModels, name, &GpuModel::name);
  invariant(model != kModels.end(), "EMULATED_GPU is L4, A100 or H100");
  int gpus = std::stoi(variable("EMULATED_GPUS", "4"));
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    const std::string_view list = visible;
    gpus = list.empty() ? 0 : std::min(gpus, static_cast<int>(std::ranges::count(list, ',')) + 1);
  }
  const std::string work = variable("EMULATED_WORK", "compute");
  invariant(work == "check" || work == "compute" || work == "compute-all",
            "EMULATED_WORK is check, compute or compute-all");
  return {.gpu = *model,
          .gpus = gpus,
          .computes = work != "check",
          .computes_warm_up = work == "compute-all",
          .others_bytes = std::stoul(variable("EMULATED_OTHERS_MIB", "0")) * kMiB,
          .driver_version = std::stoi(variable("EMULATED_DRIVER", std::to_string(CUDART_VERSION)))};
}

// EMULATED_FAULT is "EFFECT CALL [GPU]".
struct Fault {
  Fault() {
    std::istringstream words(variable("EMULATED_FAULT", ""));
    words >> effect >> call;
    if (!(words >> gpu)) gpu = -1;
    invariant(effect.empty() || effect == "fail" || effect == "hang" || effect == "slow",
              "EMULATED_FAULT starts with fail, hang or slow");
  }

  std::string effect;
  std::string call;
  int gpu = -1;  // -1 for all.
  std::string trigger_file = variable("EMULATED_FAULT_FILE", "");
};

}  // namespace

const Settings& settings() {
  static const Settings read = read_settings();
  return read;
}

bool fails(std::string_view call, int gpu) {
  static const Fault fault;
  if (call != fault.call || (fault.gpu >= 0 && fault.gpu != gpu)) return false;
  if (!fault.trigger_file.empty() && !std::filesystem::exists(fault.trigger_file)) return false;
  while (fault.effect == "hang") pause();
  if (fault.effect == "slow") std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return fault.effect == "fail";
}

}  // namespace lorafleet::emulator
