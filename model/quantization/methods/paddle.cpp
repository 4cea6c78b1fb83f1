// The packings that PaddleFormers writes and FastDeploy reads.
#include <bit>

#include "model/quantization/method.h"

namespace lorafleet::model {
namespace {

constexpr int kFp8Block = 128;
constexpr int kUsualRotation = 32;
constexpr int kLeastRotation = 8;

int rotation_of(const Json& config) {
  if (!config.flag("apply_hadamard")) return 0;
  const Json* size = config.get("hadamard_block_size");
  if (size == nullptr) return kUsualRotation;
  const auto block = static_cast<unsigned>(size->as_integer(kLeastRotation, kMostRotation));
  if (!std::has_single_bit(block)) size->refuse("a power of two");
  return static_cast<int>(block);
}

}  // namespace

std::string_view paddle_packing_key(const Json& config) {
  // A config may have several. The first says what PaddleFormers wrote, so it decides.
  for (const std::string_view key :
       {"weight_quantize_algo", "dense_quant_type", "quantization", "quant_type"}) {
    if (config.is_set(key)) return key;
  }
  return {};
}

// The other packings are ordered for one GPU's kernels, or keep their scales outside the checkpoint.
Method read_paddle(const Json& config) {
  const std::string_view key = paddle_packing_key(config);
  if (key.empty()) throw InputError("weight_quantize_algo or dense_quant_type must name Paddle's packing");
  require_one_of(config, key, {"a8w8linear", "fp8linear", "tensor_wise_fp8", "block_wise_fp8"});
  const std::string name = lowercase_text(config, key);
  // FastDeploy's CUDA kernels expect rotated weights under this name, but its Intel converter writes plain
  // ones.
  if (name == "tensor_wise_fp8" && config.get("apply_hadamard") == nullptr) {
    throw InputError(
        "tensor_wise_fp8 does not say whether the weights were rotated; set apply_hadamard to true or false");
  }
  Storage storage{.packing = Packing::kPaddle,
                  .format = {name == "a8w8linear" ? Coding::kInt8 : Coding::kFp8},
                  .smoothed = config.flag("shift") || config.flag("smooth"),
                  .rotation = rotation_of(config)};
  if (name == "block_wise_fp8") {
    refuse_if_set(config, "apply_hadamard", "rotated blocks of FP8");
    storage.format.group = storage.block_rows = kFp8Block;
  }
  return {.name = "Paddle", .usual = storage};
}

}  // namespace lorafleet::model
