// Shows a profile as the view asks, and turns the pointer and the keys into changes of the view.
/* exported Page */
"use strict";

const NO_ZOOM = { zoom: null, callers: null, more: null, at: null };

class Page {
  /** @param {View} view @param {PageData} data */
  constructor(view, data) {
    this.view = view;
    this.profile = new Profile(data);
    this.panels = new Panels(this.profile);
    this.palette = new Palette();
    this.viewport = byId("viewport", HTMLElement);
    this.searchBox = byId("search", HTMLInputElement);
    this.timeBox = byId("go-to", HTMLInputElement);
    this.help = byId("help", HTMLDialogElement);
    this.topDown = new CallTree(this.profile, this.profile.allStacks, false, null);
    this.graph = new Graph(this.viewport, byId("graph", HTMLCanvasElement), this.topDown);
    this.timeline = new Timeline(byId("timeline", HTMLCanvasElement), this.profile.chart());
    this.table = new FunctionTable(view);
    this.search = new Search((matched, problem) => this.onMatches(matched, problem));
    this.searchProblem = "";
    /** What each costly step was last done for. @type {Map<string, string>} */
    this.done = new Map();
    /** The last inverted tree. */
    this.bottomUp = this.topDown;
    this.isUpdating = false;
    this.dark = false;
  }

  start() {
    const prefersDark = window.matchMedia("(prefers-color-scheme: dark)");
    this.listenToControls();
    this.listenToGraph();
    this.listenToTimeline();
    this.view.listeners.push(() => this.update());
    document.addEventListener("keydown", (event) => this.onKey(event));
    prefersDark.addEventListener("change", () => this.setDark(prefersDark.matches));
    const sizes = new ResizeObserver(() => this.redraw());
    sizes.observe(this.viewport);
    sizes.observe(this.timeline.canvas);
    this.setDark(prefersDark.matches);
    this.update();
    this.focusContent();
  }

  /** Takes another profile, and keeps the view. @param {PageData} data */
  load(data) {
    this.profile = new Profile(data);
    this.panels = new Panels(this.profile);
    this.topDown = new CallTree(this.profile, this.profile.allStacks, false, null);
    for (const step of ["time", "search", "inverted", "at"]) this.done.delete(step);
    this.update();
  }

  /** True if the step is yet to be done for these inputs. @param {string} step */
  isDue(step, /** @type {unknown[]} */ ...inputs) {
    const key = JSON.stringify(inputs);
    if (this.done.get(step) === key) return false;
    this.done.set(step, key);
    return true;
  }

  update() {
    const { view, profile, graph } = this;
    const query = view.get("search");
    this.isUpdating = true;
    this.updateTime();
    if (this.isDue("search", query)) this.search.run(profile, query);
    this.isUpdating = false;

    const scope = this.topDown.find(view.list("zoom"));
    const stacks = scope ? this.topDown.order.slice(scope.from, scope.to) : [];
    const callers = view.get("invert") ? view.list("callers") : [];
    if (view.get("invert") && this.isDue("inverted", view.list("zoom"), callers[0])) {
      const pivot = callers.length > 0 ? profile.framesOf(callers[0]) : null;
      this.bottomUp = new CallTree(profile, stacks, true, pivot);
    }
    const tree = view.get("invert") ? this.bottomUp : this.topDown;
    const zoomed = tree.inverted ? tree.find(callers) : scope;
    const isMoved = graph.show(tree, zoomed, view.get("more") ? Number(view.get("more")) : null);
    graph.order = view.get("order");
    tree.update(view.get("widths"));

    this.updateControls();
    if (view.get("tab") === "functions") {
      this.table.show(profile, this.panels, stacks);
      this.panels.showMatches(this.searchProblem, stacks, view.list("zoom").at(-1) ?? "");
    } else {
      const shown = zoomed ? tree.order.slice(zoomed.from, zoomed.to) : [];
      this.panels.showMatches(this.searchProblem, shown, this.zoomName());
    }
    this.redraw();
    if (this.isDue("at", view.get("at")) && view.get("at")) {
      graph.moveToFunction(profile.framesOf(view.get("at")));
      this.followCursor();
    } else if (isMoved) this.followCursor();
  }

  /** The selected time is a part of the profile. */
  updateTime() {
    const { profile } = this;
    const { time } = profile.data;
    const wanted = this.view.range("time");
    const range = wanted && profile.bucketsOf(wanted);
    if (this.isDue("time", range)) profile.select(range);
    this.timeline.selection = range && {
      start: time.origin + range.from * time.step,
      end: time.origin + range.to * time.step,
    };
    const { start, end } = this.timeline.selection ?? time;
    const clamp = (/** @type {number} */ ms) => Math.max(time.start, Math.min(ms, time.end));
    this.panels.showRange({ start: clamp(start), end: clamp(end) });
    byId("clear-range", HTMLElement).hidden = !range;
  }

  /** @param {boolean[] | null} matched @param {string} problem */
  onMatches(matched, problem) {
    const { profile } = this;
    profile.search(matched);
    this.searchProblem = problem;
    this.timeline.matched = matched && {
      time: profile.data.time,
      rates: profile.ratesOf((stack) => profile.matchedStacks[stack] !== 0),
    };
    if (!this.isUpdating) this.update();
  }

  zoomName() {
    return this.view.list("callers").at(-1) ?? this.view.list("zoom").at(-1) ?? "";
  }

  updateControls() {
    const { view } = this;
    const tab = view.get("tab");
    for (const element of document.querySelectorAll("[data-tab]")) {
      const isShown = element.getAttribute("data-tab") === tab;
      if (element instanceof HTMLButtonElement) element.ariaPressed = String(isShown);
      else element.classList.toggle("elsewhere", !isShown);
    }
    if (this.searchBox.value !== view.get("search")) this.searchBox.value = view.get("search");
    for (const id of ["widths", "order"]) byId(id, HTMLSelectElement).value = view.get(id);
    byId("invert", HTMLElement).ariaPressed = String(view.get("invert") !== "");

    const [within, callee] = [view.list("zoom").at(-1), view.list("callers")[0]];
    const parts = [
      callee && !tab && `callers of ${Format.shorten(callee, 32)}`,
      within && `in ${Format.shorten(within, 32)}`,
      view.get("more") && !tab && "narrow frames",
    ].filter(Boolean);
    byId("reset", HTMLElement).hidden = parts.length === 0;
    byId("reset", HTMLElement).textContent = parts.join(", ");
    const subject = this.zoomName() && ` of ${Format.shorten(this.zoomName(), 80)}`;
    byId("empty", HTMLElement).textContent = `No samples${subject} in this stretch of time.`;
  }

  /** After a change of size or colours. */
  redraw() {
    const { graph } = this;
    graph.layOut();
    graph.paint(this.palette);
    this.timeline.paint(this.palette);
    this.panels.showDetails(graph.tree, graph.cursor);
    byId("empty", HTMLElement).hidden = graph.rows.length > 0;
  }

  followCursor() {
    this.graph.revealCursor();
    this.graph.paint(this.palette);
    this.panels.showDetails(this.graph.tree, this.graph.cursor);
  }

  /** @param {TreeNode} node @param {number} [skip] for the run of narrow frames below it */
  zoom(node, skip) {
    const { tree } = this.graph;
    const path = tree.framesTo(node).map((frame) => this.profile.keyOf(frame));
    const more = skip === undefined ? null : String(skip);
    if (!tree.inverted) this.view.change({ zoom: path, more, at: null });
    else if (this.view.get("callers") || more) this.view.change({ callers: path, more });
    // A function's callers are those of all its stacks, not only of those that end in it.
    else this.view.change({ callers: path.slice(-1), more });
  }

  zoomOut() {
    const key = this.view.get("callers") ? "callers" : "zoom";
    if (this.view.get("more")) this.view.change({ more: null });
    else this.view.change({ [key]: this.view.list(key).slice(0, -1) });
  }

  invert() {
    const invert = this.view.get("invert") ? "" : "1";
    this.view.change({ tab: "", invert, callers: null, more: null });
  }

  /** The frame that the keys act on, or -1. */
  currentFrame() {
    if (this.view.get("tab") !== "functions") return this.graph.cursor.frame;
    return this.profile.framesOf(this.view.get("function") || this.table.keys[0])[0] ?? -1;
  }

  searchForCursor() {
    const label = this.profile.labels[this.currentFrame()];
    if (label !== undefined) this.view.change({ search: `"${label}"` });
  }

  /** @param {string} tab */
  showTab(tab) {
    this.view.change({ tab });
    this.focusContent();
  }

  showFunction() {
    const frame = this.currentFrame();
    const isFunction = frame >= 0 && this.profile.data.kinds[frame] !== "thread";
    this.view.change({ tab: "functions", function: isFunction ? this.profile.keyOf(frame) : "" });
    this.focusContent();
  }

  /** @param {boolean} wholeStack */
  copy(wholeStack) {
    const { tree, cursor } = this.graph;
    const frames =
      wholeStack && !this.view.get("tab") ? tree.framesTo(cursor) : [this.currentFrame()];
    const text = frames.map((frame) => this.profile.data.names[frame] ?? "").join("\n");
    if (!text) return;
    /** @param {ClipboardEvent} event */
    const fill = (event) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    // Unlike navigator.clipboard, this also works over plain HTTP from another host.
    document.addEventListener("copy", fill, { once: true });
    this.say(document.execCommand("copy") ? "Copied" : "The browser refuses to copy");
  }

  /** @param {string} text */
  say(text) {
    const toast = byId("toast", HTMLElement);
    toast.textContent = text;
    toast.animate({ opacity: [1, 1, 1, 0] }, 1000 + 50 * text.length);
  }

  /** All that can be selected. @returns {TimeRange} */
  bounds() {
    return this.profile.data.time;
  }

  /** @param {TimeRange} time */
  goTo(time) {
    this.view.change({ time });
  }

  /** "03:12", "03:12:05 +3s", "03:12 to 03:15", or "3s" for the length of the selection. */
  goToTyped() {
    const { offset } = this.timeline.time;
    const bounds = this.bounds();
    const [first, second] = this.timeBox.value.split(/\s*(?:\+|–|\bto\b|(?<=:[\d.]+\s*)-)\s*/);
    let { start, end } = Format.parseMoment(first, offset, bounds.end);
    const length = Format.parseDuration(second ?? first);
    if (length > 0) {
      if (!second || !first) start = (this.timeline.selection ?? this.timeline.busiest()).start;
      end = start + length;
    } else if (second && start) {
      end = Format.parseMoment(second, offset, start + 864e5).start;
    }
    if (!(start < end)) return this.say("Type 03:12, 03:12:05 +3s, 03:12 to 03:15, or a length");
    if (end <= bounds.start || start >= bounds.end) return this.say("That time is not in the data");
    this.timeBox.value = "";
    this.goTo({ start, end });
    return this.focusContent();
  }

  /** @param {boolean} dark */
  setDark(dark) {
    this.dark = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    byId("theme", HTMLElement).ariaPressed = String(dark);
    this.palette = new Palette();
    this.redraw();
  }

  /** Undoes the search, the zoom or the selection, in that order. */
  back() {
    const { view } = this;
    if (view.get("search")) view.change({ search: null });
    else if (view.get("callers")) view.change({ callers: null, more: null });
    else if (view.get("zoom") || view.get("more")) view.change(NO_ZOOM);
    else this.clearTime();
  }

  clearTime() {
    this.view.change({ time: null });
  }

  focusSearch() {
    this.searchBox.focus();
    this.searchBox.select();
  }

  focusContent() {
    const id = { functions: "table", findings: "findings" }[this.view.get("tab")] ?? "viewport";
    byId(id, HTMLElement).focus();
  }

  /** @param {Record<string, () => void>} actions by the button's id */
  onClicks(actions) {
    for (const [id, action] of Object.entries(actions)) {
      byId(id, HTMLElement).addEventListener("click", (event) => {
        // After a click, Enter should zoom; one who came by Tab stays on the button.
        if (event.detail > 0) this.focusContent();
        action();
      });
    }
  }

  listenToControls() {
    const { view, searchBox } = this;
    this.onClicks({
      reset: () => view.change(NO_ZOOM),
      invert: () => this.invert(),
      theme: () => this.setDark(!this.dark),
      copy: () => this.copy(false),
      "show-function": () => this.showFunction(),
      "tab-graph": () => this.showTab(""),
      "tab-functions": () => this.showTab("functions"),
      "clear-range": () => this.clearTime(),
      "show-facts": () => {
        const isShown = document.body.classList.toggle("with-facts");
        byId("show-facts", HTMLElement).ariaPressed = String(isShown);
      },
      "show-help": () => this.help.showModal(),
    });
    searchBox.addEventListener("input", () => view.change({ search: searchBox.value }, "search"));
    for (const id of ["widths", "order"]) {
      const select = byId(id, HTMLSelectElement);
      select.addEventListener("change", () => view.change({ [id]: select.value }));
    }
  }

  listenToGraph() {
    const { graph } = this;
    graph.canvas.addEventListener("pointermove", (event) => {
      const box = graph.boxAt(event);
      graph.canvas.style.cursor = box ? "pointer" : "";
      if (box) Tooltip.show(event, this.panels.describeBox(graph.tree, box));
      else Tooltip.hide();
    });
    graph.canvas.addEventListener("pointerleave", Tooltip.hide);
    graph.canvas.addEventListener("click", (event) => {
      const box = graph.boxAt(event);
      Tooltip.hide();
      if (box) this.zoom(box.node, box.narrow ? box.skip : undefined);
    });
    this.viewport.addEventListener("scroll", () => {
      Tooltip.hide();
      graph.paint(this.palette);
    });
  }

  /** @param {TimeRange} time @param {boolean} isFinal @param {boolean} _withShift */
  onDrag(time, isFinal, _withShift) {
    if (isFinal) this.view.change({ time });
    else this.view.preview({ time });
  }

  /** @param {number} _ms @param {PointerEvent} _event */
  onTimeClick(_ms, _event) {
    this.clearTime();
  }

  listenToTimeline() {
    const { canvas } = this.timeline;
    /** @type {{down: PointerEvent, ms: number, range: TimeRange | null} | null} */
    let drag = null;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      drag = { down: event, ms: this.timeline.timeAt(event), range: null };
      Tooltip.hide();
    });
    canvas.addEventListener("pointermove", (event) => {
      const ms = this.timeline.timeAt(event);
      if (!drag) {
        Tooltip.show(event, this.timeline.describe(ms));
      } else if (drag.range || Math.hypot(event.x - drag.down.x, event.y - drag.down.y) > 3) {
        drag.range = this.timeline.between(drag.ms, ms);
        this.onDrag(drag.range, false, drag.down.shiftKey);
      }
    });
    canvas.addEventListener("lostpointercapture", () => {
      if (drag?.range) this.onDrag(drag.range, true, drag.down.shiftKey);
      else if (drag) this.onTimeClick(drag.ms, drag.down);
      drag = null;
      this.focusContent();
    });
    canvas.addEventListener("pointerleave", Tooltip.hide);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (this.help.open || event.target instanceof HTMLSelectElement || event.altKey) return;
    const action = this.actionFor(event);
    if (!action) return;
    event.preventDefault();
    Tooltip.hide();
    action();
  }

  /** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
  actionFor({ key, target, ctrlKey, metaKey, shiftKey }) {
    if (ctrlKey || metaKey) {
      // The browser can neither search a canvas nor copy from one.
      if (key === "f") return () => this.focusSearch();
      const hasText = target instanceof HTMLInputElement || String(getSelection()) !== "";
      return key === "c" && !hasText ? () => this.copy(false) : undefined;
    }
    if (target === this.searchBox) return this.searchKeys()[key];
    if (target === this.timeBox) {
      return { Enter: () => this.goToTyped(), Escape: () => this.focusContent() }[key];
    }
    if (target === this.timeline.canvas) {
      const time = this.timeline.afterKey(key, shiftKey);
      if (time) return () => this.view.change({ time }, "keys");
      return this.timelineKeys()[key] ?? this.pageKeys()[key];
    }
    if (target instanceof HTMLButtonElement && key === "Enter") return undefined;
    const keys = { "": this.graphKeys(), functions: this.tableKeys() }[this.view.get("tab")];
    return keys?.[key] ?? this.pageKeys()[key];
  }

  /** @param {number} direction */
  moveToMatch(direction) {
    this.focusContent();
    this.graph.moveToMatch(direction);
    this.followCursor();
  }

  /** @param {number} across @param {number} down */
  moveCursor(across, down) {
    this.viewport.focus();
    this.graph.moveCursor(across, down);
    this.followCursor();
  }

  /** @returns {Record<string, () => void>} */
  searchKeys() {
    return {
      Enter: () => this.moveToMatch(1),
      Escape: () => {
        this.view.change({ search: null });
        this.focusContent();
      },
    };
  }

  /** @returns {Record<string, () => void>} */
  timelineKeys() {
    return { Escape: () => this.clearTime(), t: () => this.focusContent() };
  }

  /** @returns {Record<string, () => void>} */
  tableKeys() {
    return {
      ArrowUp: () => this.table.move(-1),
      ArrowDown: () => this.table.move(1),
      f: () => this.showTab(""),
    };
  }

  /** @returns {Record<string, () => void>} */
  graphKeys() {
    return {
      ArrowLeft: () => this.moveCursor(-1, 0),
      ArrowRight: () => this.moveCursor(1, 0),
      ArrowUp: () => this.moveCursor(0, -1),
      ArrowDown: () => this.moveCursor(0, 1),
      Enter: () => this.zoom(this.graph.cursor),
      n: () => this.moveToMatch(1),
      N: () => this.moveToMatch(-1),
    };
  }

  /** @returns {Record<string, () => void>} */
  pageKeys() {
    return {
      Backspace: () => this.zoomOut(),
      Escape: () => this.back(),
      "/": () => this.focusSearch(),
      "?": () => this.help.showModal(),
      s: () => this.searchForCursor(),
      c: () => this.copy(false),
      C: () => this.copy(true),
      f: () => this.showFunction(),
      i: () => this.invert(),
      t: () => this.timeline.canvas.focus(),
      g: () => this.timeBox.focus(),
      d: () => this.setDark(!this.dark),
    };
  }
}
