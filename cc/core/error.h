// Errors are exceptions inside the kernel library and a Status at its boundary (op_def.h).
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace detops {

enum class Code { kOk, kInvalidArgument, kResourceExhausted, kInternal };

struct Status {
  Code code = Code::kOk;
  std::string message;

  bool ok() const { return code == Code::kOk; }
};

struct Error : std::runtime_error {
  Error(Code code, const std::string& message) : std::runtime_error(message), code(code) {}

  Code code;
};

template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(8);
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Refuse(Parts... message) {
  throw Error(Code::kInvalidArgument, Concat(message...));
}

template <typename... Parts>
inline void Require(bool condition, const Parts&... message) {
  if (!condition) Refuse(message...);
}

[[noreturn]] inline void OutOfMemory(double bytes) {
  throw Error(Code::kResourceExhausted, Concat("cannot allocate ", bytes, " bytes of scratch."));
}

// Prints a few numbers as "[1, 2, 3]" in a message.
template <typename T>
struct Listed {
  const T* values;
  int count;

  friend std::ostream& operator<<(std::ostream& out, const Listed& list) {
    out << "[";
    for (int i = 0; i < list.count; ++i) out << (i ? ", " : "") << list.values[i];
    return out << "]";
  }
};

}  // namespace detops
