// Trainers often save a tokenizer and a chat template beside an adapter. Only the base's are served.
#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace lorafleet::model {

// `names` are those of adapter_file_names.
bool has_text_files(std::span<const std::string> names);

// Throws InputError if the adapter was trained with other tokens, another end-of-text token or another chat
// template than the base has. A padding token of its own does no harm.
void require_text_of_base(const std::filesystem::path& adapter, const std::filesystem::path& base);

}  // namespace lorafleet::model
