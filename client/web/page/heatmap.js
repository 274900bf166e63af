// The timeline as a heat map: a column for each second, and its milliseconds from the bottom up.
/* exported HeatMap */
"use strict";

class HeatMap extends Timeline {
  /** The first second, and how many there are. */
  columns() {
    const first = Math.floor(this.visible.start / 1000);
    return { first, count: Math.max(Math.ceil(this.visible.end / 1000) - first, 1) };
  }

  /** @param {number} ms */
  xOf(ms) {
    const { first, count } = this.columns();
    const share = Math.max(-0.01, Math.min((ms / 1000 - first) / count, 1.01));
    return Math.round(share * this.canvas.clientWidth);
  }

  /** @param {MouseEvent} event */
  timeAt(event) {
    const { first, count } = this.columns();
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const inside = (/** @type {number} */ share) => Math.max(0, Math.min(share, 0.9999));
    const second = first + Math.floor(inside((event.clientX - left) / width) * count);
    return 1000 * (second + inside(1 - (event.clientY - top) / (height - AXIS_HEIGHT)));
  }

  /** One outline: up the first column's rest, over whole columns, and along the last one's start. */
  trace(
    /** @type {CanvasRenderingContext2D} */ context,
    /** @type {TimeRange} */ { start, end },
    /** @type {number} */ height,
  ) {
    const [first, last] = [Math.floor(start / 1000), Math.ceil(end / 1000) - 1].map(
      (s) => s * 1000,
    );
    const [from, to] = [start - first, end - last].map((ms) =>
      Math.round(height * (1 - ms / 1000)),
    );
    const [a, b, c, d] = [first, first + 1000, last, last + 1000].map((ms) => this.xOf(ms));
    if (last <= first) {
      context.rect(a, to, Math.max(b - a, 1), Math.max(from - to, 1));
      return;
    }
    context.moveTo(a, from);
    [a, a, c, c, d, d, b, b].forEach((x, i) =>
      context.lineTo(x, [from, 0, 0, to, to, height, height, from][i]),
    );
    context.closePath();
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintRates(context, palette, height) {
    const { origin, step } = this.time;
    // A sampled wait stands for many, so a few cells can be far above all the others.
    const rates = Float64Array.from(this.all.filter((rate) => rate > 0)).sort();
    const peak = Math.min(rates[rates.length - 1], 2 * rates[Math.floor(0.97 * rates.length)]);
    this.all.forEach((rate, bucket) => {
      if (rate <= 0) return;
      const start = origin + bucket * step;
      const share = Math.min(rate / peak, 1);
      context.fillStyle =
        share < 0.5
          ? palette.mix("panel", "warm", 0.1 + 0.9 * (2 * share) ** 2)
          : palette.mix("warm", "hot", 2 * share - 1);
      context.beginPath();
      this.trace(context, { start, end: start + step }, height);
      context.fill();
    });
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintScale(context, palette, height) {
    context.strokeStyle = palette.get("page");
    context.fillStyle = palette.get("text");
    context.lineWidth = 3;
    for (const [text, y] of Object.entries({ "1000 ms": 9, "0 ms": height - 8 })) {
      context.strokeText(text, 5, y);
      context.fillText(text, 5, y);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {number} height */
  paintTicks(context, palette, height) {
    super.paintTicks(context, palette, height, 1000);
  }
}
