// An mbarrier object, as the test GPU keeps it in its eight bytes of shared memory.
#pragma once
#include "machine.h"

struct [[gnu::may_alias]] Mbarrier {
  i64 expected : 21, pending : 21, bytes : 21;  // arrivals a phase; arrivals and bytes still to come in this one
  u64 parity : 1;

  void settle() {
    if (pending == 0 && bytes == 0) pending = expected, parity = !parity;
  }
};
static_assert(sizeof(Mbarrier) == 8);
