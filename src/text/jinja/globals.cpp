#include <chrono>
#include <ctime>

#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/print.h"

namespace talus::jinja {
namespace {

// As dict(mapping or pairs, **named).
Members gather_members(Arguments& arguments) {
  const Arguments all = arguments.rest(0);
  if (all.positional.size() > 1) fail("expected at most one positional argument");
  Members members;
  for (const Value& source : all.positional) {
    const bool is_mapping = source.is(Type::dict) || source.is(Type::undefined);  // the second is an error
    for (const Value& entry : Elements(is_mapping ? Value::list(pairs_of(source)) : source)) {
      const Elements pair(entry);
      if (pair.items().size() != 2) fail("expected pairs of a key and a value");
      set_member(members, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : all.named) set_member(members, key, value);
  return members;
}

Value range_function(Arguments& arguments) {
  Integer start = 0, stop = arguments.required(0, "stop").as_integer();
  if (const Value* second = arguments.find(1, "")) start = std::exchange(stop, second->as_integer());
  const Integer step = arguments.optional(2, "", Value::integer(1)).as_integer();
  if (step == 0) fail("a range's step cannot be zero");
  if ((stop - start + step - (step > 0 ? 1 : -1)) / step > kMaxRange) fail("a range is longer than {}", kMaxRange);
  Items items;
  for (Integer i = start; step > 0 ? i < stop : i > stop; i += step) items.push_back(Value::integer(i));
  return Value::list(std::move(items), Type::range);
}

Value strftime_function(Arguments& arguments) {
  using namespace std::chrono;
  const auto now = system_clock::now();
  const std::time_t seconds = system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  local.tm_isdst = -1;  // Python's clock has no time zone here, so %z prints nothing

  const std::string given = arguments.required(0, "format").text();
  std::string format;
  for (size_t at = 0; at < given.size(); ++at) {
    const std::string_view code = std::string_view(given).substr(at, given[at] == '%' ? 2 : 1);
    if (code == "%f") {
      format += fmt::format("{:06}", duration_cast<microseconds>(now.time_since_epoch()).count() % 1'000'000);
    } else if (code != "%Z") {
      format += code;
    }
    at += code.size() - 1;
  }
  char text[1024];
  // The leading space tells an empty result from one that does not fit.
  const size_t size = std::strftime(text, sizeof text, (" " + format).c_str(), &local);
  if (size == 0) fail("the formatted time is longer than {} bytes", sizeof text);
  return Value::string(std::string_view(text + 1, size - 1));
}

Value raise_function(Arguments& arguments) { throw Raised(str(arguments.required(0, "message"))); }

constexpr Builtin<Value (*)(Arguments&)> kFunctions[] = {
    {"range", range_function},
    {"dict", [](Arguments& arguments) { return Value::dict(gather_members(arguments)); }},
    {"strftime_now", strftime_function},
    {"raise_exception", raise_function},
};

}  // namespace

Value find_global(const Value& name, std::deque<Members>& namespaces) {
  if (const auto function = find_builtin(kFunctions, name.text())) return Value::function(function);
  if (name.text() == "namespace") {
    return Value::function([&namespaces](Arguments& arguments) {
      return Value::name_space(namespaces.emplace_back(gather_members(arguments)));
    });
  }
  if (is_one_of(name.text(), "cycler joiner lipsum ")) fail("'{}' is not supported", name.text());
  return Value::undefined(name);
}

}  // namespace talus::jinja
