#include "text/bpe/spec.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace talus::bpe {

Spec::operator bool() const { return !value_->is_null(); }

Spec Spec::operator[](std::string_view key) const {
  static const Json missing;
  require(value_->is_object() || value_->is_null(), "an object");
  const auto member = value_->find(key);
  return {member == value_->end() ? missing : *member, fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", key)};
}

bool Spec::is_text() const { return value_->is_string(); }
bool Spec::is_list() const { return value_->is_array(); }
bool Spec::is_zero() const { return value_->is_number() && value_->get<double>() == 0; }

const std::string& Spec::text() const {
  require(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

int64_t Spec::integer() const {
  require(value_->is_number_integer(), "an integer");
  return value_->get<int64_t>();
}

bool Spec::flag(bool otherwise) const {
  if (value_->is_null()) return otherwise;
  require(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::vector<Spec> Spec::elements() const {
  require(is_list() || value_->is_null(), "a list");
  std::vector<Spec> result;
  for (const Json& element : *value_) result.push_back({element, fmt::format("{}[{}]", place_, result.size())});
  return result;
}

std::vector<std::string> Spec::keys() const {
  require(value_->is_object() || value_->is_null(), "an object");
  std::vector<std::string> result;
  for (auto member = value_->begin(); member != value_->end(); ++member) result.push_back(member.key());
  return result;
}

std::vector<Spec> Spec::steps(std::string_view list) const {
  if (!*this) return {};
  if ((*this)["type"].text() != "Sequence") return {*this};
  std::vector<Spec> result;
  for (const Spec& element : (*this)[list].elements()) {
    for (Spec& step : element.steps(list)) result.push_back(std::move(step));
  }
  return result;
}

void Spec::unsupported() const {
  fail("{} is {}, which is not supported", place_, is_text() ? quote(text()) : dump_json(*value_));
}

void Spec::require(bool holds, std::string_view kind) const {
  if (!holds) fail("{} must be {}", place_.empty() ? "the top level" : place_, kind);
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 80;
  return dump_json(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

}  // namespace talus::bpe
