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

  /** @param {((name: string) => boolean) | null} test */
  search(test) {
    const { starts, frames, matchedFrames } = this;
    this.searching = test !== null;
    this.data.names.forEach((name, frame) => {
      matchedFrames[frame] = Number(test !== null && test(name));
    });
    for (let stack = 0; stack < this.stackCount; stack++) {
      let at = starts[stack];
      while (at < starts[stack + 1] && !matchedFrames[frames[at]]) at++;
      this.matchedStacks[stack] = Number(at < starts[stack + 1]);
    }
  }

  /** A stack counts once, however many of its frames match. @param {Float64Array} values */
  sumMatched(values) {
    return values.reduce((sum, value, stack) => sum + value * this.matchedStacks[stack], 0);
  }

  /** @param {number} stack */
  endsInKernel(stack) {
    return this.data.kinds[this.frames[this.starts[stack + 1] - 1]] === "kernel";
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
    return `${Format.number(rate)} ${this.data.timed ? "cores" : `${this.data.event}/s`}`;
  }

  /** Where the buckets begin and end, inside the window. @param {BucketRange} range */
  timesOf({ from, to }) {
    const { start, end, origin, step } = this.data.time;
    return [Math.max(start, origin + from * step), Math.min(end, origin + to * step)];
  }
}
