#include "text/jinja/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"

namespace talus::jinja {
namespace {

std::string real_text(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);  // the shortest that reads back, with Python's choice of exponent
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

// Appends a backslash and a letter if `code` is one of `codes`.
bool append_short_escape(std::string& out, char32_t code, std::string_view codes, std::string_view letters) {
  const size_t index = code < 0x80 ? codes.find(static_cast<char>(code)) : std::string_view::npos;
  if (index == std::string_view::npos) return false;
  out += '\\';
  out += letters[index];
  return true;
}

void append_quoted(std::string& out, std::string_view text) {
  const bool double_quoted = text.find('\'') != text.npos && text.find('"') == text.npos;
  spend(text.size() / 8);
  out += double_quoted ? '"' : '\'';
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (!append_short_escape(out, code, double_quoted ? "\\\n\r\t" : "\\\n\r\t'", "\\nrt'")) {
      const uint32_t number = code;
      if (is_printable(code)) {
        out += text.substr(0, bytes);
      } else if (code < 0x100) {
        out += fmt::format("\\x{:02x}", number);
      } else {
        out += code < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
      }
    }
    text.remove_prefix(bytes);
  }
  out += double_quoted ? '"' : '\'';
}

void append_repr(std::string& out, const Value& value) {
  spend();
  check_text_size(out.size());
  const char* separator = "";
  switch (value.type()) {
    case Type::undefined:
      out += "Undefined";
      break;
    case Type::none:
      out += "None";
      break;
    case Type::boolean:
      out += value.truth() ? "True" : "False";
      break;
    case Type::integer:
      out += fmt::format("{}", value.as_integer());
      break;
    case Type::real:
      out += real_text(value.as_real());
      break;
    case Type::string:
      append_quoted(out, value.text());
      break;
    case Type::list:
    case Type::tuple:
      out += value.is(Type::list) ? '[' : '(';
      for (const Value& item : value.items()) append_repr(out += std::exchange(separator, ", "), item);
      out += value.is(Type::list) ? "]" : value.items().size() == 1 ? ",)" : ")";
      break;
    case Type::dict:
      out += '{';
      for (const auto& [key, member] : value.members()) {
        append_repr(out += std::exchange(separator, ", "), key);
        append_repr(out += ": ", member);
      }
      out += '}';
      break;
    default:
      fail("printing {} is not supported", value.describe());
  }
}

class JsonWriter {
 public:
  JsonWriter(std::string& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, int level) {
    spend();
    check_text_size(out_.size());
    if (value.is_text()) {
      write_text(value.text());
    } else if (value.is(Type::list) || value.is(Type::tuple)) {
      write_group("[]", value.items().size(), level, [&](size_t i) { write(value.items()[i], level + 1); });
    } else if (value.is(Type::dict)) {
      write_members(value.members(), level);
    } else {
      out_ += scalar(value);
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Type::none)) return "null";
    if (value.is(Type::boolean)) return value.truth() ? "true" : "false";
    if (!value.is_number()) fail("cannot write {} as JSON", value.describe());
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() < 0 ? "-Infinity" : "Infinity";
    return str(value);
  }

  void write_members(Members members, int level) {
    if (style_.sort_keys) {
      std::stable_sort(members.begin(), members.end(),
                       [](const auto& a, const auto& b) { return std::is_lt(compare(a.first, b.first)); });
    }
    write_group("{}", members.size(), level, [&](size_t i) {
      const auto& [key, member] = members[i];
      write_text(key.is_text() ? key.text() : scalar(key));
      out_ += style_.key_separator;
      write(member, level + 1);
    });
  }

  void write_group(std::string_view brackets, size_t count, int level, const std::function<void(size_t)>& write_entry) {
    out_ += brackets[0];
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_ += style_.item_separator;
      start_line(level + 1);
      write_entry(i);
    }
    if (count > 0) start_line(level);
    out_ += brackets[1];
  }

  void start_line(int level) {
    if (!style_.indent) return;
    check_text_size(out_.size() + level * style_.indent->size());
    out_ += '\n';
    for (int i = 0; i < level; ++i) out_ += *style_.indent;
  }

  void write_text(std::string_view text) {
    spend(text.size() / 8);
    out_ += '"';
    while (!text.empty()) {
      const auto [code, bytes] = first_character(text);
      if (!append_short_escape(out_, code, "\"\\\n\r\t\b\f", "\"\\nrtbf")) {
        const uint32_t number = code;
        if (code >= ' ' && (code < 0x7f || !style_.ensure_ascii)) {
          out_ += text.substr(0, bytes);
        } else if (code < 0x10000) {
          out_ += fmt::format("\\u{:04x}", number);
        } else {
          out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((number - 0x10000) >> 10), 0xdc00 + (number & 0x3ff));
        }
      }
      text.remove_prefix(bytes);
    }
    out_ += '"';
  }

  std::string& out_;
  const JsonStyle& style_;
};

const Value& format_field(std::string_view field, const Arguments& arguments, size_t& next) {
  size_t position = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), position);
  if (field.empty()) position = next++;
  if (field.empty() || (error == std::errc() && end == field.end())) {
    if (position < arguments.positional.size()) return arguments.positional[position];
  } else if (const Value* named = find_member(arguments.named, Value::string(field))) {
    return *named;
  }
  fail("the format field '{:.40}' has no argument, or is not supported", field);
}

}  // namespace

void append_str(std::string& out, const Value& value) {
  if (value.is_text()) {
    spend_on_text(value.text().size());
    out += value.text();
  } else if (!value.is(Type::undefined)) {
    append_repr(out, value);
  }
  check_text_size(out.size());
}

std::string str(const Value& value) {
  std::string out;
  append_str(out, value);
  return out;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(out, style).write(value, 0);
  return out;
}

std::string format_percent(std::string_view format, const Value& values) {
  const Items fields = values.is(Type::tuple) ? values.items() : Items{values};
  std::string out;
  size_t next = 0;
  for (size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%' || format.substr(++at).starts_with('%')) {
      out += format[at];
      continue;
    }
    const std::string_view conversion = format.substr(at, 1);
    if (next == fields.size()) fail("the format has too few arguments");
    const Value& field = fields[next++];
    if (conversion == "s") {
      append_str(out, field);
    } else if (conversion == "r") {
      append_repr(out, field);
    } else if (conversion == "d") {
      append_repr(out, Value::integer(field.as_integer()));
    } else {
      fail("only %s, %r and %d are supported in a format");
    }
  }
  if (next < fields.size()) fail("the format has too many arguments");
  return out;
}

std::string format_braces(std::string_view format, const Arguments& arguments) {
  std::string out;
  size_t next = 0;
  for (size_t at = 0; at < format.size(); ++at) {
    const std::string_view rest = format.substr(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out += format[at++];
    } else if (rest[0] != '{' && rest[0] != '}') {
      out += rest[0];
    } else {
      const size_t close = rest.find('}');
      if (close == 0 || close == rest.npos) fail("the format has an unmatched brace");
      append_str(out, format_field(rest.substr(1, close - 1), arguments, next));
      at += close;
    }
  }
  return out;
}

}  // namespace talus::jinja
