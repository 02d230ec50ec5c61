// The kernels that check raw memory, and what compare.cu shares with them. Each adds its findings to a zeroed record.

typedef unsigned long long u64;
struct alignas(16) Vector { u64 low, high; };

__device__ u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ u64 thread_count() { return u64(gridDim.x) * blockDim.x; }
__device__ u64 larger(u64 a, u64 b) { return a > b ? a : b; }

// Whole warps call these two. A warp makes at most one atomic update, and none where it has nothing to add.
__device__ void add_to(u64* total, u64 value) {
    if (!__any_sync(~0u, value != 0)) return;
    for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

__device__ void raise_to(u64* most, u64 value) {
    if (!__any_sync(~0u, value != 0)) return;
    for (int lanes = 16; lanes; lanes /= 2) value = larger(value, __shfl_xor_sync(~0u, value, lanes));
    if (threadIdx.x % 32 == 0 && value > *(volatile u64*)most) atomicMax(most, value);
}

#ifndef STORED

// One-to-one in the word, so a change to one word always changes the sum. The position tells moved words apart.
__device__ u64 mixed(u64 word, u64 position) {
    word += position * 0x9E3779B97F4A7C15ull;
    word = (word ^ word >> 32) * 0xD6E8FEB86659FD93ull;
    word = (word ^ word >> 32) * 0xD6E8FEB86659FD93ull;
    return word ^ word >> 32;
}

extern "C" __global__ void ktui_checksum(u64* record, const unsigned char* __restrict__ data, u64 size) {
    u64 sum = 0;
    for (u64 at = 16 * thread_index(); at + 16 <= size; at += 16 * thread_count()) {
        const Vector vector = *(const Vector*)(data + at);
        sum += mixed(vector.low, at) + mixed(vector.high, at + 8);
    }
    const u64 at = size / 16 * 16 + thread_index();
    if (at < size) sum += mixed(data[at], at);
    add_to(record, sum);
}

// Records the complement of where the differences start, and where they end.
// With no original, the bytes are compared with a repeated pattern. With no mask, every bit counts.
extern "C" __global__ void ktui_changes(u64* record, const unsigned char* __restrict__ data,
                                        const unsigned char* __restrict__ original,
                                        const unsigned char* __restrict__ mask, u64 pattern, u64 start, u64 stop) {
    u64 first = 0, last = 0;
    const u64 head = (start + 15) / 16 * 16, tail = larger(stop / 16 * 16, head);
    for (u64 at = head + 16 * thread_index(); at < tail; at += 16 * thread_count()) {
        const Vector now = *(const Vector*)(data + at);
        Vector before = {pattern, pattern}, bits = {~0ull, ~0ull};
        if (original) before = *(const Vector*)(original + at);
        if (mask) bits = *(const Vector*)(mask + at);
        if (((now.low ^ before.low) & bits.low) | ((now.high ^ before.high) & bits.high))
            first = larger(first, ~at), last = at + 16;
    }
    // The first warp takes the bytes at either end that fill no vector.
    const u64 lane = thread_index(), at = lane < 16 ? start + lane : tail + lane - 16;
    if (lane < 32 && at < stop && (lane >= 16 || at < head)) {
        const unsigned char before = original ? original[at] : (unsigned char)(pattern >> at % 8 * 8);
        if ((data[at] ^ before) & (mask ? mask[at] : 0xFF)) first = larger(first, ~at), last = larger(last, at + 1);
    }
    raise_to(record, first);
    raise_to(record + 1, last);
}

extern "C" __global__ void ktui_flip(unsigned char* __restrict__ to, const unsigned char* __restrict__ from, u64 size) {
    const u64 bits = FLIPPED * 0x0101010101010101ull;
    for (u64 at = 16 * thread_index(); at + 16 <= size; at += 16 * thread_count()) {
        const Vector vector = *(const Vector*)(from + at);
        *(Vector*)(to + at) = Vector{vector.low ^ bits, vector.high ^ bits};
    }
    const u64 at = size / 16 * 16 + thread_index();
    if (at < size) to[at] = from[at] ^ FLIPPED;
}

#endif
