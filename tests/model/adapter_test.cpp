// What an adapter's files may hold. test_against_libraries.py holds targets, ranks and scales to PEFT.
#include "adapter/adapter.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string kPeft = "base_model.model.";
const std::string kValue = kPeft + "model.layers.1.self_attn.v_proj";

// Rank 3 on the value projection of both layers.
Tensors value_loras(const std::string& layers = kPeft + "model.layers.",
                    const std::string& adapter_name = "") {
  Tensors tensors;
  for (const int layer : {0, 1}) {
    tensors[fmt::format("{}{}.self_attn.v_proj.lora_A{}.weight", layers, layer, adapter_name)] = {{3, 8}};
    tensors[fmt::format("{}{}.self_attn.v_proj.lora_B{}.weight", layers, layer, adapter_name)] = {{4, 3}};
  }
  return tensors;
}

class AdapterTest : public testing::Test {
 protected:
  // `more` overrides the config's members.
  Adapter read(const std::string& more = "", std::string_view base_name = {}) {
    config = fmt::format(R"({{"peft_type": "LORA", "r": 3, "target_modules": ["v_proj"]{}{}}})",
                         more.empty() ? "" : ", ", more);
    weights = safetensors_of(tensors);
    std::vector<AdapterFile> files = {{"adapter_config.json", bytes_of(config)},
                                      {"adapter_model.safetensors", bytes_of(weights)}};
    return read_adapter(spec, files, {.name = std::string(base_name), .max_extra_vocab = 2});
  }

  std::string refusal(const std::string& more = "") {
    return error_of([&] { read(more); });
  }

  void add_head_lora() {
    tensors[kPeft + "lm_head.lora_A.weight"] = {{3, 8}};
    tensors[kPeft + "lm_head.lora_B.weight"] = {{10, 3}};
  }

  ModelSpec spec = spec_from(tiny_config("qwen2"));
  Tensors tensors = value_loras();
  std::string config;
  std::string weights;
};

TEST_F(AdapterTest, AMissingAlphaIsEight) {
  EXPECT_FLOAT_EQ(read().targets.at(0).scale, 8.0 / 3);
  EXPECT_FLOAT_EQ(read(R"("use_rslora": true)").targets.at(0).scale, 8 / std::sqrt(3.0));
  EXPECT_THAT(read(R"("use_rslora": null, "lora_dropout": 0, "next_years": null, "others": [])").warnings,
              IsEmpty());
}

TEST_F(AdapterTest, AFusedLoraSharesItsAAndSplitsItsB) {
  spec = spec_from(tiny_config("phi3"));
  tensors = {{kPeft + "model.layers.1.self_attn.qkv_proj.lora_A.weight", {{3, 8}}},
             {kPeft + "model.layers.1.self_attn.qkv_proj.lora_B.weight", {{16, 3}, 0}}};
  const Adapter adapter = read(R"("target_modules": ["qkv_proj"], "layers_to_transform": 1)");
  ASSERT_EQ(adapter.targets.size(), 3);
  EXPECT_EQ(adapter.targets[2].module, Module::kValue);
  EXPECT_EQ(adapter.matrices[2].a.data, adapter.matrices[0].a.data);
  EXPECT_EQ(adapter.matrices[2].b.rows, 4);
  EXPECT_THAT(row_of(adapter.matrices[2].b, 0), ElementsAre(36, 37, 38));
}

TEST_F(AdapterTest, MapsTheKnownSpellings) {
  for (const std::string& layers :
       {kPeft + kPeft + "model.layers.", std::string("model.layers."), "module." + kPeft + "model.layers.",
        kPeft + "_orig_mod.model._fsdp_wrapped_module.layers.", kPeft + "language_model.model.layers.",
        kPeft + "model.language_model.layers."}) {
    for (const std::string adapter_name : {"", ".default"}) {
      tensors = value_loras(layers, adapter_name);
      EXPECT_EQ(read().targets.size(), 2) << layers;
    }
  }
  const Adapter wrapped = read(
      R"("target_modules": ".*language_model.*v_proj", "alpha_pattern": {"language_model.layers.1.*": 30})");
  EXPECT_EQ(wrapped.targets.at(1).scale, 10);
  EXPECT_THAT(wrapped.warnings, ElementsAre(HasSubstr("wrapped model")));
}

TEST_F(AdapterTest, SplitsTheVectorsOfAFusedTensor) {
  spec = spec_from(tiny_config("gpt2"));
  const std::string fused = kPeft + "transformer.h.1.attn.c_attn";
  const std::string config = R"("target_modules": ["1.attn.c_attn"], "bias": "lora_only", "use_dora": true)";
  for (const auto& [name, shape] :
       std::map<std::string, Shape>{{".lora_magnitude_vector", {24}},
                                    {".lora_magnitude_vector.default", {24}},
                                    {".lora_magnitude_vector.default.weight", {24}},
                                    {".weight_m_wdecomp.weight", {24, 1}}}) {
    tensors = {{fused + ".lora_A.weight", {{3, 8}}},
               {fused + ".lora_B.weight", {{24, 3}}},
               {fused + ".bias", {{24}, 100}},
               {fused + name, {shape, 0}}};
    const Adapter adapter = read(config);
    ASSERT_EQ(adapter.modules.size(), 3) << name;
    EXPECT_EQ(row_of(*adapter.modules[1].magnitude, 0).front(), 8);
    EXPECT_EQ(row_of(*adapter.modules[2].bias, 0).front(), 116);
    EXPECT_EQ(adapter.runs_alone, "it uses DoRA");
  }
}

TEST_F(AdapterTest, WhatOnlyAddsMayBeStacked) {
  tensors[kPeft + "model.embed_tokens.lora_embedding_A"] = {{3, 10}};
  tensors[kPeft + "model.embed_tokens.lora_embedding_B.default"] = {{8, 3}};
  EXPECT_EQ(read(R"("target_modules": ["v_proj", "embed_tokens"])").runs_alone, "");
  tensors = value_loras();
  for (const int layer : {0, 1})
    tensors[fmt::format("model.layers.{}.self_attn.v_proj.lora_B.bias", layer)] = {{4}};
  EXPECT_EQ(read(R"("lora_bias": true)").runs_alone, "");
  tensors[kValue + ".base_layer.bias"] = {{4}};
  const Adapter adapter = read(R"("lora_bias": true, "bias": "lora_only")");
  EXPECT_THAT(adapter.runs_alone, HasSubstr("replaces the bias"));
  EXPECT_THAT(adapter.warnings, ElementsAre(HasSubstr("holds none for model.layers.0")));
}

TEST_F(AdapterTest, APlainMatrixChangesBothTiedEndsAndASavedModuleOne) {
  spec.tied_head = true;
  tensors[kPeft + "lm_head.weight"] = {{10, 8}};
  EXPECT_TRUE(read().tokens.table);
  EXPECT_FALSE(read(R"("modules_to_save": ["lm_head"])").tokens.table);
  EXPECT_FALSE(read(R"("modules_to_save": ["head"])").tokens.table);  // As older versions of PEFT matched.
  EXPECT_TRUE(read(R"("modules_to_save": ["lm_head"], "ensure_weight_tying": true)").tokens.table);
  tensors[kPeft + "model.embed_tokens.weight"] = {{10, 8}, 2};
  EXPECT_THAT(refusal(), HasSubstr("one parameter"));
  spec.tied_head = false;
  EXPECT_EQ(row_of(*read().tokens.table, 0).front(), 2);
}

TEST_F(AdapterTest, ATiedHeadBorrowsTheEmbeddingsLora) {
  spec.tied_head = true;
  tensors = {{kPeft + "model.embed_tokens.lora_embedding_A", {{3, 10}}},
             {kPeft + "model.embed_tokens.lora_embedding_B", {{8, 3}}}};
  EXPECT_THAT(read(R"("target_modules": ["embed_tokens"])").targets, IsEmpty());
  const std::string tying = R"("target_modules": ["embed_tokens"], "ensure_weight_tying": true)";
  const Adapter adapter = read(tying);
  EXPECT_THAT(row_of(adapter.matrices.at(0).b, 1), ElementsAre(2, 12, 22));
  EXPECT_THAT(adapter.warnings, IsEmpty());
  add_head_lora();
  EXPECT_THAT(read(tying).warnings, ElementsAre(HasSubstr("trained apart")));
}

TEST_F(AdapterTest, BoundsTheVocabulary) {
  const auto resize = [&](int64_t vocab) {
    tensors[kPeft + "lm_head.weight"] = tensors[kPeft + "model.embed_tokens.weight"] = {{vocab, 8}};
  };
  resize(12);
  EXPECT_EQ(read().vocab, 12);
  tensors.erase(kPeft + "lm_head.weight");
  EXPECT_THAT(refusal(), HasSubstr("lacks the new rows of lm_head"));
  resize(13);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("13 tokens"), HasSubstr("--max-extra-vocab")));
  resize(9);
  EXPECT_EQ(read().vocab, 9);
  tensors[kPeft + "lm_head.weight"] = {{10, 8}};
  EXPECT_THAT(refusal(), HasSubstr("wrong shape"));
  resize(4);
  EXPECT_THAT(refusal(), HasSubstr("trained on another"));
}

TEST_F(AdapterTest, OfATokenListedTwiceTheLaterRowCounts) {
  spec.tied_head = true;
  tensors[kPeft + "model.embed_tokens.token_adapter.trainable_tokens_delta"] = {{3, 8}, 0};
  const Adapter adapter = read(R"("trainable_token_indices": [7, 2, 7])");
  EXPECT_THAT(adapter.tokens.rows.tokens, ElementsAre(2, 7));
  EXPECT_EQ(row_of(adapter.tokens.rows.rows, 1).front(), 16);
  EXPECT_THAT(adapter.modules.at(0).rows.tokens, ElementsAre(2, 7));
}

TEST_F(AdapterTest, RefusesSettingsByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("use_dora": true, "lora_bias": true)", "PEFT does not allow"},
      {R"("use_dora": true)", "lora_magnitude_vector for model.layers.0"},
      {R"("lora_bias": true)", "a bias of lora_B for model.layers.0"},
      {R"("use_bdlora": {"nblocks": 2})", "BD-LoRA"},
      {R"("arrow_config": {})", "Arrow"},
      {R"("bias": "some")", "lora_only"},
      {R"("modules_to_save": ["lm_head"])", "lm_head.weight is missing"},
      {R"("modules_to_save": ["self_attn"])", "self_attn.q_proj.weight is missing"},
      {R"("trainable_token_indices": [0])", "trainable_tokens_delta for it is missing"},
      {R"("trainable_token_indices": [-1])", "trainable_token_indices"},
      {R"("trainable_token_indices": {"q_proj": [1]})", "neither an embedding nor the head"},
      {R"("trainable_token_indices": [1], "modules_to_save": ["embed_tokens"])", "both apply"},
      {R"("target_parameters": ["experts"], "use_dora": true)", "target_parameters"},
      {R"("layer_replication": [[0, 2], [1, 2]])", "layer_replication"},
      {R"("use_qalora": true)", "QALoRA"},
      {R"("kasa_config": {})", "KaSA"},
      {R"("enable_lora": [true, false, true])", "2023"},
      {R"("use_next_years_lora": true)", "use_next_years_lora"},
      {R"("init_lora_weights": "pissa_niter_4")", "path_initial_model_for_weight_conversion"},
      {R"("init_lora_weights": "OLoRA")", "OLoRA"},
      {R"("init_lora_weights": "loftq")", "LoftQ"},
      {R"("init_lora_weights": "novel")", "novel"},
      {R"("peft_type": "PREFIX_TUNING")", "PREFIX_TUNING"},
      {R"("peft_type": null)", "\"peft_type\" is missing"},
      {R"("task_type": "SEQ_CLS")", "score.weight"},
      {R"("target_modules": ["v_proj", "embed_tokens"])", "lora_embedding_A for it is missing"},
      {R"("target_modules": ["v_proj", "k_proj"])", "selects model.layers.0.self_attn.k_proj"},
      {R"("target_modules": "v_proj")", "does not select"},
      {R"("exclude_modules": ["1.self_attn.v_proj"])", "does not select"},
      {R"("layers_to_transform": [0], "layers_pattern": "h")", "layers_pattern"},
      {R"("target_modules": 3)", "target_modules"},
      {R"("target_modules": "(")", "not a valid regular expression"},
      {R"("alpha_pattern": {"v{,2}_proj": 1})", "syntax"},
      {R"("r": 4)", "rank 3"},
      {R"("r": 0)", "\"r\" must be"},
      {R"("lora_alpha": "16")", "lora_alpha"},
      {R"("lora_alpha": 1e99)", "lora_alpha"},
      {R"("rank_pattern": {"v_proj": [true]})", "rank_pattern"},
  };
  for (const auto& [setting, cause] : cases) EXPECT_THAT(refusal(setting), HasSubstr(cause)) << setting;
}

TEST_F(AdapterTest, RefusesTensorsByName) {
  const std::vector<std::tuple<std::string, Ramp, std::string>> cases = {
      {kValue + ".lora_magnitude_vector", {{4}}, "DoRA"},
      {kValue + ".lora_B.bias", {{4}}, "lora_bias"},
      {kValue + ".base_layer.bias", {{5}}, "wrong shape"},
      {kValue + ".base_layer.bias", {{4}, NAN}, "not finite"},
      {kPeft + "model.layers.1.mlp.up_proj.bias", {{12}}, "no part that"},
      {kPeft + "model.norm.modules_to_save.default.weight", {{8}}, "modules_to_save does not name"},
      {kValue + ".weight", {{4, 8}}, "PEFT would ignore it"},
      {kValue + ".lora_a", {{8, 3}}, "lora_a"},
      {kValue + ".lora_diag", {{3}}, "lora_diag"},
      {kValue + ".lora_A.default.weight", {{3, 8}, 2}, "the same matrix"},
      {kValue + ".lora_B.weight", {{8, 3}}, "[8, 3], where [4, 3]"},
      {kValue + ".lora_B.weight", {{4, 3, 1}}, "wrong shape"},
      {kValue + ".lora_B.weight", {{4, 3}, NAN}, "not finite"},
      {kValue + ".lora_A.weight", {{3, 8}, -INFINITY}, "not finite"},
      {kPeft + "model.embed_tokens.lora_embedding_A", {{3, 10}}, "does not select"},
      {kPeft + "model.embed_tokens.weight", {{10, 9}}, "wrong shape"},
      {kPeft + "model.embed_tokens.token_adapter.trainable_tokens_delta",
       {{1, 8}},
       "trainable_token_indices"},
      {kPeft + "score.weight", {{2, 8}}, "classifier"},
      {kPeft + "model.layers.2.self_attn.v_proj.lora_A.weight", {{3, 8}}, "matches no module"},
  };
  for (const auto& [name, ramp, cause] : cases) {
    tensors = value_loras();
    tensors[name] = ramp;
    EXPECT_THAT(refusal(), HasSubstr(cause)) << name;
  }
  tensors = value_loras();
  tensors.erase(kValue + ".lora_B.weight");
  EXPECT_THAT(refusal(), HasSubstr("lora_B for it is missing"));
  tensors.clear();
  EXPECT_THAT(refusal(R"("target_modules": ["query"])"), HasSubstr("would change nothing"));
}

TEST_F(AdapterTest, BoundsTheWorkOfPatterns) {
  EXPECT_THAT(refusal(R"("target_modules": "(.*)*(.*)*(.*)*[0-9]{9}")"), HasSubstr("too much work"));
  // None of these is costly alone.
  const auto patterns = [](int count) {
    std::string members = R"("alpha_pattern": {"x": 1)";
    for (int i = 0; i < count; ++i) members += fmt::format(R"(, ".*.*.*.*[0-9]{{9}}|{}": 1)", i);
    return members + "}";
  };
  EXPECT_EQ(refusal(patterns(1)), "no error");
  EXPECT_THAT(refusal(patterns(5000)), HasSubstr("too much work"));
}

TEST_F(AdapterTest, TakesARankAndAnAlphaForEachModuleOfALargeModel) {
  spec = spec_from(tiny_config("llama", R"("num_hidden_layers": 126)"));
  tensors.clear();
  std::string members = R"("x": 1)";
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    int index = 0;
    for (const char* name : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
                             "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"}) {
      const std::string path = fmt::format("model.layers.{}.{}", layer, name);
      const auto [in, out] = shape_of(spec, kProjections[index++].module);
      tensors[path + ".lora_A.weight"] = {{1, in}};
      tensors[path + ".lora_B.weight"] = {{out, 1}};
      members += fmt::format(R"(, "{}": 1)", path);
    }
  }
  const Adapter adapter = read(fmt::format(
      R"("target_modules": "all-linear", "rank_pattern": {{{0}}}, "alpha_pattern": {{{0}}})", members));
  EXPECT_EQ(adapter.targets.size(), 126 * 7);
  EXPECT_EQ(adapter.targets.back().scale, 1);
}

TEST_F(AdapterTest, WarnsOfWhatMaySurprise) {
  EXPECT_THAT(read(R"("lora_alpha": 0)").warnings, ElementsAre(HasSubstr("equals the base")));
  EXPECT_THAT(read(R"("target_modules": ["v_proj", "wq"])").warnings, ElementsAre(HasSubstr("\"wq\"")));
  EXPECT_THAT(read(R"("task_type": "CASUAL_LM")").warnings, ElementsAre(HasSubstr("CASUAL_LM")));
  const std::string base = R"("base_model_name_or_path": "C:\\hub\\models--Qwen--Qwen2-1B\\snapshots\\7ae5")";
  EXPECT_THAT(read(base, "/models/qwen2-1b/").warnings, IsEmpty());
  EXPECT_THAT(read(base, "Qwen/Qwen2-1B-Instruct").warnings, ElementsAre(HasSubstr("trained on")));
}

}  // namespace
}  // namespace lorafleet::model
