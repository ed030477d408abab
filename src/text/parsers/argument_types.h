#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "text/jinja/value.h"

namespace talus::parsers {

// The JSON types that a tool's schema allows one argument, or a part of one. With none named, it allows any.
class ArgumentType {
 public:
  explicit ArgumentType(const jinja::Value& schema = {});

  ArgumentType member(const std::string& key) const;
  ArgumentType item() const;

  bool is_always_string() const { return allowed_ == kString; }
  bool may_be_string() const { return may_be(kString); }
  bool may_be_array() const { return may_be(kArray); }
  bool may_be_object() const { return may_be(kObject); }
  // The JSON for a value that the model wrote without quotes.
  std::string encode(std::string_view text) const;

 private:
  enum : unsigned { kString = 1, kNumber = 2, kBoolean = 4, kNull = 8, kArray = 16, kObject = 32 };
  static unsigned type_of(const jinja::Value& value);
  static unsigned allowed_by(const jinja::Value& schema);
  bool may_be(unsigned type) const { return allowed_ == 0 || (allowed_ & type) != 0; }

  jinja::Value schema_;
  unsigned allowed_;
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
