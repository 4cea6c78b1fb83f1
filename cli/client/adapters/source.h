// The adapters that a command reads on this machine.
#pragma once

#include <string>
#include <vector>

#include "adapter/import/import.h"
#include "cli/client/options.h"
#include "cli/client/scratch.h"

namespace lorafleet::cli::client {

struct Source {
  std::string name;
  std::string path;  // A folder, an archive or a Hugging Face id.

  // NAME, or NAME/KEY as the server names one of several.
  std::string name_of(const model::ImportedAdapter& adapter) const;
};

// Each is named by its path below `folder`, less an archive's ending. Throws InputError if there is none.
std::vector<Source> sources_below(const std::string& folder);

// Downloaded and unpacked as needed. Its files last as long as it does.
class OpenSource {
 public:
  // Throws InputError with the reason for a refusal.
  OpenSource(const std::string& path, const Options& options, Scratch& scratch);
  ~OpenSource();
  OpenSource(const OpenSource&) = delete;
  OpenSource& operator=(const OpenSource&) = delete;

  const std::vector<model::ImportedAdapter>& adapters() const { return adapters_; }

 private:
  explicit OpenSource(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path folder_;
  std::vector<model::ImportedAdapter> adapters_;
};

}  // namespace lorafleet::cli::client
