#include "grammar/schema/formats.h"

#include <fmt/core.h>

#include <map>

namespace talus {
namespace {

// RFC 3339, without the year 0 and leap seconds, which most libraries refuse.
std::string date_regex() {
  const std::string_view day = R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string_view fourth = "(0[48]|[2468][048]|[13579][26])";
  return fmt::format(R"(((?!0000)\d{{4}}-({0})|(\d\d{1}|{1}00)-02-29))", day, fourth);
}

std::string ipv6_regex(const std::string& ipv4) {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const std::string last_two = fmt::format("({0}:{0}|{1})", group, ipv4);
  std::string regex = fmt::format("({}:){{6}}{}", group, last_two);
  for (int after = 0; after <= 7; ++after) {  // the groups after "::", which stands for at least one
    regex += after == 7 ? "|::" : fmt::format("|(({0}:){{0,{1}}}{0})?::", group, 6 - after);
    if (after > 0) regex += after == 1 ? group : fmt::format("({}:){{{}}}{}", group, after - 2, last_two);
  }
  return regex;
}

std::map<std::string_view, std::string> format_regexes() {
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = fmt::format(R"(({0}\.){{3}}{0})", octet);
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";
  const std::string hostname = fmt::format(R"({0}(\.{0})*)", label);
  const std::string atom = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
  const std::string escape = "%[0-9a-fA-F]{2}";
  const std::string uri_rest = fmt::format(R"(([\w.~:/?#\[\]@!$&'()*+,;=-]|{})*)", escape);
  const std::string variable = fmt::format(R"((\w|{0})(\.?(\w|{0}))*(:[1-9]\d{{0,3}}|\*)?)", escape);
  const std::string pointer = "(/([^/~]|~[01])*)*";
  return {
      {"date", date_regex()},
      {"time", time},
      {"date-time", date_regex() + "[Tt]" + time},
      {"duration", R"(P(\d{1,6}W|(?=.)(\d{1,6}Y)?(\d{1,6}M)?(\d{1,8}D)?)"
                   R"((T(?=.)(\d{1,8}H)?(\d{1,8}M)?(\d{1,8}(\.\d{1,9})?S)?)?))"},
      {"email", fmt::format(R"({0}(\.{0})*@{1}\.{2})", atom, label, hostname)},
      {"hostname", hostname},
      {"ipv4", ipv4},
      {"ipv6", ipv6_regex(ipv4)},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"uri", "[a-zA-Z][a-zA-Z0-9+.-]*:" + uri_rest},
      {"uri-reference", uri_rest},
      {"uri-template",
       fmt::format(R"(([^\x00-\x20"'%<>\\^`{{|}}\x7f]|{0}|\{{[+#./;?&]?{1}(,{1})*\}})*)", escape, variable)},
      {"json-pointer", pointer},
      {"relative-json-pointer", fmt::format(R"((0|[1-9]\d*)(#|{}))", pointer)},
  };
}

}  // namespace

std::optional<std::string> format_regex(std::string_view format) {
  static const std::map<std::string_view, std::string> regexes = format_regexes();
  const auto found = regexes.find(format);
  return found == regexes.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace talus
