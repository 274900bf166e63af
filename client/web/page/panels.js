// The text around the canvases. Names reach the document only through textContent.
/* exported LANGUAGES, Panels, Tooltip, byId, button */
"use strict";

const LONGEST_SHOWN_NAME = 600;

const LANGUAGES = { python: "Python", java: "Java", javascript: "JavaScript", php: "PHP" };

/** @type {Record<FrameKind, string>} */
const KIND_NAMES = {
  user: "user",
  kernel: "kernel",
  jit: "JIT",
  ...LANGUAGES,
  wait: "waiting",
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

/** @param {string} text @param {() => void} action */
function button(text, action, className = "") {
  const element = textElement("button", text, className);
  element.addEventListener("click", action);
  return element;
}

const Tooltip = {
  /** @param {MouseEvent} event @param {TextLine[]} lines */
  show(event, lines) {
    const tooltip = byId("tooltip", HTMLElement);
    tooltip.replaceChildren(
      ...lines.map(([text, style, colour]) => {
        const line = textElement("div", text, style);
        if (colour) line.style.setProperty("--swatch", `var(--${colour})`);
        return line;
      }),
    );
    tooltip.hidden = false;
    const x = Math.min(event.clientX + 12, window.innerWidth - tooltip.offsetWidth - 8);
    const fitsBelow = event.clientY + 26 + tooltip.offsetHeight < window.innerHeight;
    const y = event.clientY + (fitsBelow ? 18 : -10 - tooltip.offsetHeight);
    tooltip.style.transform = `translate(${Math.max(x, 0)}px, ${Math.max(y, 0)}px)`;
  },

  hide() {
    byId("tooltip", HTMLElement).hidden = true;
  },
};

class Panels {
  /** @param {Profile} profile */
  constructor(profile) {
    const { title, facts, warnings, base } = profile.data;
    this.profile = profile;

    document.title = `${title} · perfcomp`;
    byId("title", HTMLElement).textContent = title;
    byId("facts", HTMLElement).replaceChildren(
      ...facts.map(({ name, value }) => {
        const fact = document.createElement("div");
        fact.append(textElement("dt", name), textElement("dd", value));
        return fact;
      }),
    );
    const notes = warnings.map((text) => textElement("li", text));
    byId("warnings", HTMLElement).replaceChildren(...notes);
    for (const note of notes) note.title = note.textContent ?? "";
    byId("show-facts", HTMLElement).textContent = notes.length
      ? `Details, ${Format.counted(notes.length, "note")}`
      : "Details";
    byId("show-facts", HTMLElement).classList.toggle("warning", notes.length > 0);
    byId("widths", HTMLElement).hidden = byId("by-growth", HTMLElement).hidden = !base;
    this.showLegend();
  }

  showLegend() {
    const { base, kinds } = this.profile.data;
    const present = new Set(/** @type {string[]} */ (kinds));
    const entries = base
      ? Object.entries({ grew: "grew", same: "unchanged", shrank: "shrank" })
      : Object.entries(KIND_NAMES).filter(([kind]) => present.has(kind));
    Panels.showSwatches("legend", entries);
  }

  /** @param {string} id @param {string[][]} entries a colour and a text each */
  static showSwatches(id, entries) {
    byId(id, HTMLElement).replaceChildren(
      ...entries.map(([colour, text]) => {
        const item = textElement("li", text, "swatch");
        item.style.setProperty("--swatch", `var(--${colour})`);
        return item;
      }),
    );
  }

  /** @param {TimeRange} times */
  showRange({ start, end }) {
    const { profile } = this;
    byId("range", HTMLElement).textContent = [
      Format.stretch(profile.data.time, start, end),
      ...Panels.totals(profile),
    ].join(" · ");
  }

  /** @param {Profile} profile */
  static totals(profile) {
    return [
      profile.rateText(profile.rate(profile.totalWeight)),
      Panels.size(profile, { samples: profile.totalSamples, weight: profile.totalWeight }),
    ];
  }

  /**
   * A wait is a sample in every step that it lasts, so only its length means something.
   * @param {Profile} profile @param {{samples: number, weight: number}} amount
   */
  static size(profile, { samples, weight }) {
    if (!profile.data.selfOffsets) return Format.counted(samples, "sample");
    return `${Format.duration(profile.rate(weight) * profile.recordedMs)} in all`;
  }

  /**
   * A stack counts once, however many of its frames match.
   * @param {string} problem with the search, or ""
   * @param {number[]} stacks those in the zoom @param {string} zoom its name, or ""
   */
  showMatches(problem, stacks, zoom) {
    const { profile } = this;
    let text = problem;
    if (profile.searching) {
      const matched = profile.sum(stacks.filter((stack) => profile.matchedStacks[stack]));
      const within = zoom && ` of ${Format.shorten(zoom, 24)}`;
      text = !profile.matchedFrames.includes(1)
        ? "No match"
        : `Matched ${this.figures(matched, profile.sum(stacks).weight, within)}`;
    }
    byId("matched", HTMLElement).textContent = text;
    const isInvalid = problem !== "" && !problem.endsWith("…");
    byId("search", HTMLElement).setAttribute("aria-invalid", String(isInvalid));
  }

  /** @param {Amount} amount */
  figures(amount, whole = this.profile.totalWeight, ofWhat = "") {
    const { profile } = this;
    if (!profile.data.base) {
      return [
        Format.percent(whole > 0 ? amount.weight / whole : 0) + ofWhat,
        profile.rateText(profile.rate(amount.weight)),
        Panels.size(profile, amount),
      ].join(" · ");
    }
    const show = profile.data.base.relative ? Format.percent : profile.rateText.bind(profile);
    const [before, now] = [amount.base, profile.comparable(amount.weight)];
    const change = `${now < before ? "−" : "+"}${show(Math.abs(now - before))}`;
    return `${change}${ofWhat} · base ${show(before)} · current ${show(now)}`;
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
    const { profile } = this;
    const hasSelf = node.parent && !tree.inverted && !profile.data.base;
    const self = hasSelf ? ` · self ${Format.percent(profile.share(tree.selfWeight(node)))}` : "";
    return [
      [Format.shorten(profile.data.names[node.frame] ?? "all", LONGEST_SHOWN_NAME), "name"],
      [this.figures(tree.amount(node)) + self],
      [this.origin(node.frame), "note"],
    ];
  }

  /** @param {CallTree} tree @param {Box} box @returns {TextLine[]} */
  describeBox(tree, box) {
    if (!box.narrow) return this.describeNode(tree, box.node);
    return [
      [`${Format.counted(box.narrow, "frame")} too narrow to draw`],
      ["Click to see them", "note"],
    ];
  }

  /** @param {CallTree} tree @param {TreeNode} node */
  showDetails(tree, node) {
    const [[name], [figures], [origin]] = this.describeNode(tree, node);
    const second = textElement("div", figures);
    if (origin) second.append(textElement("span", ` · ${origin}`, "note"));
    byId("details", HTMLElement).replaceChildren(textElement("div", name, "name"), second);
    byId("frame-actions", HTMLElement).hidden = !node.parent;
  }
}
