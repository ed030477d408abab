#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace talus::bpe {

// A view of one value in a tokenizer's JSON. Asking for the wrong type is an Error that names the value's place.
class Spec {
 public:
  explicit Spec(const Json& root) : value_(&root) {}

  // False for null and for a missing member.
  explicit operator bool() const;
  Spec operator[](std::string_view key) const;

  bool is_text() const;
  bool is_list() const;
  const std::string& text() const;
  int64_t integer() const;
  bool flag(bool otherwise) const;
  bool is_zero() const;
  // Null has no elements and no keys.
  std::vector<Spec> elements() const;
  std::vector<std::string> keys() const;

  // The components in order, with those of type Sequence replaced by their member `list`.
  std::vector<Spec> steps(std::string_view list) const;

  // Throws Error with the value and its place.
  [[noreturn]] void unsupported() const;

 private:
  Spec(const Json& value, std::string place) : value_(&value), place_(std::move(place)) {}
  void require(bool holds, std::string_view kind) const;

  const Json* value_;
  std::string place_;
};

// As a JSON string, shortened if long, for use in a one-line message.
std::string quote(std::string_view text);

}  // namespace talus::bpe
