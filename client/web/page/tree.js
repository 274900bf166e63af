// A call tree: from the roots, from the leaves, or from one function out to its callers.
//
// The stacks are sorted, so those that pass through one node lie side by side, and any total of a
// node is the difference of two running sums. Selecting another time only recomputes those sums,
// and nodes exist only once they have been wide enough to draw.
/* exported CallTree */
"use strict";

/**
 * @typedef {object} TreeNode
 * @property {number} frame -1 for the root
 * @property {number} depth 0 for the root
 * @property {number} from its first stack, as a place in the tree's order
 * @property {number} to
 * @property {TreeNode | null} parent
 * @property {TreeNode[] | null} children null until asked for
 */

class CallTree {
  /**
   * @param {Profile} profile @param {number[]} stacks @param {boolean} inverted
   * @param {number[] | null} pivot if inverted, the frames to begin at in place of the leaves
   */
  constructor(profile, stacks, inverted, pivot) {
    const { starts } = profile;
    this.profile = profile;
    this.inverted = inverted;
    /** By stack, the place after its last frame in this tree. */
    this.ends = starts.slice(1);
    if (pivot) for (const stack of stacks) this.ends[stack] = profile.find(stack, pivot) + 1;
    this.order = stacks.filter((stack) => this.ends[stack] > starts[stack]);
    // They come grouped from the roots down.
    if (inverted) this.order.sort((a, b) => this.compare(a, b));

    /** @type {TreeNode} */
    this.root = {
      frame: -1,
      depth: 0,
      from: 0,
      to: this.order.length,
      parent: null,
      children: null,
    };
    const sums = () => new Float64Array(this.order.length + 1);
    this.sums = { samples: sums(), weight: sums(), base: sums(), width: sums(), matched: sums() };
  }

  /** The frame at `index` in this tree's direction; -1 past the end. */
  frameAt(/** @type {number} */ stack, /** @type {number} */ index) {
    const { starts, frames } = this.profile;
    if (index >= this.ends[stack] - starts[stack]) return -1;
    return frames[this.inverted ? this.ends[stack] - 1 - index : starts[stack] + index];
  }

  /** The node at the end of these frames' keys, if there is one. @param {string[]} path */
  find(path) {
    /** @type {TreeNode | undefined} */
    let node = this.root;
    for (const key of path) {
      const frames = this.profile.framesOf(key);
      node = node && this.children(node).find((child) => frames.includes(child.frame));
    }
    return node;
  }

  /** The frames from the root to the node. @param {TreeNode} node */
  framesTo(node) {
    const frames = [];
    for (; node.parent; node = node.parent) frames.push(node.frame);
    return frames.reverse();
  }

  /** @param {TreeNode} node @returns {Amount} */
  amount(node) {
    return {
      samples: this.total(node, "samples"),
      weight: this.total(node, "weight"),
      base: this.total(node, "base"),
    };
  }

  /** The first matching frames on each way down from the node. @param {TreeNode} top */
  matchesBelow(top) {
    const found = [];
    for (const waiting = [top]; waiting.length > 0;) {
      for (const node of this.children(/** @type {TreeNode} */ (waiting.pop()))) {
        if (this.total(node, "matched") <= 0) continue;
        if (this.profile.matchedFrames[node.frame]) found.push(node);
        else waiting.push(node);
      }
    }
    return found;
  }

  /** @param {number} a @param {number} b */
  compare(a, b) {
    for (let index = 0; ; index++) {
      const frame = this.frameAt(a, index);
      const difference = frame - this.frameAt(b, index);
      if (difference !== 0 || frame < 0) return difference;
    }
  }

  /**
   * Call this after the profile's selection or search has changed.
   * @param {string} side what widths show in a comparison: "base", "current" or "both"
   */
  update(side) {
    const { profile } = this;
    const { samples, weight, base, width, matched } = this.sums;
    const baseValues = profile.data.base?.values;
    const baseFactor = side === "current" ? 0 : 1;
    const factor = !baseValues ? 1 : side === "base" ? 0 : profile.comparable(1);
    this.order.forEach((stack, at) => {
      const before = baseValues ? baseValues[stack] : 0;
      const wide = profile.weights[stack] * factor + before * baseFactor;
      samples[at + 1] = samples[at] + profile.samples[stack];
      weight[at + 1] = weight[at] + profile.weights[stack];
      base[at + 1] = base[at] + before;
      width[at + 1] = width[at] + wide;
      matched[at + 1] = matched[at] + wide * profile.matchedStacks[stack];
    });
  }

  /** @param {TreeNode} node @param {keyof CallTree["sums"]} what */
  total(node, what) {
    return this.sums[what][node.to] - this.sums[what][node.from];
  }

  /** The weight of the stacks that end at the node; they sort first. @param {TreeNode} node */
  selfWeight(node) {
    const end = this.children(node)[0]?.from ?? node.to;
    return this.sums.weight[end] - this.sums.weight[node.from];
  }

  /** @param {TreeNode} node */
  children(node) {
    if (node.children) return node.children;
    node.children = [];
    for (let from = node.from, to; from < node.to; from = to) {
      const frame = this.frameAt(this.order[from], node.depth);
      to = this.endOfRun(node, from, frame);
      if (frame < 0) continue;
      node.children.push({ frame, depth: node.depth + 1, from, to, parent: node, children: null });
    }
    return node.children;
  }

  /** @param {TreeNode} node @param {number} from @param {number} frame */
  endOfRun(node, from, frame) {
    let [low, high] = [from + 1, node.to];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.frameAt(this.order[middle], node.depth) === frame) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
