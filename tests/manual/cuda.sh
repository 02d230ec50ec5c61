# Sizes and budgets are cut down to suit the test GPU.
need nvcc git
ln -s "$ROOT/scripts" .

example install 'install_cuda' | sed '/install/s/ *#.*/ --help/' | shell

example cuda '#define ITEMS' > scale.cu
# The default is barred, so that there is a change to patch in whichever schedule wins.
example cuda 'git apply' |
    sed "s/n=4096/n=1024/; /^ktui scale.py/s/ *#.*/ --trials 3 $brief; ktui exclude scale.py default/" |
    shell > output
printed cuda 'Wrote scale.py, for scale.' < output
grep '^Winner at n=' output
test "$(head -2 scale.cu)" != "$(example cuda '#define ITEMS' | head -2)"
example cuda 'ktui check' | sed '/--arch/s/ *#.*/ --schedules 1/' | shell
repeats README 'ktui init' cuda

example problem-file 'ktui.Problem(' | sed 's/1 << 20/1 << 9/' > sgemm.py
export FAKE_GPU_DEVICES=2
example clusters-and-ci '--device all --trials' | sed "s/--trials 1000/--trials 2 $brief/" | HOME=$PWD shell
(parse_only ktui; run clusters-and-ci '--device 0,2')
unset FAKE_GPU_DEVICES

example other-kernels 'ScanParams' > scan.cu
cat > scan.py <<END
import numpy as np, ktui
def args(rng):
    return {"y": ktui.Output(9, np.float16), "x": np.ones(9, np.float16), "n": np.int32(9)}
problem = ktui.Problem(ktui.CudaHost("scan.cu", "launch"), {"THREADS": [32]}, args, reference=lambda x: x.cumsum())
END
tuned scan.py
