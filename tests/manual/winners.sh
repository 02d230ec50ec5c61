# sgemm.py has made-up times, so that each shape has a winner of its own.
need cc c++
ktui run sgemm.py --strategy exhaustive $brief

echo 'int sgemm(void) { return BM * BN; }' > sgemm.c
run winners '--format defines'
grep '#define BM 32' tuned.h

ktui export sgemm.py --format header -o winners.h
cat > launch.cpp <<END
#include "winners.h"
template <int BM, int BN> int sgemm(int, int, int) { return BM + BN; }
int fallback(int, int, int) { return 0; }
int multiply(int m, int n, int k) {
$(example winners 'FOR_EACH_WINNER')
}
int main() { return multiply(4096, 4096, 512) != 128 + 64; }
END
c++ launch.cpp -o launch
./launch

ktui export sgemm.py -o winners.json
python <<END
import ktui
$(example winners 'load_winners')
assert winners.config(M=4096, N=4096, K=512) == {"BM": 128, "BN": 64}
END

run winners 'ktui suggest'
