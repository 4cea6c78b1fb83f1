// Each row's adapters, for the kernels of experts and of kv_up, which find them by row.
#pragma once

#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/device/upload.h"
#include "kernels/cuda/lora/lora.h"

namespace lorafleet::kernels::cuda {

// Kernels take a LoRA's ranks in passes of so many.
inline constexpr int kRowPassGroups = 8;
inline constexpr int kRowPassRanks = kRowPassGroups * model::kTileRanks;

struct RowLoras {
  const void* pool = nullptr;
  int tiles_per_page = 0;
  int table_entries = 0;
  const LoraTerm* terms = nullptr;
  const TermRange* rows = nullptr;  // Null if no kernel need look.
};

// The lists keep their addresses, so graphs can name them.
class RowLoraLists {
 public:
  RowLoraLists(const BackendSetup& setup, std::vector<model::Module> modules);

  // With narrow forms only, the result depends on nothing but whether the step has any adapter.
  // Of each range in `listed_once`, only the first row is given its adapters.
  RowLoras stage(std::span<const Segment> segments, int bucket, Forms forms, const void* pool, Upload& upload,
                 std::span<const Range> listed_once = {}) const;

 private:
  const BackendSetup& setup_;
  std::vector<model::Module> modules_;
  DeviceArray<LoraTerm> terms_;
  DeviceArray<TermRange> rows_;
};

}  // namespace lorafleet::kernels::cuda
