// Colours, and canvases that are sharp at any pixel density.
/* exported Palette, prepareCanvas */
"use strict";

/** The style sheet's colours under the current theme. Make a new one when the theme changes. */
class Palette {
  constructor() {
    this.style = getComputedStyle(document.documentElement);
    /** @type {Map<string, string>} */
    this.known = new Map();
  }

  /** @param {string} name */
  get(name) {
    let value = this.known.get(name);
    if (value === undefined) {
      value = this.style.getPropertyValue(`--${name}`).trim();
      this.known.set(name, value);
    }
    return value;
  }

  /** @param {string} from @param {string} to @param {number} share of `to` */
  mix(from, to, share) {
    const [a, b] = [this.channels(from), this.channels(to)];
    return `rgb(${a.map((value, i) => Math.round(value + (b[i] - value) * share)).join(" ")})`;
  }

  /** @param {string} name */
  channels(name) {
    const hex = this.get(name).slice(1);
    const digits = hex.length === 3 ? hex.replace(/./g, "$&$&") : hex;
    return [0, 2, 4].map((at) => parseInt(digits.slice(at, at + 2), 16));
  }

  /**
   * The kind gives the colour. Programs lean to red and libraries to yellow. The name sets the
   * lightness, so that neighbours stand apart, and a function looks the same wherever it is.
   * @param {FrameKind} kind @param {string} binary @param {string} name
   */
  frame(kind, binary, name) {
    if (kind === "thread" || kind === "truncated") return this.get(kind);
    const [red, green, blue] = this.channels(kind);
    const isLibrary = /\.so(\.|$)|^\[/.test(binary);
    const turn = kind === "user" ? 16 * Palette.noise(binary) + (isLibrary ? 16 : -18) : 0;
    const light = 24 * Palette.noise(name) - 6;
    return `rgb(${red + light - turn / 4} ${green + light + turn} ${blue + light})`;
  }

  /** A number in [0, 1) that depends only on the text. @param {string} text */
  static noise(text) {
    let hash = 0x811c9dc5;
    for (let i = 0; i < Math.min(text.length, 256); i++) {
      hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
    }
    return (Math.imul(hash ^ (hash >>> 15), 0x9e3779b1) >>> 0) / 2 ** 32;
  }
}

/**
 * Clears the canvas, and returns a context whose unit is the CSS pixel.
 * @param {HTMLCanvasElement} canvas
 */
function prepareCanvas(canvas) {
  const density = window.devicePixelRatio;
  const width = Math.round(canvas.clientWidth * density);
  const height = Math.round(canvas.clientHeight * density);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(density, 0, 0, density, 0, 0);
  context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  context.setLineDash([]);
  context.textBaseline = "middle";
  return context;
}
