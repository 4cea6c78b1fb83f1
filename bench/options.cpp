// Parses flags and mixes, and knows the shapes of the models that figures are given for.
#include "bench/options.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <map>
#include <string_view>
#include <thread>

#include "base/error.h"
#include "kernels/backend.h"
#include "model/quantization/scheme.h"

namespace lorafleet::bench {
namespace {

constexpr std::string_view kUsage = R"(usage: {} [--FLAG VALUE]... [MIX]...
  --device   cuda or cpu; by default cuda if there is a GPU
  --dtype    bfloat16 (the default on a GPU), float16 or float32 (the default on the CPU)
  --shapes   llama-8b (the default on a GPU), smollm2-135m (the default on the CPU) or toy;
             for the step benchmark also qwen3-30b-a3b, small-experts, toy-experts or a model's folder
  --layers   in place of the shapes' own number, for a device that cannot hold them all
  --quantization  fp8, int8 or int4, as in a worker; none by default
  --quantize-activations  on or off (the default), as in a worker
  --threads  on the CPU; by default one a core
  --context  tokens that a row of the step benchmark attends to; by default 512 on a GPU and 64 on the CPU
  --prefill-rows  in each step that fills that context; by default 8192 on a GPU and 512 on the CPU
  --samples  timings that each median is taken of; 15 by default
  --packed-rows and the other names in kernels/tuning.h change how the CUDA back end chooses its kernels
  MIX        SEGMENTSxROWS@RANKS; the two lists cycle, and rank 0 is the base: 64x1@16, or 4x1,35@8,0,200
)";

int number_of(std::string_view text, int least) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw InputError(fmt::format("'{}' is not a whole number of at least {}", text, least));
  }
  return value;
}

std::vector<int> numbers_of(std::string_view text, int least) {
  std::vector<int> numbers;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    numbers.push_back(number_of(text.substr(start, end - start), least));
    start = end + 1;
  }
  return numbers;
}

Mix mix_of(std::string_view text) {
  const size_t times = text.find('x');
  const size_t at = text.find('@');
  if (at == std::string_view::npos || times > at)
    throw InputError(fmt::format("'{}' is not SEGMENTSxROWS@RANKS", text));
  const std::vector<int> rows = numbers_of(text.substr(times + 1, at - times - 1), 1);
  const std::vector<int> ranks = numbers_of(text.substr(at + 1), 0);
  Mix mix = {std::string(text), std::vector<Share>(number_of(text.substr(0, times), 1))};
  for (size_t i = 0; i < mix.shares.size(); ++i)
    mix.shares[i] = {rows[i % rows.size()], ranks[i % ranks.size()]};
  return mix;
}

template <class Value>
Value choice_of(std::string_view flag, const std::string& text, const std::map<std::string, Value>& choices) {
  const auto found = choices.find(text);
  if (found == choices.end()) throw InputError(fmt::format("{} cannot be '{}'; see --help", flag, text));
  return found->second;
}

model::ModelSpec llama(int layers, int hidden, int intermediate, int heads, int kv_heads, int vocab,
                       int head_dim = 0) {
  model::ModelSpec spec = {.family = "llama",
                           .layers = std::vector<model::LayerSpec>(layers),
                           .hidden = hidden,
                           .intermediate = intermediate,
                           .heads = heads,
                           .kv_heads = kv_heads,
                           .head_dim = head_dim > 0 ? head_dim : hidden / heads,
                           .vocab = vocab,
                           .max_positions = 131072,
                           .norm_epsilon = 1e-5F};
  spec.rope.rotary_dim = spec.head_dim;
  for (int i = 0; i < spec.head_dim; i += 2)
    spec.rope.frequencies.push_back(std::pow(5e5F, -static_cast<float>(i) / spec.head_dim));
  return spec;
}

// The MLP's width becomes each expert's.
model::ModelSpec with_experts(model::ModelSpec spec, int count, int active) {
  spec.family = "qwen3_moe";
  spec.qk_norm = true;
  spec.experts = {.count = count, .active = active, .intermediate = spec.intermediate, .normalize = true};
  return spec;
}

void set_layers(model::ModelSpec& spec, int layers) {
  const auto feed_forward = spec.experts.count > 0 ? model::FeedForward::kExperts : model::FeedForward::kMlp;
  spec.layers.assign(layers, {.feed_forward = feed_forward,
                              .attention_scale = 1 / std::sqrt(static_cast<float>(spec.head_dim))});
}

Options parse(std::span<char*> arguments, const std::vector<std::string>& default_mixes) {
  std::map<std::string, std::string> flags;
  std::vector<std::string> mixes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string word = arguments[i];
    if (!word.starts_with('-')) {
      mixes.push_back(word);
    } else if (++i < arguments.size()) {
      flags[word] = arguments[i];
    } else {
      throw InputError(fmt::format("{} needs a value", word));
    }
  }
  const auto take = [&](const std::string& flag, const std::string& otherwise) {
    const auto node = flags.extract(flag);
    return node ? node.mapped() : otherwise;
  };

  Options options;
  const std::string device = take("--device", kernels::cuda_device_count() > 0 ? "cuda" : "cpu");
  options.gpu = choice_of<bool>("--device", device, {{"cuda", true}, {"cpu", false}});
  options.dtype = choice_of<DType>(
      "--dtype", take("--dtype", options.gpu ? "bfloat16" : "float32"),
      {{"bfloat16", DType::kBfloat16}, {"float16", DType::kFloat16}, {"float32", DType::kFloat32}});
  options.shapes = take("--shapes", options.gpu ? "llama-8b" : "smollm2-135m");
  if (exists(std::filesystem::path(options.shapes) / "config.json")) {
    options.spec = model::read_spec(options.shapes);
  } else {
    options.spec = choice_of<model::ModelSpec>(
        "--shapes", options.shapes,
        {{"llama-8b", llama(32, 4096, 14336, 32, 8, 128256)},
         {"smollm2-135m", llama(30, 576, 1536, 9, 3, 49152)},
         {"toy", llama(2, 96, 264, 4, 2, 1001)},
         {"qwen3-30b-a3b", with_experts(llama(48, 2048, 768, 32, 4, 151936, 128), 128, 8)},
         {"small-experts", with_experts(llama(8, 1024, 256, 8, 2, 16384), 32, 4)},
         {"toy-experts", with_experts(llama(2, 96, 72, 4, 2, 1001), 6, 2)}});
    set_layers(options.spec, number_of(take("--layers", std::to_string(options.spec.layer_count())), 1));
  }
  using enum config::Rounding;
  options.quantization = take("--quantization", "none");
  round_at_load(options.spec, choice_of<config::Rounding>(
                                  "--quantization", options.quantization,
                                  {{"none", kNone}, {"fp8", kFp8}, {"int8", kInt8}, {"int4", kInt4}}));
  options.quantize_activations = choice_of<bool>(
      "--quantize-activations", take("--quantize-activations", "off"), {{"on", true}, {"off", false}});
  for (const auto& [name, value] : kernels::kTuningNames)
    options.tuning.*value =
        number_of(take(fmt::format("--{}", name), std::to_string(options.tuning.*value)), 1);
  options.threads =
      number_of(take("--threads", std::to_string(std::max(1U, std::thread::hardware_concurrency()))), 1);
  options.context = number_of(take("--context", options.gpu ? "512" : "64"), 2);
  options.prefill_rows = number_of(take("--prefill-rows", options.gpu ? "8192" : "512"), 1);
  options.samples = number_of(take("--samples", "15"), 1);
  if (!flags.empty()) throw InputError(fmt::format("there is no flag {}; see --help", flags.begin()->first));
  for (const std::string& text : mixes.empty() ? default_mixes : mixes) options.mixes.push_back(mix_of(text));
  return options;
}

}  // namespace

int Mix::rows() const {
  int rows = 0;
  for (const Share& share : shares) rows += share.rows;
  return rows;
}

int run_program(int argc, char** argv, const std::vector<std::string>& default_mixes,
                const std::function<void(const Options&)>& run) {
  if (argc == 2 && std::string_view(argv[1]) == "--help") {
    fmt::print(kUsage, argv[0]);
    return 0;
  }
  try {
    run(parse(std::span(argv + 1, argc - 1), default_mixes));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}

}  // namespace lorafleet::bench
