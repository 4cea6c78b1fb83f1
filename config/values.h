// Parses the text of one setting's value. Each function throws InputError, naming the value and what would
// do.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lorafleet::config {

int parse_integer(std::string_view text, int min, int max);

// A count of tokens, spelled as vLLM spells it: 32k is 32,000 and 32K is 32,768.
int parse_token_count(std::string_view text);

// Bytes, or a number and a unit: 2GiB and 2Gi are powers of 1,024, and 2GB and 2G powers of 1,000.
uint64_t parse_size(std::string_view text, uint64_t min);
// In the largest binary unit that divides it.
std::string format_size(uint64_t bytes);

// Above 0 and at most 1.
double parse_fraction(std::string_view text);

bool parse_switch(std::string_view text);

// Returns tcp://HOST:PORT; the scheme may be left out.
std::string parse_endpoint(std::string_view text, int min_port);

// Returns http[s]://HOST[:PORT][/PATH]. Takes it as clients are given it too: with /v1, or with no scheme.
std::string parse_url(std::string_view text);

// Returns SCHEME://HOST[:PORT] as a browser sends it, or *.
std::string parse_origin(std::string_view text);

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);

}  // namespace lorafleet::config
