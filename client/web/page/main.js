// Ties the parts together, and turns the pointer and the keys into changes of the view.
"use strict";

class Page {
  /** @param {PageData} data */
  constructor(data) {
    this.profile = new Profile(data);
    this.panels = new Panels(this.profile);
    this.palette = new Palette();
    /** The normal tree and, once it was asked for, the inverted one. */
    this.trees = [new CallTree(this.profile, false)];
    this.viewport = byId("viewport", HTMLElement);
    this.searchBox = byId("search", HTMLInputElement);
    this.widths = byId("widths", HTMLSelectElement);
    this.help = byId("help", HTMLDialogElement);
    this.graph = new Graph(this.viewport, byId("graph", HTMLCanvasElement), this.trees[0]);
    this.timeline = new Timeline(byId("timeline", HTMLCanvasElement), this.profile);
    this.searchProblem = "";
    this.dark = false;
  }

  start() {
    const prefersDark = window.matchMedia("(prefers-color-scheme: dark)");
    this.listenToControls();
    this.listenToGraph();
    this.listenToTimeline();
    document.addEventListener("keydown", (event) => this.onKey(event));
    prefersDark.addEventListener("change", () => this.setDark(prefersDark.matches));
    new ResizeObserver(() => this.redraw()).observe(this.viewport);
    this.setDark(prefersDark.matches);
    this.recount();
    this.viewport.focus();
  }

  /** After a change to what the stacks weigh. */
  recount() {
    this.graph.tree.update(this.widths.value);
    this.panels.showRange();
    this.panels.showMatches(this.searchProblem);
    this.redraw();
  }

  /** After a change of zoom, size or colours. */
  redraw() {
    const { graph } = this;
    graph.layOut();
    graph.paint(this.palette);
    this.timeline.paint(this.palette);
    this.panels.showDetails(graph.tree, graph.cursor);
    byId("reset", HTMLButtonElement).disabled = graph.zoomed === graph.tree.root;
    byId("empty", HTMLElement).hidden = graph.rows.length > 0;
  }

  followCursor() {
    this.graph.revealCursor();
    this.graph.paint(this.palette);
    this.panels.showDetails(this.graph.tree, this.graph.cursor);
  }

  /** @param {TreeNode} node */
  zoom(node) {
    this.graph.zoom(node);
    this.redraw();
    this.followCursor();
  }

  /** @param {BucketRange | null} range */
  select(range) {
    const old = this.profile.range;
    if (range?.from === old?.from && range?.to === old?.to) return;
    this.profile.select(range);
    this.recount();
  }

  /** @param {string} query text in any case, or a /regular expression/ */
  search(query) {
    const pattern = /^\/(.+)\/(i?)$/s.exec(query);
    const text = query.toLowerCase();
    if (this.searchBox.value !== query) this.searchBox.value = query;
    this.searchProblem = "";
    try {
      const expression = pattern && new RegExp(pattern[1], pattern[2]);
      /** @param {string} name */
      const test = (name) =>
        expression ? expression.test(name) : name.toLowerCase().includes(text);
      this.profile.search(query ? test : null);
    } catch {
      this.searchProblem = "Not a valid regular expression";
      this.profile.search(null);
    }
    this.timeline.updateMatches();
    this.recount();
  }

  searchForCursor() {
    const name = this.profile.data.names[this.graph.cursor.frame];
    if (name !== undefined) this.search(`/^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$/`);
  }

  invert() {
    const inverted = !this.graph.tree.inverted;
    this.trees[Number(inverted)] ??= new CallTree(this.profile, inverted);
    this.graph.show(this.trees[Number(inverted)]);
    this.viewport.scrollTop = 0;
    byId("invert", HTMLElement).setAttribute("aria-pressed", String(inverted));
    this.recount();
  }

  /** @param {boolean} dark */
  setDark(dark) {
    this.dark = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    byId("theme", HTMLElement).setAttribute("aria-pressed", String(dark));
    this.palette = new Palette();
    this.redraw();
  }

  /** Undoes the search, the zoom or the selection, in that order. */
  back() {
    if (this.searchBox.value) this.search("");
    else if (this.graph.zoomed.parent) this.zoom(this.graph.tree.root);
    else this.select(null);
  }

  listenToControls() {
    const actions = {
      reset: () => this.zoom(this.graph.tree.root),
      invert: () => this.invert(),
      theme: () => this.setDark(!this.dark),
      "clear-range": () => this.select(null),
      "show-help": () => this.help.showModal(),
    };
    for (const [id, action] of Object.entries(actions)) {
      byId(id, HTMLElement).addEventListener("click", (event) => {
        // After a click, Enter should zoom; one who came by Tab stays on the button.
        if (event.detail > 0) this.viewport.focus();
        action();
      });
    }
    this.searchBox.addEventListener("input", () => this.search(this.searchBox.value));
    this.widths.addEventListener("change", () => this.recount());
  }

  listenToGraph() {
    const { graph, panels } = this;
    graph.canvas.addEventListener("pointermove", (event) => {
      const box = graph.boxAt(event);
      graph.canvas.style.cursor = box ? "pointer" : "";
      if (box) panels.showTooltip(event, panels.describeBox(graph.tree, box));
      else panels.hideTooltip();
    });
    graph.canvas.addEventListener("pointerleave", () => panels.hideTooltip());
    graph.canvas.addEventListener("click", (event) => {
      const box = graph.boxAt(event);
      panels.hideTooltip();
      if (box) this.zoom(box.node);
    });
    this.viewport.addEventListener("scroll", () => {
      panels.hideTooltip();
      graph.paint(this.palette);
    });
  }

  listenToTimeline() {
    const { timeline, panels } = this;
    /** @type {{bucket: number, x: number, moved: boolean} | null} */
    let drag = null;
    timeline.canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      timeline.canvas.setPointerCapture(event.pointerId);
      drag = { bucket: timeline.bucketAt(event), x: event.clientX, moved: false };
      panels.hideTooltip();
    });
    timeline.canvas.addEventListener("pointermove", (event) => {
      const bucket = timeline.bucketAt(event);
      if (!drag) {
        panels.showTooltip(event, panels.describeBucket(timeline, bucket));
      } else if (drag.moved || Math.abs(event.clientX - drag.x) > 3) {
        drag.moved = true;
        this.select({ from: Math.min(drag.bucket, bucket), to: Math.max(drag.bucket, bucket) + 1 });
      }
    });
    timeline.canvas.addEventListener("lostpointercapture", () => {
      if (drag && !drag.moved) this.select(null);
      drag = null;
      this.viewport.focus();
    });
    timeline.canvas.addEventListener("pointerleave", () => panels.hideTooltip());
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (this.help.open || event.target === this.widths || event.altKey) return;
    const action = this.actionFor(event);
    if (!action) return;
    event.preventDefault();
    this.panels.hideTooltip();
    action();
  }

  /** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
  actionFor({ key, target, ctrlKey, metaKey, shiftKey }) {
    // The browser's own search cannot see into a canvas.
    if (ctrlKey || metaKey) return key === "f" ? () => this.focusSearch() : undefined;
    if (target === this.searchBox) return this.searchKeys()[key];
    if (target === this.timeline.canvas) {
      return this.timelineKeys(shiftKey)[key] ?? this.graphKeys()[key];
    }
    return target instanceof HTMLButtonElement && key === "Enter"
      ? undefined
      : this.graphKeys()[key];
  }

  focusSearch() {
    this.searchBox.focus();
    this.searchBox.select();
  }

  /** @param {number} direction */
  moveToMatch(direction) {
    this.viewport.focus();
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
        this.search("");
        this.viewport.focus();
      },
    };
  }

  /** @param {boolean} resize @returns {Record<string, () => void>} */
  timelineKeys(resize) {
    return {
      ArrowLeft: () => this.select(this.timeline.nudged(-1, resize)),
      ArrowRight: () => this.select(this.timeline.nudged(1, resize)),
      Escape: () => this.select(null),
      t: () => this.viewport.focus(),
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
      Backspace: () => this.zoom(this.graph.zoomed.parent ?? this.graph.zoomed),
      Escape: () => this.back(),
      "/": () => this.focusSearch(),
      "?": () => this.help.showModal(),
      n: () => this.moveToMatch(1),
      N: () => this.moveToMatch(-1),
      s: () => this.searchForCursor(),
      i: () => this.invert(),
      t: () => this.timeline.canvas.focus(),
      d: () => this.setDark(!this.dark),
    };
  }
}

new Page(JSON.parse(byId("data", HTMLScriptElement).text)).start();
