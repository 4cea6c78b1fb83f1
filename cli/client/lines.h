// Reads the files of JSON lines that people write: examples to score, and requests to run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace lorafleet::cli::client {

// Lines are numbered from 1, and end with LF, CRLF or CR. Throws InputError if the file cannot be read.
void for_each_line(const std::filesystem::path& file,
                   const std::function<void(int64_t number, std::string_view line)>& visit);

// Copies a job's input, with each line that is only a body wrapped as OpenAI's format has it. A `model` that
// is not empty replaces each line's own. Bad lines stay as they are, for the server to report.
void write_job_input(const std::filesystem::path& file, const std::string& model,
                     const std::filesystem::path& copy);
// Whether that would change anything.
bool needs_rewriting(const std::filesystem::path& file, const std::string& model);

}  // namespace lorafleet::cli::client
