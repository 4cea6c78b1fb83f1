// Settles the merged model's spec, and writes its files.
#include "adapter/merge/export.h"

#include <fmt/format.h>

#include <algorithm>

#include "adapter/merge/side_files.h"
#include "adapter/merge/tensor_plan.h"
#include "adapter/text.h"
#include "base/error.h"
#include "base/json.h"
#include "formats/weight_files.h"
#include "model/config/parts.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

// A family has biases only where its config can ask for them, and then on a whole block.
void add_biases(ModelSpec& merged, const MergedWeights& weights) {
  const std::span<const BiasSwitch> switches = family_named(merged.family).bias_switches;
  for (const StoredLinear& linear : stored_linears(merged)) {
    const Module module = linear.parts.front().module;
    if (!weights.has_bias(module) || merged.has_bias[static_cast<size_t>(module)]) continue;
    const auto found = std::ranges::find_if(
        switches, [&](const BiasSwitch& bias) { return std::ranges::count(bias.modules(), module) > 0; });
    if (found == switches.end()) {
      throw InputError(fmt::format(
          "lora_bias gives {} a bias, for which a {} checkpoint has no place; serve the adapter unmerged",
          linear.path.substr(linear.path.rfind('.') + 1), merged.family));
    }
    set_biases(merged, found->modules());
  }
}

// Those of a lone adapter. As in a request, a stack may hold only copies of the base's text files.
std::span<const AdapterFile> own_files(const std::filesystem::path& model, const ModelSpec& spec,
                                       std::span<const ExportItem> stack) {
  TextChecker checker([&] { return model; }, spec.vocab);
  for (size_t i = 0; i < stack.size(); ++i) {
    const std::string which =
        stack.size() == 1 ? "the adapter" : fmt::format("adapter {} of the {}", i + 1, stack.size());
    const OwnText text =
        within(which, [&] { return checker.check(stack[i].files, stack[i].item.adapter->vocab); });
    if (text.what.empty() || (stack.size() == 1 && stack[i].item.strength == 1)) continue;
    throw InputError(fmt::format("{} can only be merged alone and at the strength 1: it has its own {}",
                                 which, text.what));
  }
  return stack.size() == 1 ? stack.front().files : std::span<const AdapterFile>();
}

}  // namespace

ExportSummary export_merged(const std::filesystem::path& model, const ModelSpec& spec, const Checkpoint& base,
                            std::span<const ExportItem> stack, const std::filesystem::path& destination,
                            const ExportOptions& options) {
  // A config that is made from a GGUF header suits lorafleet alone.
  if (exists(model / gguf_link_name(0)))
    throw InputError("a GGUF file cannot be merged into a checkpoint; give the model that it was made from");
  std::vector<MergeItem> items(stack.size());
  std::ranges::transform(stack, items.begin(), &ExportItem::item);
  const MergedWeights weights(spec, base, std::move(items));
  ModelSpec merged = spec;
  merged.vocab = weights.vocab();
  merged.tied_head = weights.tied_head();
  merged.stored_dtype =
      options.dtype.value_or(base.weight(0, traits_of(spec.layers.front().output()).first).dtype);
  add_biases(merged, weights);

  const std::vector<PlannedTensor> plan = plan_tensors(merged, base, weights);
  const auto files = side_files(model, merged, own_files(model, spec, stack));
  ExportSummary summary{
      .dtype = merged.stored_dtype, .vocab = merged.vocab, .untied = base.tied_head() && !merged.tied_head};
  for (const PlannedTensor& tensor : plan) summary.bytes += tensor.bytes(summary.dtype);

  OutputFolder folder(destination, summary.bytes);
  for (const auto& [name, content] : files) folder.write(name, content);
  uint64_t written = 0;
  summary.shards =
      write_shards(folder, plan, summary.dtype, options.shard_bytes, [&](const PlannedTensor& tensor) {
        base.release_pages();
        written += tensor.bytes(summary.dtype);
        if (options.progress) options.progress(written, summary.bytes);
      });
  folder.commit();
  return summary;
}

}  // namespace lorafleet::model
