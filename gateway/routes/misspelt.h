// Tells a misspelt field of a request from one that is meant for another server.
#pragma once

#include "gateway/api/field.h"

namespace lorafleet::gateway {

// Throws a 400 for a field that is nearly one of the API's, since ignoring it would change the answer unseen.
void refuse_misspelt_fields(const Field& body);

}  // namespace lorafleet::gateway
