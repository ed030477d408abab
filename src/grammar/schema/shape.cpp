#include "grammar/schema/shape.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

namespace talus {

void add_claim(Claims& claims, Claim claim) {
  const Json& schema = *claim.schema;
  const bool is_true =
      schema.is_boolean() ? schema == claim.holds : schema.is_object() && schema.empty() && claim.holds;
  if (!is_true && std::ranges::count(claims, claim) == 0) claims.push_back(claim);
}

Claim impossible_claim() {
  static const Json nothing = false;
  return {&nothing};
}

Claims ArrayShape::claims_at(int index) const {
  Claims claims;
  for (const Span& span : spans) {
    if (index >= span.first && index < span.end) add_claim(claims, span.claim);
  }
  return claims;
}

std::vector<std::string_view> ObjectShape::listed_names() const {
  std::vector<std::string_view> listed;
  std::unordered_set<std::string_view> seen;
  const auto list = [&](std::string_view name) {
    if (seen.insert(name).second) listed.push_back(name);
  };
  for (const Part& part : parts) {
    const Json* properties = part.first_seen ? nullptr : find_keyword(*part.schema, "properties");
    if (properties == nullptr) continue;
    for (const auto& member : members_of(*properties, "properties")) list(member.first);
  }
  for (const std::string_view name : required) list(name);
  for (const auto& member : named) list(member.first);
  return listed;
}

bool ObjectShape::lists_all_names() const {
  bool lists_some = false;
  for (const Part& part : parts) {
    const Json* others = part.first_seen ? part.schema : find_keyword(*part.schema, "additionalProperties");
    if (others != nullptr && *others != false) return false;
    if (part.first_seen) continue;
    if (has_keyword(*part.schema, {"patternProperties"})) return false;
    const Json* properties = find_keyword(*part.schema, "properties");
    lists_some |= properties != nullptr && !properties->empty();
  }
  return lists_some && names.empty() && (size.least == 0 || size.least <= std::ssize(listed_names()));
}

}  // namespace talus
