# The benchmark's times are made up, and its two schedules tie.
need git jq
cat > p.py <<'END'
import ktui
command = ktui.Command("sh bench.sh {T}", time=r"t=(\d+)", passed="OK", sources="bench.sh")
problem = ktui.Problem(command, {"T": [1, 2]})
END
set_time() { echo "echo t=$1 OK" > bench.sh; }
judge_edit() { example clusters-and-ci 'git commit' | shell; }
job() { example clusters-and-ci 'git checkout -q' | BASE=$1 HEAD=$2 STUDY=$3 shell; }

git init -q .
git config user.name test
git config user.email test@localhost
set_time 10
git add p.py bench.sh
git commit -qm Start
git tag slow
ktui run p.py --study study | grep 'tied with 1 other'

set_time 5
git commit -qam Faster
git tag fast
job slow fast study

status=0
job fast slow study || status=$?
test $status = 1
jq -e '.revision.regressed' result.json

ktui run p.py
set_time 5
judge_edit
set_time 7
judge_edit
git diff --quiet
grep t=5 bench.sh
