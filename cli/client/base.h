// MODEL, for the commands that read adapters with no server.
#pragma once

#include <optional>

#include "cli/client/options.h"
#include "model/adapter.h"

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
  model::Adapter check(std::span<const model::AdapterFile> files);

 private:
  const model::Checkpoint& weights();

  std::string name_;
  const Options& options_;
  model::ModelSpec spec_;
  std::optional<model::Checkpoint> weights_;
};

}  // namespace lorafleet::cli::client
