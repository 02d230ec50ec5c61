#include "module.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "settings.h"

Module::Module(const void* image) {
  auto bytes = (const char*)image;
  bool is_cubin = !strncmp(bytes, ELFMAG, SELFMAG);
  if (!is_cubin && !strstr(bytes, ".version")) throw Fault{200};
  Tokens tokens(is_cubin ? read_cubin(bytes) : bytes);
  while (!tokens.done()) {
    if (tokens.at_declaration()) read_variable(tokens);
    else if (tokens.accept(".entry")) read_function(tokens, true);
    else if (tokens.accept(".func")) read_function(tokens, false);
    else if (tokens.accept(".section")) tokens.skip_braces();
    else tokens.next();  // .version, .visible and the like
  }
}

Module::~Module() {
  for (auto& [name, variable] : variables) memory().release(variable.address);
}

// Returns the PTX that ptxas kept for debuggers, and notes how many registers the machine code of each kernel uses.
std::string Module::read_cubin(const char* image) {
  auto& header = *(const Elf64_Ehdr*)image;
  auto sections = (const Elf64_Shdr*)(image + header.e_shoff);
  architecture = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF;
  std::string ptx;
  for (auto section = sections; section < sections + header.e_shnum; section++) {
    std::string name = image + sections[header.e_shstrndx].sh_offset + section->sh_name;
    const char *data = image + section->sh_offset, *end = data + section->sh_size;
    if (name.starts_with(".nv_debug_ptx_txt")) ptx.append(data, end);
    if (name != ".nv.info") continue;
    const Elf64_Shdr& symbol_table = sections[section->sh_link];
    struct Attribute { u8 format, id; uint16_t size; u32 symbol, value; };
    constexpr u8 sized = 4, register_count = 0x2F;
    while (data < end) {
      auto& attribute = *(const Attribute*)data;
      if (attribute.id == register_count) {
        auto& symbol = ((const Elf64_Sym*)(image + symbol_table.sh_offset))[attribute.symbol];
        machine_registers[image + sections[symbol_table.sh_link].sh_offset + symbol.st_name] = attribute.value;
      }
      data += 4 + (attribute.format == sized ? attribute.size : 0);
    }
  }
  if (ptx.empty()) throw Fault{200, "the test GPU runs the PTX inside a cubin, and this has none: compile with -lineinfo"};
  std::replace(ptx.begin(), ptx.end(), '\0', '\n');
  return ptx;
}

static std::vector<Declaration> read_parameters(Tokens& tokens) {
  std::vector<Declaration> list;
  if (tokens.accept("("))
    for (; !tokens.accept(")"); tokens.accept(",")) list.push_back(tokens.declaration());
  return list;
}

void Module::read_function(Tokens& tokens, bool is_entry) {
  auto results = read_parameters(tokens);
  std::string name = tokens.next();
  auto parameters = read_parameters(tokens);
  int max_threads = chip::threads_per_block;
  Dim3 cluster = {};
  bool needs_cluster = false;
  while (tokens.peek() != "{") {
    auto& word = tokens.next();
    if (word == ".pragma") tokens.skip_past(";");
    if (word == ";") return;  // only a prototype
    if (word == ".maxntid" || word == ".reqntid")
      for (max_threads = tokens.integer(); tokens.accept(",");) max_threads *= tokens.integer();
    if (word == ".explicitcluster") needs_cluster = true;
    if (word == ".reqnctapercluster")
      for (int axis = 0; axis < 3; axis++) cluster[axis] = axis == 0 || tokens.accept(",") ? tokens.integer() : 1;
  }
  max_threads = std::min(max_threads, chip::threads_per_block);
  functions.emplace(name, Function{results, parameters, tokens, is_entry, max_threads, cluster, needs_cluster});
  tokens.skip_braces();
}

void Module::read_variable(Tokens& tokens) {
  Declaration d = tokens.declaration();
  if (d.space == ".shared") return void(shared.emplace(d.name, d));
  auto place = (u8*)memory().allocate(std::max<u64>(d.bytes, 1));
  variables[d.name] = {u64(place), d.bytes};
  memset(place, 0, d.bytes);
  if (!tokens.accept("=")) return;
  auto pointer = [&] {
    bool wrapped = tokens.accept("generic") && tokens.accept("(");
    auto target = variables.find(tokens.next());
    if (wrapped) tokens.expect(")");
    return (target == variables.end() ? 0 : target->second.address) + (tokens.accept("+") ? tokens.integer() : 0);
  };
  while (!tokens.accept(";")) {
    if (tokens.accept("{") || tokens.accept("}") || tokens.accept(",")) continue;
    u64 value = tokens.at_number() ? tokens.number(d.type) : pointer();
    if (tokens.accept("(")) {  // 0xFF00(symbol): one byte of an address
      value = pointer() >> std::countr_zero(value);
      tokens.expect(")");
    }
    memcpy(place, &value, d.type.bytes());
    place += d.type.bytes();
  }
}

Kernel& Module::kernel(const std::string& name) {
  if (kernels.contains(name)) return kernels[name];
  auto function = functions.find(name);
  if (function == functions.end() || !function->second.is_entry) throw Fault{500};
  Kernel kernel = translate(*this, name);
  if (machine_registers.contains(name)) kernel.machine_registers = std::max(1, machine_registers[name]);
  kernel.max_threads = function->second.max_threads;
  kernel.cluster = function->second.cluster, kernel.needs_cluster = function->second.needs_cluster;
  while (kernel.max_threads > 32 && resident_blocks(kernel, kernel.max_threads, 0) == 0) kernel.max_threads = (kernel.max_threads - 1) / 32 * 32;
  kernel.max_dynamic_shared = chip::shared_per_block - kernel.shared_bytes;
  return kernels[name] = std::move(kernel);
}
