#include "base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace talus {
namespace {

// The library's own builder searches an ordered object linearly for each new key and copies its members as it grows,
// which is quadratic on a vocabulary or a hostile body. This one gathers the members first.
class JsonBuilder {
 public:
  Json take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() {
    Json array = std::move(open_.back().values);
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() {
    Container& container = open_.back();
    Json::object_t members;
    members.reserve(container.keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    seen.reserve(container.keys.size());
    for (size_t i = 0; i < container.keys.size(); ++i) {
      Json*& value = seen[container.keys[i]];
      if (value == nullptr) value = &members.emplace_back(container.keys[i], nullptr).second;
      *value = std::move(container.values[i]);
    }
    open_.pop_back();
    return add(std::move(members));
  }

  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);  // the library's exception id
    fail("not valid JSON: {}", reason.substr(0, reason.find("; last read")));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (open_.size() == kMaxJsonDepth) fail("JSON is nested deeper than {} levels", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  Json root_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text) {
  JsonBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string read_json_text(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  std::string standard;
  standard.reserve(text.size());
  for (std::string_view rest = text; !rest.empty();) {
    size_t length = 1;
    if (rest.front() == '"') {
      while (length < rest.size() && rest[length] != '"') length += rest[length] == '\\' ? 2 : 1;
      standard += rest.substr(0, ++length);
    } else if (rest.starts_with("Infinity")) {
      length = std::string_view("Infinity").size();
      standard += "1.7976931348623157e308";
    } else if (rest.starts_with("NaN")) {
      length = std::string_view("NaN").size();
      standard += "null";
    } else {
      standard += rest.front();
    }
    rest.remove_prefix(std::min(length, rest.size()));
  }
  return standard;
}

Json read_json_file(const std::filesystem::path& path) {
  const std::string text = read_json_text(path);
  try {
    return parse_json(text);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string json_string(std::string_view text) { return dump_json(Json(text)); }

std::string parse_json_string(std::string_view json) {
  Json value = parse_json(json);
  if (!value.is_string()) fail("expected a JSON string");
  return std::move(value.get_ref<std::string&>());
}

}  // namespace talus
