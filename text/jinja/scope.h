// The variables that a part of a template can see.
#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

class Scope {
 public:
  // `parent` outlives this scope, and may be nullptr.
  explicit Scope(const Scope* parent) : parent_(parent) {}

  // The characters of `name` outlive this scope.
  void set(std::string_view name, Value value) { variables_[name] = std::move(value); }

  Value get(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      if (const auto found = scope->variables_.find(name); found != scope->variables_.end())
        return found->second;
    }
    return Value::undefined(name);
  }

  // Expires with this scope, which a macro defined in it may outlive.
  std::weak_ptr<const Scope*> watch() {
    if (!self_) self_ = std::make_shared<const Scope*>(this);
    return self_;
  }

 private:
  const Scope* parent_;
  std::unordered_map<std::string_view, Value> variables_;
  std::shared_ptr<const Scope*> self_;
};

}  // namespace lorafleet::text::jinja
