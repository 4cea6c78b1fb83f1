// Finding each tensor by its role, and accounting for all of them.
#include "model/checkpoint.h"

#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";
constexpr const char* kDown = "model.layers.1.mlp.down_proj.weight";

Tensors phi3_tensors() {
  Tensors tensors = {{kEmbedding, {{10, 8}}}, {kHead, {{10, 8}, 500}}, {"model.norm.weight", {{8}, 7}}};
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    tensors[layer + "self_attn.qkv_proj.weight"] = {{16, 8}, 0};
    tensors[layer + "self_attn.o_proj.weight"] = {{8, 8}};
    tensors[layer + "mlp.gate_up_proj.weight"] = {{24, 8}, 0};
    tensors[layer + "mlp.down_proj.weight"] = {{8, 12}};
    tensors[layer + "input_layernorm.weight"] = {{8}, 20};
    tensors[layer + "post_attention_layernorm.weight"] = {{8}, 30};
  }
  return tensors;
}

Tensors gpt2_tensors(const std::string& prefix) {
  Tensors tensors = {{prefix + "wte.weight", {{10, 8}}}, {prefix + "wpe.weight", {{64, 8}, 3}}};
  const auto add = [&](const std::string& name, const Shape& shape) {
    tensors[prefix + name + ".weight"] = {shape, 0};
    tensors[prefix + name + ".bias"] = {{shape.back()}, 100};
  };
  add("ln_f", {8});
  for (const std::string layer : {"h.0.", "h.1."}) {
    add(layer + "attn.c_attn", {8, 24});
    add(layer + "attn.c_proj", {8, 8});
    add(layer + "mlp.c_fc", {8, 12});
    add(layer + "mlp.c_proj", {12, 8});
    add(layer + "ln_1", {8});
    add(layer + "ln_2", {8});
    tensors[prefix + layer + "attn.bias"] = {{1, 1, 4, 4}};
    tensors[prefix + layer + "attn.masked_bias"] = {{}};
  }
  return tensors;
}

float first_of(const TensorView& view) { return row_of(view, 0).at(0); }

class CheckpointTest : public testing::Test {
 protected:
  void save() const { folder.write("model.safetensors", safetensors_of(tensors)); }
  std::string refusal() const {
    return error_of([&] { Checkpoint(folder.path(), spec).tied_head(); });
  }

  // The head goes into a shard of its own.
  void save_sharded() const {
    Tensors rest = tensors;
    rest.erase(kHead);
    folder.write("a.safetensors", safetensors_of(rest));
    folder.write("b.safetensors", safetensors_of({{kHead, tensors.at(kHead)}}));
    std::string index = R"({"weight_map": {"lm_head.weight": "b.safetensors")";
    for (const auto& [name, ramp] : rest) index += ", \"" + name + R"(": "a.safetensors")";
    folder.write("model.safetensors.index.json", index + "}}");
  }

  ScratchFolder folder;
  ModelSpec spec = spec_from(tiny_config("phi3"));
  Tensors tensors = phi3_tensors();
};

TEST_F(CheckpointTest, SplitsFusedTensors) {
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{1}};
  save();
  const Checkpoint checkpoint(folder.path(), spec);
  EXPECT_EQ(first_of(checkpoint.weight(1, Module::kKey)), 8 * 8);
  EXPECT_EQ(first_of(checkpoint.weight(1, Module::kValue)), 12 * 8);
  EXPECT_EQ(checkpoint.weight(1, Module::kValue).rows, 4);
  EXPECT_EQ(first_of(checkpoint.weight(0, Module::kUp)), 12 * 8);
  EXPECT_EQ(first_of(checkpoint.norm_weight(1, NormSite::kMlp)), 30);
  EXPECT_EQ(first_of(checkpoint.norm_weight(0, NormSite::kFinal)), 7);
}

TEST_F(CheckpointTest, TransposesGpt2WithOrWithoutItsPrefix) {
  spec = spec_from(tiny_config("gpt2"));
  for (const std::string prefix : {"", "transformer."}) {
    tensors = gpt2_tensors(prefix);
    save();
    const Checkpoint checkpoint(folder.path(), spec);
    EXPECT_THAT(row_of(checkpoint.weight(1, Module::kKey), 1),
                ElementsAre(9, 33, 57, 81, 105, 129, 153, 177));
    EXPECT_EQ(first_of(checkpoint.bias(1, Module::kValue)), 116);
    EXPECT_EQ(first_of(checkpoint.norm_bias(0, NormSite::kFinal)), 100);
    EXPECT_EQ(first_of(checkpoint.position_embedding()), 3);
    EXPECT_EQ(checkpoint.weight(0, Module::kHead).data, checkpoint.token_embedding().data);
  }
}

TEST_F(CheckpointTest, ATiedModelsStoredHeadWinsIfItDiffers) {
  spec.tied_head = true;
  const auto ends = [&] {
    save();
    const Checkpoint checkpoint(folder.path(), spec);
    return std::tuple(checkpoint.tied_head(), first_of(checkpoint.token_embedding()),
                      first_of(checkpoint.weight(0, Module::kHead)));
  };
  EXPECT_EQ(ends(), std::tuple(false, 1, 500));
  tensors[kEmbedding].first = 500;
  EXPECT_EQ(ends(), std::tuple(true, 500, 500));
  tensors.erase(kEmbedding);
  EXPECT_EQ(ends(), std::tuple(true, 500, 500));
}

TEST_F(CheckpointTest, NamesAMissingTensor) {
  tensors.erase(kHead);
  save();
  EXPECT_THAT(refusal(), HasSubstr("\"lm_head.weight\" is missing"));
}

TEST_F(CheckpointTest, NamesAWrongShape) {
  tensors[kDown] = {{12, 8}};
  save();
  EXPECT_THAT(refusal(), AllOf(HasSubstr(kDown), HasSubstr("[12, 8], where [8, 12]")));
}

TEST_F(CheckpointTest, NamesAnUnexplainedTensor) {
  tensors["model.layers.1.mlp.down_proj.bias"] = {{8}};
  save();
  EXPECT_THAT(refusal(), HasSubstr("down_proj.bias\" has no place"));
}

TEST_F(CheckpointTest, ReadsShardsAndNamesABadOne) {
  save_sharded();
  EXPECT_EQ(first_of(Checkpoint(folder.path(), spec).weight(0, Module::kHead)), 500);
  resize_file(folder.path() / "b.safetensors", 200);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("b.safetensors"), HasSubstr("cut short")));
  folder.write("b.safetensors", safetensors_of(tensors));
  EXPECT_THAT(refusal(), HasSubstr("stored twice"));
  remove(folder.path() / "b.safetensors");
  EXPECT_THAT(refusal(), HasSubstr("b.safetensors is missing"));
}

TEST_F(CheckpointTest, SaysWhatAFolderHoldsInstead) {
  folder.write("training_args.bin", "x");
  EXPECT_THAT(refusal(), HasSubstr("no weights"));
  folder.write("model.gguf", "x");
  EXPECT_THAT(refusal(), HasSubstr("GGUF"));
  folder.write("pytorch_model.bin", "x");
  EXPECT_THAT(refusal(), HasSubstr("save_pretrained"));
}

}  // namespace
}  // namespace lorafleet::model
