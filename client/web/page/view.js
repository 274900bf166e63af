// What the page shows, kept in the URL's fragment: a reload, a link and Back all restore it.
/* exported View */
"use strict";

class View {
  constructor() {
    this.values = new URLSearchParams(location.hash.slice(1));
    /** @type {(() => void)[]} */
    this.listeners = [];
    this.gesture = "";
    window.addEventListener("popstate", () => {
      this.values = new URLSearchParams(location.hash.slice(1));
      this.gesture = "";
      this.notify();
    });
  }

  /** @param {string} key */
  get(key) {
    return this.values.get(key) ?? "";
  }

  /** @param {string} key */
  list(key) {
    return this.values.getAll(key);
  }

  /** @param {string} key @returns {TimeRange | null} */
  range(key) {
    const [start, end] = this.get(key).split("_").map(Number);
    return start < end && Math.max(-start, end) < 9e12 ? { start, end } : null;
  }

  /** Shows a change that is not final, such as a step of a drag. @param {ViewChanges} changes */
  preview(changes) {
    for (const [key, value] of Object.entries(changes)) {
      this.values.delete(key);
      for (const item of [value || []].flat()) {
        this.values.append(key, typeof item === "string" ? item : `${item.start}_${item.end}`);
      }
    }
    this.notify();
  }

  /**
   * Changes in a row with the same `gesture`, such as the letters of a search, are one step back.
   * @param {ViewChanges} changes
   */
  change(changes, gesture = "") {
    this.preview(changes);
    const fragment = this.values.toString();
    if (fragment === location.hash.slice(1)) return;
    if (gesture && gesture === this.gesture) history.replaceState(null, "", `#${fragment}`);
    else history.pushState(null, "", `#${fragment}`);
    this.gesture = gesture;
  }

  /** Completes the first view, without a step back. @param {ViewChanges} changes */
  begin(changes) {
    this.gesture = "begin";
    this.change(changes, "begin");
  }

  notify() {
    for (const listener of this.listeners) listener();
  }
}
