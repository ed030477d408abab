#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace talus {

// A place in a JSON document, which may hold nothing. Reading it as the wrong type or out of range is an Error that
// names the document and the key.
class JsonField {
 public:
  // The document must be an object. `origin` names it in errors, unless that is empty.
  static JsonField parse(std::string_view text, std::string origin);
  static JsonField read(const std::filesystem::path& path);

  bool written() const { return value_ != nullptr; }  // even if as null
  bool has_value() const;                             // written, and not null
  bool empty() const;                                 // without a value, or "", [] or {}
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  JsonField operator[](std::string_view key) const;
  std::vector<JsonField> items() const;                            // none without a value
  std::vector<std::pair<std::string, JsonField>> members() const;  // likewise

  bool boolean() const;
  int64_t integer64(int64_t min, int64_t max) const;
  int integer(int min, int max) const { return static_cast<int>(integer64(min, max)); }
  double number(double min, double max) const;
  const std::string& string() const;

  bool boolean_or(bool fallback) const { return has_value() ? boolean() : fallback; }
  double number_or(double fallback, double min, double max) const { return has_value() ? number(min, max) : fallback; }
  JsonField or_else(const JsonField& other) const { return has_value() ? *this : other; }

  // Refuses any value but one of `supported`. Having no value is fine.
  void allow_only(std::initializer_list<std::string_view> supported) const;

  // Throws "ORIGIN: KEY is VALUE; REASON".
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> reason, Args&&... args) const {
    throw Error(describe() + "; " + fmt::format(reason, std::forward<Args>(args)...));
  }

 private:
  struct Document;

  JsonField(std::shared_ptr<const Document> document, const Json* value, std::string key);
  JsonField member(std::string_view key, const Json* value) const;
  std::string describe() const;

  std::shared_ptr<const Document> document_;
  const Json* value_;
  std::string key_;
};

// `text` as a JSON string, so that it stays on one line of a message; cut short if long.
std::string quoted_text(std::string_view text);

}  // namespace talus
