"""Compares the shares of functions in our profile with those in another profiler's."""

import math
from collections import Counter


def _shares(stacks, leaf_only):
    counts = Counter()
    for stack, count in stacks.items():
        counts.update(dict.fromkeys(stack[-1:] if leaf_only else stack, count))
    return Counter({name: count / stacks.total() for name, count in counts.items()})


def compare_shares(bench, peer, ours, theirs, top, leaf_only):
    a, b = _shares(ours, leaf_only), _shares(theirs, leaf_only)
    far = []
    for name, both in (a + b).most_common(top):
        mean = min(both / 2, 0.99)
        error = math.sqrt(mean * (1 - mean) * (1 / ours.total() + 1 / theirs.total()))
        if abs(a[name] - b[name]) > 3 * error:
            far.append(name)
    what = "self" if leaf_only else "total"
    bench.row(f"top {top} by {what}: over 3 standard errors from {peer}", len(far), "")
    for name in far[:5]:
        bench.row(f"  {name}", 100 * a[name], "%", beside=peer, theirs=100 * b[name])
