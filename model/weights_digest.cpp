// Hashes pieces of tensors on all cores, and then the list of those hashes.
#include "model/weights_digest.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <vector>

#include "base/sha.h"
#include "base/threads/parallel.h"
#include "formats/weight_files.h"

namespace lorafleet::model {
namespace {

constexpr size_t kHashedPieceBytes = size_t{16} << 20;

// Any write to a file changes its status time, which no program can set back.
std::string stamp_of_weight_files(const std::filesystem::path& folder) {
  std::set<std::string> stamps;
  for (const std::filesystem::directory_entry& file : std::filesystem::directory_iterator(folder)) {
    struct stat status = {};
    const bool has_weights = file.path().filename().string().find(".safetensors") != std::string::npos ||
                             file.path().extension() == ".gguf";
    if (!has_weights || stat(file.path().c_str(), &status) != 0) continue;
    stamps.insert(fmt::format("{} {} {} {}.{} {}.{}", std::filesystem::absolute(file.path()).string(),
                              status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                              status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
  }
  return Sha(Sha::Kind::kSha256).add(fmt::to_string(fmt::join(stamps, "\n"))).finish();
}

std::string hash_tensors(std::vector<StoredTensor> tensors) {
  std::ranges::sort(tensors, {}, &StoredTensor::name);
  Sha whole(Sha::Kind::kSha256);
  std::vector<std::span<const std::byte>> pieces;
  int64_t bytes = 0;
  for (const StoredTensor& tensor : tensors) {
    whole.add(fmt::format("{} {} {} {}\n", tensor.name.size(), tensor.name, tensor.dtype,
                          fmt::join(tensor.shape, ",")));
    bytes += std::ssize(tensor.bytes);
    for (size_t start = 0; start < tensor.bytes.size(); start += kHashedPieceBytes)
      pieces.push_back(tensor.bytes.subspan(start, std::min(kHashedPieceBytes, tensor.bytes.size() - start)));
  }
  std::vector<std::string> hashes(pieces.size());
  parallel_for(std::ssize(pieces), threads_for(bytes), [&](int64_t index) {
    hashes[index] = Sha(Sha::Kind::kSha256).add(pieces[index]).finish();
    release_pages(pieces[index]);
  });
  for (const std::string& hash : hashes) whole.add(hash);
  return whole.finish();
}

}  // namespace

std::string digest_weights(const std::filesystem::path& folder, const std::filesystem::path& cache_dir) {
  const std::filesystem::path kept = cache_dir / stamp_of_weight_files(folder);
  std::string digest;
  if (!cache_dir.empty() && std::ifstream(kept) >> digest && is_digest(digest)) return digest;
  digest = hash_tensors(map_weight_files(folder).tensors);
  // A cache that cannot be written only makes the next start slower.
  std::error_code ignored;
  std::filesystem::create_directories(cache_dir, ignored);
  if (!cache_dir.empty()) std::ofstream(kept) << digest;
  return digest;
}

}  // namespace lorafleet::model
