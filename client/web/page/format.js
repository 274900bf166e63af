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
    const text = new Date(ms + time.offset).toISOString().replace("T", " ");
    const withDate = time.end - time.start > 86400000;
    return text.slice(withDate ? 5 : 11, step < 1000 ? 23 : step < 60000 ? 19 : 16);
  },

  /** @param {TimeData} time @param {number} start @param {number} end */
  stretch(time, start, end) {
    const step = end - start < 10000 && (time.step < 1000 || start % 1000 || end % 1000) ? 1 : 1000;
    const ends = `${Format.moment(time, start, step)} – ${Format.moment(time, end, step)}`;
    return `${ends} ${time.zone} (${Format.duration(end - start)})`;
  },

  /** With its unit. @param {number} rate @param {string} unit */
  rate(rate, unit) {
    return `${Format.number(rate)} ${unit}`;
  },

  /** "1.5s" or "2 min" in milliseconds, or NaN. @param {string} text */
  parseDuration(text) {
    const [, count, unit] = /^(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)(?:ec|in)?$/i.exec(text.trim()) ?? [];
    return (
      Number(count) * ({ ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 }[unit?.toLowerCase()] ?? NaN)
    );
  },

  /**
   * "03:12" or "2026-03-01 03:12:00.5" as the stretch that it names: a minute, or a tenth of a
   * second. Without a date, it is the last such that begins before `latest`.
   * @param {string} text @param {number} offset @param {number} latest @returns {TimeRange}
   */
  parseMoment(text, offset, latest) {
    const form = /^(?:(\d{4}-\d\d-\d\d)[ T]+)?(\d\d?):(\d\d)(?::(\d\d)([.,]\d{1,3})?)?$/;
    const [, date, hours, minutes, seconds, part] = form.exec(text.trim()) ?? [];
    const day = date ?? new Date(latest + offset).toISOString().slice(0, 10);
    const clock = `${hours?.padStart(2, "0")}:${minutes}:${seconds ?? "00"}`;
    let start = Date.parse(`${day}T${clock}${part?.replace(",", ".") ?? ""}Z`) - offset;
    if (!date && start >= latest) start -= 864e5;
    return { start, end: start + (part ? 10 ** (4 - part.length) : seconds ? 1e3 : 6e4) };
  },

  /** Never cuts a surrogate pair. @param {string} text @param {number} length */
  shorten(text, length) {
    if (text.length <= length) return text;
    return `${text.slice(0, length - 1).replace(/[\ud800-\udbff]$/, "")}…`;
  },
};
