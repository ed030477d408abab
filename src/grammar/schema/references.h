#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/json.h"

namespace talus {

// Finds what each `$ref` of one schema document points to, by JSON pointer, `$id` or `$anchor`.
class References {
 public:
  // `root` must outlive it.
  explicit References(const Json& root);

  // The target of the `$ref` in `schema`. Null if it lies in another document. Throws Error if it does not exist.
  const Json* target(const Json& schema) const;
  // Up to draft 7, the keywords beside a `$ref` mean nothing.
  bool hide_siblings() const { return hide_siblings_; }

 private:
  void index(const Json& schema, std::string base);

  bool hide_siblings_ = false;
  std::map<std::string, const Json*> by_uri_;
  std::unordered_map<const Json*, std::string> bases_;  // of the schemas that have a `$ref`
};

}  // namespace talus
