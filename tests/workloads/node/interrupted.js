// For each line of input, reads the clock for that many seconds, 40 calls deep, and prints the
// percentage of the time that it was kept from running.
"use strict";
const GAP_MS = 0.001;

function measure(seconds) {
  let taken = 0;
  for (let last = performance.now(), end = last + seconds * 1000; last < end; ) {
    const now = performance.now();
    if (now - last > GAP_MS) taken += now - last;
    last = now;
  }
  return taken / seconds / 10;
}

function descend(depth, seconds) {
  return depth ? descend(depth - 1, seconds) : measure(seconds);
}

require("readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => console.log(descend(40, +line)));
