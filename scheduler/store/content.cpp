// Content appears and disappears by renames, so a crash never leaves half an adapter under a digest.
#include "scheduler/store/content.h"

#include <algorithm>

#include "base/error.h"
#include "base/sha.h"
#include "scheduler/storage/disk.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileNameBytes = 255;

// Appends what `bytes` holds past `skip`, as far as a chunk has room. Returns what is left to skip.
uint64_t fill_chunk(std::string& chunk, std::span<const std::byte> bytes, uint64_t skip) {
  const size_t skipped = std::min<uint64_t>(skip, bytes.size());
  const size_t count = std::min(bytes.size() - skipped, messages::kChunkBytes - chunk.size());
  chunk.append(reinterpret_cast<const char*>(bytes.data()) + skipped, count);
  return skip - skipped;
}

}  // namespace

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxFileNameBytes && name != "." && name != ".." &&
         std::ranges::none_of(name, [](char c) { return c == '/' || c == '\0'; });
}

model::MappedAdapter map_folder(const fs::path& folder) {
  model::ImportedAdapter adapter;
  for (const fs::directory_entry& file : fs::directory_iterator(folder))
    adapter.files.push_back({file.path().filename(), file.path()});
  std::ranges::sort(adapter.files, {}, &model::ImportedFile::name);
  return model::MappedAdapter(adapter);
}

ContentFolder::ContentFolder(const fs::path& data_dir)
    : root_(data_dir / "content"), scratch_(root_ / "staging") {
  fs::remove_all(scratch_);
  fs::create_directories(scratch_);
  sync_to_disk(data_dir);
}

void ContentFolder::add(const fs::path& prepared, const std::vector<std::string>& digests) const {
  std::vector<fs::path> changed = {root_};
  for (const std::string& digest : digests) {
    const fs::path& target = changed.emplace_back(root_ / digest);
    if (!fs::exists(target)) {
      fs::rename(prepared / digest, target);
      continue;
    }
    // Readers see the same bytes throughout, and files that were damaged on disk are repaired.
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(prepared / digest), {}))
      fs::rename(file, target / file.filename());
  }
  sync_to_disk(changed);
}

// It makes no folder, so that it works on a full disk.
void ContentFolder::remove(const std::string& digest) const {
  fs::remove_all(scratch_ / digest);
  if (fs::exists(root_ / digest)) fs::rename(root_ / digest, scratch_ / digest);
  fs::remove_all(scratch_ / digest);
}

fs::path ContentFolder::set_aside(const std::string& digest) const {
  fs::path place = root_.parent_path() / "set-aside" / digest;
  fs::create_directories(place.parent_path());
  while (fs::exists(place)) place += "+";
  fs::rename(root_ / digest, place);
  return place;
}

model::MappedAdapter ContentFolder::open_verified(const std::string& digest) const {
  if (!fs::exists(root_ / digest)) throw InputError("its files are missing");
  model::MappedAdapter adapter = open(digest);
  if (model::digest_of(adapter.files()) != digest) throw InputError("its files no longer match their digest");
  return adapter;
}

std::vector<std::string> ContentFolder::digests() const {
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(root_)) {
    if (std::string name = entry.path().filename(); is_digest(name)) found.push_back(std::move(name));
  }
  return found;
}

messages::Chunk ContentFolder::read_chunk(const messages::FetchChunk& fetch) const {
  messages::Chunk chunk{.digest = fetch.digest, .offset = fetch.offset};
  try {
    if (!is_digest(fetch.digest)) throw InputError("that is not a digest");
    const model::MappedAdapter folder = open(fetch.digest);
    uint64_t skip = fetch.offset;
    for (const model::AdapterFile& file : folder.files()) {
      chunk.files.push_back({file.name, file.bytes.size()});
      skip = fill_chunk(chunk.bytes, file.bytes, skip);
    }
  } catch (const std::exception& error) {
    chunk.error = refusal({}, "the scheduler cannot read its files", error).message;
  }
  return chunk;
}

messages::CallReply ContentFolder::read_file(const messages::ReadFile& call) const {
  try {
    if (!is_digest(call.digest) || !(call.name.empty() || is_plain_file_name(call.name)))
      throw InputError("that is no stored file");
    messages::CallReply reply{.call = call.call, .status = 200};
    if (call.name.empty()) {
      const model::MappedAdapter adapter = open(call.digest);
      for (const model::AdapterFile& file : adapter.files()) reply.files.push_back(file.name);
    } else {
      fill_chunk(reply.bytes, MappedFile(root_ / call.digest / call.name).bytes(), call.offset);
    }
    return reply;
  } catch (const std::exception& error) {
    return refusal(call.call, "cannot read the adapter's files", error);
  }
}

}  // namespace lorafleet::scheduler
