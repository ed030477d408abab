#include "base/json_field.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace talus {
namespace {

std::string abridged(const Json& value) {
  constexpr size_t kLongest = 120;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

std::string with_origin(std::string_view origin, std::string_view message) {
  return fmt::format("{}{}{}", origin, origin.empty() ? "" : ": ", message);
}

}  // namespace

struct JsonField::Document {
  Json root;
  std::string origin;
};

JsonField::JsonField(std::shared_ptr<const Document> document, const Json* value, std::string key)
    : document_(std::move(document)), value_(value), key_(std::move(key)) {}

JsonField JsonField::parse(std::string_view text, std::string origin) {
  auto document = std::make_shared<Document>();
  try {
    document->root = parse_json(text);
  } catch (const Error& error) {
    throw Error(with_origin(origin, error.what()));
  }
  if (!document->root.is_object()) throw Error(with_origin(origin, "expected a JSON object"));
  document->origin = std::move(origin);
  return {document, &document->root, ""};
}

JsonField JsonField::read(const std::filesystem::path& path) { return parse(read_json_text(path), path.string()); }

bool JsonField::has_value() const { return written() && !value_->is_null(); }
bool JsonField::empty() const { return !has_value() || (is_string() ? string().empty() : value_->empty()); }
bool JsonField::is_string() const { return written() && value_->is_string(); }
bool JsonField::is_array() const { return written() && value_->is_array(); }
bool JsonField::is_object() const { return written() && value_->is_object(); }

JsonField JsonField::member(std::string_view key, const Json* value) const {
  return {document_, value, key_ + (key_.empty() ? "" : ".") + std::string(key)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!has_value()) return member(key, nullptr);
  if (!is_object()) refuse("expected an object");
  const auto found = value_->find(key);
  return member(key, found == value_->end() ? nullptr : &*found);
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> items;
  if (!has_value()) return items;
  if (!is_array()) refuse("expected a list");
  for (const Json& item : *value_) items.push_back({document_, &item, fmt::format("{}[{}]", key_, items.size())});
  return items;
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  std::vector<std::pair<std::string, JsonField>> members;
  if (!has_value()) return members;
  if (!is_object()) refuse("expected an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, member(key, &value));
  }
  return members;
}

bool JsonField::boolean() const {
  if (!written() || !value_->is_boolean()) refuse("expected true or false");
  return value_->get<bool>();
}

// Read as a double, since exporters write 4096.0 too. That is exact up to 2^53, which no caller's range exceeds.
int64_t JsonField::integer64(int64_t min, int64_t max) const {
  const double value = written() && value_->is_number() ? value_->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(min) || value > static_cast<double>(max)) {
    refuse("expected an integer from {} to {}", min, max);
  }
  return static_cast<int64_t>(value);
}

double JsonField::number(double min, double max) const {
  const double value = written() && value_->is_number() ? value_->get<double>() : NAN;
  if (!(value >= min && value <= max)) refuse("expected a number from {:g} to {:g}", min, max);
  return value;
}

const std::string& JsonField::string() const {
  if (!is_string()) refuse("expected a string");
  return value_->get_ref<const std::string&>();
}

void JsonField::allow_only(std::initializer_list<std::string_view> supported) const {
  if (!has_value() || std::ranges::count(supported, is_string() ? string() : abridged(*value_)) > 0) return;
  refuse("talus supports only {}", fmt::join(supported, ", "));
}

std::string JsonField::describe() const {
  const std::string key = quoted_text(key_);
  return with_origin(document_->origin, fmt::format("{} is {}", key, written() ? abridged(*value_) : "missing"));
}

std::string quoted_text(std::string_view text) { return abridged(text); }

}  // namespace talus
