// Gives a GGUF model the form that every role reads: a folder with config.json and the tokenizer's files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lorafleet::model {

// All the shards, if the name ends as -00001-of-00003.gguf does; otherwise the name itself.
std::vector<std::string> gguf_shard_names(const std::string& name);

// The folder lies in lorafleet's cache, and has links to the shards. Throws InputError, naming the file.
std::filesystem::path folder_for_gguf(const std::filesystem::path& file);

}  // namespace lorafleet::model
