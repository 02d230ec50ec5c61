// A loaded module: its variables, and its functions as PTX that becomes a Kernel when it is asked for.
#pragma once
#include <map>

#include "machine.h"
#include "tokens.h"

struct Function {
  std::vector<Declaration> results, parameters;
  Tokens body;
  bool is_entry;
  int max_threads;
  Dim3 cluster;
  bool needs_cluster;
};

struct Variable {
  u64 address, bytes;
};

class Module {
 public:
  explicit Module(const void* image);  // a cubin with line information, or PTX text
  ~Module();
  Kernel& kernel(const std::string& name);

  int architecture = 0;  // 80 for an sm_80 cubin; none for PTX, which runs on any
  std::map<std::string, Function> functions;
  std::map<std::string, Variable> variables;
  std::map<std::string, Declaration> shared;

 private:
  std::string read_cubin(const char* image);
  void read_function(Tokens& tokens, bool is_entry);
  void read_variable(Tokens& tokens);
  std::map<std::string, int> machine_registers;
  std::map<std::string, Kernel> kernels;
};

Kernel translate(const Module& module, const std::string& entry);
