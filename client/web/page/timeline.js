// The chart of use over time: user and kernel time stacked, matches, gaps and the selection.
/* exported Timeline */
"use strict";

const AXIS_HEIGHT = 20;
const TICK_SPACING = 120;
const TICK_STEPS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60000),
  ...[1, 2, 3, 6, 12, 24, 48, 168].map((hours) => hours * 3600000),
];

class Timeline {
  /** @param {HTMLCanvasElement} canvas @param {Profile} profile */
  constructor(canvas, profile) {
    this.canvas = canvas;
    this.profile = profile;
    this.time = profile.data.time;
    this.all = this.ratesOf(() => true);
    this.kernel = this.ratesOf((stack) => profile.endsInKernel(stack));
    /** @type {Float64Array | null} */
    this.matched = null;

    // A bucket that was barely recorded can show any rate, so it does not set the scale.
    const enough = Math.max(...this.time.recorded) / 2;
    const peak = Math.max(...this.all.filter((_, bucket) => this.time.recorded[bucket] >= enough));
    this.ceiling = Timeline.roundUp(peak > 0 ? peak : 1);
  }

  /** @param {number} value */
  static roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(value));
    return power * ([1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8].find((n) => n * power >= value) ?? 10);
  }

  /** @param {(stack: number) => boolean} counts */
  ratesOf(counts) {
    const weights = new Float64Array(this.profile.bucketCount);
    this.profile.forEachCell((stack, bucket, _samples, weight) => {
      if (counts(stack)) weights[bucket] += weight;
    });
    return weights.map((weight, bucket) => this.profile.rate(weight, this.time.recorded[bucket]));
  }

  updateMatches() {
    const { searching, matchedStacks } = this.profile;
    this.matched = searching ? this.ratesOf((stack) => matchedStacks[stack] !== 0) : null;
  }

  /** @param {number} ms */
  xOf(ms) {
    const { start, end } = this.time;
    return Math.round(((ms - start) / (end - start || 1)) * this.canvas.clientWidth);
  }

  /** @param {MouseEvent} event */
  bucketAt(event) {
    const { start, end, origin, step } = this.time;
    const { left, width } = this.canvas.getBoundingClientRect();
    const ms = start + ((event.clientX - left) / width) * (end - start);
    return Math.max(0, Math.min(this.profile.bucketCount - 1, Math.floor((ms - origin) / step)));
  }

  /**
   * The selection after an arrow key. The first press selects the busiest bucket.
   * @param {number} direction -1 or 1 @param {boolean} resize @returns {BucketRange}
   */
  nudged(direction, resize) {
    const { range, bucketCount } = this.profile;
    if (!range) {
      const from = this.all.indexOf(Math.max(...this.all));
      return { from, to: from + 1 };
    }
    const to = range.to + direction;
    const from = range.from + (resize ? 0 : direction);
    return from >= 0 && from < to && to <= bucketCount ? { from, to } : range;
  }

  /** @param {Palette} palette */
  paint(palette) {
    const context = prepareCanvas(this.canvas);
    const height = this.canvas.clientHeight - AXIS_HEIGHT;
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = palette.get("panel");
    context.fillRect(0, 0, this.canvas.clientWidth, height);
    this.paintBars(context, height, this.all, palette.get("user"));
    this.paintBars(context, height, this.kernel, palette.get("kernel"));
    if (this.matched) {
      this.veil(context, palette, 0, this.canvas.clientWidth, height);
      this.paintBars(context, height, this.matched, palette.get("match"));
    }
    this.paintSelection(context, palette, height);
    for (const gap of this.time.gaps) this.paintGap(context, palette, gap, height);
    this.paintAxes(context, palette, height);
  }

  /** @param {CanvasRenderingContext2D} context @param {number} height @param {Float64Array} rates */
  paintBars(context, height, rates, /** @type {string} */ colour) {
    context.fillStyle = colour;
    rates.forEach((rate, bucket) => {
      const [left, right] = this.edgesOf({ from: bucket, to: bucket + 1 });
      const bar = Math.min(rate / this.ceiling, 1) * (height - AXIS_HEIGHT);
      context.fillRect(left, height - bar, right - left, bar);
    });
  }

  /** @param {BucketRange} range */
  edgesOf(range) {
    return this.profile.timesOf(range).map((ms) => this.xOf(ms));
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} left */
  veil(context, palette, left, /** @type {number} */ right, /** @type {number} */ height) {
    context.save();
    context.globalAlpha = 0.62;
    context.fillStyle = palette.get("page");
    context.fillRect(left, 0, right - left, height);
    context.restore();
  }

  /**
   * @param {CanvasRenderingContext2D} context @param {Palette} palette
   * @param {TimeData["gaps"][number]} gap @param {number} height
   */
  paintGap(context, palette, gap, height) {
    const left = this.xOf(gap.start);
    const width = Math.max(this.xOf(gap.end) - left, 2);
    context.save();
    context.beginPath();
    context.rect(left, 0, width, height);
    context.clip();
    context.fillStyle = context.strokeStyle = palette.get("gap");
    context.globalAlpha = 0.28;
    context.fill();
    context.beginPath();
    for (let x = left - height; x < left + width; x += 8) {
      context.moveTo(x, height);
      context.lineTo(x + height, 0);
    }
    context.stroke();
    context.restore();

    const textWidth = context.measureText(gap.text).width;
    if (textWidth + 8 > width) return;
    context.fillStyle = palette.get("text");
    context.fillText(gap.text, left + (width - textWidth) / 2, height / 2);
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintSelection(context, palette, height) {
    if (!this.profile.range) return;
    const [left, right] = this.edgesOf(this.profile.range);
    this.veil(context, palette, 0, left, height);
    this.veil(context, palette, right, this.canvas.clientWidth, height);
    context.strokeStyle = palette.get("accent");
    context.lineWidth = 2;
    context.strokeRect(left, 1, right - left, height - 1);
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintAxes(context, palette, height) {
    const { start, end } = this.time;
    const width = this.canvas.clientWidth;
    const wanted = ((end - start) * TICK_SPACING) / Math.max(width, 1);
    const step = TICK_STEPS_MS.find((ms) => ms >= wanted) ?? wanted;
    context.fillStyle = palette.get("line");
    context.fillRect(0, AXIS_HEIGHT, width, 1);
    context.fillRect(0, height, width, 1);
    context.fillStyle = palette.get("muted");
    context.fillText(this.profile.rateText(this.ceiling), 5, AXIS_HEIGHT / 2 + 1);
    for (let ms = Math.ceil(start / step) * step; ms <= end; ms += step) {
      const text = Format.moment(this.time, ms, step);
      const half = context.measureText(text).width / 2;
      const x = this.xOf(ms);
      context.fillRect(x, height, 1, 4);
      context.fillText(text, Math.max(0, Math.min(x - half, width - 2 * half)), height + 13);
    }
  }
}
