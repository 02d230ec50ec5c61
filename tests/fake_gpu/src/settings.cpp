#include "settings.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

static std::vector<std::string> split(const char* text) {
  std::vector<std::string> parts;
  while (text && *text) {
    size_t length = strcspn(text, ",\n");
    parts.emplace_back(text, length);
    text += length + (text[length] != 0);
  }
  return parts;
}

long setting(const char* variable, long fallback) {
  const char* text = getenv(variable);
  return text && *text ? atol(text) : fallback;
}

// The file is read each time, so that a test can break or disturb the GPU in the middle of a run.
bool fault_is_on(const std::string& name) {
  char from_file[256] = "";
  if (const char* path = getenv("FAKE_GPU_FAULT_FILE")) {
    if (FILE* file = fopen(path, "r")) {
      from_file[fread(from_file, 1, sizeof from_file - 1, file)] = 0;
      fclose(file);
    }
  }
  for (const char* list : {(const char*)getenv("FAKE_GPU_FAULTS"), (const char*)from_file})
    for (auto& fault : split(list))
      if (fault == name) return true;
  return false;
}

int clock_limit_mhz() {
  if (fault_is_on("throttle") || fault_is_on("low_power_cap")) return chip::clock_mhz / 2;
  return fault_is_on("power_cap") ? chip::clock_mhz * 4 / 5 : chip::clock_mhz;
}

std::string Card::uuid_text() const {
  std::string text = "GPU";
  for (int i = 0; i < 16; i++) {
    char digits[4];
    snprintf(digits, sizeof digits, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
    text += digits;
  }
  return text;
}

std::vector<Card> all_cards() {
  auto models = split(getenv("FAKE_GPU_DEVICES"));
  if (models.size() <= 1 && (models.empty() || isdigit(models[0][0]))) models.assign(setting("FAKE_GPU_DEVICES", 1), "");
  std::vector<Card> cards;
  for (auto& model : models) {
    Card card{"ktui test GPU " + model + (model.empty() ? "" : " ") + "(emulated on the CPU)", {}};
    for (int i = 0; i < 16; i++) card.uuid[i] = 0x11 * (cards.size() + 1) + i;
    for (int i = 0; i < 4; i++) card.uuid[12 + i] ^= setting("FAKE_GPU_SERIAL", 0) >> 8 * i;
    cards.push_back(card);
  }
  return cards;
}

// As in CUDA, entries are indices or UUID prefixes, and the first one that names no card ends the list.
std::vector<Card> visible_cards() {
  auto cards = all_cards();
  const char* wanted = getenv("CUDA_VISIBLE_DEVICES");
  if (!wanted) return cards;
  std::vector<Card> visible;
  for (auto& entry : split(wanted)) {
    size_t i = 0;
    while (i < cards.size() && entry != std::to_string(i) && (entry.empty() || !cards[i].uuid_text().starts_with(entry))) i++;
    if (i == cards.size()) break;
    visible.push_back(cards[i]);
  }
  return visible;
}
