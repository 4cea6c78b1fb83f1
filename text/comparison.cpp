// Compares two tokenizers by meaning, since saving one again rewrites its files.
#include <algorithm>

#include "text/pipeline/pipeline.h"

namespace lorafleet::text {

bool Tokenizer::works_like(const Tokenizer& other, std::optional<int32_t> except) const {
  const Pipeline& ours = *pipeline_;
  const Pipeline& theirs = *other.pipeline_;
  if (ours.splitting != theirs.splitting || !ours.model.merges_like(theirs.model)) return false;
  const auto agree_on = [&](const std::string& probe) {
    const std::vector<int32_t> ids = encode(probe, AddSpecial::kYes);
    return ids == other.encode(probe, AddSpecial::kYes) &&
           decode(ids, SkipSpecial::kYes) == other.decode(ids, SkipSpecial::kYes);
  };
  const auto is_added = [](const Pipeline& pipeline, int32_t id) {
    return id < pipeline.added.size() && !pipeline.added.spelling(id).empty();
  };
  for (int32_t id = 0; id < std::max(vocabulary_size(), other.vocabulary_size()); ++id) {
    if (id == except) continue;
    if (token_bytes(id) != other.token_bytes(id) || is_special(id) != other.is_special(id)) return false;
    if (!is_added(ours, id) && !is_added(theirs, id)) continue;
    // Shows whether it is cut out whole, inside a word too, and what becomes of the spaces around it.
    const std::string token = token_text(id);
    if (!agree_on("a " + token + " b" + token + "c")) return false;
  }
  // The frame, the start of a decoded text, and characters that have no token.
  return agree_on(" A \U0010FFFD\U0010FFFC b\n");
}

}  // namespace lorafleet::text
