#include "cli/bench_report.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"

namespace talus {
namespace {

struct Spread {
  double median, min, max;
};

Spread spread_of(std::vector<double> samples) {
  std::ranges::sort(samples);
  return {(samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2, samples.front(), samples.back()};
}

// For one repetition.
struct OpTotal {
  std::string name;
  double calls = 0;
  double seconds = 0;
  double roofline_seconds = 0;  // each call at the bandwidth or the arithmetic peak, whichever is slower
  double operations = 0;
  double bytes = 0;
};

// Slowest first.
std::vector<OpTotal> op_totals(const BenchResult& result, const Roofline& roofline) {
  const double weight = 1.0 / static_cast<double>(result.rates.size());
  std::map<std::string, OpTotal> by_name;
  for (const OpTiming& op : result.ops) {
    OpTotal& total = by_name.try_emplace(op.name, OpTotal{op.name}).first->second;
    const double peak =
        op.integer_bits > 0 ? roofline.integer_operations * 8 / op.integer_bits : roofline.float_operations;
    total.calls += weight;
    total.seconds += weight * 1e-9 * static_cast<double>(op.duration_ns);
    total.roofline_seconds += weight * std::max(op.bytes / roofline.bytes, op.operations / peak);
    total.operations += weight * op.operations;
    total.bytes += weight * op.bytes;
  }
  std::vector<OpTotal> totals;
  for (const auto& [name, total] : by_name) totals.push_back(total);
  std::ranges::sort(totals, std::greater(), &OpTotal::seconds);
  return totals;
}

std::string rate_row(const std::string& name, const std::vector<double>& rates, const std::vector<double>& outside) {
  const Spread rate = spread_of(rates);
  std::string row = fmt::format("{:<36}{:>11.1f}{:>11.1f}{:>11.1f}", name, rate.median, rate.min, rate.max);
  if (!outside.empty()) row += fmt::format("{:>16.1f}%", 100 * spread_of(outside).median);
  return row + '\n';
}

std::string op_table(const BenchResult& result, const Roofline& roofline) {
  const std::vector<OpTotal> totals = op_totals(result, roofline);
  double seconds = 0;
  for (const OpTotal& op : totals) seconds += op.seconds;
  std::string table = fmt::format("\n{:<36}{:>8}{:>11}{:>8}{:>9}{:>9}{:>13}{:>13}\n", result.test.name(), "calls", "ms",
                                  "share", "GB/s", "GOP/s", "roofline ms", "of roofline");
  for (const OpTotal& op : totals) {
    table += fmt::format("  {:<34}{:>8.0f}{:>11.2f}{:>7.1f}%{:>9.1f}{:>9.1f}{:>13.2f}{:>12.0f}%\n", op.name, op.calls,
                         1e3 * op.seconds, 100 * op.seconds / seconds, 1e-9 * op.bytes / op.seconds,
                         1e-9 * op.operations / op.seconds, 1e3 * op.roofline_seconds,
                         100 * op.roofline_seconds / op.seconds);
  }
  return table;
}

Json spread_json(const std::vector<double>& samples) {
  const Spread spread = spread_of(samples);
  return {{"median", spread.median}, {"min", spread.min}, {"max", spread.max}};
}

Json result_json(const BenchResult& result, const std::optional<Roofline>& roofline) {
  constexpr const char* kKinds[] = {"prefill", "decode", "concurrent"};
  const BenchTest& test = result.test;
  Json json = {{"name", test.name()},
               {"kind", kKinds[static_cast<int>(test.kind)]},
               {"requests", test.requests},
               {"input_len", test.input_length},
               {"output_len", test.output_length},
               {"tokens_per_second", spread_json(result.rates)}};
  if (!result.decode_rates.empty()) {
    if (test.kind == BenchKind::concurrent) json["decode_tokens_per_second"] = spread_json(result.decode_rates);
    json["outside_kernels"] = spread_json(result.outside_kernels);
  }
  if (!roofline) return json;
  for (const OpTotal& op : op_totals(result, *roofline)) {
    json["ops"].push_back({{"name", op.name},
                           {"calls", op.calls},
                           {"seconds", op.seconds},
                           {"roofline_seconds", op.roofline_seconds},
                           {"operations", op.operations},
                           {"bytes", op.bytes}});
  }
  return json;
}

}  // namespace

std::string BenchTest::name() const {
  if (kind == BenchKind::prefill) return fmt::format("prefill {}", input_length);
  if (kind == BenchKind::decode) return fmt::format("decode {} at context {}", output_length - 1, input_length);
  return fmt::format("{} requests, {} in, {} out", requests, input_length, output_length);
}

double BenchTest::counted_tokens() const {
  if (kind == BenchKind::prefill) return input_length;
  if (kind == BenchKind::decode) return output_length - 1;
  return static_cast<double>(requests) * (input_length + output_length);
}

std::string bench_tables(const BenchReport& report) {
  std::string text = fmt::format("{}: ready in {:.2f} s, peak resident memory {}", report.model, report.startup_seconds,
                                 format_bytes(report.peak_resident_bytes));
  if (report.ranks > 1) text += fmt::format(" without the {} ranks, which hold the model", report.ranks);
  text += "\n\n";
  text += fmt::format("{:<36}{:>11}{:>11}{:>11}{:>17}\n", "test", "tokens/s", "min", "max", "outside kernels");
  for (const BenchResult& result : report.results) {
    const bool has_decode_row = result.test.kind == BenchKind::concurrent && !result.decode_rates.empty();
    text += rate_row(result.test.name(), result.rates, has_decode_row ? std::vector<double>() : result.outside_kernels);
    if (has_decode_row) text += rate_row("  steps of decodes alone", result.decode_rates, result.outside_kernels);
  }
  if (!report.roofline) return text;
  const Roofline& roofline = *report.roofline;
  text += fmt::format("\nroofline: {:.1f} GB/s, {:.1f} GOP/s in floats, {:.1f} GOP/s in integers\n",
                      1e-9 * roofline.bytes, 1e-9 * roofline.float_operations, 1e-9 * roofline.integer_operations);
  for (const BenchResult& result : report.results) text += op_table(result, roofline);
  return text;
}

std::string bench_json(const BenchReport& report) {
  Json json = {{"model", report.model},
               {"startup_seconds", report.startup_seconds},
               {"peak_resident_bytes", report.peak_resident_bytes},
               {"ranks", report.ranks},
               {"tests", Json::array()}};
  for (const BenchResult& result : report.results) json["tests"].push_back(result_json(result, report.roofline));
  if (const auto& roofline = report.roofline) {
    json["roofline"] = {{"bytes_per_second", roofline->bytes},
                        {"float_operations_per_second", roofline->float_operations},
                        {"integer_operations_per_second", roofline->integer_operations}};
  }
  return dump_json(json) + '\n';
}

}  // namespace talus
