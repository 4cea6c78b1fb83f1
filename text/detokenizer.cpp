// Decodes token by token, holding back the bytes whose text a later token could still change.
#include "text/detokenizer.h"

#include <utility>

#include "base/strings/utf8.h"
#include "text/pipeline/pipeline.h"

namespace lorafleet::text {
namespace {

// Where an unfinished character at the end of `bytes` begins, or their size.
size_t unfinished_tail(std::string_view bytes) {
  for (size_t size = 1; size <= 3 && size <= bytes.size(); ++size) {
    const size_t begin = bytes.size() - size;
    if (inspect_utf8(bytes.substr(begin)).kind == Utf8Unit::Kind::kUnfinished) return begin;
  }
  return bytes.size();
}

}  // namespace

struct Detokenizer::State {
  // A run of fallback bytes is judged as a whole, as in `tokenizers`: one bad byte turns every byte into
  // U+FFFD. So a run is held until it ends. A newline is let through at once, since it is often a stop
  // string.
  std::string push_fallback_byte(char byte) {
    run += byte;
    if (!run_is_spoiled) {
      const Utf8Unit unit = inspect_utf8(std::string_view(run).substr(run_checked));
      if (unit.kind == Utf8Unit::Kind::kCharacter) run_checked = run.size();
      run_is_spoiled = unit.kind == Utf8Unit::Kind::kInvalid;
    }
    return run_is_spoiled || byte == '\n' ? take_run() : std::string();
  }

  std::string take_run() {
    std::string bytes = std::exchange(run, {});
    if (std::exchange(run_checked, 0) == bytes.size()) return bytes;
    std::string text;
    for (size_t i = 0; i < bytes.size(); ++i) text += kReplacementCharacter;
    return text;
  }

  std::string push_bytes(std::string_view bytes) {
    std::string text = take_run();
    run_is_spoiled = false;
    unfinished += bytes;
    const size_t complete = unfinished_tail(unfinished);
    text += repair_utf8(std::string_view(unfinished).substr(0, complete));
    unfinished.erase(0, complete);
    return text;
  }

  std::string push(const TokenBytes& token) {
    return strip(token.is_fallback_byte ? push_fallback_byte(token.bytes[0]) : push_bytes(token.bytes));
  }

  std::string strip(std::string text) {
    for (; spaces_to_strip > 0 && text.starts_with(' '); --spaces_to_strip) text.erase(0, 1);
    if (!text.empty()) spaces_to_strip = 0;
    return text;
  }

  // What the prompt completed is the prompt's, even if it was still held.
  void end_prompt() {
    strip(run.substr(0, run_checked));
    run.erase(0, std::exchange(run_checked, 0));
    run_is_spoiled = false;
  }

  std::shared_ptr<const Tokenizer::Pipeline> pipeline;
  SkipSpecial skip_special;
  int spaces_to_strip;
  bool started = false;
  std::string unfinished;  // The first bytes of a character, from byte-level tokens.
  std::string run;         // Fallback bytes, of which the first run_checked are whole characters.
  size_t run_checked = 0;
  bool run_is_spoiled = false;
};

Detokenizer::Detokenizer(const Tokenizer& tokenizer, SkipSpecial skip_special,
                         std::span<const int32_t> prompt)
    : state_(std::make_unique<State>(
          State{tokenizer.pipeline_, skip_special, tokenizer.pipeline_->decoder.stripped_spaces()})) {
  for (const int32_t id : prompt) push(id);
  state_->end_prompt();
}

Detokenizer::Detokenizer(Detokenizer&&) noexcept = default;
Detokenizer& Detokenizer::operator=(Detokenizer&&) noexcept = default;
Detokenizer::~Detokenizer() = default;

std::string Detokenizer::push(int32_t id) {
  const auto* token = state_->pipeline->token(id);
  if (token != nullptr && token->special && state_->skip_special == SkipSpecial::kYes) return {};
  return push_even_if_special(id);
}

std::string Detokenizer::push_even_if_special(int32_t id) {
  const auto* token = state_->pipeline->token(id);
  if (token == nullptr) return {};
  if (std::exchange(state_->started, true)) return state_->push(token->decoded);
  return state_->push(state_->pipeline->decoder.decode(token->spelling, Decoder::Place::kFirst));
}

std::string Detokenizer::finish() {
  return state_->strip(state_->take_run() + repair_utf8(std::exchange(state_->unfinished, {})));
}

}  // namespace lorafleet::text
