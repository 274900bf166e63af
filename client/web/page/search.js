// Finds the frames that a query names.
/* exported Search */
"use strict";

const EXPRESSION_TIME_MS = 2000;
const EXPRESSION_WORKER = `onmessage = ({ data: { expression, labels, names } }) =>
  postMessage(labels.map((label, i) => expression.test(names[i]) || expression.test(label)));`;

class Search {
  /** @param {(matched: boolean[] | null, problem: string) => void} onResult */
  constructor(onResult) {
    this.onResult = onResult;
    /** @type {Worker | null} */
    this.worker = null;
    this.timer = 0;
    this.script = URL.createObjectURL(new Blob([EXPRESSION_WORKER], { type: "text/javascript" }));
  }

  /** @param {Profile} profile @param {string} typed */
  run(profile, typed) {
    const query = typed.trim().replace(/\s*_?\[k\]/g, " [k]");
    const pattern = /^\/(.+)\/(i?)$/s.exec(query);
    this.stop();
    if (!query) return this.onResult(null, "");
    if (pattern) return this.runExpression(profile, pattern[1], pattern[2], true);
    const matched = Search.matchText(profile, query);
    if (matched.includes(true) || !/[\^$*+?\\[]/.test(query)) return this.onResult(matched, "");
    return this.runExpression(profile, query, "i", false);
  }

  /** @param {Profile} profile @param {string} query */
  static matchText({ labels }, query) {
    const exact = /^"(.+)"$/s.exec(query);
    if (exact) return labels.map((label) => label === exact[1] || label === `${exact[1]} [k]`);
    const lower = labels.map((label) => label.toLowerCase());
    const whole = query.toLowerCase();
    // A bar is a part of some names, such as operator|.
    const words = lower.some((label) => label.includes(whole))
      ? [whole]
      : whole.split("|").flatMap((word) => word.trim() || []);
    return lower.map((label) => words.some((word) => label.includes(word)));
  }

  /**
   * An expression can backtrack for years, and only a worker can be stopped.
   * @param {Profile} profile @param {string} source @param {string} flags
   * @param {boolean} isMeant it stood between slashes
   */
  runExpression({ labels, data }, source, flags, isMeant) {
    let expression;
    try {
      expression = new RegExp(source, flags);
    } catch {
      return this.onResult(null, isMeant ? "Not a valid regular expression" : "No match");
    }
    this.worker = new Worker(this.script);
    this.worker.onmessage = (event) => {
      this.stop();
      this.onResult(event.data, "");
    };
    this.worker.postMessage({ expression, labels, names: data.names });
    this.timer = setTimeout(() => {
      this.stop();
      this.onResult(null, "That expression takes too long");
    }, EXPRESSION_TIME_MS);
    return this.onResult(null, "Searching…");
  }

  stop() {
    clearTimeout(this.timer);
    this.worker?.terminate();
    this.worker = null;
  }
}
