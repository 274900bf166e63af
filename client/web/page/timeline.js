// The chart of use over time, with matches, gaps and incidents, and the selecting of time in it.
/* exported Timeline */
"use strict";

const AXIS_HEIGHT = 18;
const TICK_SPACING = 120;
const TICK_STEPS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60000),
  ...[1, 2, 3, 6, 12, 24, 48, 168].map((hours) => hours * 3600000),
];

class Timeline {
  /** @param {HTMLCanvasElement} canvas @param {Chart} chart */
  constructor(canvas, chart) {
    this.canvas = canvas;
    this.chart = chart;
    this.time = chart.time;
    /** What lies between the edges. @type {TimeRange} */
    this.visible = chart.time;
    /** @type {TimeRange | null} */
    this.selection = null;
    /** @type {TimeRange | null} */
    this.base = null;
    /** @type {{time: TimeData, rates: number[]} | null} */
    this.matched = null;
    /** @type {TimeData["gaps"]} */
    this.incidents = [];

    const { recorded } = this.time;
    this.all = recorded.map((_, at) => chart.layers.reduce((sum, { rates }) => sum + rates[at], 0));
    // A bucket that was barely recorded can show any rate, so it does not set the scale.
    const enough = recorded.reduce((a, b) => Math.max(a, b), 0) / 2;
    const peak = this.all.reduce((a, b, at) => (recorded[at] >= enough ? Math.max(a, b) : a), 0);
    this.ceiling = Timeline.roundUp(peak > 0 ? peak : 1);
  }

  /** @param {number} value */
  static roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(value));
    return power * ([1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8].find((n) => n * power >= value) ?? 10);
  }

  /** @param {number} ms */
  xOf(ms) {
    const { start, end } = this.visible;
    const share = (ms - start) / (end - start || 1);
    return Math.round(Math.max(-0.01, Math.min(share, 1.01)) * this.canvas.clientWidth);
  }

  /** @param {MouseEvent} event */
  timeAt(event) {
    const { start, end } = this.visible;
    const { left, width } = this.canvas.getBoundingClientRect();
    return start + Math.max(0, Math.min((event.clientX - left) / width, 0.99999)) * (end - start);
  }

  /** The whole buckets from one time to another. @param {number} a @param {number} b */
  between(a, b) {
    const { origin, step } = this.time;
    /** @param {number} ms */
    const floor = (ms) => origin + Math.floor((ms - origin) / step) * step;
    return { start: floor(Math.min(a, b)), end: floor(Math.max(a, b)) + step };
  }

  /** @returns {TimeRange} */
  busiest() {
    const peak = this.all.reduce((a, b) => Math.max(a, b), 0);
    const start = this.time.origin + this.all.indexOf(peak) * this.time.step;
    return { start, end: start + this.time.step };
  }

  /**
   * The selection after a key. The first press selects the busiest bucket.
   * @param {string} key @param {boolean} shift @returns {TimeRange | undefined}
   */
  afterKey(key, shift) {
    const { step } = this.time;
    const { start, end } = this.selection ?? this.busiest();
    const all = this.between(this.visible.start, this.visible.end - 0.001);
    const length = end - start;
    const half = Math.max(Math.floor(length / step / 2) * step, Math.min(length, step));
    const next = {
      ArrowLeft: shift ? [start, Math.max(length - step, step)] : [start - step, length],
      ArrowRight: shift ? [start, length + step] : [start + step, length],
      ArrowUp: [start, 2 * length],
      ArrowDown: [start, half],
      PageUp: [start - length, length],
      PageDown: [start + length, length],
      Home: [all.start, length],
      End: [all.end - length, length],
    }[key];
    if (!next) return undefined;
    if (!this.selection && key.startsWith("Arrow")) return { start, end };
    const from = Math.max(all.start, Math.min(next[0], all.end - next[1]));
    return { start: from, end: Math.min(from + next[1], all.end) };
  }

  /** @param {number} ms @returns {TextLine[]} */
  describe(ms) {
    const { time, chart } = this;
    const { start, end } = this.between(ms, ms);
    const bucket = Math.round((start - time.origin) / time.step);
    const layers = chart.layers.filter(({ rates }) => rates[bucket] > 0).reverse();
    /** @param {TimeData["gaps"]} marks @param {string} kind @returns {TextLine[]} */
    const linesOf = (marks, kind) =>
      marks
        .filter((mark) => mark.start < end && (mark.end > start || mark.start >= start))
        .slice(0, 4)
        .map((mark) => [`${kind}: ${mark.text}`]);
    return [
      [Format.stretch(time, start, end), "note"],
      [time.recorded[bucket] > 0 ? Format.rate(this.all[bucket], chart.unit) : "Not recorded"],
      ...(chart.layers.length > 1 ? layers : []).map(
        ({ name, colour, rates }) =>
          /** @type {TextLine} */ ([`${name} ${Format.number(rates[bucket])}`, "swatch", colour]),
      ),
      ...linesOf(time.gaps, "Gap"),
      ...linesOf(this.incidents, "Incident"),
    ];
  }

  /** @param {Palette} palette */
  paint(palette) {
    const context = prepareCanvas(this.canvas);
    const height = this.canvas.clientHeight - AXIS_HEIGHT;
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = palette.get("panel");
    context.fillRect(0, 0, this.canvas.clientWidth, height);
    this.paintRanges(context, palette, height, "fill");
    this.paintRates(context, palette, height);
    for (const gap of this.time.gaps) this.paintGap(context, palette, gap, height);
    this.paintRanges(context, palette, height, "stroke");
    for (const incident of this.incidents) this.paintIncident(context, palette, incident);
    this.paintScale(context, palette, height);
    this.paintTicks(context, palette, height);
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintRates(context, palette, height) {
    let tops = this.all;
    for (const { colour, rates } of this.chart.layers.toReversed()) {
      context.fillStyle = palette.get(colour);
      this.paintBars(context, height, this.time, tops);
      tops = tops.map((top, bucket) => top - rates[bucket]);
    }
    if (!this.matched) return;
    context.globalAlpha = 0.62;
    context.fillStyle = palette.get("page");
    context.fillRect(0, 0, this.canvas.clientWidth, height);
    context.globalAlpha = 1;
    context.fillStyle = palette.get("match");
    this.paintBars(context, height, this.matched.time, this.matched.rates);
  }

  /** @param {CanvasRenderingContext2D} context @param {number} height @param {TimeData} time */
  paintBars(context, height, { origin, step, start, end }, /** @type {number[]} */ rates) {
    rates.forEach((rate, bucket) => {
      const left = this.xOf(Math.max(start, origin + bucket * step));
      const right = this.xOf(Math.min(end, origin + (bucket + 1) * step));
      const bar = Math.min(rate / this.ceiling, 1) * (height - Timeline.headroom(height));
      context.fillRect(left, height - bar, right - left, bar);
    });
  }

  /** @param {number} height */
  static headroom(height) {
    return height > 50 ? AXIS_HEIGHT : 0;
  }

  /** Adds the shape of a stretch of time to the path. */
  trace(
    /** @type {CanvasRenderingContext2D} */ context,
    /** @type {TimeRange} */ { start, end },
    /** @type {number} */ height,
  ) {
    const width = Math.max(this.xOf(end) - this.xOf(start), 2);
    const isLast = start < this.visible.end && this.xOf(start) + 2 > this.canvas.clientWidth;
    context.rect(this.xOf(start) - (isLast ? 2 : 0), 0, width, height);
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
    this.trace(context, gap, height);
    context.clip();
    context.fillStyle = context.strokeStyle = palette.get("gap");
    context.globalAlpha = 0.28;
    context.lineWidth = 1;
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
  paintRanges(context, palette, height, /** @type {"fill" | "stroke"} */ how) {
    for (const [colour, range] of Object.entries({ base: this.base, accent: this.selection })) {
      if (!range) continue;
      // A tint over everything would mark nothing.
      if (how === "fill" && range.start <= this.visible.start && range.end >= this.visible.end)
        continue;
      context.fillStyle = context.strokeStyle = palette.get(colour);
      context.lineWidth = 2;
      context.globalAlpha = how === "fill" ? 0.14 : 1;
      context.beginPath();
      this.trace(context, range, height);
      context[how]();
      const right = this.xOf(range.end);
      if (how === "fill" || !this.base || right - this.xOf(range.start) < 52) continue;
      const text = range === this.base ? "base" : "current";
      context.fillText(text, right - context.measureText(text).width - 5, AXIS_HEIGHT / 2 + 1);
    }
    context.globalAlpha = 1;
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {TimeRange} range */
  paintIncident(context, palette, { start, end }) {
    const [left, right] = [this.xOf(start), this.xOf(end)];
    context.fillStyle = palette.get("incident");
    context.fillRect(left, 0, right - left, 3);
    context.beginPath();
    context.moveTo((left + right) / 2 - 6, 0);
    context.lineTo((left + right) / 2 + 6, 0);
    context.lineTo((left + right) / 2, 10);
    context.fill();
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintScale(context, palette, height) {
    context.fillStyle = palette.get("line");
    context.fillRect(0, Timeline.headroom(height), this.canvas.clientWidth, 1);
    context.fillStyle = palette.get(Timeline.headroom(height) ? "muted" : "text");
    context.fillText(Format.rate(this.ceiling, this.chart.unit), 5, AXIS_HEIGHT / 2 + 1);
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintTicks(context, palette, height, shortestStep = 1) {
    const { start, end } = this.visible;
    const { offset } = this.time;
    const width = this.canvas.clientWidth;
    const wanted = Math.max(((end - start) * TICK_SPACING) / Math.max(width, 1), shortestStep);
    const step = TICK_STEPS_MS.find((ms) => ms >= wanted) ?? wanted;
    context.fillStyle = palette.get("line");
    context.fillRect(0, height, width, 1);
    context.fillStyle = palette.get("muted");
    for (let ms = Math.ceil((start + offset) / step) * step - offset; ms <= end; ms += step) {
      const day = new Date(ms + offset).toUTCString().slice(0, 11).replace(",", "");
      const isMidnight = (ms + offset) % 864e5 === 0 && step >= 6e4;
      const text = isMidnight ? day : Format.moment({ ...this.time, start: 0, end: 0 }, ms, step);
      const half = context.measureText(text).width / 2;
      const x = this.xOf(ms);
      context.fillRect(x, height, 1, 4);
      context.fillText(text, Math.max(0, Math.min(x - half, width - 2 * half)), height + 12);
    }
  }
}
