// PEFT loads a tensor into whichever parameter has its name, be that a private copy's or the base's own. On a
// tied base the latter is one matrix for the head and the token embedding.
#include "adapter/peft/replacements.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace lorafleet::model {
namespace {

TensorView view_of(const StoredTensor& tensor, const SavedModule& module, Parameter parameter) {
  if (module.kind == ModuleKind::kNorm) return tensor.view({module.cols});
  if (parameter == Parameter::kBias) return tensor.view({module.rows});
  return module.transposed ? tensor.view({module.cols, module.rows}).transposed()
                           : tensor.view({module.rows, module.cols});
}

// Of two tensors that are loaded into one parameter. Either may be null.
template <class View>
const StoredTensor* agreed(const StoredTensor* a, const StoredTensor* b, const View& view) {
  if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
  if (same_values(view(*a), view(*b))) return a;
  check_weights(view(*a), *a);
  check_weights(view(*b), *b);
  throw InputError(
      fmt::format("tensors {} and {} differ, but are one parameter of this model; was the adapter trained on "
                  "another, or on one whose head was not tied?",
                  in_quotes(a->name), in_quotes(b->name)));
}

// As the first whole head or token embedding has it.
std::optional<int64_t> saved_vocab(const SavedModule& embedding, const SavedModule& head) {
  for (const SavedModule* end : {&embedding, &head}) {
    for (const StoredTensor* tensor : {end->weight.plain, end->weight.wrapped, end->weight.copy}) {
      if (tensor != nullptr && tensor->shape.size() == 2 && tensor->shape[1] == end->cols)
        return tensor->shape[0];
    }
  }
  return std::nullopt;
}

}  // namespace

int settle_vocab(Inventory& inventory, int max_extra_vocab) {
  SavedModule& embedding = inventory.the(ModuleKind::kTokens);
  SavedModule& head = inventory.the(ModuleKind::kHead);
  const int64_t base_vocab = head.rows;
  int64_t trained_vocab = base_vocab;
  for (const SavedModule* end : {&embedding, &head}) {
    for (const int token : end->tokens) trained_vocab = std::max<int64_t>(trained_vocab, token + 1);
  }
  const int64_t vocab = saved_vocab(embedding, head).value_or(trained_vocab);
  if (vocab > base_vocab + max_extra_vocab) {
    throw InputError(
        fmt::format("the adapter's vocabulary has {} tokens, {} more than the base model's {}, and "
                    "--max-extra-vocab allows {} more",
                    vocab, vocab - base_vocab, base_vocab, max_extra_vocab));
  }
  // Trainers cut off the unused rows that pad a vocabulary, which are never most of it.
  if (2 * vocab < base_vocab) {
    throw InputError(
        fmt::format("the adapter's vocabulary has {} tokens, and the base model's {}; was the adapter "
                    "trained on another?",
                    vocab, base_vocab));
  }
  embedding.rows = head.rows = head.parts.front().out.size = vocab;
  return static_cast<int>(vocab);
}

ReplacementReader::ReplacementReader(Inventory& inventory, const Json& config, const Ties& ties,
                                     const BaseWeights& base, int base_vocab, BuiltTensors& built)
    : embedding_(inventory.the(ModuleKind::kTokens)),
      head_(inventory.the(ModuleKind::kHead)),
      trained_biases_(config.text("bias").value_or("none")),
      ties_(ties),
      base_(base),
      base_vocab_(base_vocab),
      built_(built) {}

ReplacementReader::Written ReplacementReader::written(const SavedModule& module, Parameter parameter) const {
  const SavedParameter& saved = parameter == Parameter::kBias ? module.bias : module.weight;
  const auto view = [&](const StoredTensor& tensor) { return view_of(tensor, module, parameter); };
  if (module.is_saved) return {.copy = agreed(saved.plain, saved.copy, view), .base = saved.wrapped};
  if (saved.copy != nullptr) {
    throw InputError(fmt::format("tensor {} is for a module that modules_to_save does not name",
                                 in_quotes(saved.copy->name)));
  }
  // Before PEFT wrapped modules, their trained biases had the plain name.
  if (parameter == Parameter::kBias && trained_biases_ != "none")
    return {.base = agreed(saved.plain, saved.wrapped, view)};

  const bool is_wrapped = module.has_lora || !module.tokens.empty();
  const StoredTensor* ignored = is_wrapped ? saved.plain : saved.wrapped;
  if (ignored != nullptr && base_.compare(module, parameter, view(*ignored)) != Likeness::kCopy) {
    throw InputError(fmt::format("tensor {} is not the base's, and PEFT would ignore it: the config {} {}",
                                 in_quotes(ignored->name),
                                 is_wrapped ? "puts a base_layer into" : "does not select", module.path()));
  }
  return {.base = is_wrapped ? saved.wrapped : saved.plain};
}

const StoredTensor* ReplacementReader::source_of(const SavedModule& module, Parameter parameter) const {
  Written own = written(module, parameter);
  if (module.is_end()) {
    const auto view = [&](const StoredTensor& tensor) { return view_of(tensor, module, parameter); };
    const Written other = written(other_end(module), parameter);
    if (ties_.copies) own.copy = agreed(own.copy, other.copy, view);
    if (!module.is_saved && other.base != nullptr && base_.tied_head())
      own.base = agreed(own.base, other.base, view);
  }
  if (module.is_saved && own.copy == nullptr) {
    throw InputError(fmt::format("modules_to_save selects {0}, but the tensor {0}.{1} is missing",
                                 module.path(), parameter == Parameter::kBias ? "bias" : "weight"));
  }
  return module.is_saved ? own.copy : own.base;
}

std::optional<TensorView> ReplacementReader::read_whole(const SavedModule& module, Parameter parameter) {
  const bool is_trained_bias =
      parameter == Parameter::kBias &&
      (trained_biases_ == "all" || (trained_biases_ == "lora_only" && module.has_lora));
  const StoredTensor* source = source_of(module, parameter);
  if (source == nullptr) {
    if (is_trained_bias && lacks_bias_ == nullptr) lacks_bias_ = &module;
    return std::nullopt;
  }
  const TensorView view = view_of(*source, module, parameter);
  const Likeness likeness = base_.compare(module, parameter, view);
  if (likeness == Likeness::kCopy) return std::nullopt;
  check_weights(view, *source);
  if (likeness == Likeness::kRounded) {
    if (rounded_ == nullptr) rounded_ = source;
  } else if (!module.is_saved && !module.is_end() && !is_trained_bias && unannounced_ == nullptr) {
    unannounced_ = source;
  }
  return view;
}

TokenRows ReplacementReader::read_rows(const SavedModule& module) {
  if (module.tokens.empty()) {
    if (module.token_rows == nullptr) return {};
    throw InputError(fmt::format("tensor {} is for a module that trainable_token_indices does not name",
                                 in_quotes(module.token_rows->name)));
  }
  const auto view = [&](const StoredTensor& tensor) {
    return tensor.view({std::ssize(module.tokens), module.cols});
  };
  const bool follows = &module == &head_ && ties_.token_rows;
  const StoredTensor* source = agreed(follows ? embedding_.token_rows : nullptr, module.token_rows, view);
  if (source == nullptr) {
    throw InputError(fmt::format(
        "trainable_token_indices selects {}, but the tensor trainable_tokens_delta for it is missing",
        module.path()));
  }
  if (const int last = std::ranges::max(module.tokens); last >= module.rows) {
    throw InputError(
        fmt::format("trainable_token_indices has {}, and {} has {} rows", last, module.path(), module.rows));
  }
  const TensorView rows = view(*source);
  check_weights(rows, *source);

  std::map<int, int64_t> last_rows;
  for (int64_t row = 0; row < rows.rows; ++row) last_rows[module.tokens[row]] = row;
  if (last_rows.size() == module.tokens.size()) return {module.tokens, rows};
  // Of a token that is listed twice, the later row counts.
  const size_t row_bytes = rows.cols * size_of(rows.dtype);
  std::byte* data = built_.emplace_back(last_rows.size() * row_bytes).data();
  TokenRows distinct{.rows = {data, rows.dtype, std::ssize(last_rows), rows.cols, rows.cols}};
  for (const auto& [token, row] : last_rows) {
    rows.read_row(row, data + distinct.tokens.size() * row_bytes, rows.dtype);
    distinct.tokens.push_back(token);
  }
  return distinct;
}

// Resizing gave new tokens random rows, so the base's matrix will do only if each of those is replaced.
TensorView ReplacementReader::resized_from_base(const SavedModule& end) {
  const std::set<int> trained(end.tokens.begin(), end.tokens.end());
  if (std::distance(trained.lower_bound(base_vocab_), trained.end()) < end.rows - base_vocab_) {
    throw InputError(
        fmt::format("the vocabulary grew from {} to {} tokens, but the adapter lacks the new rows of {}; "
                    "train with that module in modules_to_save",
                    base_vocab_, end.rows, end.path()));
  }
  if (resized_tied_) return *resized_tied_;
  const std::optional<TensorView> base = base_.end(end.kind);
  if (!base)
    throw InputError(
        fmt::format("resizing {} needs the base model's weights, which are not at hand", end.path()));
  const size_t row_bytes = end.cols * size_of(base->dtype);
  std::byte* data = built_.emplace_back(end.rows * row_bytes).data();
  for (int64_t row = 0; row < std::min(end.rows, base->rows); ++row)
    base->read_row(row, data + row * row_bytes, base->dtype);
  const TensorView resized = {data, base->dtype, end.rows, end.cols, end.cols};
  if (base_.tied_head()) resized_tied_ = resized;
  return resized;
}

Replacement ReplacementReader::read(const SavedModule& module) {
  Replacement replacement{.weight = read_whole(module, Parameter::kWeight), .rows = read_rows(module)};
  if (module.has_bias) replacement.bias = read_whole(module, Parameter::kBias);
  if (module.is_end() && module.rows != base_vocab_ && !replacement.weight)
    replacement.weight = resized_from_base(module);
  return replacement;
}

std::vector<std::string> ReplacementReader::warnings() const {
  std::vector<std::string> warnings;
  if (head_.rows < base_vocab_) {
    warnings.push_back(fmt::format("the adapter's vocabulary is cut to {} of the base model's {} tokens",
                                   head_.rows, base_vocab_));
  }
  if (unannounced_ != nullptr) {
    warnings.push_back(
        fmt::format("tensor {} replaces the base's, as in PEFT, though the config does not say so",
                    in_quotes(unannounced_->name)));
  }
  if (rounded_ != nullptr) {
    warnings.push_back(
        fmt::format("tensor {} is the base's, rounded to {}, and replaces it, as in PEFT; saved with "
                    "save_embedding_layers=False, an adapter has no such tensor",
                    in_quotes(rounded_->name), rounded_->dtype));
  }
  if (lacks_bias_ != nullptr) {
    warnings.push_back(
        fmt::format("bias is \"{}\", but the adapter holds none for {}, so the base's is used, as in PEFT",
                    trained_biases_, lacks_bias_->path()));
  }
  return warnings;
}

}  // namespace lorafleet::model
