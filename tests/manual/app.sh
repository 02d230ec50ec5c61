# The kernel is right only where A equals B.
cat > problem.py <<END
import numpy as np, ktui
def kernel(y, A, B):
    y[:] = 1 + A - B
problem = ktui.Problem(ktui.Python(kernel), dict.fromkeys("AB", [1, 2, 4, 8]), lambda rng: {"y": ktui.Output(8)},
    default={"A": 1, "B": 1}, reference=lambda: np.ones(8))
END
ktui run problem.py --strategy exhaustive $brief > output
printed app 'All of them have A != B' < output
id=$(sed -n 's/.* failed like \([0-9a-f]*\):.*/\1/p' output)
status=0
example app 'ktui reproduce' | sed "s/ ID / $id /" | shell > output 2>&1 || status=$?
test $status = 1
grep 'values wrong' output

mkdir -p "$XDG_CONFIG_HOME/ktui"
example app '[keys]' > "$XDG_CONFIG_HOME/ktui/config.toml"
example app 'regs <= 128' > filters
PYTHONPATH=$ROOT python app_settings.py
