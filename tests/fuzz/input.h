// What the fuzz targets share. A target returns 0, and any exception but InputError is a finding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace lorafleet::fuzz {

// Each has an allocation of its exact size, so that ASan sees a read past its end.
using Files = std::map<std::string, std::vector<std::byte>>;

// An input is files, each a name, a line end and its content, with "\n====\n" between them.
Files split_files(const uint8_t* data, size_t size);
std::string_view text_of(const Files& files, const std::string& name);  // Empty if there is none.

// The process's own temporary folder, holding those of `files` that are among `names` and nothing else.
const std::filesystem::path& write_folder(const Files& files, const std::vector<std::string>& names);

// With LORAFLEET_FUZZ_REFUSALS set it prints the message, by which a test tells that seeds reach a parser's
// end.
void note_refusal(const InputError& error);

template <class Parse>
void refusing(const Parse& parse) {
  try {
    parse();
  } catch (const InputError& error) {
    note_refusal(error);
  }
}

}  // namespace lorafleet::fuzz
