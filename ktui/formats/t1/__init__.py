"""Reading T1 files, the autotuning community's JSON format for problems.

Keys, types and fills may be in any letter case. They are read as follows:

- `TuningParameters` are the knobs. `Values` is a list such as `[1, 2] + [2**i for i in range(4)]`,
  of at most 100,000 items. `Default` is the default schedule, whose outputs the others must match.
- `Conditions` are the rules.
- `Language` is `CUDA`, `OpenCL`, or `C` for a plain function.
- `KernelFile` is relative to the T1 file, or else to the folder above it.
- `CompilerOptions` are the flags, `SharedMemory` is dynamic shared memory in bytes, and `LocalSize`
  is the block.
- `ProblemSize` gives the shape's `size_x`, `size_y` and `size_z`, and defines the macro
  `kernel_tuner`. The grid is that size over the product of `GridDivX`, `GridDivY` or `GridDivZ`,
  rounded up. The default divisor is the block.
- `GlobalSize` counts blocks, or threads with `GlobalSizeType: OpenCL`. It is ignored where the file
  has a `ProblemSize`, and either a `GridDivX` or a block of `block_size_x`.
- `Arguments` are `Scalar`, `Vector` or `Symbol`. A vector that is not `ReadOnly` is checked, and
  refilled before each launch. `MemType: Constant` also fills the `__constant__` of that name.
- An argument's `Type` is a number type, or a vector such as `float3`. In its `Size`, a knob stands
  for its largest value, and `min(knob)` and `max(knob)` work.
- `FillType` is `Constant`, `Random` from 0 to `FillValue`, `BinaryRaw`, or `Generator`, which is an
  expression of the index `i`.
- `ReferenceArguments` are the reference. The smallest `ValidationThreshold` is `atol`, or `rtol`
  for a relative comparison.

`Search`, `Budget`, `Device` and `SimulationInput` are ignored. Vulkan and HIP kernels, `Local`
arguments, `custom` types, and `Script` and `BinaryHDF` fills are refused. `ktui space` and `ktui
sample` need only the knobs and conditions, so they work on any T1 file.
"""
