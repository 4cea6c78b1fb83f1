// The one function that says which slice of a module a rank holds.
#pragma once

#include "model/spec.h"

namespace lorafleet::model {

struct TpRank {
  int index = 0;
  int count = 1;
};

// Of W [out, in]. A bias and an adapter's B take `out`; an adapter's A takes `in`.
struct Slice {
  Range out;
  Range in;
};

// Throws InputError if the model does not divide over that many ranks.
Slice slice_of(const ModelSpec& spec, Module module, TpRank tp_rank);

}  // namespace lorafleet::model
