// Makes config.json. What the converter leaves out is taken as llama.cpp takes it.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "formats/gguf/blocks.h"
#include "model/gguf/hub_files.h"
#include "model/gguf/places.h"
#include "model/limits.h"

namespace lorafleet::model {
namespace {

using KeyPair = std::pair<const char*, const char*>;

constexpr auto kModelTypes = std::to_array<KeyPair>({
    {"deepseek2", "deepseek_v3"},
    {"ernie4_5", "ernie4_5"},
    {"gemma2", "gemma2"},
    {"gemma3", "gemma3_text"},
    {"gemma4", "gemma4_text"},
    {"glm4moe", "glm4_moe"},
    {"gpt-oss", "gpt_oss"},
    {"gpt2", "gpt2"},
    {"granite", "granite"},
    {"granitehybrid", "granitemoehybrid"},
    {"granitemoe", "granitemoe"},
    {"llama", "llama"},
    {"mistral3", "llama"},
    {"olmo2", "olmo2"},
    {"phi3", "phi3"},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen35", "qwen3_5_text"},
    {"qwen35moe", "qwen3_5_moe_text"},
    {"qwen3moe", "qwen3_moe"},
    {"qwen3next", "qwen3_5_moe_text"},
    {"qwen3vl", "qwen3_vl_text"},
    {"qwen3vlmoe", "qwen3_vl_moe_text"},
    {"smollm3", "smollm3"},
});

// A family ignores the keys that are not its own.
constexpr auto kPlainKeys = std::to_array<KeyPair>({
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.scale", "attention_multiplier"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"attention.sliding_window", "sliding_window"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"embedding_scale", "embedding_multiplier"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_intermediate_size"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_used_count", "top_k_experts"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"feed_forward_length", "intermediate_size"},
    {"feed_forward_length", "n_inner"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"full_attention_interval", "full_attention_interval"},
    {"logit_scale", "logits_scaling"},
    {"residual_scale", "residual_multiplier"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
});

constexpr auto kRopeKeys = std::to_array<KeyPair>({
    {"rope.freq_base", "rope_theta"},
    {"rope.scaling.attn_factor", "attention_factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"attention.temperature_scale", "llama_4_scaling_beta"},
});

class ConfigWriter {
 public:
  explicit ConfigWriter(const Gguf& gguf)
      : gguf_(gguf), architecture_(gguf.text("general.architecture").value_or("")) {}

  std::string write() {
    config_["model_type"] = model_type();
    write_common();
    write_rope();
    const std::string_view name = architecture_;
    if (name == "llama" && experts_ > 0) config_["model_type"] = "mixtral";
    if (name == "mistral3" && rope_.contains("llama_4_scaling_beta")) config_["model_type"] = "ministral3";
    if (name == "olmo2" && config_.contains("sliding_window")) config_["model_type"] = "olmo3";
    if (name == "deepseek2") write_deepseek();
    if (name.starts_with("gemma")) write_gemma();
    if (name.starts_with("granite")) write_granite();
    if (name.starts_with("qwen35") || name == "qwen3next") write_delta_nets();
    if (name == "phi3")
      config_["original_max_position_embeddings"] = number("rope.scaling.original_context_length", 4096);
    if (name == "gemma3" || name == "gemma4" || config_["model_type"] == "olmo3") {
      const double theta =
          number("rope.freq_base_swa", name == "olmo2" ? number("rope.freq_base", 10000) : 10000);
      rope_ = {{"full_attention", rope_}, {"sliding_attention", {{"rope_theta", theta}}}};
    }
    config_["rope_parameters"] = rope_;
    write_types();
    return config_.dump(1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

 private:
  std::vector<double> numbers(std::string_view key) const {
    return gguf_.numbers(fmt::format("{}.{}", architecture_, key));
  }
  double number(std::string_view key, double if_absent) const {
    return gguf_.number(fmt::format("{}.{}", architecture_, key)).value_or(if_absent);
  }
  bool has_in_any_layer(std::string_view name) const {
    return std::ranges::any_of(gguf_.tensors,
                               [&](const StoredTensor& tensor) { return tensor.name.ends_with(name); });
  }

  std::vector<float> factors(std::string_view name) const {
    const StoredTensor* tensor = gguf_.tensor(name);
    if (tensor == nullptr) return {};
    return tensor->view({std::min<int64_t>(tensor->shape.back(), kMaxHeadSize)}).floats();
  }

  // The converter writes 0 for what is not set.
  void copy_keys(std::span<const KeyPair> keys, nlohmann::json& to) const {
    for (const auto& [own, theirs] : keys) {
      if (const double value = number(own, 0); value != 0) to[theirs] = value;
    }
  }

  std::string model_type() const {
    if (gguf_.text("general.type") == "adapter")
      throw InputError("it holds an adapter, not a model: serve its base model, with --adapter NAME=FILE");
    if (const auto rotated = gguf_.values.lower_bound("prism.");
        rotated != gguf_.values.end() && rotated->first.starts_with("prism."))
      throw InputError(
          fmt::format("rotated weights are not supported: it sets {}", in_quotes(rotated->first)));
    std::string known;
    for (const auto& [architecture, type] : kModelTypes) {
      if (architecture_ == architecture) return type;
      known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture);
    }
    throw InputError(
        fmt::format("the architecture {} is not supported; these are: {}", in_quotes(architecture_), known));
  }

  // A list may go on with the layers that guess further tokens.
  void write_layer_types(std::string_view key, const char* type) {
    std::vector<double> chosen = numbers(key);
    if (chosen.size() < 2) return;
    chosen.resize(layers_);
    for (const double is_chosen : chosen)
      config_["layer_types"].push_back(is_chosen != 0 ? type : "full_attention");
  }

  void write_common() {
    const double layers = number("block_count", 0) - number("nextn_predict_layers", 0);
    if (!(layers >= 1 && layers <= kMaxLayers)) throw InputError(fmt::format("it claims {} layers", layers));
    layers_ = static_cast<size_t>(layers);
    experts_ = number("expert_count", 0);
    const StoredTensor* embedding = gguf_.tensor("token_embd.weight");
    if (embedding == nullptr) throw InputError("tensor \"token_embd.weight\" is missing");
    config_.update(
        {{"num_hidden_layers", layers_},
         {"vocab_size", embedding->shape.front()},
         {"tie_word_embeddings", gguf_.tensor("output.weight") == nullptr},
         {"num_key_value_heads", nullptr},
         {"head_dim", nullptr},
         {"attention_bias", has_in_any_layer(".attn_q.bias") || has_in_any_layer(".attn_kv_a_mqa.bias")},
         {"mlp_bias", has_in_any_layer(".ffn_up.bias")},
         {"use_bias", has_in_any_layer(".ffn_up.bias")},
         {"use_qk_norm", has_in_any_layer(".attn_q_norm.weight")},
         {"is_causal", number("attention.causal", 1) != 0},
         {"first_k_dense_replace", number("leading_dense_block_count", 0)},
         {"norm_topk_prob", number("expert_weights_norm", architecture_.starts_with("qwen") ? 1 : 0) != 0}});
    for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) config_[key] = experts_;
    copy_keys(kPlainKeys, config_);
    write_layer_types("attention.sliding_window_pattern", "sliding_attention");
    if (const std::vector<double> rotates = numbers("attention.rope_pattern"); !rotates.empty())
      config_["no_rope_layers"] = rotates;
  }

  void write_rope() {
    copy_keys(kRopeKeys, rope_);
    const std::string type = gguf_.text(architecture_ + ".rope.scaling.type").value_or("none");
    rope_["rope_type"] = type == "none" ? "default" : type;
    rope_["truncate"] = number("rope.scaling.yarn_truncate", architecture_ == "gpt-oss" ? 0 : 1) != 0;
    if (const double weight = number("rope.scaling.yarn_log_multiplier", 0); weight != 0) {
      const bool is_deepseek = architecture_ == "deepseek2";
      rope_.update({{"mscale_all_dim", is_deepseek ? 10 * weight : weight},
                    {"mscale", is_deepseek ? 10 * weight : 1}});
    }
    const double head =
        number("attention.key_length", number("embedding_length", 1) / number("attention.head_count", 1));
    // The config's reader rounds head × factor down, so half an element is added.
    if (const double rotary = number("rope.dimension_count", head); architecture_ != "deepseek2")
      rope_["partial_rotary_factor"] = rotary < head ? (rotary + 0.5) / head : 1;
    if (const std::vector<float> long_ones = factors("rope_factors_long.weight"); !long_ones.empty())
      rope_.update({{"rope_type", "longrope"},
                    {"long_factor", long_ones},
                    {"short_factor", factors("rope_factors_short.weight")}});
    const std::vector<float> divisors = factors("rope_freqs.weight");
    if (divisors.empty()) return;
    if (architecture_ == "gemma4") {
      const auto turning = static_cast<double>(std::ranges::count(divisors, 1.0F));
      rope_.update({{"rope_type", "proportional"},
                    {"partial_rotary_factor", std::min(1.0, (2 * turning + 0.5) / head)}});
      return;
    }
    if (type != "none")
      throw InputError("rope_freqs together with another scaling of the rotation is not supported");
    // Llama 3's scaling is stored as a divisor for each frequency, which LongRoPE can say too.
    rope_.update({{"rope_type", "longrope"},
                  {"long_factor", divisors},
                  {"short_factor", divisors},
                  {"attention_factor", 1}});
  }

  void write_deepseek() {
    constexpr double kSigmoid = 2;
    const double rotary = number("rope.dimension_count", 0);
    config_.update(
        {{"qk_rope_head_dim", rotary},
         {"qk_nope_head_dim", number("attention.key_length_mla", number("attention.key_length", 0)) - rotary},
         {"v_head_dim", number("attention.value_length_mla", number("attention.value_length", 0))},
         {"head_dim", nullptr},
         {"num_key_value_heads", nullptr}});
    config_.emplace("q_lora_rank", nullptr);
    for (const char* key : {"n_group", "topk_group", "routed_scaling_factor"}) config_.emplace(key, 1);
    if (number("expert_gating_func", 0) == kSigmoid || has_in_any_layer(".exp_probs_b.bias")) return;
    config_.update(
        {{"model_type", "deepseek_v2"},
         {"topk_method", number("expert_group_count", 1) > 1 ? "group_limited_greedy" : "greedy"}});
  }

  void write_gemma() {
    // Only the 27B models scale their queries by another number than their heads' size.
    const bool is_27b = layers_ == (architecture_ == "gemma2" ? 46 : 62);
    config_["query_pre_attn_scalar"] = is_27b
                                           ? number("embedding_length", 0) / number("attention.head_count", 1)
                                           : number("attention.key_length", 0);
    const std::vector<double> slides = numbers("attention.sliding_window_pattern");
    if (slides.size() == 1) config_["sliding_window_pattern"] = slides.front();
    if (!config_.contains("sliding_window")) config_["sliding_window_pattern"] = 1;
    if (architecture_ != "gemma4") return;
    const std::vector<double> features = numbers("feed_forward_length");
    const std::vector<double> kv_heads = numbers("attention.head_count_kv");
    const auto first_full = static_cast<int>(std::ranges::find(slides, 0.0) - slides.begin());
    config_.update({{"head_dim", number("attention.key_length_swa", 0)},
                    {"global_head_dim", number("attention.key_length", 0)},
                    {"attention_k_eq_v", gguf_.tensor(in_gguf_layer(first_full, "attn_v.weight")) == nullptr},
                    {"use_double_wide_mlp", !features.empty() && features.back() != features.front()},
                    {"hidden_size_per_layer_input", number("embedding_length_per_layer_input", 0)},
                    {"vocab_size_per_layer_input", config_["vocab_size"]},
                    {"enable_moe_block", experts_ > 0}});
    if (!kv_heads.empty()) config_["num_global_key_value_heads"] = kv_heads.back();
  }

  void write_granite() {
    if (has_in_any_layer(".ssm_in.weight")) throw InputError("Mamba layers are not supported");
    if (!config_.contains("shared_intermediate_size")) return;
    config_.update({{"model_type", "granitemoehybrid"},
                    {"layer_types", std::vector<std::string>(layers_, "attention")},
                    {"position_embedding_type", number("rope.scaling.finetuned", 1) != 0 ? "rope" : "nope"}});
  }

  void write_delta_nets() {
    write_layer_types("attention.recurrent_layers", "linear_attention");
    config_["linear_value_head_dim"] = number("ssm.inner_size", 0) / number("ssm.time_step_rank", 1);
  }

  void write_types() {
    nlohmann::json types;
    bool any_quantized = false;
    for (const StoredTensor& tensor : gguf_.tensors) {
      any_quantized |= gguf_type(tensor.dtype).format.quantized();
      if (tensor.shape.size() > 1) types[tensor.name] = tensor.dtype;
    }
    const std::string& of_embedding = gguf_.tensor("token_embd.weight")->dtype;
    config_["dtype"] = any_quantized || of_embedding == "BF16" ? "bfloat16"
                       : of_embedding == "F16"                 ? "float16"
                                                               : "float32";
    if (any_quantized) config_["quantization_config"] = {{"quant_method", "gguf"}, {"types", types}};
  }

  const Gguf& gguf_;
  std::string architecture_;
  size_t layers_ = 0;
  double experts_ = 0;
  nlohmann::json config_ = nlohmann::json::object();
  nlohmann::json rope_ = nlohmann::json::object();
};

}  // namespace

std::string config_of_gguf(const Gguf& gguf) { return ConfigWriter(gguf).write(); }

}  // namespace lorafleet::model
