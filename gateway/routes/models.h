// /v1/models, which lists the base model and each adapter that the caller may use.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kModelPrefix = "/v1/models/";

void list_models(const Services& services, const Call& call);
void show_model(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
