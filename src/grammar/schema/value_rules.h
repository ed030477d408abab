#pragma once

#include <deque>
#include <map>
#include <vector>

#include "grammar/schema/json_syntax.h"
#include "grammar/schema/schema_reader.h"

namespace talus {

// Writes the rules for the values of one schema document. array_rules.cpp and object_rules.cpp have the containers.
class ValueRules {
 public:
  // The arguments must outlive it.
  ValueRules(JsonSyntax& syntax, SchemaReader& reader, TextLanguages& languages)
      : syntax_(syntax), rules_(syntax.rules()), reader_(reader), languages_(languages) {}

  // Writes the rule, and all that it needs. Throws Error for a malformed schema.
  RuleId write(const Claims& claims);
  // What the rules so far do not enforce.
  const std::vector<Gap>& gaps() const { return gaps_; }

 private:
  // Only declares the rule, since a schema may refer to itself.
  Production value(const Claims& claims);
  void add_shape(RuleId rule, const Shape& shape);
  void add_numbers(RuleId rule, const Shape& shape, TypeSet types);
  Production string(const Shape& shape);
  Production array(const ArrayShape& shape);
  Production object(const ObjectShape& shape);
  // One member whose name is not listed. Absent if there can be none.
  std::optional<Production> unlisted_member(const ObjectShape& shape, const std::vector<std::string_view>& listed);
  Automaton allowed_names(const Claims& claims);

  class ArrayWriter;

  JsonSyntax& syntax_;
  Rules& rules_;
  SchemaReader& reader_;
  TextLanguages& languages_;
  std::map<Claims, RuleId> declared_;
  std::deque<Claims> unwritten_;
  std::vector<Gap> gaps_;
};

}  // namespace talus
