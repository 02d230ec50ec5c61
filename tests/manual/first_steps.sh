run README 'make run'
example README 'ktui init' | sed '/^ktui problem/s/ *#.*/ --trials 2 '"$brief/" | shell
grep -q '"final": true' winners.json

cat > scale.c <<'END'
#define TILE 16
void scale(float* y, int n) {
    for (int start = 0; start < n; start += TILE)
        for (int i = start; i < start + TILE && i < n; i++) y[i] *= 2;
}
END
# The drafting of CUDA has tests of its own, on the test GPU.
example first-kernel 'ktui init scale' | sed 's/scale\.cu/scale.c/; $s/  *#.*/ --trials 2 '"$brief/" | shell
example first-kernel 'ktui init first' | sed '$s/  *#.*/ --trials 2 '"$brief/" | shell
run first-kernel '--trials 20'
example first-kernel 'import ktui' | python | grep ROWS

run commands '_KTUI_COMPLETE'
example architecture 'one asyncio loop' > /dev/null  # It is a diagram.
