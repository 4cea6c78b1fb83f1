// What config.json may not say. test_against_libraries.py holds what it may to transformers.
#include "model/spec.h"

#include "base/error.h"
#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string refusal_of(const std::string& config) {
  return error_of([&] { spec_from(config); });
}

TEST(Spec, RefusesByNameWhatItCannotCompute) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"nemotron_h", R"("architectures": ["NemotronHForCausalLM"])", "NemotronHForCausalLM"},
      {"granitemoehybrid", R"("layer_types": ["mamba", "attention"])", "mamba"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("final_logit_softcapping": 30)", "final_logit_softcapping"},
      {"gemma4_text", R"("per_layer_config": {"1": {"intermediate_size": 24}})", "per_layer_config"},
      {"gpt_oss", R"("swiglu_limit": 10)", "swiglu_limit"},
      {"qwen3_5_text", R"("output_gate_type": "sigmoid")", "output_gate_type"},
      {"qwen3_5", "", "text_config"},
      {"mamba", "", R"("mamba" is not supported; these are: llama)"},
      {"llama", R"("architectures": ["LlamaForTokenClassification"])", "LlamaForTokenClassification"},
      {"llama", R"("quantization_config": {"quant_method": "hqq"})", "hqq"},
      {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic"},
      {"qwen2", R"("rope_scaling": {"type": "mrope"})", "mrope"},
      {"qwen3", R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "each kind of layer"},
      {"llama", R"("rope_scaling": {"rope_type": "llama3", "factor": 8})", "low_freq_factor"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 2}, "partial_rotary_factor": 0.5)",
       "partial_rotary"},
      {"phi3", R"("rope_scaling": {"type": "su", "short_factor": [1, 1], "long_factor": [1]})",
       "short_factor"},
      {"llama", R"("rope_theta": 0)", "rope_theta"},
      {"llama", R"("hidden_act": "relu2")", "relu2"},
      {"llama", R"("is_causal": false)", "is_causal"},
      {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
      {"qwen2", R"("layer_types": ["full_attention", "linear_attention"])", "linear_attention"},
      {"qwen2", R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types disagrees"},
      {"qwen2", R"("layer_types": ["full_attention"])", "2 layers"},
      {"llama", R"("num_key_value_heads": 3)", "num_key_value_heads (3)"},
      {"llama", R"("head_dim": 3)", "even"},
      {"gpt2", R"("hidden_size": 9)", "cannot be split"},
      {"llama", R"("num_hidden_layers": 0)", "num_hidden_layers"},
      {"llama", R"("num_attention_heads": null)", "num_attention_heads"},
      {"llama", R"("hidden_size": 18446744073709551615)", "hidden_size"},
      {"llama", R"("vocab_size": "10")", "vocab_size"},
      {"llama", R"("tie_word_embeddings": "no")", "tie_word_embeddings"},
      {"mistral", R"("sliding_window": -1)", "sliding_window"},
      {"mixtral", R"("num_experts_per_tok": 9)", "num_experts_per_tok (9)"},
      {"qwen3_moe", R"("num_experts": 100000)", "num_experts"},
      {"deepseek_v2", "", "num_experts_per_tok"},
      {"deepseek_v2", R"("num_experts_per_tok": 2, "norm_topk_prob": true)", "norm_topk_prob"},
      {"deepseek_v2", R"("num_experts_per_tok": 2, "topk_method": "noaux_tc")", "topk_method"},
      {"deepseek_v2", R"("num_experts_per_tok": 2, "moe_layer_freq": 2)", "moe_layer_freq"},
      {"deepseek_v3", R"("first_k_dense_replace": 1, "n_group": 7)", "n_group (7)"},
      {"deepseek_v3", R"("first_k_dense_replace": 1, "scoring_func": "softmax")", "scoring_func"},
      {"deepseek_v3", R"("qk_rope_head_dim": 7)", "even"},
  };
  for (const auto& [family, setting, cause] : cases) {
    EXPECT_THAT(refusal_of(tiny_config(family, setting)), AllOf(HasSubstr("config.json"), HasSubstr(cause)))
        << setting;
  }
}

TEST(Spec, NamesWhatIsWrongWithTheFile) {
  EXPECT_THAT(refusal_of(""), HasSubstr("empty"));
  EXPECT_THAT(refusal_of("{}"), HasSubstr("\"model_type\" is missing"));
  EXPECT_THAT(refusal_of("[1]"), HasSubstr("expected a JSON object"));
  EXPECT_THAT(refusal_of("{\n\"a\": 1,\n}"), HasSubstr("line 3"));
  EXPECT_THAT(refusal_of("{\"a\": \"\xff\"}"), AllOf(HasSubstr("UTF-8"), Not(HasSubstr("\xff"))));
  EXPECT_THAT(refusal_of(std::string("\xff\xfe{\0}\0", 6)), HasSubstr("UTF-16"));
  EXPECT_THAT(refusal_of("<!DOCTYPE html>"), HasSubstr("web page"));

  const ScratchFolder folder;
  EXPECT_THROW(read_spec(folder.path()), NotFoundError);
  folder.write("adapter_config.json", "{}");
  EXPECT_THAT(error_of([&] { read_spec(folder.path()); }), HasSubstr("an adapter, not a model"));
}

TEST(Spec, ReadsBothSpellingsOfTheType) {
  EXPECT_EQ(spec_from(tiny_config("llama", R"("torch_dtype": "bfloat16")")).stored_dtype, DType::kBfloat16);
  EXPECT_EQ(spec_from(tiny_config("llama", R"("dtype": "float16", "torch_dtype": "bfloat16")")).stored_dtype,
            DType::kFloat16);
  EXPECT_EQ(spec_from(tiny_config("llama")).stored_dtype, DType::kFloat32);
}

TEST(Spec, TheFingerprintFollowsTheArithmeticAndNotTheSpelling) {
  const auto fingerprint = [](const std::string& more) {
    return fingerprint_of(spec_from(tiny_config("mistral", R"("head_dim": 4, )" + more)));
  };
  const std::string plain = fingerprint(R"("rope_theta": 500)");
  EXPECT_EQ(plain, fingerprint(R"("rope_parameters": {"rope_theta": 500.0}, "_name_or_path": "x")"));
  EXPECT_EQ(plain, fingerprint_of(spec_from(
                       "\xef\xbb\xbf" + tiny_config("mistral", "\"head_dim\": 4,\r\n\"rope_theta\": 5e2"))));
  for (const std::string change :
       {R"("rope_theta": 510)", R"("sliding_window": 9)", R"("rms_norm_eps": 1e-5)",
        R"("tie_word_embeddings": true)", R"("vocab_size": 11)", R"("hidden_act": "gelu")"}) {
    EXPECT_NE(plain, fingerprint(R"("rope_theta": 500, )" + change)) << change;
  }
}

TEST(Spec, TheContextLengthIsBoundedByTheModels) {
  const ModelSpec spec = spec_from(tiny_config("llama"));
  EXPECT_EQ(context_length(spec, std::nullopt), 64);
  EXPECT_EQ(context_length(spec, 20), 20);
  EXPECT_THAT(error_of([&] { context_length(spec, 65); }), AllOf(HasSubstr("65"), HasSubstr("64")));
  EXPECT_THAT(error_of([&] { context_length(spec, 0); }), HasSubstr("positive"));
  EXPECT_EQ(spec_from(tiny_config("qwen2", R"("rope_scaling": {"type": "yarn", "factor": 4})")).max_positions,
            256);
}

}  // namespace
}  // namespace lorafleet::model
