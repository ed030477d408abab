#include "base/json.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "support/files.h"

namespace talus {
namespace {

using testing::HasSubstr;

// Few distinct keys, so that objects repeat some.
std::string random_json_text(std::mt19937& random, int depth) {
  const char* const scalars[] = {"null", "true", "-7", "18446744073709551615", "2.5e-3", R"("a\u00e9\n")", R"("")"};
  const unsigned kind = depth == 0 ? 0 : random() % 3;
  if (kind == 0) return scalars[random() % std::size(scalars)];
  std::string members;
  for (unsigned count = random() % 5; count > 0; --count) {
    if (kind == 1) members += "\"k" + std::to_string(random() % 4) + "\": ";
    members += random_json_text(random, depth - 1) + (count > 1 ? "," : "");
  }
  return kind == 1 ? "{" + members + "}" : "[" + members + "]";
}

TEST(Json, AgreesWithTheLibrarysOwnParser) {
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    const std::string text = random_json_text(random, 4);
    ASSERT_EQ(dump_json(parse_json(text)), Json::parse(text).dump()) << text;
  }
}

TEST(Json, KeepsKeyOrderAndTheLastOfRepeatedKeys) {
  EXPECT_EQ(dump_json(parse_json(R"({"z": 1, "a": 2, "z": 3})")), R"({"z":3,"a":2})");
}

TEST(Json, AcceptsAByteOrderMarkAndCrlf) {
  EXPECT_EQ(dump_json(parse_json("\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n\r\n")), R"({"a":1})");
}

TEST(Json, RefusesMalformedTextOnOneLine) {
  for (const char* text : {"", "{", "[1,]", "{} x", "\"a\nb\"", "\"\xff\"", "1e999"}) {
    const std::string error = test::error_of([&] { parse_json(text); });
    EXPECT_THAT(error, HasSubstr("not valid JSON")) << text;
    EXPECT_EQ(error.find('\n'), std::string::npos);
  }
}

TEST(Json, LimitsNesting) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(dump_json(parse_json(nested(kMaxJsonDepth))), nested(kMaxJsonDepth));
  EXPECT_THAT(test::error_of([&] { parse_json(nested(kMaxJsonDepth + 1)); }), HasSubstr("nested deeper"));
}

TEST(Json, FileErrorsNameTheFile) {
  const test::TemporaryFolder folder;
  EXPECT_THAT(test::error_of([&] { read_json_file(folder.write("bad.json", "{,")); }),
              HasSubstr("bad.json: not valid"));
  EXPECT_THAT(test::error_of([&] { read_json_file(folder.path() / "gone.json"); }), HasSubstr("gone.json: No such"));
}

TEST(Json, DumpReplacesInvalidUtf8) { EXPECT_EQ(dump_json(Json("a\xff")), "\"a\xEF\xBF\xBD\""); }

TEST(Json, WritesAndReadsALoneString) {
  EXPECT_EQ(json_string("a\"\n\u00e9"), "\"a\\\"\\n\u00e9\"");
  EXPECT_EQ(parse_json_string(R"("a\"\n\u00e9")"), "a\"\n\u00e9");
  EXPECT_THAT(test::error_of([] { parse_json_string("1"); }), HasSubstr("expected a JSON string"));
}

}  // namespace
}  // namespace talus
