// An adapter that says nothing of its task has the base's.
#include "gateway/request/tasks.h"

#include <fmt/format.h>

#include "gateway/api/error.h"
#include "gateway/request/prompts.h"
#include "gateway/request/unsupported.h"

namespace lorafleet::gateway {
namespace {

using model::TaskKind;

constexpr size_t kMaxLabelBytes = 1024;

model::TaskSpec own_task_of(const ResolvedAdapters& adapters) {
  return adapters.alone ? adapters.alone->summary.task : model::TaskSpec{};
}

[[noreturn]] void refuse_route(TaskKind kind) {
  throw ApiError(400,
                 kind == TaskKind::kClassify
                     ? "this model is a classifier: use /classify, or with one label /v1/score and /v1/rerank"
                 : kind == TaskKind::kEmbed
                     ? "this model makes embeddings: use /v1/embeddings, /v1/score or /v1/rerank"
                     : "this model generates text: use /v1/chat/completions or /v1/completions",
                 "model");
}

model::TaskSpec task_for(PoolingRoute route, const ServedModel& model, const ResolvedAdapters& adapters) {
  model::TaskSpec task = own_task_of(adapters);
  if (!task.invocation.empty()) refuse_route(TaskKind::kGenerate);
  if (task.pooling == model::Pooling::kNone) {
    if (!model.why_no_embeddings.empty())
      throw ApiError(400, "the base's pooling cannot be followed: " + model.why_no_embeddings, "model");
    if (task.kind == TaskKind::kGenerate || model.task.kind == TaskKind::kEmbed) task = model.task;
  }
  if (task.pooling == model::Pooling::kNone) task.pooling = model::Pooling::kLast;
  const bool compares = route == PoolingRoute::kScore || route == PoolingRoute::kRerank;
  const bool fits = task.kind == TaskKind::kClassify
                        ? route == PoolingRoute::kClassify || (compares && task.labels.size() == 1)
                        : task.kind == TaskKind::kEmbed && route != PoolingRoute::kClassify;
  if (!fits) refuse_route(task.kind);
  return task;
}

std::vector<Field> texts_in(const Field& field) {
  if (!field.required().is_list()) return {field};
  if (field.size(kMaxChoices) == 0) field.expected("a string or a list of at least one");
  std::vector<Field> texts;
  texts.reserve(field.size(kMaxChoices));
  for (size_t i = 0; i < field.size(kMaxChoices); ++i) texts.push_back(field.item(i));
  return texts;
}

void read_pairs(const Field& body, const ServedModel& model, GenerationRequest& request) {
  PoolingOptions& options = request.pooling.value();
  const bool reranks = options.route == PoolingRoute::kRerank;
  const bool is_numbered = !reranks && !body["queries"].present();
  const Field query_field = body[reranks ? "query" : is_numbered ? "text_1" : "queries"];
  const Field document_field = body[is_numbered ? "text_2" : "documents"];
  if (reranks) query_field.required().text();
  const std::vector<Field> queries = texts_in(query_field);
  const std::vector<Field> documents = texts_in(document_field);
  if (queries.size() > 1 && queries.size() != documents.size())
    query_field.refuse(fmt::format("must have one text, or as many as {}", document_field.name()));
  int64_t tokens = 0;
  const auto add = [&](Prompt prompt) {
    tokens += std::ssize(prompt.tokens);
    if (tokens > kMaxSubmittedTokens || std::ssize(request.prompts) == kMaxChoices)
      document_field.refuse(
          fmt::format("is over the limit of {} texts or {} tokens", kMaxChoices, kMaxSubmittedTokens));
    request.prompts.push_back(std::move(prompt));
  };
  const auto add_alone = [&](const Field& text) {
    text.required().text();
    add(read_prompts(text, body, model, options.task.prefix).front());
  };
  if (options.task.kind == TaskKind::kEmbed) {
    options.queries = static_cast<int>(queries.size());
    std::ranges::for_each(queries, add_alone);
    std::ranges::for_each(documents, add_alone);
  } else {
    for (size_t i = 0; i < documents.size(); ++i)
      add(pair_prompt(queries[i % queries.size()], documents[i], body, model));
  }
  if (!reranks) return;
  for (const Field& document : documents) options.documents.emplace_back(*document.text());
  options.top_n = body["top_n"].integer(0, INT_MAX).value_or(0);
}

void read_inputs(const Field& body, const ServedModel& model, GenerationRequest& request) {
  if (body["messages"].present() == body["input"].present())
    throw ApiError(400, "give either input or messages", "input");
  if (body["input"].present()) {
    request.prompts = read_prompts(body["input"], body, model, request.pooling.value().task.prefix);
    return;
  }
  // No answer follows, unless the request says so.
  nlohmann::ordered_json chat = body.json();
  if (!body["add_generation_prompt"].present()) chat["add_generation_prompt"] = false;
  request.prompts.push_back(chat_prompt(render_conversation(Field::of(std::move(chat)), model), body, model));
}

}  // namespace

void require_generation(const ServedModel& model, const ResolvedAdapters& adapters) {
  if (const TaskKind kind = own_task_of(adapters).kind; kind != TaskKind::kGenerate) refuse_route(kind);
  if (!model.has_head) refuse_route(model.task.kind);
}

void find_invocations(GenerationRequest& request, const ResolvedAdapters& adapters) {
  const std::vector<model::Token> invocation = own_task_of(adapters).invocation;
  if (invocation.empty()) return;
  for (Prompt& prompt : request.prompts) {
    const auto last = std::ranges::find_end(prompt.tokens, invocation);
    prompt.is_adapted = !last.empty();
    if (prompt.is_adapted) prompt.adapters_from = static_cast<int>(last.begin() - prompt.tokens.begin());
  }
}

GenerationRequest read_pooling_request(PoolingRoute route, const Field& body, const ServedModel& model,
                                       const ResolvedAdapters& adapters) {
  refuse_unsupported(body);
  if (body["stream"].flag().value_or(false)) body["stream"].refuse("is not supported on this route");
  GenerationRequest request{.id = std::optional<std::string>(body["request_id"].text(kMaxLabelBytes)),
                            .model = read_model_choice(body, model.name).model,
                            .priority = body["priority"].integer(INT_MIN, INT_MAX).value_or(0),
                            .cache_salt = std::string(body["cache_salt"].text(kMaxLabelBytes).value_or(""))};
  PoolingOptions& options = request.pooling.emplace(PoolingOptions{route, task_for(route, model, adapters)});
  if (!body["use_activation"].flag().value_or(true)) {
    options.task.activation = model::ScoreActivation::kNone;
    options.task.normalized = false;
  }
  options.dimensions = body["dimensions"].integer(1, model.hidden).value_or(model.hidden);
  const std::string_view format = body["encoding_format"].text().value_or("float");
  if (format != "float" && format != "base64") body["encoding_format"].expected(R"("float" or "base64")");
  options.base64 = format == "base64";
  (route == PoolingRoute::kScore || route == PoolingRoute::kRerank ? read_pairs : read_inputs)(body, model,
                                                                                               request);
  if (options.task.kind != TaskKind::kClassify) return request;
  for (Prompt& prompt : request.prompts) {
    while (prompt.tokens.size() > 1 && prompt.tokens.back() == options.task.pad_token)
      prompt.tokens.pop_back();
  }
  return request;
}

}  // namespace lorafleet::gateway
