// An adapter's files in any trainer's format, as the config and tensors that PEFT would have saved for it.
#pragma once

#include "adapter/adapter.h"
#include "base/json.h"
#include "formats/safetensors.h"

namespace lorafleet::model {

struct SavedAdapter {
  Json config;
  std::string config_file;  // These two name the place of a fault.
  std::string weights_file;
  std::vector<StoredTensor> tensors;  // Their bytes lie in the files, or in `storage`.
  std::shared_ptr<const void> storage;
  std::vector<std::string> warnings;
  bool ignore_unknown_keys = false;
};

// Throws InputError.
SavedAdapter open_saved_adapter(const ModelSpec& spec, std::span<const AdapterFile> files);

}  // namespace lorafleet::model
