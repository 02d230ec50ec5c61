"""Reading the recorded results of other tools, to replay them or to learn from them.

In every format:

- A time that is zero, negative, missing, not finite, or 1e18 or more marks a failure.
- A schedule that appears again gains samples, and counts as failed if any appearance did. One that
  never ran, such as Kernel Tuner's `InvalidConfig`, is left out.
- A Kernel Tuner cache, a T4 or KTT file, or a table that was cut off loads up to its last whole
  record, with a warning. Damage elsewhere is refused, with its line.
- A file is in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark.

These formats say which of their values are knobs:

- Kernel Tuner: the time is `time`, with samples from `times`. `problem_size` gives the shape's
  `size_x`, `size_y` and `size_z`.
- T4: the time is the objective, the measurement `time`, or the mean of `runtimes`.
- KTT's JSON: the time is `TotalDuration`. KTT's XML is not read.
- CLTune and CLBlast: the time is `time`. CLBlast's `arg_m` and its kin are the shape.
- Triton's `*.autotune.json`, written with `cache_results=True`: the time is the median. The shape
  is the key's values, as `key0`, `key1` and so on, and `dtype`.
- Helion's log (`HELION_AUTOTUNE_LOG`): the time is `perf_ms`. Each member of a list is a knob, such
  as `block_sizes_0`.
- CUTLASS's profiler: the time is `Runtime`. The sizes, scalars and operand types are the shape.
- ktui's CSV export: the time is `median_ms`. The knobs lie between `shape` and `status`.

These formats have parameters, each of which may be a knob or a size:

- nvbench: the time is the mean `GPU Time`, or else `Batch GPU`, or else `CPU Time`.
- Google Benchmark: the time is `real_time`. `BM_scan/tile:16/4` has the parameters `benchmark`,
  `tile` and `arg2`.
- hyperfine: the time is `median`, with samples from `times`.
- The list that `tune_kernel` returns, KTT's CSV, and plain tables.

A parameter is a knob if it has a usual name for one, and no value over 16,384. One that never
varies is part of the shape. For any other, ktui asks for `--knobs` and `--shape-columns`. Once both
are given, the remaining parameters are ignored, and rows that agree are samples of one schedule.
Several benchmarks in one file are ranked against each other, unless their column is in
`--shape-columns`.

The usual names count in any letter case, and with an axis after them, as in `BLOCK_SIZE_K`:

- `block`, `tile` and `workgroup`, each also with `size` or `dim`; `local_size`; `BM`, `TN`, `WK`
  and their like; `BX`, `BY` and `BZ`;
- `threads`, `warps` and `stages`, each also after `num`; `num_ctas`, `waves_per_eu`, `maxnreg`,
  `threads_per_block`, `items_per_thread` and `elements_per_thread`;
- `unroll`, `unroll_factor`, `vec`, `vector_width`, `prefetch`, `swizzle`, `split_k`, `GROUP_M` and
  `GROUP_SIZE_M`;
- `layout`, `variant`, `algo`, `algorithm`, `impl` and `implementation`.

In a plain table:

- The time is the only column with a heading such as `time_ms`, `Median (us)` or `ns/op`. A word in
  its place is a failure. `times` may hold a list of samples, and `compile_ms` the build's time.
- A row fails by its `status`, `correct`, `verified`, `passed`, `exit_code` or `error`.
- `device name`, `device` or `gpu` names the device.
- Row numbers, `run`, `rep`, dates, `notes`, standard deviations and rates are ignored, so a table
  of rates alone cannot be replayed.
- Commas, semicolons, tabs and `|` all separate. Up to 99 title rows, `#` comments and closing
  totals are skipped. Numbers have one decimal mark throughout, and no thousands separators.
"""
