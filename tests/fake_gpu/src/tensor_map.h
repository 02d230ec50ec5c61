// What the test GPU keeps in the 128 opaque bytes of a CUtensorMap. The innermost dimension comes first.
#pragma once
#include "number.h"

struct TensorMap {
  static constexpr u32 valid = 0x7E2502AA;
  u64 address, sizes[5], strides[5];  // strides in bytes
  u32 mark;
  uint16_t box[5];
  u8 steps[5], rank, element_bytes, swizzle_span;  // a span of 16 swizzles nothing
  bool fills_nan, emulated;
};
static_assert(sizeof(TensorMap) <= 128);
