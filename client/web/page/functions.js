// The table of functions, and one function's callers, callees and lines, over all its stacks.
/* exported FunctionTable */
"use strict";

/**
 * @typedef {{frame: number, self: Amount, total: Amount}} FunctionRow
 * @typedef {{key: string, title: string, value: (row: FunctionRow) => number,
 *            text: (value: number) => string, bar?: boolean}} Column
 */

const ROWS_AT_ONCE = 200;
const RELATIVES_MAX = 50;

class FunctionTable {
  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.limit = ROWS_AT_ONCE;
    /** The keys of the rows, in their order. @type {string[]} */
    this.keys = [];
    /** Gives the lines of a function, or why there are none yet. */
    this.linesOf = FunctionTable.linesInPage;
  }

  /** @param {Profile} profile @param {string} name @returns {SourceLine[] | string} */
  static linesInPage({ data }, name) {
    if (!data.lines?.length) return "Write the page with --lines to see them.";
    return data.lines.filter((line) => line.function === name);
  }

  /** @param {Profile} profile @param {number[]} stacks */
  static rowsOf(profile, stacks) {
    const { starts, frames, data } = profile;
    const zero = () => ({ samples: 0, weight: 0, base: 0 });
    const rows = data.names.map((_, frame) => ({ frame, self: zero(), total: zero() }));
    const lastStack = new Int32Array(rows.length).fill(-1);
    for (const stack of stacks) {
      const end = starts[stack + 1];
      // A recursion counts once.
      for (let at = starts[stack]; at < end; at++) {
        if (lastStack[frames[at]] !== stack) profile.add(rows[frames[at]].total, stack);
        lastStack[frames[at]] = stack;
      }
      profile.add(rows[frames[end - 1 - (data.selfOffsets?.[stack] ?? 0)]].self, stack);
    }
    return rows
      .filter(({ frame }) => data.kinds[frame] !== "thread")
      .filter(({ total }) => total.samples > 0 || total.weight > 0 || total.base > 0);
  }

  /** @param {Profile} profile @param {number} whole @returns {Column[]} */
  static columnsOf(profile, whole) {
    const { base, unit } = profile.data;
    const number = base?.relative ? Format.percent : Format.number;
    /** @param {number} value */
    const signed = (value) => (value ? `${value < 0 ? "−" : "+"}${number(Math.abs(value))}` : "");
    return /** @type {const} */ (["self", "total"]).flatMap((key) => {
      const title = key === "self" ? "Self" : "Total";
      /** @type {Column} */
      const now = {
        key: `${key}-rate`,
        title: base ? "current" : unit,
        value: (row) => profile.comparable(row[key].weight),
        text: number,
      };
      /** @type {Column[]} */
      const first = base
        ? [
            {
              key,
              title: `${title} change`,
              value: (row) => profile.growth(row[key]),
              text: signed,
              bar: true,
            },
            { key: `${key}-base`, title: "base", value: (row) => row[key].base, text: number },
          ]
        : [
            {
              key,
              title,
              value: (row) => row[key].weight / (whole || 1),
              text: Format.percent,
              bar: true,
            },
          ];
      return [...first, now];
    });
  }

  /** @param {Profile} profile @param {Panels} panels @param {number[]} stacks those in the zoom */
  show(profile, panels, stacks) {
    const whole = profile.sum(stacks).weight;
    const columns = FunctionTable.columnsOf(profile, whole);
    const rows = FunctionTable.rowsOf(profile, stacks);
    const listed = rows.filter((row) => !profile.searching || profile.matchedFrames[row.frame]);
    const sort = this.view.get("sort") || "self";
    const column = columns.find(({ key }) => key === sort.replace(/^-/, ""));
    const sign = sort.startsWith("-") ? -1 : 1;
    const { labels } = profile;
    listed.sort((a, b) => {
      const order = column ? column.value(b) - column.value(a) : 0;
      return sign * (order || (labels[a.frame] < labels[b.frame] ? -1 : 1));
    });
    this.keys = listed.slice(0, this.limit).map((row) => profile.keyOf(row.frame));
    const wanted = this.view.get("function") || this.keys[0];
    const chosen = rows.find((row) => profile.framesOf(wanted).includes(row.frame));

    const table = document.createElement("table");
    const heads = [...columns, { key: "name", title: "Function" }];
    table
      .createTHead()
      .insertRow()
      .append(...heads.map((head) => this.heading(head, sort)));
    const body = table.createTBody();
    const scales = columns.map(({ value }) =>
      profile.data.base ? rows.reduce((most, row) => Math.max(most, Math.abs(value(row))), 0) : 1,
    );
    for (const row of listed.slice(0, this.limit)) {
      const cells = columns.map(({ value, text, bar }, i) =>
        FunctionTable.figure(text(value(row)), bar ? value(row) / scales[i] : 0, profile),
      );
      const line = this.row(profile, row.frame, cells);
      line.setAttribute("aria-selected", String(row === chosen));
      body.append(line);
    }
    const more = button(`Show more of ${Format.count(listed.length)}`, () => {
      this.limit += 5 * ROWS_AT_ONCE;
      this.view.notify();
    });
    more.hidden = listed.length <= this.limit;
    byId("table", HTMLElement).replaceChildren(table, more);
    byId("function", HTMLElement).replaceChildren(
      ...(chosen
        ? this.describe(profile, panels, stacks, chosen, whole)
        : [textElement("p", `No samples${wanted ? ` of ${wanted}` : ""} here.`, "note")]),
    );
  }

  /** @param {{key: string, title: string}} column @param {string} sort */
  heading({ key, title }, sort) {
    const cell = document.createElement("th");
    const isDown = (sort === key) !== (key === "name");
    if (sort === key || sort === `-${key}`) cell.ariaSort = isDown ? "descending" : "ascending";
    cell.append(button(title, () => this.view.change({ sort: sort === key ? `-${key}` : key })));
    return cell;
  }

  /** @param {string} text @param {number} share of the cell to fill @param {Profile} [profile] */
  static figure(text, share, profile) {
    const cell = textElement("td", text, "figure");
    cell.style.setProperty("--share", `${100 * Math.abs(share || 0)}%`);
    if (profile?.data.base)
      cell.style.setProperty("--bar", `var(--${share < 0 ? "shrank" : "grew"})`);
    return cell;
  }

  /** @param {Profile} profile @param {number} frame @param {HTMLElement[]} figures */
  row(profile, frame, figures) {
    const { binaries, frameBinaries, kinds } = profile.data;
    const row = document.createElement("tr");
    const name = textElement("td", Format.shorten(profile.labels[frame], 300), "function swatch");
    name.style.setProperty("--swatch", `var(--${kinds[frame]})`);
    name.title = name.textContent ?? "";
    name.append(textElement("span", binaries[frameBinaries[frame]], "note"));
    row.append(...figures, name);
    if (kinds[frame] === "thread") return row;
    row.className = "choice";
    row.addEventListener("click", () => this.view.change({ function: profile.keyOf(frame) }));
    return row;
  }

  /** @param {number} rows up or down */
  move(rows) {
    const at = Math.max(this.keys.indexOf(this.view.get("function")), 0);
    this.view.change({ function: this.keys[at + rows] ?? this.keys[at] }, "row");
    document.querySelector("tr[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {Profile} profile @param {Panels} panels @param {number[]} stacks
   * @param {FunctionRow} row @param {number} whole
   */
  describe(profile, panels, stacks, { frame, self, total }, whole) {
    const name = profile.data.names[frame];
    const callers = [profile.keyOf(frame)];
    return [
      textElement("h2", Format.shorten(name, 600), "name"),
      textElement("p", panels.origin(frame), "note"),
      textElement("p", `Total ${panels.figures(total, whole)}`),
      textElement("p", `Self ${panels.figures(self, whole)}`),
      button("Graph of its callers", () => this.view.change({ tab: "", invert: "1", callers })),
      textElement("h3", "Callers"),
      this.relatives(profile, stacks, frame, -1, total),
      textElement("h3", "Callees"),
      this.relatives(profile, stacks, frame, 1, total),
      textElement("h3", "Lines, over all threads and the whole window"),
      this.lines(profile, name),
    ];
  }

  /**
   * @param {Profile} profile @param {number[]} stacks @param {number} frame
   * @param {number} side -1 for callers, 1 for callees @param {Amount} total
   */
  relatives(profile, stacks, frame, side, total) {
    const { starts, frames } = profile;
    /** @type {Map<number, Amount>} */
    const sums = new Map();
    for (const stack of stacks) {
      const own = frames.subarray(starts[stack], starts[stack + 1]);
      // From the outermost and the innermost call of a recursion, so that each side adds up.
      const at = side < 0 ? own.indexOf(frame) : own.lastIndexOf(frame);
      const other = at < 0 ? undefined : own[at + side];
      if (other === undefined) continue;
      sums.set(other, profile.add(sums.get(other) ?? { samples: 0, weight: 0, base: 0 }, stack));
    }
    const [first, ...others] = FunctionTable.columnsOf(profile, total.weight);
    const rows = [...sums]
      .filter(([, amount]) => amount.weight > 0 || amount.base > 0)
      .map(([other, amount]) => ({ frame: other, self: amount, total: amount }))
      .sort((a, b) => first.value(b) - first.value(a));
    if (rows.length === 0) return textElement("p", "None.", "note");
    const scale = profile.data.base ? Math.max(total.base, profile.comparable(total.weight)) : 1;
    const table = document.createElement("table");
    for (const row of rows.slice(0, RELATIVES_MAX)) {
      const second = others[profile.data.base ? 1 : 0];
      table.append(
        this.row(profile, row.frame, [
          FunctionTable.figure(first.text(first.value(row)), first.value(row) / scale, profile),
          FunctionTable.figure(second.text(second.value(row)), 0),
        ]),
      );
    }
    if (rows.length > RELATIVES_MAX) {
      table.createCaption().textContent = `and ${Format.count(rows.length - RELATIVES_MAX)} more`;
    }
    return table;
  }

  /** @param {Profile} profile @param {string} name */
  lines(profile, name) {
    const lines = this.linesOf(profile, name);
    if (typeof lines === "string") return textElement("p", lines, "note");
    if (lines.length === 0)
      return textElement("p", "None are known: that needs debug information.", "note");
    const whole = lines.reduce((sum, line) => sum + line.total, 0);
    const table = document.createElement("table");
    for (const { file, line, total } of lines.toSorted((a, b) => b.total - a.total)) {
      const place = textElement("td", `${file.split("/").at(-1)}:${line}`, "function");
      place.title = file;
      const share = FunctionTable.figure(Format.percent(total / whole), total / whole);
      table.insertRow().append(share, FunctionTable.figure(Format.number(total), 0), place);
    }
    return table;
  }
}
