// Carries a body of any size between a client and the scheduler. One chunk is under way at a time.
#pragma once

#include <functional>
#include <memory>

#include "gateway/link/relay_thread.h"
#include "http/exchange.h"

namespace lorafleet::gateway {

using OnCommitted =
    std::function<void(Relay&, const std::shared_ptr<http::Exchange>&, const messages::CallReply&)>;

// `begin` is a BeginUpload or a BeginRestore. `on_committed` runs on the relay's thread and must answer the
// client; a refusal is answered here.
void send_body(RelayThread& link, std::shared_ptr<http::Exchange> exchange, Relay::AdapterCall begin,
               OnCommitted on_committed);

void stream_backup(RelayThread& link, std::shared_ptr<http::Exchange> exchange);

}  // namespace lorafleet::gateway
