#!/usr/bin/env bash
# Install ktui as a user would, from a wheel and then from a git URL, and use it outside the checkout.
#
#   scripts/test_install.sh [PYTHON]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export KTUI_HOME=$scratch/home KTUI_CACHE=$scratch/cache

"${1:-python3}" -m venv venv
export PATH=$scratch/venv/bin:$PATH

use() {
    ktui --version
    ktui demo --trials 8 --shape M=96,N=96,K=96 --study "demo-$1" </dev/null | grep '^Winner'
    ktui export "demo-$1" -o winners.json
    python - <<'PYTHON'
import ktui
from ktui.core.resources import bundled
import ktui.ui.app

assert "site-packages" in ktui.__file__, ktui.__file__
assert len(list(bundled("themes").iterdir())) >= 4
assert ktui.load_winners("winners.json").pick(M=96, N=96, K=96).exact
PYTHON
    ktui init "starter-$1" --kind c
    _KTUI_COMPLETE=bash_complete COMP_WORDS='ktui ret' COMP_CWORD=1 ktui | grep retime
}

pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
pip install --quiet dist/ktui-*.whl
use wheel
pip uninstall --quiet --yes ktui
pip install --quiet "git+file://$checkout"
use git
echo "Installed and ran on $(python --version)."
