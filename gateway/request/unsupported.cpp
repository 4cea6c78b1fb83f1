// Lists the refused fields, each with its neutral values.
#include "gateway/request/unsupported.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace lorafleet::gateway {
namespace {

struct Unsupported {
  std::string_view name;
  std::array<std::string_view, 2> neutral;  // As compact JSON.
  std::string_view instead = {};
};

constexpr Unsupported kUnsupported[] = {
    // OpenAI's.
    {"audio", {}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"functions", {"[]"}},
    {"modalities", {R"(["text"])"}},
    {"moderation", {}},
    {"prediction", {}},
    {"prompt_cache_options", {}},
    {"service_tier", {R"("auto")", R"("default")"}},
    {"suffix", {R"("")"}},
    {"web_search_options", {}},
    // vLLM's.
    {"chat_template", {}},
    {"early_stopping", {"false"}},
    {"ec_transfer_params", {"{}"}},
    {"guided_decoding_backend", {R"("auto")", R"("xgrammar")"}},
    {"guided_whitespace_pattern", {}},
    {"kv_transfer_params", {"{}"}},
    {"length_penalty", {"1", "1.0"}},
    {"logits_processors", {"[]"}},
    {"logprob_token_ids", {}},
    {"media_io_kwargs", {"{}"}},
    {"mm_processor_kwargs", {"{}"}},
    {"prompt_embeds", {}},
    {"repetition_detection", {}},
    {"return_prompt_text", {"false"}},
    {"return_token_offsets", {"false"}},
    {"return_token_strs", {"false"}},
    {"routed_experts_prompt_start", {"0"}},
    {"session_id", {}},
    {"spaces_between_special_tokens", {"true", "false"}},  // Neither changes what tokenizer.json decodes.
    {"stream_interval", {"1"}},
    {"structural_tag", {}},
    {"use_beam_search", {"false"}},
    {"vllm_xargs", {"{}"}},
    {"watermarking", {"false"}},
    // SGLang's.
    {"ebnf", {}, "structured_outputs.grammar"},
    {"extra_key", {}, "cache_salt"},
    {"json_schema", {}, "structured_outputs.json"},
    {"lora_path", {}, "model"},
    {"regex", {}, "structured_outputs.regex"},
    {"stop_regex", {}, "stop"},
};

}  // namespace

void refuse_unsupported(const Field& body) {
  for (const auto& [name, neutral, instead] : kUnsupported) {
    const Field field = body[name];
    if (!field.present()) continue;
    const std::string value = field.shown();
    if (std::ranges::find(neutral, value) == neutral.end()) {
      field.refuse(
          fmt::format("is not supported (it is {}){}{}", value, instead.empty() ? "" : ": use ", instead));
    }
  }
}

}  // namespace lorafleet::gateway
