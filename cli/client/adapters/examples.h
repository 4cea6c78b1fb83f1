// The examples that `adapter compare` scores and samples.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace lorafleet::cli::client {

struct Example {
  int64_t line = 0;
  bool is_chat = false;
  // Fields of a request, as JSON objects: for what the model is given, and for that with what it should
  // write. A plain text has no `context`, and a question without an answer no `whole`.
  std::string context;
  std::string whole;
  std::string question;  // These two are for showing.
  std::string answer;
};

Example example_of_question(const std::string& question);
// Throws InputError, with the number of a bad line.
std::vector<Example> read_examples(const std::filesystem::path& file);

}  // namespace lorafleet::cli::client
