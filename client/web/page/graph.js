// The flame graph: lays the tree out as boxes, widest first, and paints those in view.
/* exported Graph */
"use strict";

/**
 * @typedef {object} Box
 * @property {TreeNode} node for a run of narrow frames, their parent
 * @property {number} x
 * @property {number} width
 * @property {number} narrow how many frames too narrow to draw it stands for, or 0
 * @property {number} skip how many wider frames come before such a run
 * @property {number} matched the share of such a run that the search matches
 */

const ROW_HEIGHT = 20;
const NARROWEST_BOX = 1.5;
const LABEL_PADDING = 4;
/** A zoom on a run of narrow frames shows so many, and gives the rest this share of the width. */
const RUN_FRAMES = 40;
const RUN_REST_SHARE = 0.1;
const CLICKABLE_WIDTH = 6;
const QUALIFIER = /^…?[\w$<>]+(\.|\\|::)(?=.)/;

class Graph {
  /** @param {HTMLElement} viewport @param {HTMLCanvasElement} canvas @param {CallTree} tree */
  constructor(viewport, canvas, tree) {
    this.viewport = viewport;
    this.canvas = canvas;
    this.tree = tree;
    /** Missing if this profile has no such frame. @type {TreeNode | undefined} */
    this.zoomed = tree.root;
    /** In a zoom on a run of narrow frames, its `skip`. @type {number | null} */
    this.skip = null;
    this.order = "";
    /** The frame that the keys act on. It may be too narrow to have a box. */
    this.cursor = tree.root;
    /** Boxes by depth, from left to right. @type {Box[][]} */
    this.rows = [];
  }

  /** @param {CallTree} tree @param {TreeNode | undefined} zoomed @param {number | null} skip */
  show(tree, zoomed, skip) {
    if (tree !== this.tree) this.viewport.scrollTop = 0;
    const isMoved = tree !== this.tree || zoomed !== this.zoomed;
    Object.assign(this, { tree, zoomed, skip });
    if (isMoved) this.cursor = zoomed ?? tree.root;
    return isMoved;
  }

  layOut() {
    const { zoomed } = this;
    const width = this.viewport.clientWidth;
    this.rows = [];
    if (zoomed && this.widthOf(zoomed) > 0) {
      for (let node = /** @type {TreeNode | null} */ (zoomed); node; node = node.parent) {
        this.rows.unshift([{ node, x: 0, width, narrow: 0, skip: 0, matched: 0 }]);
      }
      for (let row = this.rows[this.rows.length - 1]; ; this.rows.push(row)) {
        row = row.flatMap((box) => (box.narrow ? [] : this.boxesBelow(box)));
        if (row.length === 0) break;
      }
    }
    const extent = /** @type {HTMLElement} */ (this.canvas.parentElement);
    extent.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.canvas.style.height = `${this.viewport.clientHeight}px`;
  }

  /** @param {TreeNode} node */
  widthOf(node) {
    return this.tree.total(node, "width");
  }

  /** @param {TreeNode} node */
  widestChildren(node) {
    const children = this.tree.children(node).filter((child) => this.widthOf(child) > 0);
    return children.sort((a, b) => this.widthOf(b) - this.widthOf(a));
  }

  /** Puts nodes that are sorted by width into the chosen order. @param {TreeNode[]} nodes */
  arrange(nodes) {
    const { tree } = this;
    const { labels } = tree.profile;
    /** @param {TreeNode} node */
    const growth = (node) => tree.profile.growth(tree.amount(node));
    if (this.order === "name") nodes.sort((a, b) => (labels[a.frame] < labels[b.frame] ? -1 : 1));
    if (this.order === "growth") nodes.sort((a, b) => growth(b) - growth(a));
    return nodes;
  }

  /** @param {TreeNode[]} nodes @param {"width" | "matched"} what */
  sum(nodes, what) {
    return nodes.reduce((sum, node) => sum + this.tree.total(node, what), 0);
  }

  /** @param {Box} parent */
  boxesBelow(parent) {
    const children = this.widestChildren(parent.node);
    const isZoomed = parent.node === this.zoomed;
    const isRun = isZoomed && this.skip !== null;
    const skip = (isRun && this.skip) || 0;
    let scale = parent.width / this.widthOf(parent.node);
    if (isRun) {
      const room = parent.width * (children.length > skip + RUN_FRAMES ? 1 - RUN_REST_SHARE : 1);
      scale = room / this.sum(children.slice(skip, skip + RUN_FRAMES), "width");
    }
    const wide = children
      .slice(skip, isRun ? skip + RUN_FRAMES : undefined)
      .filter((node) => this.widthOf(node) * scale >= NARROWEST_BOX);
    const rest = children.slice(skip + wide.length);
    let x = parent.x;
    /** @type {Box[]} */
    const boxes = this.arrange(wide).map((node) => {
      const width = this.widthOf(node) * scale;
      x += width;
      return { node, x: x - width, width, narrow: 0, skip: 0, matched: 0 };
    });
    const end = parent.x + parent.width;
    let width = isRun ? end - x : this.sum(rest, "width") * scale;
    if (isZoomed) width = Math.max(width, CLICKABLE_WIDTH);
    if (rest.length === 0 || width < NARROWEST_BOX) return boxes;
    const matched = this.sum(rest, "matched") / this.sum(rest, "width");
    const run = { narrow: rest.length, skip: skip + wide.length, matched };
    return [...boxes, { node: parent.node, x: Math.min(x, end - width), width, ...run }];
  }

  /** @param {TreeNode} node */
  boxOf(node) {
    return this.rows[node.depth]?.find((box) => box.node === node && !box.narrow);
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const x = event.clientX - left;
    const depth = Math.floor((event.clientY - top + this.viewport.scrollTop) / ROW_HEIGHT);
    return this.rows[depth]?.findLast((box) => x >= box.x && x < box.x + box.width);
  }

  /** @param {number} across -1, 0 or 1 @param {number} down likewise */
  moveCursor(across, down) {
    const { cursor } = this;
    const row = this.rows[cursor.depth + down] ?? [];
    /** A run stands for its frames, so that the keys reach every one. @param {Box} box */
    const nodesOf = (box) =>
      box.narrow ? this.widestChildren(box.node).slice(box.skip) : box.node;
    let nodes = row.flatMap(nodesOf);
    if (across) {
      if (cursor.parent && !nodes.includes(cursor)) nodes = this.widestChildren(cursor.parent);
      this.cursor = nodes[nodes.indexOf(cursor) + across] ?? cursor;
    } else if (down > 0) {
      this.cursor =
        nodes.find((node) => node.parent === cursor) ?? this.widestChildren(cursor)[0] ?? cursor;
    } else {
      this.cursor = cursor.parent ?? cursor;
    }
  }

  /** Widest first, and on to those that are too narrow to draw. @param {number} direction */
  moveToMatch(direction) {
    const { matchedFrames } = this.tree.profile;
    const drawn = this.rows.flat().filter((box) => !box.narrow && matchedFrames[box.node.frame]);
    const below = this.zoomed ? this.tree.matchesBelow(this.zoomed) : [];
    const nodes = [...new Set([...drawn.map((box) => box.node), ...below])];
    if (nodes.length === 0) return;
    const at = nodes.sort((a, b) => this.widthOf(b) - this.widthOf(a)).indexOf(this.cursor);
    this.cursor = nodes[at < 0 ? 0 : (at + direction + nodes.length) % nodes.length];
  }

  /** To its widest box, with some callers above and room for callees. @param {number[]} frames */
  moveToFunction(frames) {
    const boxes = this.rows.flat().filter((box) => !box.narrow && frames.includes(box.node.frame));
    if (boxes.length === 0) return;
    this.cursor = boxes.reduce((a, b) => (b.width > a.width ? b : a)).node;
    const above = Math.floor(this.viewport.clientHeight / ROW_HEIGHT / 2);
    this.viewport.scrollTop = (this.cursor.depth - above) * ROW_HEIGHT;
  }

  /** The cursor's box, or the nearest that stands for it, with its row. */
  cursorPlace() {
    for (let node = this.cursor; node.parent; node = node.parent) {
      const { parent, depth } = node;
      const box =
        this.boxOf(node) ?? this.rows[depth]?.find((run) => run.narrow && run.node === parent);
      if (box) return { box, depth };
    }
    return null;
  }

  revealCursor() {
    const top = (this.cursorPlace()?.depth ?? 0) * ROW_HEIGHT;
    const least = top + 3 * ROW_HEIGHT - this.viewport.clientHeight;
    this.viewport.scrollTop = Math.min(Math.max(this.viewport.scrollTop, least), top);
  }

  /** @param {Palette} palette */
  paint(palette) {
    const context = prepareCanvas(this.canvas);
    const { scrollTop, clientHeight } = this.viewport;
    const last = Math.min(this.rows.length, (scrollTop + clientHeight) / ROW_HEIGHT);
    context.font = `12px ${palette.get("mono")}`;
    const letterWidth = context.measureText("m").width;

    for (let depth = Math.floor(scrollTop / ROW_HEIGHT); depth < last; depth++) {
      const y = depth * ROW_HEIGHT - scrollTop;
      for (const box of this.rows[depth]) {
        context.globalAlpha = this.isDimmed(box) ? 0.45 : 1;
        this.paintBox(context, palette, box, y);
        this.paintLabel(context, palette, box, y, letterWidth);
      }
    }
    context.globalAlpha = 1;
    const place = this.cursorPlace();
    if (!place) return;
    const { box } = place;
    context.setLineDash(box.narrow || box.node !== this.cursor ? [3, 2] : []);
    context.strokeStyle = palette.get("text");
    context.lineWidth = 2;
    const y = place.depth * ROW_HEIGHT - scrollTop;
    context.strokeRect(Math.round(box.x) + 1, y + 1, Math.max(box.width - 3, 1), ROW_HEIGHT - 3);
  }

  /** Callers of the zoomed frame are not to scale, and a search fades what it misses. */
  isDimmed(/** @type {Box} */ box) {
    if (box.node.depth < (this.zoomed?.depth ?? 0)) return true;
    if (!this.tree.profile.searching) return false;
    return (box.narrow ? box.matched : this.tree.total(box.node, "matched")) <= 0;
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {Box} box */
  paintBox(context, palette, box, /** @type {number} */ y) {
    const left = Math.round(box.x);
    const width = Math.max(Math.round(box.x + box.width) - left - 1, 1);
    context.fillStyle = box.narrow ? palette.get("narrow") : this.colourOf(box.node, palette);
    context.beginPath();
    context.roundRect(left, y, width, ROW_HEIGHT - 1, width > 8 ? 2 : 0);
    context.fill();
    if (box.matched > 0) {
      context.fillStyle = palette.get("match");
      context.fillRect(left, y + ROW_HEIGHT - 4, Math.max(width * box.matched, 1), 3);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {Box} box */
  paintLabel(context, palette, box, /** @type {number} */ y, /** @type {number} */ letterWidth) {
    const room = box.width - 2 * LABEL_PADDING;
    const letters = Math.floor(room / letterWidth);
    if (letters < 3) return;
    const text = Format.shorten(this.labelOf(box, letters), letters);
    context.fillStyle = palette.get(box.narrow ? "muted" : "text");
    context.fillText(text, Math.round(box.x) + LABEL_PADDING, y + ROW_HEIGHT / 2, room);
  }

  /** @param {Box} box @param {number} letters that fit */
  labelOf({ node, narrow }, letters) {
    if (narrow) return `${Format.count(narrow)} more`;
    const { labels, data } = this.tree.profile;
    let label = labels[node.frame] ?? "all";
    // The package goes first, then the class: the method says most.
    while (label.length > letters && data.kinds[node.frame] in LANGUAGES && QUALIFIER.test(label)) {
      label = label.replace(QUALIFIER, "…");
    }
    return label;
  }

  /** @param {TreeNode} node @param {Palette} palette */
  colourOf(node, palette) {
    const { profile } = this.tree;
    const { names, kinds, binaries, frameBinaries, base } = profile.data;
    if (profile.matchedFrames[node.frame]) return palette.get("match");
    if (base) {
      const before = this.tree.total(node, "base");
      const now = profile.comparable(this.tree.total(node, "weight"));
      const change = (now - before) / Math.max(now, before);
      return palette.mix("same", change > 0 ? "grew" : "shrank", Math.abs(change));
    }
    if (node.frame < 0) return palette.get("thread");
    return palette.frame(kinds[node.frame], binaries[frameBinaries[node.frame]], names[node.frame]);
  }
}
