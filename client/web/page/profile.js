// The page's data, and what each stack weighs in the selected time and under the search.
/* exported Profile */
"use strict";

class Profile {
  /** @param {PageData} data */
  constructor(data) {
    this.data = data;
    this.bucketCount = data.time.recorded.length;

    /** Stack i is frames[starts[i]] to frames[starts[i + 1] - 1], its thread first. */
    this.starts = Profile.findStarts(data.stacks);
    this.frames = Profile.expandStacks(data.stacks, this.starts);
    this.stackCount = this.starts.length - 1;

    this.samples = new Float64Array(this.stackCount);
    this.weights = new Float64Array(this.stackCount);
    this.totalSamples = 0;
    this.totalWeight = 0;
    this.recordedMs = 0;
    /** @type {BucketRange | null} */
    this.range = null;

    this.allStacks = Array.from({ length: this.stackCount }, (_, stack) => stack);
    // The mark tells kernel frames apart where colour cannot: in a comparison, or a search.
    this.labels = data.names.map((name, i) => (data.kinds[i] === "kernel" ? `${name} [k]` : name));
    /** Made when it is first needed, which is after the first paint. @type {Map<string, number[]> | null} */
    this.framesByLabel = null;

    this.searching = false;
    this.matchedFrames = new Uint8Array(data.names.length);
    this.matchedStacks = new Uint8Array(this.stackCount);
    this.select(null);
  }

  /** @param {number[]} coded */
  static findStarts(coded) {
    const starts = [0];
    for (let at = 0; at < coded.length; at += 2 + coded[at + 1]) {
      starts.push(starts[starts.length - 1] + coded[at] + coded[at + 1]);
    }
    return Uint32Array.from(starts);
  }

  /** @param {number[]} coded @param {Uint32Array} starts */
  static expandStacks(coded, starts) {
    const frames = new Uint32Array(starts[starts.length - 1]);
    for (let at = 0, stack = 0; at < coded.length; stack++) {
      const shared = coded[at];
      at += 2;
      if (shared) frames.copyWithin(starts[stack], starts[stack - 1], starts[stack - 1] + shared);
      for (let i = starts[stack] + shared; i < starts[stack + 1]; i++) frames[i] = coded[at++];
    }
    return frames;
  }

  /**
   * @param {(stack: number, bucket: number, samples: number, weight: number) => void} visit
   * @param {boolean} ofWindow the weights are to be averaged over the window, not over buckets
   */
  forEachCell(visit, ofWindow = false) {
    const { cells, weightUnit } = this.data;
    const bucketWeights = ofWindow ? undefined : this.data.bucketWeights;
    for (let at = 0, stack = 0, cell = 0; at < cells.length; stack++) {
      for (let left = cells[at++]; left > 0; left--, at += 3, cell++) {
        const weight = bucketWeights ? bucketWeights[cell] : cells[at + 2];
        visit(stack, cells[at], cells[at + 1], weight * weightUnit);
      }
    }
  }

  /** @param {BucketRange | null} range null for all of the window */
  select(range) {
    const { from, to } = range ?? { from: 0, to: this.bucketCount };
    this.range = range;
    this.samples.fill(0);
    this.weights.fill(0);
    this.forEachCell((stack, bucket, samples, weight) => {
      if (bucket < from || bucket >= to) return;
      this.samples[stack] += samples;
      this.weights[stack] += weight;
    }, !range);
    this.totalSamples = this.samples.reduce((a, b) => a + b, 0);
    this.totalWeight = this.weights.reduce((a, b) => a + b, 0);
    const { recorded, recordedInAll } = this.data.time;
    this.recordedMs = range ? recorded.slice(from, to).reduce((a, b) => a + b, 0) : recordedInAll;
  }

  /** @param {number} frame */
  longKeyOf(frame) {
    const { binaries, frameBinaries, kinds } = this.data;
    return `${this.labels[frame]} in ${binaries[frameBinaries[frame]] || kinds[frame]}`;
  }

  /** What stands for the frame in a URL, and so in another profile. @param {number} frame */
  keyOf(frame) {
    const label = this.labels[frame];
    return this.framesOf(label).length > 1 ? this.longKeyOf(frame) : label;
  }

  /** @param {string} key */
  framesOf(key) {
    const byLabel = this.framesByLabel ?? new Map();
    if (!this.framesByLabel) {
      this.labels.forEach(
        (label, frame) => byLabel.get(label)?.push(frame) ?? byLabel.set(label, [frame]),
      );
      this.framesByLabel = byLabel;
    }
    /** @type {number[]} */
    const named = byLabel.get(key) ?? byLabel.get(key?.slice(0, key.lastIndexOf(" in "))) ?? [];
    const exact = byLabel.has(key) ? named : named.filter((frame) => this.longKeyOf(frame) === key);
    // A comparison knows no binaries, so there a long key falls back on its name.
    return exact.length === 0 && this.data.base ? named : exact;
  }

  /** The outermost place of one of the frames, or -1. @param {number} stack @param {number[]} wanted */
  find(stack, wanted) {
    for (let at = this.starts[stack]; at < this.starts[stack + 1]; at++) {
      if (wanted.includes(this.frames[at])) return at;
    }
    return -1;
  }

  /** Adds a stack's figures. @param {Amount} amount @param {number} stack */
  add(amount, stack) {
    amount.samples += this.samples[stack];
    amount.weight += this.weights[stack];
    amount.base += this.data.base?.values[stack] ?? 0;
    return amount;
  }

  /** @param {number[]} stacks */
  sum(stacks) {
    return stacks.reduce((sum, stack) => this.add(sum, stack), { samples: 0, weight: 0, base: 0 });
  }

  /** @param {boolean[] | null} matched by frame */
  search(matched) {
    const { starts, frames, matchedFrames } = this;
    this.searching = matched !== null;
    matchedFrames.fill(0).set(matched?.map(Number) ?? []);
    for (let stack = 0; stack < this.stackCount; stack++) {
      let at = starts[stack];
      while (at < starts[stack + 1] && !matchedFrames[frames[at]]) at++;
      this.matchedStacks[stack] = Number(at < starts[stack + 1]);
    }
  }

  /** By bucket. @param {(stack: number) => boolean} counts */
  ratesOf(counts) {
    const { recorded } = this.data.time;
    const weights = recorded.map(() => 0);
    this.forEachCell((stack, bucket, _samples, weight) => {
      if (counts(stack)) weights[bucket] += weight;
    });
    return weights.map((weight, bucket) => this.rate(weight, recorded[bucket]));
  }

  /** @returns {Chart} */
  chart() {
    const { time, unit, kinds } = this.data;
    /** @param {number} stack */
    const layerOf = (stack) => {
      const kind = kinds[this.frames[this.starts[stack + 1] - 1]];
      return kind === "kernel" || kind === "wait" ? kind : "user";
    };
    const layers = ["kernel", "user", "wait"].map((name) => ({
      name,
      colour: name,
      rates: this.ratesOf((stack) => layerOf(stack) === name),
    }));
    return { time, unit, layers };
  }

  /** Cores, or events a second. @param {number} weight */
  rate(weight, recordedMs = this.recordedMs) {
    if (recordedMs <= 0) return 0;
    return this.data.timed ? weight / 1e6 / recordedMs : (weight * 1000) / recordedMs;
  }

  /** @param {number} weight */
  share(weight) {
    return this.totalWeight > 0 ? weight / this.totalWeight : 0;
  }

  /** A weight in the unit of the base's values. @param {number} weight */
  comparable(weight) {
    return this.data.base?.relative ? this.share(weight) : this.rate(weight);
  }

  /** @param {number} rate */
  rateText(rate) {
    return Format.rate(rate, this.data.unit);
  }

  /** @param {Amount} amount */
  growth({ weight, base }) {
    return this.comparable(weight) - base;
  }

  /** The buckets that the times touch. @param {TimeRange} times @returns {BucketRange} */
  bucketsOf({ start, end }) {
    const { origin, step } = this.data.time;
    const from = Math.max(Math.floor((start - origin) / step), 0);
    return { from, to: Math.max(Math.ceil((end - origin) / step), from) };
  }
}
