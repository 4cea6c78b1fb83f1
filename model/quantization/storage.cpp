// Puts a storage into words.
#include "model/quantization/storage.h"

#include <fmt/format.h>

namespace lorafleet::model {

std::string describe(const Storage& storage) {
  const Coding coding = storage.format.coding;
  const int group = storage.format.group;
  if (coding == Coding::kFp4) return "MXFP4";
  if (coding == Coding::kNf4 || coding == Coding::kBnbFp4) return coding == Coding::kNf4 ? "NF4" : "FP4";
  if (storage.packing == Packing::kGguf) return fmt::format("{} bits", bits_of(coding));
  std::string codes = coding == Coding::kFp8 ? "FP8" : fmt::format("{} bits", bits_of(coding));
  if (storage.rotation > 0)
    return fmt::format("{} on inputs rotated in blocks of {}", codes, storage.rotation);
  if (group == 0) return codes;
  if (storage.block_rows > 1) return fmt::format("{} in blocks of {} x {}", codes, storage.block_rows, group);
  return fmt::format("{} in {}groups of {}", codes, storage.act_order ? "act-order " : "", group);
}

}  // namespace lorafleet::model
