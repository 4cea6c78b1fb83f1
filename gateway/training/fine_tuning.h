// OpenAI's /v1/fine_tuning/jobs.
#pragma once

#include "gateway/training/calls.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kFineTuningPrefix = "/v1/fine_tuning/jobs/";

void create_fine_tuning(const Services& services, const Call& call);
void list_fine_tunings(const Services& services, const Call& call);
void show_fine_tuning(const Services& services, const Call& call);    // ID or ID/events.
void cancel_fine_tuning(const Services& services, const Call& call);  // ID/cancel.

// With the run's newest point, if the answer has one.
http::Response fine_tuning_response(const messages::RunAnswer& answer);

}  // namespace lorafleet::gateway
