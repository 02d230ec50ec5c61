// Turns the PTX of one entry point into a Kernel, with every function that it calls inlined.
#include <csignal>
#include <utility>

#include "module.h"
#include "settings.h"
#include "statement.h"

namespace {
constexpr int deepest_call = 8;

u64 place(u64& used, const Declaration& d) {
  used = (used + d.alignment - 1) / d.alignment * d.alignment + d.bytes;
  return used - d.bytes;
}

// One pair of braces. A branch finds its label when the scope that holds the label closes.
struct Scope {
  std::map<std::string, int> registers, labels;
  std::map<std::string, u64> addresses;
  std::map<std::string, Declaration> shared;
  std::map<std::string, int> families;  // %r<12> declares %r0 to %r11
  std::vector<std::pair<int, std::string>> branches;
};

class Translator {
 public:
  explicit Translator(const Module& module) : module(module) {}

  Kernel entry(const std::string& name) {
    const Function& function = module.functions.at(name);
    Scope parameters;
    // ptxas aligns parameters within a constant bank, where they start at these addresses.
    const u64 start = module.architecture >= 100 ? 0x380 : module.architecture >= 90 ? 0x210 : 0x160;
    u64 end = start;
    for (auto& d : function.parameters) {
      u64 offset = place(end, d) - start;
      kernel.parameter_bytes = end - start;
      kernel.parameters.emplace_back(offset, d.bytes);
      parameters.addresses[d.name] = parameter_window + offset;
    }
    body(function, parameters);
    kernel.code.push_back({.kind = Instruction::exit});
    kernel.name = name;
    kernel.dynamic_shared_start = (kernel.shared_bytes + dynamic_alignment - 1) / dynamic_alignment * dynamic_alignment;
    kernel.local_bytes = (kernel.local_bytes + 15) / 16 * 16;
    kernel.literals.emplace_back(dynamic_shared, shared_window + kernel.dynamic_shared_start);
    for (auto [value, index] : literals) kernel.literals.emplace_back(index, value);
    return std::move(kernel);
  }

 private:
  const Module& module;
  Kernel kernel;
  std::vector<Scope> scopes;
  std::map<u64, int> literals;
  std::map<std::string, u64> shared_addresses;
  int dynamic_shared = fresh(), depth = 0;
  u64 dynamic_alignment = 128;

  int fresh() { return kernel.register_file++; }
  int literal(u64 value) { return literals.contains(value) ? literals[value] : literals[value] = fresh(); }

  void body(const Function& function, Scope parameters) {
    if (++depth > deepest_call) throw Fault{801, "the test GPU does not emulate recursion"};
    auto callers = std::exchange(scopes, {parameters});
    Tokens tokens = function.body;
    do item(tokens);
    while (scopes.size() > 1);
    for (auto& [index, label] : scopes[0].branches) {
      if (!label.empty()) throw Fault{218, "no label " + label};
      kernel.code[index].target = kernel.code.size();  // a return
    }
    scopes = std::move(callers);
    depth--;
  }

  void item(Tokens& tokens) {
    if (tokens.accept(";")) return;
    if (tokens.accept("{")) return void(scopes.emplace_back());
    if (tokens.accept("}")) return close_scope();
    if (tokens.accept(".pragma")) return tokens.skip_past(";");
    if (tokens.accept(".reg")) return declare_registers(tokens);
    if (tokens.at_declaration()) {
      Declaration d = tokens.declaration();
      if (d.space == ".shared") scopes.back().shared.emplace(d.name, d);
      else scopes.back().addresses[d.name] = local_window + place(kernel.local_bytes, d);
    } else if (tokens.peek(1) == ":") {
      std::string label = tokens.next();
      tokens.next();
      if (tokens.accept(".branchtargets")) jump_tables[label] = names(tokens, ";");
      else scopes.back().labels[label] = kernel.code.size();
    } else {
      statement(tokens);
    }
  }
  std::map<std::string, std::vector<std::string>> jump_tables;

  void close_scope() {
    Scope closed = std::move(scopes.back());
    scopes.pop_back();
    for (auto& [index, label] : closed.branches) {
      if (closed.labels.contains(label)) kernel.code[index].target = closed.labels[label];
      else scopes.back().branches.emplace_back(index, label);
    }
  }

  void declare_registers(Tokens& tokens) {
    while (tokens.peek()[0] == '.') tokens.next();
    do {
      std::string name = tokens.next();
      if (tokens.accept("<")) scopes.back().families[name] = tokens.integer(), tokens.expect(">");
      else scopes.back().registers[name] = fresh();
    } while (tokens.accept(","));
  }

  int shared_variable(const Declaration& d) {
    if (d.bytes == 0) return dynamic_alignment = std::max(dynamic_alignment, d.alignment), dynamic_shared;
    if (!shared_addresses.contains(d.name)) shared_addresses[d.name] = shared_window + place(kernel.shared_bytes, d);
    return literal(shared_addresses[d.name]);
  }

  int named(const std::string& name, Tokens& tokens) {
    size_t digits = name.find_last_not_of("0123456789") + 1;
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      if (auto found = scope->registers.find(name); found != scope->registers.end()) return found->second;
      if (digits < name.size() && scope->families.contains(name.substr(0, digits))) return scope->registers[name] = fresh();
      if (scope->addresses.contains(name)) return literal(scope->addresses[name]);
      if (scope->shared.contains(name)) return shared_variable(scope->shared.at(name));
    }
    if (module.variables.contains(name)) return literal(module.variables.at(name).address);
    if (module.shared.contains(name)) return shared_variable(module.shared.at(name));
    return special_register(name, tokens);
  }

  int special_register(const std::string& name, Tokens& tokens) {
    using namespace special;
    static const std::map<std::string, int> vectors{
        {"%tid", tid}, {"%ntid", ntid}, {"%ctaid", ctaid}, {"%nctaid", nctaid}, {"%cluster_ctaid", cluster_ctaid},
        {"%cluster_nctaid", cluster_nctaid}, {"%clusterid", clusterid}, {"%nclusterid", nclusterid}};
    static const std::map<std::string, int> scalars{
        {"_", sink}, {"%laneid", laneid}, {"%warpid", warpid}, {"%smid", smid}, {"%dynamic_smem_size", dynamic_smem_size},
        {"%lanemask_eq", lanemask_eq}, {"%lanemask_lt", lanemask_lt}, {"%lanemask_le", lanemask_le},
        {"%lanemask_gt", lanemask_gt}, {"%lanemask_ge", lanemask_ge}, {"%cluster_ctarank", cluster_ctarank},
        {"%cluster_nctarank", cluster_nctarank}, {"%is_explicit_cluster", is_explicit_cluster}, {"%envreg1", envreg1},
        {"%envreg2", envreg2}};
    if (vectors.contains(name)) return vectors.at(name) + tokens.next()[1] - 'x';
    if (scalars.contains(name)) return scalars.at(name);
    if (name == "WARP_SZ") return literal(32);
    if (name == "%nsmid") return literal(chip::sm_count);
    if (name.starts_with("%envreg")) return literal(0);
    if (!name.starts_with("%clock") && !name.starts_with("%globaltimer")) throw Fault{801, "the test GPU does not emulate " + name};
    u64 ticks_a_cycle = name.starts_with("%clock") ? 1 : 1000 / chip::clock_mhz;
    kernel.code.push_back({.run = [=](Warp& w, Mask) {
      for (u64& value : w.r[special::clock].values) value = w.block->work.instructions * ticks_a_cycle;
    }});
    return special::clock;
  }

  int value(Tokens& tokens, Type type) { return tokens.at_number() ? literal(tokens.number(type)) : named(tokens.next(), tokens); }

  Operand operand(Tokens& tokens, Type type) {
    Operand o;
    o.negated = tokens.accept("!");
    const char* closer = tokens.accept("{") ? "}" : tokens.accept("[") ? "]" : tokens.accept("(") ? ")" : nullptr;
    bool nested = false;  // [map, {x, y}] gives three registers
    do {
      nested |= tokens.accept("{");
      o.registers.push_back(value(tokens, type));
      while (tokens.accept("+") || tokens.peek() == "-") o.offset += tokens.integer();
    } while (tokens.accept(closer ? "," : "|"));
    if (nested) tokens.expect("}");
    if (closer) tokens.expect(closer);
    if (o.offset && !closer) o.registers[0] = sum(o.registers[0], std::exchange(o.offset, 0));
    return o;
  }

  int sum(int base, i64 offset) {
    Statement add{"add", {}, {*Type::named("u64")}, {{{fresh()}}, {{base}}, {{literal(offset)}}}};
    kernel.code.push_back({.run = integer_operation(add)});
    return add.reg(0);
  }

  static std::vector<std::string> names(Tokens& tokens, const char* closer) {
    std::vector<std::string> list;
    for (; !tokens.accept(closer); tokens.accept(",")) list.push_back(tokens.next());
    return list;
  }

  void branch(const std::string& label, int guard, bool negated) {
    scopes.back().branches.emplace_back(kernel.code.size(), label);
    kernel.code.push_back({.kind = Instruction::branch, .guard = guard, .guard_negated = negated});
  }

  void jump_through_table(Tokens& tokens) {
    Type index_type = *Type::named("u32");
    int index = value(tokens, index_type), position = 0;
    tokens.expect(",");
    for (auto& label : jump_tables.at(tokens.next())) {
      Statement test{"setp", {"eq"}, {index_type}, {{{fresh()}}, {{index}}, {{literal(position++)}}}};
      kernel.code.push_back({.run = integer_operation(test)});
      branch(label, test.reg(0), false);
    }
  }

  // The callee's parameters are the caller's .param variables under other names.
  void call(Tokens& tokens) {
    auto addresses = [&] {
      std::vector<u64> list;
      for (auto& name : names(tokens, ")")) {
        auto scope = scopes.rbegin();
        while (scope + 1 != scopes.rend() && !scope->addresses.contains(name)) ++scope;
        list.push_back(scope->addresses.at(name));
      }
      return list;
    };
    std::vector<u64> results, arguments;
    if (tokens.accept("(")) results = addresses(), tokens.expect(",");
    std::string name = tokens.next();
    if (tokens.accept(",") && tokens.accept("(")) arguments = addresses();
    if (!module.functions.contains(name)) return kernel.code.push_back({.run = call_builtin(name, arguments)});
    const Function& callee = module.functions.at(name);
    Scope parameters;
    for (size_t i = 0; i < results.size(); i++) parameters.addresses[callee.results.at(i).name] = results[i];
    for (size_t i = 0; i < arguments.size(); i++) parameters.addresses[callee.parameters.at(i).name] = arguments[i];
    body(callee, parameters);
  }

  static Instruction decode(const Statement& s) {
    if (s.is("exit")) return {.kind = Instruction::exit};
    if (s.is("trap") || s.is("brkpt")) return {.run = [](Warp&, Mask) { throw Fault{launch_failed}; }};
    // No kernel has a use for this instruction, so it is how a test makes the driver itself crash.
    if (s.is("pmevent")) return {.run = [](Warp&, Mask) { raise(SIGSEGV); }};
    for (auto family : {sync_instruction, warp_instruction, matrix_instruction})
      if (auto instruction = family(s)) return *instruction;
    for (auto family : {bulk_operation, memory_operation, integer_operation, float_operation})
      if (auto run = family(s)) return {.run = run};
    s.unsupported();
  }

  void statement(Tokens& tokens) {
    bool guarded = tokens.accept("@"), negated = tokens.accept("!");
    int guard = guarded ? named(tokens.next(), tokens) : -1;
    Statement s{tokens.next()};
    while (tokens.peek()[0] == '.') {
      std::string modifier = tokens.next().substr(1);
      s.modifiers.push_back(modifier.starts_with("shared::") ? "shared" : modifier);
      if (auto type = Type::named(modifier)) s.types.push_back(*type);
    }
    if (s.is("bra")) return branch(tokens.next(), guard, negated);
    if (s.is("ret")) return branch("", guard, negated);
    if (guarded && (s.is("call") || s.is("brx"))) s.unsupported();
    if (s.is("brx")) return jump_through_table(tokens);
    if (s.is("call")) return call(tokens);
    Type type = s.types.empty() ? *Type::named("u32") : s.type();
    for (; !tokens.accept(";"); tokens.accept(",")) s.operands.push_back(operand(tokens, type));
    Instruction instruction = decode(s);
    instruction.guard = guard;
    instruction.guard_negated = negated;
    kernel.code.push_back(std::move(instruction));
  }
};
}  // namespace

Kernel translate(const Module& module, const std::string& entry) { return Translator(module).entry(entry); }
