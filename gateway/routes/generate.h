// The routes that use a model's tokenizer. Names are resolved first, so that a request's tokens and its
// weights are of one version.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

void complete_text(const Services& services, const Call& call);
void complete_chat(const Services& services, const Call& call);
void create_response(const Services& services, const Call& call);
void create_message(const Services& services, const Call& call);
void classify(const Services& services, const Call& call);
void create_embeddings(const Services& services, const Call& call);
void rerank(const Services& services, const Call& call);
void score_pairs(const Services& services, const Call& call);
void count_message_tokens(const Services& services, const Call& call);
void tokenize(const Services& services, const Call& call);
void detokenize(const Services& services, const Call& call);
void show_tokenizer(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
