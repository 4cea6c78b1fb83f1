// The sizes and thresholds by which the CUDA back end chooses among its kernels. bench/tune.py sweeps them.
#pragma once

#include <array>
#include <string_view>

namespace lorafleet::kernels {

struct Tuning {
  int packed_rows = 256;      // Steps of more rows dequantize each matrix for cuBLASLt.
  int large_unit_rows = 33;   // From so many rows on, a packed product takes them 64 at a time, and not 32.
  int expert_unit_share = 2;  // An expert's unit holds so many times the mean of its pairs.
  int wide_lora_rows = 33;    // A segment of so many rows takes the wide kernels.
  int expand_units = 8;       // For each processor.
  int min_split_keys = 128;   // A smaller split would spend longer on finding its keys than on reading them.
  int max_key_splits = 256;   // One block joins them all.
  int reread_keys = 1 << 16;  // A short step gives up its graph where wide attention saves so many reads.
  int expanded_rows = 257;    // A run of so many rows has latent attention expand its keys and values.
};

struct TuningName {
  std::string_view name;
  int Tuning::* value;
};

inline constexpr auto kTuningNames = std::to_array<TuningName>({
    {"packed-rows", &Tuning::packed_rows},
    {"large-unit-rows", &Tuning::large_unit_rows},
    {"expert-unit-share", &Tuning::expert_unit_share},
    {"wide-lora-rows", &Tuning::wide_lora_rows},
    {"expand-units", &Tuning::expand_units},
    {"min-split-keys", &Tuning::min_split_keys},
    {"max-key-splits", &Tuning::max_key_splits},
    {"reread-keys", &Tuning::reread_keys},
    {"expanded-rows", &Tuning::expanded_rows},
});

}  // namespace lorafleet::kernels
