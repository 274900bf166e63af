// Numbers, times and names as the page shows them.
/* exported Format */
"use strict";

const Format = {
  /** @param {number} value */
  count(value) {
    return Math.round(value).toLocaleString("en-US");
  },

  /** @param {number} value @param {string} noun */
  counted(value, noun) {
    return `${Format.count(value)} ${noun}${value === 1 ? "" : "s"}`;
  },

  /** @param {number} share */
  percent(share) {
    return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
  },

  /** At least two significant digits. @param {number} value */
  number(value) {
    if (value >= 100) return Format.count(value);
    return value === 0 || value >= 0.1 ? value.toFixed(2) : value.toPrecision(2);
  },

  /** @param {number} ms */
  duration(ms) {
    if (ms < 1000) return `${Number(ms.toPrecision(3))}ms`;
    if (ms < 59950) return `${Number((ms / 1000).toFixed(1))}s`;
    const seconds = Math.round(ms / 1000);
    const parts = [
      `${Math.floor(seconds / 86400)}d`,
      `${Math.floor(seconds / 3600) % 24}h`,
      `${Math.floor(seconds / 60) % 60}m`,
      `${seconds % 60}s`,
    ];
    /** @param {string} part */
    const counts = (part) => !part.startsWith("0");
    return parts.slice(parts.findIndex(counts)).slice(0, 2).filter(counts).join(" ");
  },

  /** A time as precise as `step` calls for. @param {TimeData} time @param {number} ms */
  moment(time, ms, step = time.step) {
    const text = new Date(ms).toISOString().replace("T", " ");
    const withDate = time.end - time.start > 86400000;
    return text.slice(withDate ? 5 : 11, step < 1000 ? 23 : step < 60000 ? 19 : 16);
  },

  /** @param {TimeData} time @param {number} start @param {number} end */
  stretch(time, start, end) {
    const step = end - start < 10000 ? Math.min(time.step, 1000) : 1000;
    const ends = `${Format.moment(time, start, step)} – ${Format.moment(time, end, step)}`;
    return `${ends} ${time.zone} (${Format.duration(end - start)})`;
  },

  /** Never cuts a surrogate pair. @param {string} text @param {number} length */
  shorten(text, length) {
    if (text.length <= length) return text;
    return `${text.slice(0, length - 1).replace(/[\ud800-\udbff]$/, "")}…`;
  },
};
