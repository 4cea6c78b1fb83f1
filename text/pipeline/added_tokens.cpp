// Finds added tokens in a text.
#include "text/pipeline/added_tokens.h"

#include <utf8proc.h>

#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

size_t edge(size_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }

// Letters, marks, digits, connectors and joiners.
bool is_word_character(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || character == 0x200C || character == 0x200D;
}

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  if (begin > 0 && is_word_character(previous_character(text, begin))) return false;
  return end == text.size() || !is_word_character(next_character(text, end));
}

std::string_view without_trailing_space(std::string_view text) {
  for (size_t end = text.size(); end > 0 && is_white_space(previous_character(text, end));)
    text = text.substr(0, end);
  return text;
}

size_t skip_space(std::string_view text, size_t position) {
  for (size_t next = position; next < text.size() && is_white_space(next_character(text, next));)
    position = next;
  return position;
}

}  // namespace

AddedToken AddedToken::parse(const JsonNode& node) {
  const bool special = node["special"].flag_or(false);
  return {.content = node["content"].string(),
          .special = special,
          .normalized = node["normalized"].flag_or(!special),
          .single_word = node["single_word"].flag_or(false),
          .lstrip = node["lstrip"].flag_or(false),
          .rstrip = node["rstrip"].flag_or(false)};
}

void AddedTokenFinder::add(const AddedToken& token, int32_t id) {
  if (token.content.empty()) return;
  first_bytes_.set(edge(0, token.content[0]));
  size_t node = 0;
  for (const char byte : token.content) {
    const auto [next, is_new] = edges_.try_emplace(edge(node, byte), nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = next->second;
  }
  nodes_[node] = Entry{token, id};
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(std::string_view text) const {
  if (!first_bytes_[edge(0, text[0])]) return nullptr;
  const Entry* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto next = edges_.find(edge(node, byte));
    if (next == edges_.end()) break;
    node = next->second;
    if (nodes_[node]) longest = &*nodes_[node];
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, std::vector<int32_t>& ids,
                             const std::function<void(std::string_view)>& on_text) const {
  size_t done = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t begin = position;
    const Entry* entry = longest_at(text.substr(begin));
    position += entry == nullptr ? 1 : entry->token.content.size();
    if (entry == nullptr || (entry->token.single_word && !stands_alone(text, begin, position))) continue;

    std::string_view before = text.substr(done, begin - done);
    if (entry->token.lstrip) before = without_trailing_space(before);
    if (!before.empty()) on_text(before);
    ids.push_back(entry->id);
    if (entry->token.rstrip) position = skip_space(text, position);
    done = position;
  }
  if (done < text.size()) on_text(text.substr(done));
}

}  // namespace lorafleet::text
