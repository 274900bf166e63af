// Known chains of calls. Each line of input is a task and its seconds of CPU time.
//
// tests/support/node.py judges stacks by this source: a function starts and ends at the margin, and
// calls another only on a line that names it.
"use strict";
const fs = require("fs");
const v8 = require("v8");
const vm = require("vm");
const { Worker, isMainThread, workerData } = require("worker_threads");

let sink = 0;

function spin(rounds) {
  let x = sink;
  for (let i = 0; i < rounds; i++) x = (x * 31 + i) | 0;
  sink = x;
}

function cpuSeconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

function repeat(task, seconds) {
  const end = cpuSeconds() + seconds;
  while (cpuSeconds() < end) task(); // tasks
}

// Small enough to be inlined.
function tiny(x) {
  for (let i = 0; i < 50; i++) x = (x * 7 + i) | 0;
  return x;
}

function small(x) {
  return tiny(x) ^ 1;
}

function inlined() {
  for (let i = 0; i < 5000; i++) sink = small(sink);
}

// Too long to be inlined, and so short that most samples fall in prologues, epilogues and stubs.
const PADDING = "if (x === 0.5) x = x * x + x;".repeat(60);
const [ping, pong] = ["ping", "pong"].map((name) =>
  vm.runInThisContext(`(function ${name}(x, next) { ${PADDING} return next ? next(x) : x + 1; })`, {
    filename: "long.js",
  }),
);

function calls() {
  for (let i = 0; i < 20000; i++) sink = ping(i, pong);
}

function größe() {
  spin(20000);
}

function Box() {
  größe();
}

function constructs() {
  for (let i = 0; i < 10; i++) new Box();
}

function visit() {
  spin(5000);
}

function compare(a, b) {
  spin(5000);
  return a - b;
}

function builtins() {
  const numbers = Array.from({ length: 40 }).fill(1);
  numbers.forEach(visit);
  numbers.sort(compare);
}

function revive(key, value) {
  spin(2000);
  return value;
}

function throughNative() {
  JSON.parse("[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20]", revive);
}

function matches() {
  sink += /(\w+)+@/.test("aaaaaaaaaaaaaaa!");
}

function* produce() {
  for (let i = 0; i < 20; i++) yield spin(10000);
}

function generators() {
  for (const value of produce()) sink += value === 0;
}

function descend(depth) {
  if (depth) descend(depth - 1);
  else spin(100000);
}

function deep() {
  descend(100);
}

function tooDeep() {
  descend(2000);
}

// Its closures are garbage long before a sample is read.
function closures() {
  for (let i = 0; i < 20; i++) {
    const shortLived = () => {
      spin(new Array(4000).fill(i).length);
    };
    shortLived();
  }
}

function shaken(shape) {
  spin(3000);
  return shape.x;
}

// It gives up the optimised code of its callers while they run.
function upset(i) {
  if (i === 150) Shape.prototype.x = sink + Math.random();
  spin(300);
}

function Shape() {}

function deoptimises() {
  for (let i = 0; i < 200; i++) sink += shaken(new Shape()) > upset(i);
}

// All are alike but for their names, so each is apt to get the addresses of the last.
let made = 0;
let collect;

function make() {
  const name = `made_${String(++made).padStart(6, "0")}`;
  const loop = "for (let i = 0; i < 3e5; i++) x = (x * 31 + i) | 0;";
  const source = `${"\n".repeat(made % 50)}(function ${name}(x) { ${loop} return x; })`;
  return (0, eval)(`${source.padEnd(200)}//# sourceURL=<${name}>`);
}

function lane0(fresh) {
  sink = fresh(sink); // made
}

function lane1(fresh) {
  sink = fresh(sink); // made
}

function lane2(fresh) {
  sink = fresh(sink); // made
}

function freshCode() {
  const fresh = make();
  for (let i = 0; i < 3; i++) [lane0, lane1, lane2][made % 3](fresh);
}

function churn() {
  if (!collect) {
    v8.setFlagsFromString("--expose-gc");
    collect = vm.runInNewContext("gc");
  }
  for (let i = 0; i < 4; i++) freshCode();
  deoptimises();
  closures();
  collect();
}

function left() {
  spin(100000);
}

function right() {
  spin(100000);
}

function nap(seconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, seconds * 1000);
}

async function query(seconds) {
  await null;
  repeat(visit, seconds);
}

async function workers(seconds) {
  const running = ["left", "right"].map((name) => new Worker(__filename, { workerData: { name, seconds } }));
  await Promise.all(running.map((worker) => new Promise((ended) => worker.on("exit", ended))));
}

const STEADY = { inlined, calls, constructs, builtins, throughNative, matches, generators, deep, closures };
const TASKS = { ...STEADY, tooDeep, deoptimises, freshCode, churn, left, right };

function readLine() {
  const byte = Buffer.alloc(1);
  let line = "";
  while (fs.readSync(0, byte) && byte[0] !== 10) line += byte;
  return line;
}

async function main() {
  fs.writeSync(1, "ready\n");
  for (let line; (line = readLine()); fs.writeSync(1, "done\n")) {
    const [name, seconds] = line.split(" ");
    if (name === "nap") nap(+seconds);
    else if (name === "query") await query(+seconds);
    else if (name === "workers") await workers(+seconds);
    else if (name === "all") for (const task of Object.values(STEADY)) repeat(task, seconds / 9);
    else repeat(TASKS[name], +seconds);
  }
}

if (isMainThread) main();
else repeat(TASKS[workerData.name], workerData.seconds);
