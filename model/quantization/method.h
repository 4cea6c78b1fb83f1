// A quantization_config in the terms that all methods share.
#pragma once

#include <functional>

#include "model/family.h"
#include "model/quantization/layer_rules.h"

namespace lorafleet::model {

struct Method {
  std::string name;  // Empty where the format says it all.
  Storage usual;
  bool layers = true;  // Whether `usual` applies to the decoder's linear layers,
  bool head = false;   // and to the head.

  // The first of these to speak of a layer decides.
  LayerRules skipped;
  LayerRules overrides;
  std::vector<LayerRules> required;  // A decoder's layer is float unless it matches each that is not empty.
  // If set, it decides in place of all the above.
  std::function<Storage(const ModelSpec&, const StoredLinear&)> storage_of;

  WeightFormat embedding;  // As in Quantization.
};

// Each throws InputError, naming the setting that cannot be computed.
Method read_fp8(const Json& config);
Method read_fbgemm_fp8(const Json& config);
Method read_mxfp4(const Json& config);
Method read_gptq(const Json& config);
Method read_awq(const Json& config);
Method read_auto_round(const Json& config);
Method read_compressed_tensors(const Json& config);
Method read_modelopt(const Json& config);
Method read_bitsandbytes(const Json& config);
Method read_paddle(const Json& config);
Method read_gguf_types(const Json& config);

// The setting that names a packing of Paddle's, or nothing if `config` has none.
std::string_view paddle_packing_key(const Json& config);

// ---- What they have in common.

Coding integers_of(const Json& bits);
int group_of(const Json& group_size);  // 0 for -1.
void read_block(const Json& rows_and_cols, Storage& storage);
// Refuses a text other than these, in any case. It may be absent.
void require_one_of(const Json& config, std::string_view key, std::initializer_list<std::string_view> texts);
// Refuses `key` if it is set. `what` is a plural.
void refuse_if_set(const Json& config, std::string_view key, std::string_view what);
std::string lowercase_text(const Json& config, std::string_view key);  // Empty if absent.

}  // namespace lorafleet::model
