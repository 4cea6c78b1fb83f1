// Gives each changed site its extras, one after the other.
#include "adapter/lower/extras_plan.h"

#include <algorithm>
#include <tuple>

namespace lorafleet::model {
namespace {

// Whether the head and the token embedding are replaced by one tensor, which neither changes further.
bool has_one_table(const Adapter& adapter) {
  if (!adapter.tokens.table || !adapter.tokens.rows.tokens.empty()) return false;
  const auto head = std::ranges::find(adapter.modules, Module::kHead, &ModuleChange::module);
  if (head == adapter.modules.end() || !head->weight || !head->rows.tokens.empty()) return false;
  if (std::ranges::find(adapter.targets, Module::kHead, &LoraTarget::module) != adapter.targets.end())
    return false;
  const auto identity = [](const TensorView& view) {
    return std::tie(view.data, view.dtype, view.rows, view.row_stride, view.col_stride);
  };
  return identity(*head->weight) == identity(*adapter.tokens.table);
}

class ExtrasPlanner {
 public:
  ExtrasPlanner(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank, Reach reach)
      : spec_(spec),
        tp_rank_(tp_rank),
        one_table_(has_one_table(adapter)),
        plan_{.vocab = adapter.vocab > 0 ? adapter.vocab : spec.vocab} {
    if (reach != Reach::kNone) open(0, reach);
  }

  // A replaced weight takes in its module's rows, LoRA and gain.
  void add(const ModuleChange& change) {
    const bool head = change.module == Module::kHead;
    const Reach reach = head ? Reach::kEnds : change.weight ? Reach::kAll : Reach::kOutputs;
    SiteEntry& entry = open(site_of(change.layer, change.module), reach);
    const Slice slice = slice_of(spec_, change.module, tp_rank_);
    entry.size = static_cast<int>((head ? vocab_slice(spec_.vocab, plan_.vocab, tp_rank_) : slice.out).size);
    add_rows(entry, change.weight, change.rows, static_cast<int>(slice.in.size));
    if (change.magnitude && !change.weight) entry.gain = words(entry.size);
    if (change.bias || change.lora_bias) entry.shift = words(entry.size);
  }

  void add(const NormChange& change) {
    SiteEntry& entry = open(site_of(change.layer, change.site), Reach::kAll);
    entry.size = static_cast<int>((change.weight ? change.weight : change.bias)->cols);
    if (change.weight) entry.gain = words(entry.size);
    if (change.bias) entry.shift = words(entry.size);
  }

  void add(Embedding embedding, const EmbeddingChange& change) {
    if (change.empty()) return;
    SiteEntry& entry = open(site_of(embedding), Reach::kEnds);
    entry.size = spec_.hidden;
    if (embedding == Embedding::kTokens && one_table_) {
      entry.rows = plan_.directory[site_of(0, Module::kHead)].rows;
      entry.row_count = static_cast<int>(change.table->rows);
    } else {
      add_rows(entry, change.table, change.rows, spec_.hidden);
    }
    if (change.magnitude) entry.gain = words(entry.size);
    if (!change.lora) return;
    entry.lora_rank = static_cast<int>(change.lora->a.rows);
    entry.scale = change.scale;
    entry.a = table(change.lora->a.cols, entry.lora_rank);
    entry.b = table(entry.lora_rank, spec_.hidden);
  }

  ExtrasPlan finish() {
    plan_.tiles = (end_ + kTileElements - 1) / kTileElements;
    return std::move(plan_);
  }

 private:
  SiteEntry& open(int site, Reach reach) {
    if (plan_.directory.empty()) {
      plan_.directory.resize(static_cast<size_t>(spec_.layer_count()) * kSitesPerLayer);
      words(std::ssize(plan_.directory) * int64_t{sizeof(SiteEntry) / sizeof(int32_t)});
    }
    plan_.reach = std::max(plan_.reach, reach);
    return plan_.directory.at(site);
  }

  void add_rows(SiteEntry& entry, const std::optional<TensorView>& whole, const TokenRows& some, int cols) {
    entry.row_count = static_cast<int>(whole ? whole->rows : std::ssize(some.tokens));
    if (entry.row_count == 0) return;
    entry.rows = table(entry.row_count, cols);
    if (!whole) entry.ids = words(entry.row_count);
  }

  ArrayStart words(int64_t count) { return take(2 * whole_chunks(count)); }
  ArrayStart table(int64_t rows, int64_t cols) { return take(rows * whole_chunks(cols)); }

  // Every array starts at a whole chunk of 32-bit numbers.
  ArrayStart take(int64_t elements) {
    const ArrayStart start = end_;
    end_ += 2 * whole_chunks((elements + 1) / 2);
    return start;
  }

  const ModelSpec& spec_;
  TpRank tp_rank_;
  bool one_table_;
  ExtrasPlan plan_;
  int64_t end_ = 0;
};

}  // namespace

ExtrasPlan plan_extras(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank, Reach reach) {
  ExtrasPlanner planner(spec, adapter, tp_rank, reach);
  for (const ModuleChange& change : adapter.modules) planner.add(change);
  for (const NormChange& change : adapter.norms) planner.add(change);
  planner.add(Embedding::kTokens, adapter.tokens);
  planner.add(Embedding::kPositions, adapter.positions);
  return planner.finish();
}

}  // namespace lorafleet::model
