// Loads tokenizers when a grammar first needs them: the base's, or an adapter's own.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "text/constraints/grammar.h"
#include "worker/adapters/supplier.h"

namespace lorafleet::worker {

struct KeyedTable {
  std::string key;  // Equal for equal tokens, whichever adapters they came with.
  text::TokenTable table;
};

// For any thread. A digest is an adapter's, or empty for the base.
class TokenTables {
 public:
  using Table = std::shared_ptr<const KeyedTable>;

  // `base_folder` may download the model's tokenizer.
  TokenTables(std::function<std::filesystem::path()> base_folder, Supplier& supplier)
      : base_folder_(std::move(base_folder)), supplier_(supplier) {}

  // Null unless it is loaded. An adapter's stays loaded as long as something holds it.
  Table find(const std::string& digest);
  // Blocks. Throws InputError, also once `stop` is requested.
  Table load(const std::string& digest, const std::stop_token& stop);

 private:
  std::vector<std::string> read_tokens(const std::string& digest, const std::stop_token& stop);

  std::function<std::filesystem::path()> base_folder_;
  Supplier& supplier_;
  std::mutex loading_base_;
  std::mutex mutex_;
  Table base_;
  std::map<std::string, std::weak_ptr<const KeyedTable>> by_digest_;
};

}  // namespace lorafleet::worker
