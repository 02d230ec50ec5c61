// PTX text as a stream of tokens, and the variable declarations that modules and functions share.
#pragma once
#include <memory>
#include <vector>

#include "memory.h"

struct Declaration {
  std::string space, name;  // ".shared", "tile"
  Type type;
  u64 alignment, bytes;  // no bytes: an array of unknown length
};

// Copying it makes an independent cursor over the same tokens.
class Tokens {
 public:
  explicit Tokens(const std::string& ptx);
  bool done() const { return at >= all->size(); }
  const std::string& peek(size_t ahead = 0) const;
  const std::string& next();
  bool accept(const char* token);
  void expect(const char* token);
  void skip_past(const char* token);
  void skip_braces();

  bool at_number() const;
  u64 number(Type type);  // the bits of a literal
  u64 integer() { return number({Type::signed_integer, 64}); }
  bool at_declaration() const;
  Declaration declaration();

 private:
  std::shared_ptr<std::vector<std::string>> all;
  size_t at = 0;
};
