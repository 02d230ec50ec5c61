// libcuda.so.1: tensor maps, with the requirements that cuda.h lists for cuTensorMapEncodeTiled.
#include <cstring>

#include "driver.h"
#include "tensor_map.h"

extern "C" CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                           const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                           const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                           CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return in_context([&] {
    require(architecture() >= 90, CUDA_ERROR_NOT_SUPPORTED);
    require(out && u64(out) % 64 == 0 && sizes && strides && box && steps);
    require(u32(type) <= 15 && u32(interleave) <= 2 && u32(swizzle) <= 6 && u32(promotion) <= 3 && u32(fill) <= 1);
    constexpr int bits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6};
    bool packed = type >= CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, padded = type >= CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
    require(architecture() >= 100 || (!packed && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B));
    require(rank >= (interleave ? 3 : 1) && rank <= 5);
    u64 alignment = padded || interleave == CU_TENSOR_MAP_INTERLEAVE_32B ? 32 : 16;
    require(u64(address) % alignment == 0);

    TensorMap map{.address = u64(address), .mark = TensorMap::valid, .rank = u8(rank), .element_bytes = u8(bits[type] / 8)};
    for (u32 i = 0; i < rank; i++) {
      require(sizes[i] >= 1 && sizes[i] <= 1ull << 32 && box[i] >= 1 && box[i] <= 256 && steps[i] >= 1 && steps[i] <= 8);
      require(i == 0 || (strides[i - 1] % alignment == 0 && strides[i - 1] < 1ull << 40));
      map.sizes[i] = sizes[i], map.box[i] = box[i];
      map.strides[i] = i ? strides[i - 1] : map.element_bytes, map.steps[i] = i ? steps[i] : 1;
    }
    map.swizzle_span = 16 << std::min<int>(swizzle, 3);
    u32 row_bits = box[0] * bits[type];
    require(interleave || (row_bits % 128 == 0 && (!swizzle || row_bits <= 8u * map.swizzle_span)));
    require(interleave != CU_TENSOR_MAP_INTERLEAVE_32B || swizzle == CU_TENSOR_MAP_SWIZZLE_32B);
    require(!packed || sizes[0] % (padded ? 128 : 2) == 0);
    if (padded) {
      bool six_bits = type == CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B;
      require(box[0] == 128 && !(six_bits && interleave));
      require(!swizzle || swizzle == CU_TENSOR_MAP_SWIZZLE_128B || swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B ||
              (six_bits && swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B));
    }
    require(!fill || (type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 && !packed));
    map.fills_nan = fill;
    map.emulated = !packed && !interleave && (!swizzle || (swizzle <= CU_TENSOR_MAP_SWIZZLE_128B && row_bits == 8u * map.swizzle_span));
    memset(out, 0, sizeof *out);
    memcpy(out, &map, sizeof map);
  });
}
