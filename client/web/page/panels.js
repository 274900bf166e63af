// The text around the canvases. Names reach the document only through textContent.
/* exported Panels, byId */
"use strict";

const LONGEST_SHOWN_NAME = 600;

/** @type {Record<FrameKind, string>} */
const KIND_NAMES = {
  user: "user",
  kernel: "kernel",
  jit: "JIT",
  unnamed: "unnamed",
  thread: "thread",
  truncated: "truncated",
};

/**
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type @returns {T}
 */
function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page lacks #${id}`);
  return element;
}

/** @param {string} tag @param {string} text */
function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

class Panels {
  /** @param {Profile} profile */
  constructor(profile) {
    const { title, facts, warnings, base } = profile.data;
    this.profile = profile;
    this.tooltip = byId("tooltip", HTMLElement);

    document.title = `${title} · perfcomp`;
    byId("title", HTMLElement).textContent = title;
    for (const { name, value } of facts) {
      const fact = byId("facts", HTMLElement).appendChild(document.createElement("div"));
      fact.append(textElement("dt", name), textElement("dd", value));
    }
    byId("warnings", HTMLElement).append(...warnings.map((text) => textElement("li", text)));
    byId("widths-label", HTMLElement).hidden = !base;
    this.showLegend();
  }

  showLegend() {
    const { base, kinds } = this.profile.data;
    const present = new Set(/** @type {string[]} */ (kinds));
    const entries = base
      ? Object.entries({ grew: "grew", same: "unchanged", shrank: "shrank" })
      : Object.entries(KIND_NAMES).filter(([kind]) => present.has(kind));
    for (const [colour, text] of entries) {
      const item = byId("legend", HTMLElement).appendChild(textElement("li", text));
      item.style.setProperty("--swatch", `var(--${colour})`);
    }
  }

  showRange() {
    const { profile } = this;
    const { time } = profile.data;
    const [start, end] = profile.range ? profile.timesOf(profile.range) : [time.start, time.end];
    byId("range", HTMLElement).textContent = [
      Format.stretch(time, start, end),
      profile.rateText(profile.rate(profile.totalWeight)),
      Format.counted(profile.totalSamples, "sample"),
    ].join(" · ");
    byId("clear-range", HTMLElement).hidden = !profile.range;
  }

  /** @param {string} problem with the search, or "" */
  showMatches(problem) {
    const { profile } = this;
    let text = problem;
    if (profile.searching) {
      const amount = this.amount(
        profile.sumMatched(profile.weights),
        profile.sumMatched(profile.samples),
      );
      text = profile.matchedFrames.includes(1) ? `Matched ${amount}` : "No match";
    }
    byId("matched", HTMLElement).textContent = text;
    byId("search", HTMLElement).setAttribute("aria-invalid", String(problem !== ""));
  }

  /** @param {number} weight @param {number} samples */
  amount(weight, samples) {
    const { profile } = this;
    return [
      Format.percent(profile.share(weight)),
      profile.rateText(profile.rate(weight)),
      Format.counted(samples, "sample"),
    ].join(" · ");
  }

  /** @param {CallTree} tree @param {TreeNode} node */
  figures(tree, node) {
    const { profile } = this;
    const weight = tree.total(node, "weight");
    if (!profile.data.base) {
      const text = this.amount(weight, tree.total(node, "samples"));
      if (tree.inverted || !node.parent) return text;
      return `${text} · self ${Format.percent(profile.share(tree.selfWeight(node)))}`;
    }
    const show = profile.data.base.relative ? Format.percent : profile.rateText.bind(profile);
    const [before, now] = [tree.total(node, "base"), profile.comparable(weight)];
    const change = `${now < before ? "−" : "+"}${show(Math.abs(now - before))}`;
    return `${change} · base ${show(before)} · current ${show(now)}`;
  }

  /** @param {number} frame */
  origin(frame) {
    const { kinds, binaries, frameBinaries } = this.profile.data;
    if (frame < 0) return "";
    if (kinds[frame] === "truncated") return "the outer frames of these stacks are missing";
    return [KIND_NAMES[kinds[frame]], binaries[frameBinaries[frame]]].filter(Boolean).join(" · ");
  }

  /** @param {CallTree} tree @param {TreeNode} node @returns {TextLine[]} */
  describeNode(tree, node) {
    const name = node.parent ? this.profile.data.names[node.frame] : "all";
    return [
      [Format.shorten(name, LONGEST_SHOWN_NAME), "name"],
      [this.figures(tree, node)],
      [this.origin(node.frame), "note"],
    ];
  }

  /** @param {CallTree} tree @param {Box} box @returns {TextLine[]} */
  describeBox(tree, box) {
    if (!box.narrow) return this.describeNode(tree, box.node);
    return [
      [`${Format.counted(box.narrow, "frame")} too narrow to draw`],
      ["Zoom in, search, or select less time", "note"],
    ];
  }

  /** @param {Timeline} timeline @param {number} bucket @returns {TextLine[]} */
  describeBucket(timeline, bucket) {
    const { profile } = this;
    const { time } = profile.data;
    const [start, end] = profile.timesOf({ from: bucket, to: bucket + 1 });
    const [all, kernel] = [timeline.all[bucket], timeline.kernel[bucket]];
    const use = `${profile.rateText(all)} · kernel ${Format.percent(all ? kernel / all : 0)}`;
    const gaps = time.gaps
      .filter((gap) => gap.start < end && (gap.end > start || gap.start >= start))
      .slice(0, 4);
    return [
      [Format.stretch(time, start, end), "note"],
      [time.recorded[bucket] > 0 ? use : "Not recorded"],
      ...gaps.map((gap) => /** @type {TextLine} */ ([`Gap: ${gap.text}`])),
    ];
  }

  /** @param {CallTree} tree @param {TreeNode} node */
  showDetails(tree, node) {
    const [[name], [figures], [origin]] = this.describeNode(tree, node);
    const second = textElement("div", figures);
    if (origin) second.append(textElement("span", ` · ${origin}`, "note"));
    byId("details", HTMLElement).replaceChildren(textElement("div", name, "name"), second);
  }

  /** @param {MouseEvent} event @param {TextLine[]} lines */
  showTooltip(event, lines) {
    const { tooltip } = this;
    tooltip.replaceChildren(...lines.map(([text, style]) => textElement("div", text, style)));
    tooltip.hidden = false;
    const x = Math.min(event.clientX + 12, window.innerWidth - tooltip.offsetWidth - 8);
    const fitsBelow = event.clientY + 26 + tooltip.offsetHeight < window.innerHeight;
    const y = event.clientY + (fitsBelow ? 18 : -10 - tooltip.offsetHeight);
    tooltip.style.transform = `translate(${Math.max(x, 0)}px, ${Math.max(y, 0)}px)`;
  }

  hideTooltip() {
    this.tooltip.hidden = true;
  }
}
