need git
need_modules torch triton
export TRITON_INTERPRET=1
git init -q .

example triton 'ktui verify' | sed "s/--time 2m/& --trials 3 $brief/" | shell > output
printed triton 'All kernels, in emulated times:' < output
repeats README 'ktui apply' triton
run triton 'ktui approve'
run winners 'git add'
example winners 'ktui.apply(' | python

sed -i 's/k = tl.arange(0, 32)/k = 31 - tl.arange(0, 32)/' train.py
status=0
run clusters-and-ci 'ktui apply --strict' 2> output || status=$?
test $status = 1
printed clusters-and-ci 'ktui: error: the winners of' < output
