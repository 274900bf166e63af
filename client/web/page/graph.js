// The flame graph: lays the tree out as boxes, widest first, and paints those in view.
/* exported Graph */
"use strict";

/**
 * @typedef {object} Box
 * @property {TreeNode} node for a run of narrow frames, their parent
 * @property {number} x
 * @property {number} width
 * @property {number} narrow how many frames too narrow to draw it stands for, or 0
 * @property {number} matched the share of such a run that the search matches
 */

const ROW_HEIGHT = 20;
const NARROWEST_BOX = 1.5;
const LABEL_PADDING = 4;

class Graph {
  /** @param {HTMLElement} viewport @param {HTMLCanvasElement} canvas @param {CallTree} tree */
  constructor(viewport, canvas, tree) {
    this.viewport = viewport;
    this.canvas = canvas;
    this.tree = tree;
    this.zoomed = tree.root;
    /** The frame that the keys act on. */
    this.cursor = tree.root;
    /** Boxes by depth, from left to right. @type {Box[][]} */
    this.rows = [];
  }

  /** @param {CallTree} tree */
  show(tree) {
    this.tree = tree;
    this.zoom(tree.root);
  }

  /** @param {TreeNode} node */
  zoom(node) {
    this.zoomed = this.cursor = node;
  }

  layOut() {
    const width = this.viewport.clientWidth;
    while (this.zoomed.parent && this.tree.total(this.zoomed, "width") <= 0) {
      this.zoomed = this.zoomed.parent;
    }
    const total = this.tree.total(this.zoomed, "width");
    this.rows = [];
    if (total > 0) {
      for (let node = /** @type {TreeNode | null} */ (this.zoomed); node; node = node.parent) {
        this.rows.unshift([{ node, x: 0, width, narrow: 0, matched: 0 }]);
      }
      for (let row = this.rows[this.rows.length - 1]; ; this.rows.push(row)) {
        row = row.flatMap((box) => (box.narrow ? [] : this.boxesBelow(box, width / total)));
        if (row.length === 0) break;
      }
    }
    while (this.cursor.parent && !this.boxOf(this.cursor)) this.cursor = this.cursor.parent;
    const extent = /** @type {HTMLElement} */ (this.canvas.parentElement);
    extent.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.canvas.style.height = `${this.viewport.clientHeight}px`;
  }

  /** @param {Box} parent @param {number} scale pixels for a unit of width */
  boxesBelow(parent, scale) {
    /** @type {Box[]} */
    const boxes = [];
    const rest = { node: parent.node, x: 0, width: 0, narrow: 0, matched: 0 };
    for (const node of this.tree.children(parent.node)) {
      const width = this.tree.total(node, "width") * scale;
      if (width >= NARROWEST_BOX) {
        boxes.push({ node, x: 0, width, narrow: 0, matched: 0 });
      } else if (width > 0) {
        rest.narrow++;
        rest.width += width;
        rest.matched += this.tree.total(node, "matched") * scale;
      }
    }
    boxes.sort((a, b) => b.width - a.width);
    if (rest.width >= NARROWEST_BOX) boxes.push({ ...rest, matched: rest.matched / rest.width });
    let x = parent.x;
    for (const box of boxes) {
      box.x = x;
      x += box.width;
    }
    return boxes;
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
    return this.rows[depth]?.find((box) => x >= box.x && x < box.x + box.width);
  }

  /** @param {number} across -1, 0 or 1 @param {number} down likewise */
  moveCursor(across, down) {
    const { cursor } = this;
    const row = (this.rows[cursor.depth + down] ?? []).filter((box) => !box.narrow);
    const next = across
      ? row[row.findIndex((box) => box.node === cursor) + across]
      : row.find((box) => box.node.parent === cursor || box.node === cursor.parent);
    if (next) this.cursor = next.node;
  }

  /** @param {number} direction 1 or -1 */
  moveToMatch(direction) {
    const { matchedFrames } = this.tree.profile;
    const matches = this.rows.flat().filter((box) => !box.narrow && matchedFrames[box.node.frame]);
    if (matches.length === 0) return;
    const nodes = matches.sort((a, b) => b.width - a.width).map((box) => box.node);
    const at = nodes.indexOf(this.cursor);
    this.cursor = nodes[at < 0 ? 0 : (at + direction + nodes.length) % nodes.length];
  }

  revealCursor() {
    const top = this.cursor.depth * ROW_HEIGHT;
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
    const box = this.boxOf(this.cursor);
    if (!box || this.cursor === this.tree.root) return;
    context.strokeStyle = palette.get("text");
    context.lineWidth = 2;
    const y = this.cursor.depth * ROW_HEIGHT - scrollTop;
    context.strokeRect(Math.round(box.x) + 1, y + 1, Math.max(box.width - 3, 1), ROW_HEIGHT - 3);
  }

  /** Callers of the zoomed frame are not to scale, and a search fades what it misses. */
  isDimmed(/** @type {Box} */ box) {
    if (box.node.depth < this.zoomed.depth) return true;
    if (!this.tree.profile.searching) return false;
    return (box.narrow ? box.matched : this.tree.total(box.node, "matched")) <= 0;
  }

  /** @param {CanvasRenderingContext2D} context @param {Palette} palette @param {Box} box */
  paintBox(context, palette, box, /** @type {number} */ y) {
    const left = Math.round(box.x);
    const width = Math.max(Math.round(box.x + box.width) - left - 1, 1);
    context.fillStyle = box.narrow ? palette.get("narrow") : this.colourOf(box.node, palette);
    context.fillRect(left, y, width, ROW_HEIGHT - 1);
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
    const text = Format.shorten(this.labelOf(box), letters);
    context.fillStyle = palette.get(box.narrow ? "muted" : "text");
    context.fillText(text, Math.round(box.x) + LABEL_PADDING, y + ROW_HEIGHT / 2, room);
  }

  /** @param {Box} box */
  labelOf({ node, narrow }) {
    const { names, kinds } = this.tree.profile.data;
    if (narrow) return `${Format.count(narrow)} more`;
    if (node.frame < 0) return "all";
    // The mark tells kernel frames apart where colour cannot: in a comparison, or a search.
    return kinds[node.frame] === "kernel" ? `${names[node.frame]} [k]` : names[node.frame];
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
