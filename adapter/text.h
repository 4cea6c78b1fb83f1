// Trainers often save a tokenizer and a chat template beside an adapter: which of them are the adapter's own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adapter/adapter.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace lorafleet::model {

// What an adapter's text files hold, with the base's files where it has none.
struct AdapterText {
  std::optional<text::Tokenizer> tokenizer;
  std::optional<text::ChatTemplate> chat_template;    // Only from its own files.
  std::map<std::string, std::string> special_tokens;  // By role, for whichever template it uses.
  std::vector<int32_t> end_tokens;                    // Those of its generation_config.json.
};

enum class WithTokenizer : uint8_t { kNo, kYes };

// Its tokenizer shares what it can with `base_tokenizer`. Throws InputError.
AdapterText load_adapter_text(const std::filesystem::path& base, std::span<const AdapterFile> files,
                              WithTokenizer with_tokenizer, const text::Tokenizer* base_tokenizer = nullptr);

// All is empty for an adapter that has no text files, or mere copies of the base's.
struct OwnText {
  std::vector<std::string> files;  // What load_adapter_text must be given.
  std::string digest;              // Of those.
  bool own_tokens = false;         // If not, the base's tokenizer serves.
  std::string what;                // Such as "chat template".
};

// Remembers its verdicts, since the adapters of one trainer carry the same files. One thread at a time.
class TextChecker {
 public:
  // `base_folder` is called only for an adapter that has text files.
  TextChecker(std::function<std::filesystem::path()> base_folder, int base_vocab)
      : base_folder_(std::move(base_folder)), base_vocab_(base_vocab) {}

  // Throws InputError for files that do not load, or for a token of its own that is not below `vocab`. A
  // padding token alone does not make a tokenizer the adapter's own, unless the vocabulary was resized.
  OwnText check(std::span<const AdapterFile> files, int vocab);

  // Of the base's text files, on which the verdicts depend.
  const std::string& base_digest();

 private:
  struct Base {
    std::filesystem::path folder;
    AdapterText text;
  };

  const Base& base();
  OwnText judge(std::span<const AdapterFile> files, int vocab);

  std::function<std::filesystem::path()> base_folder_;
  int base_vocab_;
  std::optional<Base> base_;
  std::string base_digest_;
  std::map<std::pair<std::string, int>, OwnText> verdicts_;  // By the files' digest and the vocabulary.
};

// Equal for a template and a copy of it that was saved again.
std::string effective_source(const text::ChatTemplate& chat);

bool is_text_file(const AdapterFile& file);

}  // namespace lorafleet::model
