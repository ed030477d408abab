#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "text/parsers/output_parser.h"

namespace talus {

// docs/structured-output.md lists the same figures.
constexpr size_t kMaxGrammarBytes = 1 << 20;
constexpr int kMaxGrammarNesting = 256;                // parentheses
constexpr size_t kMaxCompiledGrammarBytes = 64 << 20;  // serialised
constexpr size_t kMaxCompilerMemory = size_t{2} << 30;
constexpr int kMaxCompileSeconds = 20;  // of processor time
constexpr int kMaxMaskSeconds = 1;      // of processor time, for one sequence in one step
constexpr size_t kGrammarCacheBytes = 256 << 20;

struct GrammarSpec {
  enum class Kind : char { json_schema, regex, ebnf, lark };

  Kind kind = Kind::json_schema;
  bool compact = false;  // JSON with no white space between its values
  bool exact = true;     // a part of a schema that cannot be enforced is an error, and not left out
  std::string text;
};

// Compiled for one vocabulary. Any thread may use it.
struct Grammar;

struct Constraint {
  std::shared_ptr<const Grammar> grammar;   // null: the output is free
  Reasoning reasoning = Reasoning::absent;  // which the grammar leaves free
  std::string field;                        // of the request, to blame if the grammar cannot be followed
};

}  // namespace talus
