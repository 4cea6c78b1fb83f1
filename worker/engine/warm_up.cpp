// Makes up adapters of zeros and batches of each size. All their positions share page 0.
#include "worker/engine/warm_up.h"

#include <algorithm>
#include <numeric>

#include "kernels/work_list.h"

namespace lorafleet::worker {
namespace {

using kernels::kMaxGraphRows;

TensorView repeated_row(const std::vector<float>& row, int rows, int cols) {
  return {.data = std::as_bytes(std::span(row)).data(), .rows = rows, .cols = cols, .row_stride = 0};
}

// A LoRA of rank 1 on each kind of linear layer, in the first layer that has it.
model::Adapter plain_adapter(const model::ModelSpec& spec, std::vector<float>& zeros) {
  model::Adapter adapter{.vocab = spec.vocab};
  std::vector<std::pair<int, model::Linear>> places = {{0, model::Linear::kHead}};
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const model::Linear linear : linears_of(spec, layer)) {
      if (std::ranges::count(places, linear, &std::pair<int, model::Linear>::second) == 0)
        places.emplace_back(layer, linear);
    }
  }
  for (const auto& [layer, linear] : places) {
    for (const model::Module module : modules_of(spec, linear)) {
      adapter.targets.push_back({.layer = layer, .module = module, .lora_rank = 1, .scale = 1});
      zeros.resize(std::max<size_t>(zeros.size(), shape_of(spec, module).in));
    }
  }
  std::ranges::sort(adapter.targets, {}, &model::LoraTarget::place);
  for (const model::LoraTarget& target : adapter.targets) {
    const auto [in, out] = shape_of(spec, target.module);
    adapter.matrices.push_back({repeated_row(zeros, 1, in), repeated_row(zeros, out, 1)});
  }
  return adapter;
}

// Each bucket that has a graph, and then longer steps up to the longest that the slots can fill.
std::vector<int> step_sizes(const kernels::StepLimits& limits, WarmUp::Steps steps) {
  const int64_t in_slots = int64_t{limits.max_slots} * (limits.max_model_len - 1);
  const int longest =
      steps == WarmUp::Steps::kAll ? limits.max_rows : std::min(limits.max_rows, kMaxGraphRows);
  const auto most = static_cast<int>(std::min<int64_t>(longest, in_slots));
  std::vector<int> sizes;
  for (int rows = 0; rows < most;) {
    rows = rows <= kMaxGraphRows ? kernels::row_bucket(rows + 1, most) : std::min(2 * rows, most);
    sizes.push_back(rows);
  }
  return sizes;
}

// A decode row, if there is a slot to spare, and then prompts. The last rows go through the head.
kernels::Batch batch_of(const kernels::BackendSetup& setup, int rows,
                        const std::vector<kernels::WeightedAdapter>& adapters) {
  const kernels::StepLimits& limits = setup.limits;
  const int longest_run = limits.max_model_len - 1;
  const bool has_decode_row = rows - 1 <= int64_t{limits.max_slots - 1} * longest_run;
  kernels::Batch batch;
  for (int slot = 0; batch.rows < rows; ++slot) {
    const int length = slot == 0 && has_decode_row ? 1 : std::min(longest_run, rows - batch.rows);
    std::vector<model::Token> tokens(length);
    for (int position = 0; position < length; ++position) {
      tokens[position] = position % setup.spec.vocab;
      for (int group = 0; position % setup.pages.page_tokens == 0 && group < setup.pages.cache_groups;
           ++group)
        batch.page_changes.push_back(
            {.slot = slot, .index = position / setup.pages.page_tokens, .group = group});
      if (batch.rows + position < rows - limits.max_logit_rows) continue;
      const auto use = position == length - 1 ? kernels::LogitUse::kSample : kernels::LogitUse::kScore;
      batch.logit_rows.push_back({batch.rows + position, slot, position, use});
    }
    for (int index = 0; index < setup.pages.state_pages; ++index)
      batch.page_changes.push_back({.slot = slot, .index = index, .group = setup.pages.cache_groups - 1});
    batch.openings.push_back({.slot = slot, .tokens = std::move(tokens), .prompt_length = length});
    batch.runs.push_back({slot, 0, length});
    batch.segments.push_back({batch.rows, length, adapters});
    batch.rows += length;
  }
  batch.logit_segments = {{0, static_cast<int>(batch.logit_rows.size()), adapters}};
  return batch;
}

}  // namespace

WarmUp::WarmUp(const model::ModelSpec& spec, const kernels::BackendSetup& setup) : setup_(setup) {
  const auto lowered = [&](const model::Adapter& adapter) {
    return lower(spec, settle(spec, adapter, {}), setup.pages.dtype, setup.tp_rank);
  };
  model::Adapter adapter = plain_adapter(spec, zeros_);
  plain_ = lowered(adapter);
  adapter.norms.push_back({.site = model::NormSite::kFinal, .weight = repeated_row(zeros_, 1, spec.hidden)});
  widest_ = lowered(adapter);
  const int tiles = tiles_of(spec, adapter, split_of(setup.tp_rank));
  adapter_pages_ = model::AdapterLayout{.tiles = tiles}.pages(setup.pages);
}

void WarmUp::run(kernels::Backend& backend, Decoder& decoder, int pool_pages, Steps steps,
                 const std::function<void()>& after_step) const {
  const auto run_steps = [&](const std::vector<int>& sizes, const kernels::ResidentAdapter* adapter) {
    std::vector<kernels::WeightedAdapter> adapters;
    if (adapter != nullptr) adapters.push_back({adapter});
    for (const int rows : sizes) {
      decoder.run(batch_of(setup_, rows, adapters))->wait();
      after_step();
    }
  };
  const auto place = [&](const model::LoweredAdapter& adapter) {
    std::vector<int> own_pages(adapter_pages_);
    std::iota(own_pages.begin(), own_pages.end(), 1);
    return backend.place_adapter(*backend.pack_adapter(adapter.layout, adapter.matrices, adapter.extras),
                                 own_pages);
  };
  const std::vector<int> sizes = step_sizes(setup_.limits, steps);
  backend.warm_up([&] {
    run_steps(sizes, nullptr);
    if (pool_pages < pages() || sizes.empty()) return;
    run_steps(sizes, place(plain_).get());
    if (steps == Steps::kAll) run_steps({sizes.front(), sizes.back()}, place(widest_).get());
  });
}

}  // namespace lorafleet::worker
