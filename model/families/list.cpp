// The families that are served. Each is defined in a file of this folder.
#include <fmt/format.h>

#include "model/family.h"

// The family's address, without a declaration in any header.
#define FAMILY(name)          \
  [] {                        \
    extern const Family name; \
    return &(name);           \
  }()

namespace lorafleet::model {

const Family& family_named(std::string_view model_type) {
  // clang-format off
  static const std::array families = {
      FAMILY(kLlama),
      FAMILY(kMistral),
      FAMILY(kQwen2),
      FAMILY(kQwen3),
      FAMILY(kPhi3),
      FAMILY(kGpt2),
      FAMILY(kMixtral),
      FAMILY(kQwen3Moe),
      FAMILY(kDeepseekV2),
      FAMILY(kDeepseekV3),
      FAMILY(kGranite),
  };
  // clang-format on
  for (const Family* family : families) {
    if (family->model_type == model_type) return *family;
  }
  std::string known;
  for (const Family* family : families)
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family->model_type);
  throw InputError(
      fmt::format("the model_type {} is not supported; these are: {}", in_quotes(model_type), known));
}

}  // namespace lorafleet::model
