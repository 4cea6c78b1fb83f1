// MODEL, for the commands that read adapters with no server.
#pragma once

#include <optional>

#include "adapter/check.h"
#include "cli/client/options.h"

namespace lorafleet::cli::client {

// Its tokenizer and weights are fetched only if an adapter needs them.
class Base {
 public:
  // Throws InputError. `options` must outlive it.
  Base(std::string name, const Options& options);
  Base(const Base&) = delete;
  Base& operator=(const Base&) = delete;

  const model::ModelSpec& spec() const { return spec_; }
  // The verdict of a server. Throws InputError with the reason for a refusal.
  model::CheckedAdapter check(std::span<const model::AdapterFile> files) { return checker_.check(files); }

  // These throw InputError.
  std::filesystem::path text_folder() const;
  const model::Checkpoint& weights();

 private:
  const model::Checkpoint* weights_to_compare();

  std::string name_;
  const Options& options_;
  model::ModelSpec spec_;
  std::optional<model::Checkpoint> weights_;
  model::AdapterChecker checker_;
};

}  // namespace lorafleet::cli::client
