// Adapters' original files, in one folder a digest.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "adapter/import/import.h"
#include "messages/catalog.h"
#include "messages/steps.gen.h"

namespace lorafleet::scheduler {

bool is_plain_file_name(std::string_view name);

// Every file of a folder, by name.
model::MappedAdapter map_folder(const std::filesystem::path& folder);

// Holds no state but its paths, so one thread may read while another adds and removes.
class ContentFolder {
 public:
  // Creates its folders in `data_dir`, and empties the one for scratch.
  explicit ContentFolder(const std::filesystem::path& data_dir);

  // On the same file system, so that what is prepared there can be renamed in.
  const std::filesystem::path& scratch() const { return scratch_; }

  // Moves in the folders `prepared`/DIGEST, which have been synced. They are on disk when it returns.
  void add(const std::filesystem::path& prepared, const std::vector<std::string>& digests) const;
  model::MappedAdapter open(const std::string& digest) const { return map_folder(root_ / digest); }
  void remove(const std::string& digest) const;
  // Moves it out of the store, to where an operator finds it. Returns that place.
  std::filesystem::path set_aside(const std::string& digest) const;
  // Throws InputError, without a path, if its files are missing or do not match the digest.
  model::MappedAdapter open_verified(const std::string& digest) const;
  std::vector<std::string> digests() const;

  // Neither throws: the answer holds the error.
  messages::Chunk read_chunk(const messages::FetchChunk& fetch) const;
  messages::CallReply read_file(const messages::ReadFile& call) const;

 private:
  std::filesystem::path root_;
  std::filesystem::path scratch_;
};

}  // namespace lorafleet::scheduler
