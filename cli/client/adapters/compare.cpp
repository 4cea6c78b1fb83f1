// `lorafleet adapter compare`: the loss and the replies of some adapters, beside the base's.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/client/actions.h"
#include "cli/client/adapters/examples.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"

namespace lorafleet::cli::client {
namespace {

constexpr int kReplyTokens = 100;
constexpr std::array kUsualQuestions = {"Introduce yourself.", "Why is the sky blue?",
                                        "Write two lines about the sea."};

// What one model made of one example.
struct Trial {
  double loss = 0;  // The sum over its tokens.
  int64_t tokens = 0;
  std::optional<std::string> reply;
};

struct Contender {
  std::string model;  // The base's name, or NAME@VERSION, so that no canary or upload mixes two versions.
  std::vector<Trial> trials;  // By example.

  int64_t tokens() const {
    return std::transform_reduce(trials.begin(), trials.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&Trial::tokens));
  }
  double loss() const {
    return std::transform_reduce(trials.begin(), trials.end(), 0.0, std::plus(), std::mem_fn(&Trial::loss)) /
           static_cast<double>(tokens());
  }
};

sdk::Reply ask(sdk::Client& client, const std::string& model, const Example& example,
               const std::string& fields, const nlohmann::ordered_json& more) {
  nlohmann::ordered_json all = nlohmann::ordered_json::parse(fields);
  all.update(more);
  all["return_token_ids"] = true;
  const sdk::Request request{.model = model, .temperature = 0, .extra_json = all.dump()};
  return example.is_chat ? client.chat({}, request) : client.complete("", request);
}

// A chat has these beside its choices, and a completion in each.
nlohmann::json about_prompt(const sdk::Reply& reply, const char* key) {
  const nlohmann::json json = nlohmann::json::parse(reply.json);
  return json.contains(key) ? json.at(key) : json.at("choices").at(0).at(key);
}

// The tokens that count are those after the context's, wherever the model's own template and tokenizer put
// them.
Trial try_example(sdk::Client& client, const std::string& model, const Example& example, int reply_tokens) {
  Trial trial;
  std::vector<int> context;
  if (!example.context.empty()) {
    const sdk::Reply reply =
        ask(client, model, example, example.context, {{"max_tokens", std::max(reply_tokens, 1)}});
    about_prompt(reply, "prompt_token_ids").get_to(context);
    if (reply_tokens > 0) trial.reply = reply.text;
  }
  if (example.whole.empty()) return trial;
  const sdk::Reply reply = ask(client, model, example, example.whole,
                               {{"max_tokens", example.is_chat ? 1 : 0}, {"prompt_logprobs", 0}});
  const auto tokens = about_prompt(reply, "prompt_token_ids").get<std::vector<int>>();
  const nlohmann::json scores = about_prompt(reply, "prompt_logprobs");
  const size_t first = std::ranges::mismatch(tokens, context).in1 - tokens.begin();
  for (size_t i = std::max<size_t>(first, 1); i < tokens.size(); ++i, ++trial.tokens)
    trial.loss -= scores.at(i).at(std::to_string(tokens[i])).at("logprob").get<double>();
  return trial;
}

void run_trials(const Options& options, const std::vector<Example>& examples,
                std::vector<Contender>& contenders) {
  const size_t total = examples.size() * contenders.size();
  const size_t sampled = options.prompts.size() + options.samples;
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  ProgressLine progress("Comparing");
  const auto work = [&] {
    sdk::Client client(options.server);
    for (size_t task = next++; task < total; task = next++) {
      Contender& contender = contenders[task % contenders.size()];
      const size_t index = task / contenders.size();
      try {
        contender.trials[index] =
            try_example(client, contender.model, examples[index],
                        index < sampled ? options.request.max_tokens.value_or(kReplyTokens) : 0);
      } catch (const sdk::Error& error) {
        next = total;
        if (examples[index].line == 0) throw;
        throw sdk::Error(
            error.kind(),
            fmt::format("{}, line {}: {}", options.data_file, examples[index].line, error.what()),
            error.status());
      }
      const std::scoped_lock lock(mutex);
      progress.show_count(task, total);
    }
  };
  std::vector<std::future<void>> workers(options.jobs);
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
}

void print_comparison(const std::vector<Example>& examples, const std::vector<Contender>& contenders) {
  size_t width = std::string_view("expected").size();
  for (const Contender& contender : contenders) width = std::max(width, contender.model.size());
  for (size_t index = 0; index < examples.size(); ++index) {
    if (!contenders[0].trials[index].reply) continue;
    print_output("> {}\n", one_line(examples[index].question));
    if (!examples[index].whole.empty())
      print_output("  {:<{}}  {}\n", "expected", width, one_line(examples[index].answer));
    for (const Contender& contender : contenders)
      print_output("  {:<{}}  {}\n", one_line(contender.model), width,
                   one_line(contender.trials[index].reply.value_or("")));
    print_output("\n");
  }
  if (contenders[0].tokens() == 0) return;
  std::vector<Row> rows = {{{"MODEL", "LOSS", "AGAINST BASE", "PERPLEXITY", "TOKENS"}}};
  for (const Contender& contender : contenders) {
    rows.push_back({{contender.model, fmt::format("{:.4f}", contender.loss()),
                     rows.size() == 1 ? "" : fmt::format("{:+.4f}", contender.loss() - contenders[0].loss()),
                     fmt::format("{:.2f}", std::exp(contender.loss())), std::to_string(contender.tokens())}});
  }
  print_table(rows);
}

std::string comparison_json(const std::vector<Example>& examples, const std::vector<Contender>& contenders) {
  nlohmann::ordered_json models = nlohmann::ordered_json::array();
  for (const Contender& contender : contenders) {
    nlohmann::ordered_json samples = nlohmann::ordered_json::array();
    for (size_t index = 0; index < examples.size(); ++index) {
      if (const auto& reply = contender.trials[index].reply)
        samples.push_back({{"prompt", examples[index].question}, {"reply", *reply}});
    }
    // With no tokens the loss is NaN, which is written as null.
    models.push_back({{"model", contender.model},
                      {"loss", contender.loss()},
                      {"tokens", contender.tokens()},
                      {"samples", samples}});
  }
  return nlohmann::ordered_json{{"models", models}}.dump();
}

}  // namespace

Exit compare(const Options& options) {
  options.require(!options.operands.empty(), "the NAME of at least one adapter");
  std::vector<Example> examples;
  std::ranges::transform(options.prompts, std::back_inserter(examples), example_of_question);
  if (!options.data_file.empty())
    std::ranges::move(read_examples(options.data_file), std::back_inserter(examples));
  if (examples.empty())
    std::ranges::transform(kUsualQuestions, std::back_inserter(examples), example_of_question);

  sdk::Client client(options.server);
  const std::vector<Trial> trials(examples.size());
  std::vector<Contender> contenders = {{client.models().at(0), trials}};
  for (const std::string& name : options.operands) {
    if (name == contenders[0].model) continue;
    const sdk::Adapter adapter = client.adapter(name);
    contenders.push_back({fmt::format("{}@{}", adapter.name, adapter.shown.version), trials});
  }
  run_trials(options, examples, contenders);
  if (options.json) {
    print_output("{}\n", comparison_json(examples, contenders));
  } else {
    print_comparison(examples, contenders);
  }
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
