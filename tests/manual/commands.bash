# Options that shorten a search.
brief="--samples 1 --finalists 1 --final-samples 3"

# example PAGE WORDS prints the block of that page that has these words.
example() { cat "$(grep -lF -- "$2" "$BLOCKS/$1".*)"; }

# shell runs the lines that it reads, and stops at the first that fails.
shell() { bash -ex -o pipefail -c "$(cat)" < /dev/null; }

run() { example "$1" "$2" | shell; }

# printed PAGE WORDS checks that its input has these words, as that block of output does.
printed() { grep -F -- "$2" > /dev/null; }

# repeats PAGE WORDS OTHER_PAGE checks that a block has only commands of a page whose blocks are run.
repeats() {
    example "$1" "$2" | sed 's/ *#.*//' | while read -r command; do
        grep -qF -- "$command" "$BLOCKS/$3".*
    done
}

# need PROGRAM... and need_modules MODULE... skip the script where one is missing.
need() { for name; do command -v "$name" || exit 77; done; }
need_modules() { for name; do python -c "import importlib.util as u; assert u.find_spec('$name')" || exit 77; done; }

# parse_only PROGRAM... makes each stop once it has accepted its options. It is for what needs other machines.
parse_only() {
    mkdir -p "$PWD/parsing"
    for name; do
        printf '#!/bin/sh\nexec %q "$@" --help > /dev/null\n' "$(command -v "$name")" > "parsing/$name"
        chmod +x "parsing/$name"
    done
    PATH=$PWD/parsing:$PATH
}

# tuned FILE tunes a problem, and fails unless every schedule passes.
tuned() {
    ktui run "$@" $brief --json | python -c '
import json, sys
result = json.load(sys.stdin)
assert result["best"] and not result["failures"], result'
}

# make only checks that the target exists, since the real ones install ktui and run these tests.
make() { grep -q "^$1:" "$ROOT/Makefile"; }
