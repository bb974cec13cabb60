// The sum of an array on Intel. There are no shuffles: a region reads any channel's bytes. Then one atomic for each thread.
.target gen12
.kernel reduce_shuffle(i32* values, i32* total, i32 n)
.reg    i:d, at:d, sum:d
.ureg   first:d
        mul    first, ctaid.x, ntid.x:uw
        add    i, first, tid.x
        cmp    (lt)f0.0 null:d, i, n
        shl    at, i, 2
(W)     mov    sum, 0
(f0.0)  load   sum, values[at]
(W)     add (8) sum, sum, sum.8                     // the upper half onto the lower
(W)     add (4) sum, sum, sum.4
(W)     add (2) sum, sum, sum.2
(W)     add (1) sum, sum, sum.1
(W)     mov (1) at, 0
(W)     atomic.add (1) null, total[at], sum

.launch grid = (n + 255) / 256, block = 256
.arg    n = 10000
.arg    values[n] = i % 100 - 20
.arg    total[1]
.expect total = sum(values)
