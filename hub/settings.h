// Where Hugging Face's hub and cache are, from the variables that huggingface_hub reads.
#pragma once

#include <filesystem>
#include <string>

namespace lorafleet::model {

struct HubSettings {
  std::string endpoint;  // Without a trailing slash.
  std::filesystem::path cache;
  std::string token;  // Or empty.
  bool offline = false;
  int lookup_timeout_s = 0;
  int download_timeout_s = 0;

  static HubSettings from_environment();
};

}  // namespace lorafleet::model
