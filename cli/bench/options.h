// What `lorafleet bench` is asked to do, from its flags, variables and file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/sources.h"

namespace lorafleet::cli::bench {

enum class Popularity { kUniform, kZipf, kOneEach };
enum class PromptKind { kTokens, kText };
enum class AdapterField { kModel, kLora };

// Both ends belong to it.
struct Range {
  int min = 0;
  int max = 0;
};

struct Options {
  std::string url = "http://127.0.0.1:8000";  // Without /v1.
  std::string api_key;
  std::string model;  // Empty to ask the server.
  int timeout_s = 600;

  // Exactly one of these two is set once the options are read.
  std::optional<double> rate;
  std::optional<int> concurrency;
  std::optional<int> requests;  // Set once the options are read.
  std::optional<int> warmup;
  int seed = 0;

  std::optional<int> adapter_count;
  std::vector<std::string> adapter_names;
  Popularity popularity = Popularity::kUniform;
  double zipf_exponent = 1;
  AdapterField adapter_field = AdapterField::kModel;

  Range tokens_in{128, 128};
  Range tokens_out{128, 128};
  PromptKind prompt = PromptKind::kTokens;
  Range token_ids{10, 255};  // Within any vocabulary that can spell all bytes.
  std::string extra_body = "{}";

  std::string json;  // A file, "-", or empty for none.
};

// Throws InputError. `arguments` are those after the command.
Options read_options(const std::vector<std::string>& arguments, const config::Environment& environment);
std::string help_text();

std::string_view name_of(Popularity popularity);
std::string_view name_of(PromptKind kind);
std::string_view name_of(AdapterField field);
// N, or MIN..MAX.
std::string format_range(Range range);

}  // namespace lorafleet::cli::bench
