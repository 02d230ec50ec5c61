need cc cmake

run README 'make run'
run install '_KTUI_COMPLETE'
example architecture 'one asyncio loop' > /dev/null  # It is a diagram.

example other-kernels 'ktui init' | sed "s/--trials 20/--trials 2 $brief/" | shell

{ echo 'import numpy as np, ktui'; example other-kernels 'row_sums'; } > sums.py
tuned sums.py

cat > rules.py <<END
import ktui
$(example problem-file 'rules = [')
space = dict.fromkeys(["BM", "BN"], [16, 64]) | dict.fromkeys(["TM", "TN", "VEC", "STAGES"], [1, 2])
problem = ktui.Problem(ktui.Python(lambda **knobs: None), space | {"layout": ["nn", "tt"]}, lambda rng: {},
    rules=rules, shapes=[{"K": 33}])
END
ktui space rules.py

(
    unset -f make
    cd cmake
    { echo 'import ktui'; example other-kernels 'cmake -S'; } > bench.py
    tuned bench.py --trials 1
)

example formats 'BM,BN,layout' > table.csv
ktui run table.csv | grep 'BM=64 BN=64'
printf 'tile,unroll,M,N,cost\n16,1,8,8,5\n32,2,8,8,3\n' > sweep.csv
run formats 'sweep.csv' | grep 'tile=32 unroll=2'

ktui export sweep.csv --format kernel-tuner | gzip > gemm_cache.json.gz
cp table.csv old_results.csv
example other-kernels 'ktui run convolution' | sed "s/ *#.*/ --trials 2 $brief/" | shell
