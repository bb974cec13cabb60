// Collatz steps on Intel. The hardware notes where each channel waits, and switches it on again there.
.target gen12
.kernel divergent_loop(u32* start, u32* steps)
.reg    at:d, value:ud, count:ud
        shl    at, tid.x, 2
        load   value, start[at]
        mov    count, 0
again:
        cmp    (eq)f0.0 null:ud, value, 1
(f0.0)  break  last
        and    (ne)f0.0 null:ud, value, 1
(f0.0)  if     even, done
        mul    value, value, 3
        add    value, value, 1
        else   done
even:
        shr    value, value, 1
done:
        endif  last
        add    count, count, 1
last:
        while  again
        store  steps[at], count

.launch grid = 1, block = 32
.arg    start[32] = i + 1
.arg    steps[32]
.expect steps = [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9, 9, 17, 17, 4,
                 12, 20, 20, 7, 7, 15, 15, 10, 23, 10, 111, 18, 18, 18, 106, 5]
