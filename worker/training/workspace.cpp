// Walks over the decoder's operations, and takes a table for each thing that their backward pass reads.
#include "worker/training/workspace.h"

#include <algorithm>

#include "base/error.h"

namespace lorafleet::worker {
namespace {

using namespace kernels;

constexpr size_t whole(size_t count, size_t unit) { return (count + unit - 1) / unit; }

class Planner final : public Operations {
 public:
  Planner(Workspace& space, Shard& shard, int rows, int longest, std::byte* memory)
      : space_(space),
        setup_(shard.setup),
        device_(shard.backend->training()),
        rows_(rows),
        longest_(longest),
        memory_(memory) {}

  void embed(const EmbedArgs& args) override { add(args); }

  void linear(const LinearArgs& args) override {
    LinearArgs own = args;
    const int outputs = outputs_of(args.linear);
    const auto* kv = std::get_if<StoreKv>(&args.epilogue);
    const auto* added = std::get_if<AddAndNorm>(&args.epilogue);
    const bool needs_y = kv != nullptr ? kv->query_norm.weight != nullptr
                                       : added == nullptr && !std::holds_alternative<Store>(args.epilogue);
    // Ranks may differ in their shares of the vocabulary, and must agree on the pages.
    if (needs_y)
      own.kept = table(rows_, traits_of(args.linear).on_logit_rows ? setup_.max_rank_vocab() : outputs);
    own.kept.cols = outputs;
    if (kv != nullptr) widest_y_ = std::max(widest_y_, outputs);
    Taped& taped = add(own);
    keep(taped.before, args.in);
    if (added != nullptr) keep(taped.after, added->residual);
    if (kv != nullptr) give_gradient(kv->gates);
    if (!traits_of(args.linear).on_logit_rows) give_gradient(args.out);
  }

  void attention(const AttentionArgs& args) override {
    Taped& taped = add(args);
    keep(taped.before, args.queries);
    if (longest_ > rows_) taped.carried = table(longest_, setup_.spec.kv_elements());
  }

  void latent_attention(const LatentAttentionArgs& /*args*/) override {
    invariant(false, "a model with latent attention is not trained");
  }

  void delta_net(const DeltaNetArgs& args) override {
    const model::DeltaNet& delta = setup_.spec.delta;
    Taped& taped = add(args);
    for (const Columns& columns : {args.queries, args.keys, args.values, args.writes, args.decays})
      keep(taped.before, columns.rows);
    if (longest_ == rows_) return;
    taped.carried = table(delta.value_heads * delta.key_dim, delta.value_dim);
    taped.carried_sums = table(delta.taps - 1, delta.key_heads * delta.channels());
  }

  void combine(const CombineArgs& args) override {
    Taped& taped = add(args);
    if (args.norm.weight != nullptr || args.gate.rows != nullptr) keep(taped.before, args.in.rows);
    keep(taped.before, args.gate.rows);
    if (args.next_norm.weight != nullptr) keep(taped.after, args.out);
    for (const Rows* rows :
         std::initializer_list<const Rows*>{args.in.rows, args.added, args.out, args.normed})
      give_gradient(rows);
  }

  void experts(const ExpertsArgs& args) override {
    ExpertsArgs own = args;
    own.gate_up.kept = table(pairs(), outputs_of(args.gate_up.linear));
    own.down.kept = table(pairs(), setup_.spec.hidden);
    Taped& taped = add(own);
    keep(taped.before, args.in);
    keep(taped.after, args.epilogue->residual);
  }

  // Returns the bytes that all has taken.
  size_t add_scratch() {
    const model::ModelSpec& spec = setup_.spec;
    const int most_rows = std::max(rows_, pairs());
    space_.y_gradient = table(rows_, std::max(widest_y_, widest_rows_));
    space_.shrunk = table(most_rows, model::kMaxTrainedRank);
    space_.shrunk_gradient = table(most_rows, model::kMaxTrainedRank);
    space_.back_scratch =
        take<float>(back_scratch_floats(std::max(widest_rows_, spec.experts.intermediate), rows_));
    space_.targets = take<TargetRow>(rows_);
    space_.logit_rows = take<int>(rows_);
    space_.logit_sums = table(rows_, 2 * setup_.tp_rank.count + 1);
    if (spec.logit_cap != 0) space_.logit_slopes = table(rows_, setup_.max_rank_vocab());
    for (const model::LayerSpec& layer : spec.layers) {
      if (!space_.turns.contains(layer.rotation))
        space_.turns[layer.rotation] = table(rows_, spec.rope_of(layer.rotation).rotary_dim + 1);
    }
    space_.kv = table(longest_, spec.kv_elements());
    space_.kv_gradient = table(rows_, spec.kv_elements());
    space_.scores = table(spec.kv_heads * kAttentionBackRows, longest_);
    space_.score_gradients = table(space_.scores.rows, longest_);
    if (spec.experts.count > 0) add_experts_scratch();
    if (spec.delta.used()) add_delta_scratch();
    return used_;
  }

 private:
  void add_experts_scratch() {
    const int features = setup_.spec.experts.intermediate;
    space_.routes = take<RoutedPair>(pairs());
    space_.pair_lists = take<int>(size_t{3} * pairs());
    space_.weight_gradients = take<float>(pairs());
    space_.outer = table(pairs(), setup_.spec.hidden);
    space_.outer_gradient = table(pairs(), setup_.spec.hidden);
    space_.gate_up = table(pairs(), 2 * features);
    space_.inner = table(pairs(), features);
    space_.inner_gradient = table(pairs(), features);
  }

  void add_delta_scratch() {
    DeltaTables& tables = space_.delta;
    const model::DeltaNet& delta = tables.shape = setup_.spec.delta;
    tables.sums = table(rows_ + delta.taps - 1, delta.key_heads * delta.channels());
    tables.convolved = table(rows_, tables.sums.cols);
    tables.per_head = table(rows_, delta.value_heads * tables.head_cols());
    tables.states = table(delta.value_heads * (delta.key_dim + 1), delta.value_dim);
    tables.state_gradient = table(delta.value_heads * delta.key_dim, delta.value_dim);
  }

  int pairs() const { return rows_ * setup_.spec.experts.active; }

  int outputs_of(model::Linear linear) const {
    int outputs = 0;
    for (const model::Module module : modules_of(setup_.spec, linear))
      outputs += rank_shape_of(setup_.spec, module, setup_.tp_rank).out;
    return outputs;
  }

  Taped& add(const Operation& operation) { return space_.tape.emplace_back(Taped{operation}); }

  template <class T>
  T* take(size_t count) {
    constexpr size_t kAlignment = 256;
    const size_t first = whole(used_, kAlignment) * kAlignment;
    used_ = first + count * sizeof(T);
    return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + first) : nullptr;
  }

  // An odd number of cache lines keeps its rows out of each other's cache sets.
  Table table(int rows, int cols) {
    constexpr size_t kLineFloats = 16;
    const size_t stride = (whole(cols, kLineFloats) | 1) * kLineFloats;
    return {take<float>(rows * stride), rows, cols, static_cast<int64_t>(stride)};
  }

  void give_gradient(const Rows* rows) {
    if (rows == nullptr || space_.gradients.contains(rows)) return;
    widest_rows_ = std::max(widest_rows_, device_.cols_of(*rows));
    space_.gradients[rows] = table(rows_, device_.cols_of(*rows));
  }

  void keep(std::map<const Rows*, Table>& copies, const Rows* rows) {
    give_gradient(rows);
    if (rows != nullptr && !copies.contains(rows)) copies[rows] = table(rows_, device_.cols_of(*rows));
  }

  Workspace& space_;
  const BackendSetup& setup_;
  const Training& device_;
  int rows_;
  int longest_;
  std::byte* memory_;
  size_t used_ = 0;
  int widest_y_ = 0;
  int widest_rows_ = 0;
};

}  // namespace

Workspace::Workspace(Shard& shard, int step_rows, int longest, std::optional<int> first_page) {
  const model::PageLayout& layout = shard.setup.pages;
  Planner planner(*this, shard, step_rows, longest,
                  first_page ? shard.backend->training().page(*first_page) : nullptr);
  shard.decoder->describe(planner);
  const size_t table_pages = whole(planner.add_scratch(), layout.page_bytes());
  // Each short sequence may leave a page part filled. A long one has a copy of its state for each piece.
  const size_t kv_pages = whole(longest, layout.page_tokens) + model::kMaxTrainedSequences;
  const size_t states = std::max<size_t>(model::kMaxTrainedSequences, whole(longest, step_rows));
  first_sequence_page = first_page.value_or(0) + static_cast<int>(table_pages);
  pages = static_cast<int>(
      std::min<size_t>(table_pages + kv_pages * layout.kv_groups() + states * layout.state_pages, INT32_MAX));
}

}  // namespace lorafleet::worker
