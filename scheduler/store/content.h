// Adapters' original files, in one folder a digest.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "messages/steps.h"
#include "model/adapter.h"

namespace lorafleet::scheduler {

// Holds no state but its path, so one copy may read chunks while another adds and removes.
class ContentFolder {
 public:
  // Throws for content that cannot be served.
  using Inspector = std::function<void(std::span<const model::AdapterFile>)>;

  explicit ContentFolder(std::filesystem::path root) : root_(std::move(root)) {}

  // Copies the named files of `source`, and keeps them if they pass `inspect`. Returns their digest once they
  // are on disk. The copy is what is inspected, so a source that changes meanwhile does no harm.
  std::string add(const std::filesystem::path& source, std::span<const std::string> names,
                  const Inspector& inspect) const;
  void inspect(const std::string& digest, const Inspector& inspect) const;
  void remove(const std::string& digest) const;
  std::vector<std::string> digests() const;

  // Never throws: the chunk holds the error.
  messages::Chunk read_chunk(const messages::FetchChunk& fetch) const;

 private:
  std::filesystem::path root_;
};

}  // namespace lorafleet::scheduler
