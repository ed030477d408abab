#include "cli/bench_report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace talus::test {
namespace {

TEST(BenchReport, GivesMediansAndEachOpsRoofline) {
  // In each of two repetitions, one call is bound by bandwidth (1 s) and one by integer arithmetic (2 s).
  const OpTiming streaming{"matmul", 0, 2'000'000'000, 10, 100};
  const OpTiming computing{"matmul", 0, 2'000'000'000, 2000, 10, 16};
  const BenchResult result{
      .test = {BenchKind::prefill, 1, 512, 1}, .rates = {30, 10}, .ops = {streaming, computing, streaming, computing}};
  const BenchReport report{.results = {result}, .roofline = Roofline{100, 1000, 2000}};
  EXPECT_THAT(bench_json(report), testing::HasSubstr(R"("tokens_per_second":{"median":20.0,"min":10.0,"max":30.0})"));
  EXPECT_THAT(bench_json(report), testing::HasSubstr(R"("calls":2.0,"seconds":4.0,"roofline_seconds":3.0)"));
  EXPECT_THAT(bench_tables(report), testing::ContainsRegex("matmul +2 +4000.00 +100.0% .* 3000.00 +75%"));
}

}  // namespace
}  // namespace talus::test
