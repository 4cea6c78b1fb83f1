// What a quantization_config may not say, which splits it allows, and what its weights take.
#include <fmt/format.h>

#include "model/quantization/footprint.h"
#include "model/quantization/random_matrix.h"
#include "model/quantization/rounding.h"
#include "model/quantization/scheme.h"
#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using config::Rounding;
using testing::AllOf;
using testing::HasSubstr;

// Four layers. The inputs of o_proj are 512, and those of down_proj 768.
ModelSpec spec_with(const std::string& settings, const std::string& family = "llama") {
  return spec_from(fmt::format(
      R"({{"model_type": "{}", "num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 768, )"
      R"("num_attention_heads": 8, "vocab_size": 100, "quantization_config": {{{}}}}})",
      family, settings));
}

std::string compressed(const std::string& weights, const std::string& format = "pack-quantized",
                       const std::string& target = "Linear") {
  return fmt::format(R"("quant_method": "compressed-tensors", "format": "{}", )"
                     R"("config_groups": {{"g": {{"targets": ["{}"], "weights": {{{}}}}}}})",
                     format, target, weights);
}

TEST(Quantization, RefusesByNameWhatItCannotCompute) {
  const std::string gptq = R"("quant_method": "gptq", )";
  const std::string round = R"("quant_method": "auto-round", )";
  const std::string rotated = R"("weight_quantize_algo": "fp8linear", "apply_hadamard": true, )";
  const std::string four = R"("num_bits": 4)";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("quant_method": "torchao")", R"("torchao" is not supported)"},
      {R"("load_in_4bit": true, "bnb_4bit_quant_type": "af4")", "af4"},
      {R"("quant_method": "gguf")", "gguf"},
      {R"("quant_method": "mxfp4")", "mxfp4"},
      {R"("bits": 4)", "quant_method is missing"},
      {gptq + R"("bits": 2)", R"("bits" must be 4 or 8, not 2)"},
      {gptq + R"("bits": 3)", "not 3"},
      {gptq + R"("bits": 16)", "not 16"},
      {gptq + R"("group_size": 12)", "must be -1 or a multiple of 8, not 12"},
      {gptq + R"("group_size": 0)", "group_size"},
      {gptq + R"("checkpoint_format": "marlin")", "marlin"},
      {gptq + R"("is_marlin_format": true)", "Marlin"},
      {gptq + R"("format": "bitblas")", "bitblas"},
      {gptq + R"("pack_dtype": "int16")", "int16"},
      {gptq + R"("rotation": "hadamard")", "hadamard"},
      {gptq + R"("dynamic": {"+:.*up_proj": {"bits": 3}})", R"(up_proj": "bits" must be 4 or 8)"},
      {gptq + R"("dynamic": {"-:[": {}})", "not a valid regular expression"},
      {R"("quant_method": "awq", "version": "GEMV")", "GEMV"},
      {R"("quant_method": "awq", "bits": 8)", "4 for AWQ"},
      {R"("quant_method": "awq", "backend": "llm-awq")", "llm-awq"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", "e5m2"},
      {R"("quant_method": "fp8", "weight_block_size": [128, 100])", "weight_block_size"},
      {R"("quant_method": "fp8", "weight_block_size": [128])", "weight_block_size"},
      {R"("quant_method": "fp8", "weight_scale_semantics": "inverse")", "GPTQModel"},
      {round + R"("data_type": "mx_fp")", "mx_fp"},
      {round + R"("packing_format": "auto_round:llm_compressor")", "llm_compressor"},
      {round + R"("extra_config": {"lm_head": {"bits": 2}})", "lm_head"},
      {compressed(R"("num_bits": 2)"), "num_bits"},
      {compressed(four, "marlin-24"), "marlin-24"},
      {compressed(four, "nvfp4-pack-quantized"), "nvfp4"},
      {compressed(four, "dense"), "dense"},
      {compressed(four, "int-quantized"), "pack-quantized for 4 bits"},
      {compressed(four + R"(, "type": "float")"), "8 for floats"},
      {compressed(four + R"(, "strategy": "tensor_group")"), "tensor_group"},
      {compressed(four, "pack-quantized", "Embedding"), "quantized embeddings"},
      {compressed(four) + R"(, "sparsity_config": {"format": "sparse-24-bitmask"})", "sparse-24-bitmask"},
      {compressed(four) + R"(, "transform_config": {"config_groups": {}})", "transforms"},
      {R"("dense_quant_type": "wint4")", "wint4"},
      {R"("quantization": "w8a8")", "w8a8"},
      {R"("quant_type": "a8w8")", R"("a8w8" is not supported)"},
      {R"("weight_quantize_algo": "a8w4linear", "dense_quant_type": "block_wise_fp8")", "a8w4linear"},
      {R"("weight_quantize_algo": {"weight_only_int8": [".*"]})", "weight_quantize_algo"},
      {R"("dense_quant_type": "block_wise_fp8", "apply_hadamard": true)", "rotated blocks"},
      {rotated + R"("hadamard_block_size": 24)", "a power of two"},
      {rotated + R"("hadamard_block_size": 4)", "hadamard_block_size"},
      {rotated + R"("hadamard_block_size": 32)", "not for llama"},
  };
  for (const auto& [settings, cause] : cases) {
    EXPECT_THAT(error_of([&] { spec_with(settings); }),
                AllOf(HasSubstr("quantization_config"), HasSubstr(cause)))
        << settings;
  }
  EXPECT_THAT(error_of([] { spec_from(tiny_config("llama", R"("quantization": {"bits": 4})")); }),
              HasSubstr("MLX"));
}

TEST(Quantization, NamesMatchWholeComponents) {
  const Quantization quantization =
      spec_with(
          R"("quant_method": "fp8", "ignored_layers": ["model.layers.1", "mlp.gate", "*.2.mlp.up_proj"])")
          .quantization;
  EXPECT_FALSE(quantization.format_of(1, Module::kKey).quantized());
  EXPECT_FALSE(quantization.format_of(2, Module::kUp).quantized());
  EXPECT_FALSE(quantization.format_of(0, Module::kHead).quantized());
  EXPECT_TRUE(quantization.format_of(2, Module::kGate).quantized());
  EXPECT_TRUE(quantization.format_of(3, Module::kUp).quantized());
}

TEST(Quantization, ASplitMayNotCutAGroupOfInputs) {
  const auto refusal = [](const std::string& settings, int ranks) {
    return error_of([&] { check_groups(spec_with(settings), ranks); });
  };
  const std::string awq = R"("quant_method": "awq", "group_size": 128)";
  EXPECT_EQ(refusal(awq, 2), "no error");
  EXPECT_THAT(refusal(awq, 4), AllOf(HasSubstr("group size of 128 (AWQ"), HasSubstr("192 of the 768 inputs"),
                                     HasSubstr("down_proj"), testing::EndsWith("--tp can be 1, 2")));
  EXPECT_EQ(refusal(awq + R"(, "modules_to_not_convert": ["down_proj"])", 4), "no error");
  EXPECT_THAT(refusal(R"("quant_method": "fp8", "weight_block_size": [8, 256])", 2),
              HasSubstr("block size of 256"));
  EXPECT_EQ(refusal(R"("quant_method": "fp8", "weight_block_size": [500, 32])", 8), "no error");
  EXPECT_EQ(refusal(R"("quant_method": "gptq", "group_size": 128, "desc_act": true)", 8), "no error");
  EXPECT_EQ(refusal(R"("quant_method": "gptq", "group_size": -1)", 8), "no error");
  EXPECT_EQ(refusal(compressed(R"("num_bits": 4, "group_size": 128, "actorder": "group")"), 8), "no error");
  EXPECT_THAT(refusal(compressed(R"("num_bits": 4, "group_size": 128, "actorder": "weight")"), 8),
              HasSubstr("o_proj"));
}

TEST(Quantization, ASplitMayNotCutABlockOfRotatedInputs) {
  const ModelSpec spec =
      spec_with(R"("weight_quantize_algo": "fp8linear", "apply_hadamard": true, "hadamard_block_size": 256)",
                "ernie4_5");
  EXPECT_THAT(error_of([&] { check_groups(spec, 2); }),
              AllOf(HasSubstr("block size of 256"), HasSubstr("384 of the 768 inputs")));
}

TEST(Quantization, ARotatedUnitVectorIsARowOfSylvestersMatrix) {
  for (unsigned block = 8; block <= kMostRotation; block *= 2) {
    const unsigned row = block - 3;
    std::vector<float> values(size_t{2} * block);
    std::vector<float> expected = values;
    values[block + row] = 1;
    for (unsigned col = 0; col < block; ++col)
      expected[block + col] = std::popcount(row & col) % 2 == 0 ? 1 : -1;
    rotate_blocks(values, static_cast<int>(block));
    EXPECT_EQ(values, expected) << block;
  }
}

TEST(Quantization, OnlyAStoredOneChangesTheFingerprint) {
  ModelSpec spec = spec_with("");
  const std::string plain = fingerprint_of(spec);
  round_at_load(spec, Rounding::kInt4);
  EXPECT_EQ(fingerprint_of(spec), plain);
  EXPECT_NE(fingerprint_of(spec_with(R"("quant_method": "awq")")), plain);
}

TEST(Quantization, AFootprintCountsCodesScalesAndZeroPoints) {
  ModelSpec spec = spec_with("");
  const uint64_t linears = 4 * (4 * 512 * 512 + 3 * 512 * 768);
  const uint64_t rest = model_bytes(spec, DType::kBfloat16) - 2 * linears;
  EXPECT_EQ(rest, 2 * (2 * 100 * 512 + 9 * 512));
  round_at_load(spec, Rounding::kInt4);
  EXPECT_EQ(model_bytes(spec, DType::kBfloat16), rest + linears / 2 + linears / 64 * 5);
}

TEST(Quantization, AnFp8CodeIsTheNearestAndEvenOnATie) {
  for (uint8_t code = 0; code < 0x7e; ++code) {
    const float tie = (fp8_value(code) + fp8_value(code + 1)) / 2;
    EXPECT_EQ(fp8_code(-fp8_value(code)), code | 0x80);
    EXPECT_EQ(fp8_code(tie * 0.9999F), code);
    EXPECT_EQ(fp8_code(tie), code + code % 2);
    EXPECT_EQ(fp8_code(tie * 1.0001F), code + 1);
  }
  EXPECT_EQ(fp8_code(1e9F), 0x7e);
}

TEST(Quantization, DummyWeightsAreAlikeInEveryFormat) {
  const RandomMatrix plain({}, 5, 200, 0.5F, 7);
  const std::vector<float> expected = row_of(plain.view(), 4);
  EXPECT_THAT(expected, AllOf(testing::Contains(testing::Gt(0.45F)), testing::Contains(testing::Lt(-0.45F))));
  for (const WeightFormat format : {WeightFormat{Coding::kFp8}, {Coding::kInt8}, {Coding::kInt4, 64}}) {
    const RandomMatrix packed(format, 5, 200, 0.5F, 7);
    EXPECT_THAT(row_of(packed.view(), 4), testing::Pointwise(testing::FloatNear(0.5F / 14), expected));
  }
}

}  // namespace
}  // namespace lorafleet::model
