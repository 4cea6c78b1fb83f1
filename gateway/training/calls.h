// What the routes about training share.
#pragma once

#include "gateway/api/call.h"
#include "messages/runs.h"

namespace lorafleet::gateway {

// A call that outlives its route's function, without its body.
using KeptCall = std::shared_ptr<const Call>;
KeptCall keep_call(const Call& call);

// `then` runs on a preparation thread. A refusal, and whatever `then` throws, goes to the client.
void ask_training(const Services& services, const KeptCall& call, messages::RunCall::Body body,
                  const std::function<void(const messages::RunAnswer&)>& then);

// Likewise with the catalog's version of that name, or with nothing for the base. Training or downloading
// would show its weights, so a tenant gets a 403 for a shared adapter.
void with_own_version(const Services& services, const KeptCall& call, const std::string& name,
                      const std::function<void(const std::optional<messages::AdapterVersion>&)>& then);

// With the caller's terms.
messages::RunRecord new_record(const Call& call, std::string id, model::LoraShape shape,
                               std::optional<uint64_t> seed);

// GET /v1/downloads/NAME[@VERSION] lists a version's files, and with ?file= gives one.
inline constexpr std::string_view kDownloadPrefix = "/v1/downloads/";
void download_adapter(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
