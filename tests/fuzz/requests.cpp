// Fuzzes a URL's query and a backup's manifest.
#include "http/message.h"
#include "scheduler/store/backup/manifest.h"
#include "tests/fuzz/input.h"

namespace lorafleet::fuzz {
namespace {

void read_query(std::string_view query) {
  const http::Request request{.query = std::string(query)};
  size_t decoded = 0;
  for (const auto& [name, value] : request.parameters()) decoded += name.size() + value.size();
  invariant(decoded <= query.size(), "decoding adds no bytes");
}

void read_manifest(std::string_view text) {
  const scheduler::Manifest read = scheduler::read_manifest(text);
  const scheduler::Manifest again =
      scheduler::read_manifest(scheduler::write_manifest(read.entries, read.deleted));
  invariant(again.entries == read.entries && again.deleted == read.deleted,
            "what was restored can be backed up whole");
}

}  // namespace
}  // namespace lorafleet::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet::fuzz;
  const Files files = split_files(data, size);
  read_query(text_of(files, "query"));
  if (files.contains("manifest")) refusing([&] { read_manifest(text_of(files, "manifest")); });
  return 0;
}
