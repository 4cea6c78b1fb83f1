// Linear, Llama 3, YaRN, LongRoPE and proportional scaling. The steps round to float32 where transformers'
// do, because a frequency's last bit is multiplied by the position.
#include "model/config/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/limits.h"

namespace lorafleet::model {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double positive(const Json& value) {
  if (value.as_number() <= 0 || value.as_number() > 1e30) value.refuse("a positive number");
  return value.as_number();
}

// A config's rotary settings: in rope_scaling or rope_parameters, and some of them at the top level too.
class RopeSettings {
 public:
  // `group` may be null.
  RopeSettings(const Json& config, const Json* group, const RopeDefaults& defaults, int max_positions)
      : config_(config), defaults_(defaults), max_positions_(max_positions), group_(group) {
    if (group_ == nullptr && defaults.must_be_stated) throw InputError("rope_parameters is missing");
    if (group_ == nullptr) return;
    for (const Json& member : group_->as_members()) {
      if (member.kind() != Json::Kind::kObject) continue;
      throw InputError(fmt::format("{} for each kind of layer ({}) is not supported", group_->key(),
                                   in_quotes(member.key())));
    }
  }

  const Json& group() const { return *group_; }  // There is one unless the type is "default".

  std::string type() const {
    if (group_ == nullptr) return "default";
    std::string type = group_->text("rope_type").value_or(group_->text("type").value_or("default"));
    return defaults_.yarn_means_longrope && (type == "su" || type == "yarn") ? "longrope" : type;
  }

  double shared(std::string_view key, double if_absent) const {
    const Json* value = group_ != nullptr ? group_->get(key) : nullptr;
    if (value == nullptr) value = config_.get(key);
    return value != nullptr ? positive(*value) : if_absent;
  }

  // For this key alone the top level wins, and so does a family's default for it.
  int original_positions() const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    const Json* value = config_.get(kKey);
    if (value == nullptr && defaults_.original_max_positions > 0) return defaults_.original_max_positions;
    if (value == nullptr) value = group_->get(kKey);
    return value != nullptr ? static_cast<int>(value->as_integer(2, kMaxPositions)) : max_positions_;
  }

  double stretch() const {
    const Json* factor = group_->get("factor");
    return factor != nullptr ? positive(*factor) : static_cast<double>(max_positions_) / original_positions();
  }

  const std::string& model_type() const { return config_.at("model_type").as_text(); }
  double theta() const {
    const Json* value = group_ != nullptr ? group_->get("rope_theta") : nullptr;
    if (value == nullptr) value = config_.get(defaults_.theta_key);
    return value != nullptr ? positive(*value) : defaults_.theta;
  }

  // Positions a radian, for pair `i`.
  float period(int i, int rotary_dim) const {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(rotary_dim);
    return static_cast<float>(std::pow(double{static_cast<float>(theta())}, double{exponent}));
  }

 private:
  const Json& config_;
  const RopeDefaults& defaults_;
  int max_positions_;
  const Json* group_;
};

int rotary_dim_of(const RopeSettings& settings, const RopeDefaults& defaults, int head_dim) {
  double share =
      settings.type() == "proportional" ? 1 : settings.shared("partial_rotary_factor", defaults.rotary_share);
  // The other families' plain rotation takes no notice of the key, and their scaled ones fail on it.
  if (!defaults.may_be_partial && settings.type() == "default") share = 1;
  if (share > 1 || (share < 1 && !defaults.may_be_partial)) {
    throw InputError(
        fmt::format("a partial_rotary_factor of {} is not supported for {}", share, settings.model_type()));
  }
  const int rotary_dim = static_cast<int>(head_dim * share);
  if (rotary_dim == 0 || rotary_dim % 2 != 0) {
    throw InputError(
        fmt::format("rotary positions need an even number of a head's elements, not {}", rotary_dim));
  }
  return rotary_dim;
}

void scale_linear(const RopeSettings& settings, Rope& rope) {
  const auto factor = static_cast<float>(positive(settings.group().at("factor")));
  for (float& frequency : rope.frequencies) frequency /= factor;
}

// Only a share of the pairs turn.
void scale_proportional(const RopeSettings& settings, Rope& rope) {
  const double turning = settings.shared("partial_rotary_factor", 1) * rope.rotary_dim / 2;
  if (settings.group().get("factor") != nullptr) scale_linear(settings, rope);
  for (int i = 0; i < rope.rotary_dim / 2; ++i) {
    if (i + 1 > turning) rope.frequencies[i] = 0;
  }
}

// Slow pairs are stretched, fast ones kept, and those between blended.
void scale_llama3(const RopeSettings& settings, Rope& rope) {
  const auto factor = static_cast<float>(positive(settings.group().at("factor")));
  const auto low = static_cast<float>(positive(settings.group().at("low_freq_factor")));
  const auto high = static_cast<float>(positive(settings.group().at("high_freq_factor")));
  const auto original = static_cast<float>(settings.original_positions());
  for (float& frequency : rope.frequencies) {
    const float wavelength = static_cast<float>(kTurn) / frequency;
    if (wavelength > original / low) {
      frequency /= factor;
    } else if (wavelength >= original / high) {
      const float kept = (original / wavelength - low) / (high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

double weighted_amplitude(const RopeSettings& settings, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(settings.stretch(), 1.0));
}

double yarn_amplitude(const RopeSettings& settings) {
  const auto amplitude = [&](double weight) { return weighted_amplitude(settings, weight); };
  const double mscale = settings.group().number("mscale").value_or(0);
  const double mscale_all_dim = settings.group().number("mscale_all_dim").value_or(0);
  return mscale != 0 && mscale_all_dim != 0 ? amplitude(mscale) / amplitude(mscale_all_dim) : amplitude(1);
}

void scale_yarn(const RopeSettings& settings, Rope& rope) {
  // The pair that turns so many times over the original context.
  const auto pair_with_turns = [&](std::string_view key, double if_unset) {
    const double stated = settings.group().number(key).value_or(0);
    const double turns = stated != 0 ? stated : if_unset;
    return rope.rotary_dim * std::log(settings.original_positions() / (turns * kTurn)) /
           (2 * std::log(settings.theta()));
  };
  double low = pair_with_turns("beta_fast", 32);
  double high = pair_with_turns("beta_slow", 1);
  if (settings.group().flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, rope.rotary_dim - 1.0);
  if (low == high) high += 0.001;

  const auto factor = static_cast<float>(settings.stretch());
  for (int i = 0; i < rope.rotary_dim / 2; ++i) {
    const float kept = 1 - std::clamp(static_cast<float>((i - low) / (high - low)), 0.0F, 1.0F);
    const float stretched = 1 / (factor * settings.period(i, rope.rotary_dim));
    rope.frequencies[i] = stretched * (1 - kept) + rope.frequencies[i] * kept;
  }
  rope.factor =
      static_cast<float>(settings.group().number("attention_factor").value_or(yarn_amplitude(settings)));
}

std::vector<float> longrope_frequencies(const RopeSettings& settings, std::string_view key, int rotary_dim) {
  const Json& factors = settings.group().at(key);
  const int pairs = rotary_dim / 2;
  if (std::ssize(factors.as_list()) != pairs) factors.refuse(fmt::format("a list of {} numbers", pairs));
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) {
    frequencies[i] =
        1 / (static_cast<float>(positive(factors.as_list()[i])) * settings.period(i, rotary_dim));
  }
  return frequencies;
}

void scale_longrope(const RopeSettings& settings, Rope& rope) {
  rope.frequencies = longrope_frequencies(settings, "short_factor", rope.rotary_dim);
  rope.long_frequencies = longrope_frequencies(settings, "long_factor", rope.rotary_dim);
  rope.long_above = settings.original_positions();
  const double amplitude =
      std::sqrt(1 + std::log(std::max(settings.stretch(), 1.0)) / std::log(rope.long_above));
  rope.factor = static_cast<float>(settings.group().number("attention_factor").value_or(amplitude));
}

bool is_finite(const Rope& rope) {
  const auto finite = [](float value) { return std::isfinite(value); };
  return finite(rope.factor) && std::ranges::all_of(rope.frequencies, finite) &&
         std::ranges::all_of(rope.long_frequencies, finite);
}

Rope rope_of(const Json& config, const Json* group, const RopeDefaults& defaults, int head_dim,
             ModelSpec& spec) {
  const RopeSettings settings(config, group, defaults, spec.max_positions);
  Rope rope{.rotary_dim = rotary_dim_of(settings, defaults, head_dim)};
  for (int i = 0; i < rope.rotary_dim / 2; ++i)
    rope.frequencies.push_back(1 / settings.period(i, rope.rotary_dim));

  const std::string type = settings.type();
  if (type == "linear") {
    scale_linear(settings, rope);
  } else if (type == "llama3") {
    scale_llama3(settings, rope);
  } else if (type == "yarn") {
    scale_yarn(settings, rope);
    // YaRN is switched on by adding rope_scaling alone, which leaves max_position_embeddings as it was.
    const double reach = std::round(settings.original_positions() * settings.stretch());
    spec.max_positions = static_cast<int>(std::clamp<double>(reach, spec.max_positions, kMaxPositions));
  } else if (type == "longrope") {
    scale_longrope(settings, rope);
  } else if (type == "proportional") {
    scale_proportional(settings, rope);
  } else if (type != "default") {
    throw InputError(fmt::format("{} of the type {} is not supported; linear, llama3, yarn and longrope are",
                                 settings.group().key(), in_quotes(type)));
  }
  if (spec.latent.used() && type != "default") {
    const double amplitude =
        weighted_amplitude(settings, settings.group().number("mscale_all_dim").value_or(0));
    for (LayerSpec& layer : spec.layers)
      layer.attention_scale = static_cast<float>(layer.attention_scale * amplitude * amplitude);
  }
  if (!is_finite(rope)) throw InputError("rope_theta and its scaling give frequencies that are not finite");
  if (const Json* growth =
          group != nullptr && defaults.grows_queries ? group->get("llama_4_scaling_beta") : nullptr) {
    rope.query_growth = static_cast<float>(growth->as_number());
    rope.growth_period = settings.original_positions();
  }
  return rope;
}

}  // namespace

void read_rope(const Json& config, const RopeDefaults& defaults, ModelSpec& spec) {
  const Json* group =
      config.is_set("rope_scaling") ? config.get("rope_scaling") : config.get("rope_parameters");
  spec.rope =
      rope_of(config, group, defaults, spec.latent.used() ? spec.rope.rotary_dim : spec.head_dim, spec);
}

void read_rope_by_layer_type(const Json& config, const RopeDefaults& sliding, const RopeDefaults& full,
                             ModelSpec& spec) {
  const Json* both = config.is_set("rope_parameters") ? config.get("rope_parameters") : nullptr;
  if (both != nullptr && (both->get("rope_type") != nullptr || both->get("rope_theta") != nullptr))
    both->refuse("an object with sliding_attention and full_attention");
  const auto group_of = [&](std::string_view type) { return both != nullptr ? both->get(type) : nullptr; };
  std::optional<Json> of_full;
  if (const Json* stated = group_of("full_attention")) of_full = *stated;
  if (config.is_set("rope_scaling")) {
    if (!of_full) of_full = config.at("rope_scaling");
    for (const Json& member : config.at("rope_scaling").as_members()) of_full->set(member);
  }
  const int wide_dim = spec.attention.wide_heads.head_dim;
  spec.rope = rope_of(config, group_of("sliding_attention"), sliding, spec.head_dim, spec);
  spec.second_rope =
      rope_of(config, of_full ? &*of_full : nullptr, full, wide_dim > 0 ? wide_dim : spec.head_dim, spec);
  if (spec.rope.long_above > 0 || spec.second_rope.long_above > 0)
    throw InputError("longrope for each kind of layer is not supported");
  for (LayerSpec& layer : spec.layers) {
    if (layer.window == 0) layer.rotation = Rotation::kSecond;
  }
}

}  // namespace lorafleet::model
