// A request for an adapter visits the relay's thread for its digests and its text tools, and then comes back
// to a preparation thread to be read.
#include "gateway/routes/generate.h"

#include "gateway/link/text_cache.h"
#include "gateway/request/dialects.h"
#include "gateway/request/fetch_images.h"
#include "gateway/request/tasks.h"
#include "gateway/routes/misspelt.h"
#include "gateway/routes/tokenize.h"

namespace lorafleet::gateway {
namespace {

enum class Purpose : uint8_t {
  kGenerate,  // Waits for a scheduler, may draw a canary, and is counted.
  kTokenize,  // Makes do with the last known catalog.
};

using Use = std::function<void(const TextCache::Model&, const ResolvedAdapters&)>;

// Runs `use` on a preparation thread, or answers with an error.
void with_model(const Services& services, const Call& call, ModelChoice choice, Purpose purpose, Use use,
                std::optional<Time> deadline = {}) {
  choice.tenant = call.caller.tenant;
  choice.model = services.model->without_alias(choice.model);
  const auto fail = [&metrics = services.metrics, counted = purpose == Purpose::kGenerate && !call.background,
                     tenant = choice.tenant, exchange = call.exchange](const ApiError& error) {
    if (counted) metrics.count_request(error.status(), tenant);
    exchange->reply(error.response());
  };
  const auto run = [fail, use = std::move(use)](const TextCache::Model& model,
                                                const ResolvedAdapters& adapters) {
    try {
      use(model, adapters);
    } catch (const InputError& error) {
      fail(ApiError::from(error));
    }
  };
  if (choice.model == services.model->name && choice.stack.empty()) return run(services.model, {});

  const auto resolve = [&texts = services.texts, resume = call.resume, pinned = call.pinned,
                        choice = std::move(choice), purpose, fail, run](Relay& relay) {
    try {
      const ResolvedAdapters adapters = pinned                          ? pinned(choice)
                                        : purpose == Purpose::kGenerate ? relay.resolve(choice)
                                                                        : relay.catalog().resolve(choice);
      texts.get(relay, adapters, [resume, fail, run, adapters](const TextCache::Result& result) {
        if (const auto* error = std::get_if<ApiError>(&result)) return fail(*error);
        resume([run, adapters, model = std::get<TextCache::Model>(result)] { run(model, adapters); });
      });
    } catch (const std::exception& error) {
      fail(ApiError::from(error));
    }
  };
  services.link.post([resolve, fail, purpose, deadline, exchange = call.exchange, arrival = call.arrival](
                         Relay& relay, Time now) {
    if (relay.linked()) return resolve(relay);
    const auto later = [&relay, resolve] { resolve(relay); };
    if (purpose == Purpose::kTokenize) return relay.await_catalog(later, now);
    relay.await_link(later, fail, exchange, arrival, deadline);
  });
}

void start(RelayThread& link, http::Exchange& exchange, const std::shared_ptr<Generation>& generation) {
  exchange.on_close([&link, weak = std::weak_ptr(generation)] {
    link.post([weak](Relay& relay, Time) {
      if (const auto left = weak.lock()) relay.abandon(*left);
    });
  });
  link.post([generation](Relay& relay, Time now) { relay.start(generation, now); });
}

using ReadRequest =
    std::function<GenerationRequest(const Field&, const ServedModel&, const ResolvedAdapters&)>;

// `prepare` may restate the body, and returns its reader.
void run_on_model(const Services& services, const Call& call,
                  const std::function<ReadRequest(Field&)>& prepare) {
  try {
    Field given = body_of(services, call);
    refuse_misspelt_fields(given);
    const ReadRequest read = prepare(given);
    Origin origin = read_origin(call, given);
    origin.replies = services.replies;
    const ModelChoice choice = read_model_choice(given, services.model->name);
    Call kept = {.exchange = call.exchange,
                 .arrival = call.arrival,
                 .resume = call.resume,
                 .caller = call.caller,
                 .background = call.background,
                 .pinned = call.pinned};
    with_fetched_images(
        services, call, given, [&services, kept = std::move(kept), choice, origin, read](const Field& body) {
          const Use use = [&services, exchange = kept.exchange, arrival = kept.arrival, origin, read, body](
                              const TextCache::Model& model, const ResolvedAdapters& adapters) {
            GenerationRequest request = read(body, *model, adapters);
            fit_to_token_limit(request, origin.caller);
            start(services.link, *exchange,
                  std::make_shared<Generation>(std::move(request), model, adapters, exchange,
                                               services.metrics, arrival, origin));
          };
          with_model(services, kept, choice, Purpose::kGenerate, use, origin.deadline);
        });
  } catch (const std::exception& error) {
    if (!call.background) services.metrics.count_request(ApiError::from(error).status(), call.caller.tenant);
    throw;
  }
}

void generate(Api api, Dialect dialect, const Services& services, const Call& call) {
  run_on_model(services, call, [api, dialect](Field& given) -> ReadRequest {
    std::string settings;
    if (dialect == Dialect::kResponses) settings = responses_settings(given);
    if (dialect != Dialect::kChat)
      given = dialect == Dialect::kResponses ? chat_of_responses(given) : chat_of_anthropic(given);
    return [api, dialect, settings](const Field& body, const ServedModel& model,
                                    const ResolvedAdapters& adapters) {
      require_generation(model, adapters);
      GenerationRequest request = read_request(api, body, model, dialect);
      request.reply.settings = settings;
      find_invocations(request, adapters);
      return request;
    };
  });
}

void pool_prompts(PoolingRoute route, const Services& services, const Call& call) {
  run_on_model(services, call,
               [route](Field&) -> ReadRequest { return std::bind_front(read_pooling_request, route); });
}

void use_tokenizer(std::string (*json_of)(const Field&, const ServedModel&), const Services& services,
                   const Call& call, const Field& body) {
  with_model(services, call, read_model_choice(body, services.model->name), Purpose::kTokenize,
             [json_of, body, &services, tenant = call.caller.tenant, exchange = call.exchange](
                 const TextCache::Model& model, const ResolvedAdapters&) {
               reply_within_budget(services, tenant, *exchange, json_response(json_of(body, *model)));
             });
}

}  // namespace

void complete_text(const Services& services, const Call& call) {
  generate(Api::kCompletions, Dialect::kChat, services, call);
}

void complete_chat(const Services& services, const Call& call) {
  generate(Api::kChat, Dialect::kChat, services, call);
}

void create_response(const Services& services, const Call& call) {
  generate(Api::kChat, Dialect::kResponses, services, call);
}

void create_message(const Services& services, const Call& call) {
  generate(Api::kChat, Dialect::kAnthropic, services, call);
}

void classify(const Services& services, const Call& call) {
  pool_prompts(PoolingRoute::kClassify, services, call);
}

void create_embeddings(const Services& services, const Call& call) {
  pool_prompts(PoolingRoute::kEmbeddings, services, call);
}

void rerank(const Services& services, const Call& call) {
  pool_prompts(PoolingRoute::kRerank, services, call);
}

void score_pairs(const Services& services, const Call& call) {
  pool_prompts(PoolingRoute::kScore, services, call);
}

void count_message_tokens(const Services& services, const Call& call) {
  use_tokenizer(input_tokens_json, services, call, chat_of_anthropic(body_of(services, call)));
}

void tokenize(const Services& services, const Call& call) {
  use_tokenizer(tokenize_json, services, call, body_of(services, call));
}

void detokenize(const Services& services, const Call& call) {
  use_tokenizer(detokenize_json, services, call, body_of(services, call));
}

void show_tokenizer(const Services& services, const Call& call) {
  ModelChoice choice{.model = services.model->name};
  for (const auto& [name, value] : call.request.parameters()) {
    if (name == "model") choice.model = value;
  }
  with_model(services, call, std::move(choice), Purpose::kTokenize,
             [exchange = call.exchange](const TextCache::Model& model, const ResolvedAdapters&) {
               exchange->reply(json_response(tokenizer_info_json(*model)));
             });
}

}  // namespace lorafleet::gateway
