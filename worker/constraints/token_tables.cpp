// Adapters of one trainer carry the same tokenizer, and so share a table and its grammars.
#include "worker/constraints/token_tables.h"

#include <algorithm>
#include <condition_variable>

#include "adapter/text.h"
#include "base/error.h"
#include "base/sha.h"

namespace lorafleet::worker {
namespace {

Content await_content(Supplier& supplier, const std::string& digest, const std::stop_token& stop) {
  struct Awaited {
    std::mutex mutex;
    std::condition_variable_any arrived;
    std::optional<Supply> supply;
  };
  const auto awaited = std::make_shared<Awaited>();
  supplier.get({digest}, [awaited](Supply supply) {
    const std::scoped_lock lock(awaited->mutex);
    awaited->supply = std::move(supply);
    awaited->arrived.notify_one();
  });
  std::unique_lock lock(awaited->mutex);
  awaited->arrived.wait(lock, stop, [&] { return awaited->supply.has_value(); });
  const Supply supply = awaited->supply.value_or(Supply{.error = "the worker is stopping"});
  if (!supply.error.empty()) throw InputError("cannot fetch the adapter's tokenizer: " + supply.error);
  return supply.contents.at(0);
}

std::string key_of(const std::vector<std::string>& tokens) {
  Sha sha(Sha::Kind::kSha256);
  for (const std::string& token : tokens) sha.add(std::to_string(token.size()) + ":" + token);
  return sha.finish();
}

}  // namespace

TokenTables::Table TokenTables::find(const std::string& digest) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_digest_.find(digest);
  return found == by_digest_.end() ? nullptr : found->second.lock();
}

TokenTables::Table TokenTables::load(const std::string& digest, const std::stop_token& stop) {
  std::unique_lock loading(loading_base_, std::defer_lock);
  if (digest.empty()) loading.lock();
  if (Table table = find(digest)) return table;
  const std::vector<std::string> tokens = read_tokens(digest, stop);
  Table table = std::make_shared<const KeyedTable>(KeyedTable{key_of(tokens), text::TokenTable(tokens)});

  const std::scoped_lock lock(mutex_);
  std::erase_if(by_digest_, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [other, held] : by_digest_) {
    if (Table same = held.lock(); same && same->key == table->key) table = std::move(same);
  }
  by_digest_[digest] = table;
  if (digest.empty()) base_ = table;
  return table;
}

std::vector<std::string> TokenTables::read_tokens(const std::string& digest, const std::stop_token& stop) {
  Content content = digest.empty() ? Content{} : await_content(supplier_, digest, stop);
  std::erase_if(content.files, std::not_fn(model::is_text_file));
  const std::optional<text::Tokenizer> tokenizer =
      model::load_adapter_text(base_folder_(), content.files, model::WithTokenizer::kYes).tokenizer;
  if (!tokenizer) throw InputError("the worker's copy of the model has no tokenizer.json");
  return text::spell_tokens(*tokenizer);
}

}  // namespace lorafleet::worker
