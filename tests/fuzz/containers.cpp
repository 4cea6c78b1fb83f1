// Fuzzes torch.save's zip and pickle, and the import of tar and zip archives.
#include <algorithm>

#include "adapter/import/import.h"
#include "formats/torch_file.h"
#include "tests/fuzz/input.h"

namespace lorafleet::fuzz {
namespace {

constexpr uint64_t kMaxBytes = 1 << 20;

void read_torch(std::span<const std::byte> file) {
  model::Buffers buffers(file.size());
  for (const model::StoredTensor& tensor : model::read_torch_file(file, buffers)) {
    const std::vector<std::byte> copy(tensor.bytes.begin(), tensor.bytes.end());
    invariant(std::ranges::equal(copy, tensor.bytes), "a tensor can be read");
  }
}

void import_archive(const Files& files) {
  const std::filesystem::path& folder = write_folder(files, {"archive"});
  const model::ImportOptions options{.max_bytes = kMaxBytes, .scratch = folder / "scratch"};
  create_directory(options.scratch);
  for (const model::ImportedAdapter& adapter : model::import_adapters(folder / "archive", options)) {
    uint64_t bytes = 0;
    for (const model::ImportedFile& file : adapter.files) {
      invariant(file.name.find('/') == std::string::npos &&
                    file.path.string().starts_with(options.scratch.string()),
                "an archive's files have plain names, and lie in the scratch folder");
      bytes += file_size(file.path);
    }
    invariant(bytes <= kMaxBytes, "an archive unpacks within the limit");
  }
}

}  // namespace
}  // namespace lorafleet::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet::fuzz;
  const Files files = split_files(data, size);
  if (files.contains("torch")) refusing([&] { read_torch(files.at("torch")); });
  if (files.contains("archive")) refusing([&] { import_archive(files); });
  return 0;
}
