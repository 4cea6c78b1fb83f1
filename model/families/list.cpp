// The families that are served. Each is defined in a file of this folder.
#include <fmt/format.h>

#include <algorithm>

#include "model/family.h"

// The family's address, without a declaration in any header.
#define FAMILY(name)          \
  [] {                        \
    extern const Family name; \
    return &(name);           \
  }()

namespace lorafleet::model {

const Wrapper* wrapper_named(std::string_view model_type) {
  static constexpr auto kWrappers = std::to_array<Wrapper>({
      {"gemma3", "Gemma3ForConditionalGeneration", "gemma3_text", true},
      {"gemma4", "Gemma4ForConditionalGeneration", "gemma4_text", true},
      {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", "gemma4_unified_text", true},
      {"idefics3", "Idefics3ForConditionalGeneration", "llama", false, "text_model"},
      {"mistral3", "Mistral3ForConditionalGeneration", "mistral", true},
      {"qwen3_5", "Qwen3_5ForConditionalGeneration", "qwen3_5_text"},
      {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe_text"},
      {"qwen3_vl", "Qwen3VLForConditionalGeneration", "qwen3_vl_text"},
      {"qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe_text"},
  });
  const auto* found = std::ranges::find(kWrappers, model_type, &Wrapper::model_type);
  return found == kWrappers.end() ? nullptr : found;
}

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
      FAMILY(kGraniteMoe),
      FAMILY(kGraniteMoeHybrid),
      FAMILY(kQwen3Vl),
      FAMILY(kQwen3VlMoe),
      FAMILY(kQwen3Next),
      FAMILY(kQwen35),
      FAMILY(kQwen35Moe),
      FAMILY(kGemma2),
      FAMILY(kGemma3),
      FAMILY(kGemma4),
      FAMILY(kGemma4Unified),
      FAMILY(kGptOss),
      FAMILY(kOlmo2),
      FAMILY(kOlmo3),
      FAMILY(kSmolLm3),
      FAMILY(kMinistral3),
      FAMILY(kGlm4Moe),
      FAMILY(kGlm4MoeLite),
      FAMILY(kKimiK2),
      FAMILY(kErnie45),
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
