// The server under test: the names of its base and adapters, and the bodies that it is sent.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "cli/bench/options.h"
#include "cli/bench/workload.h"

namespace lorafleet::cli::bench {

class Target {
 public:
  // Asks the server only for what `options` leaves open. Throws InputError. `options` must outlive it.
  explicit Target(const Options& options);
  ~Target();
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;

  const std::string& base() const { return base_; }
  // The most popular first. With --adapter-field lora they are numbers.
  const std::vector<std::string>& adapters() const { return adapters_; }

  std::string body(const Request& request) const;

 private:
  void choose_adapters();

  const Options& options_;
  std::unique_ptr<nlohmann::json> extra_body_;
  std::string base_;
  std::vector<std::string> adapters_;
};

}  // namespace lorafleet::cli::bench
