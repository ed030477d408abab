#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/jinja/value.h"

namespace talus::parsers {

// The JSON types that a tool's schema declares for one argument, or a part of one. With none declared, it allows any.
class ArgumentType {
 public:
  ArgumentType() = default;
  // The value fits one of `schemas`, whose references start from `root`.
  ArgumentType(jinja::Value root, std::span<const jinja::Value> schemas);

  ArgumentType member(const std::string& key) const;
  ArgumentType item(size_t index) const;
  // Rules out the alternatives of this object that do not let its member `key` be the string `text`. That is how a
  // union's tag, such as "kind", decides the types of the members after it.
  void narrow(const std::string& key, std::string_view text);

  bool is_always_string() const { return allowed_ == kString; }
  bool may_be_string() const { return may_be(kString); }
  bool may_be_array() const { return may_be(kArray); }
  bool may_be_object() const { return may_be(kObject); }
  // The JSON for a value that the model wrote without quotes.
  std::string encode(std::string_view text) const;
  // The same for one that it marked as JSON, so that quotes and null mean what they do there.
  std::string encode_json(std::string_view text) const;

 private:
  enum : unsigned { kString = 1, kInteger = 2, kFraction = 4, kBoolean = 8, kNull = 16, kArray = 32, kObject = 64 };
  struct Part {
    jinja::Value schema;
    unsigned types = 0;
  };

  static unsigned type_of(const jinja::Value& value);
  static unsigned own_types(const jinja::Value& schema);
  unsigned gather(const jinja::Value& schema);
  bool lists(std::string_view text) const;
  bool may_be(unsigned type) const { return allowed_ == 0 || (allowed_ & type) != 0; }

  jinja::Value root_;
  std::vector<Part> parts_;  // every schema that may apply to the value, through $ref, anyOf and the like
  unsigned allowed_ = 0;
};

// Copies share their contents.
class ToolSchemas {
 public:
  // `tools` is the request's, or null. What is malformed in it says nothing about types.
  explicit ToolSchemas(const Json* tools);

  // The object that holds a tool's arguments.
  ArgumentType arguments_of(const std::string& tool) const;

 private:
  jinja::Value tools_;
};

// `text` as it stands between the quotes of a JSON string.
std::string escape_json(std::string_view text);

}  // namespace talus::parsers
