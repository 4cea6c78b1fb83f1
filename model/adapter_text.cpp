// Compares meanings rather than bytes, since saving a tokenizer again rewrites its files.
#include "model/adapter_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/adapter_files.h"
#include "model/formats/json.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"
#include "text/tokenizer_config.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

void require_template_of_base(const fs::path& adapter, const fs::path& base) {
  // Jinja drops one last line end.
  const auto text_of = [](const text::ChatTemplate& chat) {
    const std::string_view source = chat.source();
    return source.substr(0, source.size() - static_cast<size_t>(source.ends_with('\n')));
  };
  const auto own = text::ChatTemplate::load(adapter);
  if (!own) return;
  const auto bases = text::ChatTemplate::load(base);
  if (bases && text_of(*own) == text_of(*bases)) return;
  throw InputError(
      "it has a chat template that is not the base model's, and an adapter's own template is not supported "
      "yet. "
      "Remove it from the folder (chat_template.jinja, or the key in tokenizer_config.json), and give it to "
      "the "
      "gateway with --chat-template if every adapter should use it");
}

[[noreturn]] void refuse_tokenizer(const std::string& difference) {
  throw InputError(fmt::format(
      "its tokenizer is not the base model's ({}), and an adapter's own tokenizer is not supported yet",
      difference));
}

void require_tokens_of_base(const fs::path& adapter, const fs::path& base) {
  if (!fs::exists(adapter / "tokenizer.json") || !fs::exists(base / "tokenizer.json")) return;
  const auto own = text::Tokenizer::load(adapter);
  const auto bases = text::Tokenizer::load(base);
  const std::optional<int32_t> padding =
      own.token_id(text::TokenizerConfig::load(adapter).roles["pad_token"]);
  for (int32_t id = 0; id < std::max(own.vocabulary_size(), bases.vocabulary_size()); ++id) {
    if (own.token_bytes(id) == bases.token_bytes(id) || id == padding) continue;
    refuse_tokenizer(fmt::format("token {} is {}, not {}", id, in_quotes(own.token_text(id)),
                                 in_quotes(bases.token_text(id))));
  }
  if (own.eos() && bases.eos() && own.eos()->id != bases.eos()->id) {
    refuse_tokenizer(
        fmt::format("eos_token is {}, not {}", in_quotes(own.eos()->text), in_quotes(bases.eos()->text)));
  }
}

}  // namespace

bool has_text_files(std::span<const std::string> names) {
  return std::ranges::find_first_of(names, kTokenizerFiles) != names.end();
}

void require_text_of_base(const fs::path& adapter, const fs::path& base) {
  require_template_of_base(adapter, base);
  require_tokens_of_base(adapter, base);
}

}  // namespace lorafleet::model
