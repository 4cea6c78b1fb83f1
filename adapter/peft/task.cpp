// PEFT saves a classifier's head beside the LoRAs, and neither its labels nor any pooling. Those come from
// the files that transformers and sentence-transformers save.
#include "adapter/peft/task.h"

#include <fmt/format.h>

#include "adapter/files.h"
#include "adapter/peft/inventory.h"
#include "base/signature.h"
#include "model/config/tasks.h"

namespace lorafleet::model {
namespace {

constexpr size_t kMaxInvocationTokens = 1024;

std::optional<Json> json_among(std::span<const AdapterFile> files, std::string_view name) {
  const auto file = std::ranges::find(files, name == kPoolingPath ? kPoolingFile : name, &AdapterFile::name);
  if (file == files.end()) return std::nullopt;
  return within(name, [&] { return Json::parse_any(characters_of(file->bytes)); });
}

// A raw state dict has the untrained head too.
std::optional<StoredTensor> take_head(std::vector<StoredTensor>& tensors) {
  std::optional<StoredTensor> head;
  std::erase_if(tensors, [&](const StoredTensor& tensor) {
    const std::string name = "." + tensor.name;
    const bool is_head = name.ends_with(".score.weight") ||
                         (name.find(".score.modules_to_save.") != name.npos && name.ends_with(".weight"));
    if (is_head && head) throw InputError("the adapter has two heads for its classes");
    if (is_head) head = tensor;
    return is_head || name.ends_with(".score.original_module.weight");
  });
  return head;
}

void read_own_classifier(Adapter& adapter, const ModelSpec& spec, std::span<const AdapterFile> files,
                         std::vector<StoredTensor>& tensors) {
  const std::optional<StoredTensor> head = take_head(tensors);
  if (!head || head->shape.empty() || head->shape.front() < 1)
    throw InputError("the task_type is SEQ_CLS, but the tensor score.weight is missing");
  const auto classes = static_cast<int>(std::min<int64_t>(head->shape.front(), INT32_MAX));
  adapter.classifier = head->view({classes, spec.hidden});
  check_weights(*adapter.classifier, *head);
  const std::optional<Json> labels = json_among(files, kLabelsFile);
  adapter.task = within(kLabelsFile, [&] { return read_classifier(labels ? &*labels : nullptr, classes); });
  if (!labels && std::ssize(spec.task.labels) == classes) adapter.task = spec.task;
  if (adapter.task.pad_token < 0) adapter.task.pad_token = spec.task.pad_token;
}

}  // namespace

void read_task(Adapter& adapter, const ModelSpec& spec, const Json& config,
               std::span<const AdapterFile> files, std::vector<StoredTensor>& tensors) {
  const std::string type = config.text("task_type").value_or("");
  if (type == "SEQ_CLS") {
    read_own_classifier(adapter, spec, files, tensors);
  } else if (type != "CAUSAL_LM") {
    const auto own = read_embedder([&](const char* name) { return json_among(files, name); });
    if (own || type == "FEATURE_EXTRACTION") adapter.task = own.value_or(TaskSpec{.kind = TaskKind::kEmbed});
  }
  if (!config.is_set("alora_invocation_tokens")) return;
  const Json& tokens = config.at("alora_invocation_tokens");
  if (adapter.task.kind != TaskKind::kGenerate)
    throw InputError("aLoRA (alora_invocation_tokens) is only for the task_type CAUSAL_LM");
  if (tokens.as_list().size() > kMaxInvocationTokens)
    tokens.refuse(fmt::format("at most {} tokens", kMaxInvocationTokens));
  for (const Json& token : tokens.as_list())
    adapter.task.invocation.push_back(static_cast<int32_t>(token.as_integer(0, spec.vocab - 1)));
}

std::string_view describe_task(const TaskSpec& task) {
  if (task.kind == TaskKind::kClassify) return "it is a classifier";
  if (task.kind == TaskKind::kEmbed) return "it makes embeddings";
  return task.invocation.empty() ? "" : "it is an activated LoRA";
}

}  // namespace lorafleet::model
