// Which modules an adapter's config selects, and with what rank and scale, by PEFT's rules.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/family.h"
#include "model/quantization/pattern.h"

namespace lorafleet::model {

// One module's paths: its own, and the one that it had in training if a wrapper made that another.
using ModulePaths = std::span<const std::string>;

// A setting that is a regular expression for whole paths, or a list of paths and of their endings.
class ModuleSet {
 public:
  ModuleSet() = default;
  explicit ModuleSet(std::span<const std::string_view> names) : names_(names.begin(), names.end()) {}
  ModuleSet(const Json& setting, const std::shared_ptr<PatternBudget>& budget);

  // By the expression, or by a list's entry that is the whole path.
  bool has_whole(ModulePaths paths) const;
  bool has_ending(ModulePaths paths) const;
  // By a list's entry that names the module, or one that contains it.
  bool has_around(ModulePaths paths) const;
  // By a list's entry that the path ends with, even in the middle of a name.
  bool has_last_letters(ModulePaths paths) const;
  // Whether it names the head or the token embedding, as far as ensure_weight_tying can tell.
  bool names_an_end() const;
  // The list's entries that name none of `paths`.
  std::vector<std::string> names_without(std::span<const std::string> paths) const;

 private:
  std::optional<Pattern> pattern_;
  std::set<std::string, std::less<>> names_;
};

class Targeting {
 public:
  // Throws InputError for a malformed setting. Any method may, for patterns that take too much work.
  Targeting(const Json& config, const Family& family);

  bool selects_projection(int layer, ModulePaths paths) const;  // -1 for one outside the layers.
  bool selects_outside_layers(ModulePaths paths) const;         // The head, or an embedding.
  bool selects_parameter(ModulePaths paths) const {
    return parameters_.has_whole(paths) || parameters_.has_ending(paths);
  }
  bool excludes(ModulePaths paths) const;
  int lora_rank(ModulePaths paths) const;
  float scale(ModulePaths paths, int lora_rank) const;
  const ModuleSet& targets() const { return targets_; }
  const ModuleSet& parameters() const { return parameters_; }  // target_parameters
  const ModuleSet& saved() const { return saved_; }            // modules_to_save

 private:
  // A value for all modules, and others by pattern, of which the first to match counts.
  struct PerModule {
    double usual = 8;
    std::vector<std::pair<Pattern, double>> others;

    double value_for(ModulePaths paths) const;
  };

  void read_targets(const Json& config, const Family& family);
  void read_layer_filter(const Json& config, const WeightNames& names);

  std::shared_ptr<PatternBudget> budget_ = make_pattern_budget();
  bool all_linear_ = false;
  ModuleSet targets_;
  ModuleSet parameters_;
  ModuleSet excluded_;
  ModuleSet saved_;
  std::optional<std::set<int64_t>> layers_;  // The only ones in which an ending selects.
  PerModule ranks_;
  PerModule alphas_;
  bool rank_stabilized_ = false;
};

}  // namespace lorafleet::model
