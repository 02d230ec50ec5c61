#include "tokens.h"

#include <cstring>

static bool in_word(char c) { return isalnum(c) || c == '_' || c == '$'; }

// A dot starts a new token, so `ld.global.f32` is three of them and `%tid.x` is two.
Tokens::Tokens(const std::string& ptx) : all(std::make_shared<std::vector<std::string>>()) {
  for (const char* p = ptx.c_str(); *p;) {
    const char* start = p++;
    if (isspace(*start)) continue;
    if (!strncmp(start, "//", 2) || (!strncmp(start, ".loc", 4) && isspace(start[4])) || !strncmp(start, ".file", 5)) {
      p += strcspn(p, "\n");
    } else if (!strncmp(start, "/*", 2) && strstr(p, "*/")) {
      p = strstr(p, "*/") + 2;
    } else {
      if (*start == '"') p += strcspn(p, "\"") + 1;
      else if (in_word(*start) || *start == '.' || *start == '%')
        while (in_word(*p) || (isdigit(*start) && *p == '.') || !strncmp(p, "::", 2)) p += *p == ':' ? 2 : 1;
      all->emplace_back(start, p);
    }
  }
}

const std::string& Tokens::peek(size_t ahead) const {
  if (at + ahead >= all->size()) throw Fault{218, "the PTX ends too early"};
  return (*all)[at + ahead];
}

const std::string& Tokens::next() {
  const std::string& token = peek();
  at++;
  return token;
}

bool Tokens::accept(const char* token) { return !done() && peek() == token && ++at; }

void Tokens::expect(const char* token) {
  if (!accept(token)) throw Fault{801, "the test GPU expected " + std::string(token) + " before " + peek() + " in the PTX"};
}

void Tokens::skip_past(const char* token) {
  while (next() != token) continue;
}

void Tokens::skip_braces() {
  skip_past("{");
  for (int depth = 1; depth;) {
    auto& token = next();
    depth += (token == "{") - (token == "}");
  }
}

bool Tokens::at_number() const { return isdigit(peek()[0]) || peek() == "-"; }

u64 Tokens::number(Type type) {
  bool negative = accept("-");
  const std::string& text = next();
  char prefix = text.size() > 2 && text[0] == '0' ? tolower(text[1]) : 0;
  if (prefix == 'f') return strtoull(&text[2], nullptr, 16) ^ u64(negative) << 31;
  if (prefix == 'd' || text.find('.') != text.npos) {
    double value = prefix == 'd' ? from_bits<double>(strtoull(&text[2], nullptr, 16)) : atof(text.c_str());
    if (negative) value = -value;
    return type.bits == 32 ? to_bits(float(value)) : to_bits(value);
  }
  u64 value = prefix == 'b' ? strtoull(&text[2], nullptr, 2) : strtoull(text.c_str(), nullptr, 0);
  return negative ? -value : value;
}

bool Tokens::at_declaration() const {
  for (const char* space : {".global", ".const", ".shared", ".local", ".param"})
    if (peek() == space) return true;
  return false;
}

Declaration Tokens::declaration() {
  Declaration d{next(), "", {Type::unsigned_integer, 8}, 0, 1};
  bool is_pointer = false;  // then a later .align is that of what it points to
  while (peek()[0] == '.') {
    const std::string& word = next();
    if (word == ".align") d.alignment = is_pointer ? (integer(), d.alignment) : integer();
    else if (word == ".ptr") is_pointer = true;
    else if (word == ".attribute") skip_past(")");
    else if (word == ".v2" || word == ".v4") d.bytes = word[2] - '0';
    else if (auto type = Type::named(word.substr(1))) d.type = *type;
  }
  d.bytes *= d.type.bytes();
  if (!d.alignment) d.alignment = d.bytes;
  d.name = next();
  while (accept("[")) {
    d.bytes *= at_number() ? integer() : 0;
    expect("]");
  }
  return d;
}
