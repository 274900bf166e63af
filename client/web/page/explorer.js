// The page under `perfctl serve`. The timeline shows any stretch of the source, and the server is
// asked for the profile of what is selected in it.
/* exported Explorer */
"use strict";

const FILTERS = {
  host: "Host",
  unit: "Unit",
  pod: "Pod",
  container: "Container",
  comm: "Process",
  pid: "PID",
  tid: "Thread",
};
const FIRST_SELECTION_MS = 5 * 60000;
const SHORTEST_VISIBLE_MS = 20;
const LONGEST_HEAT_MAP_MS = 10 * 60000;
const SLOW_CHART_MS = 3600000;
const INCIDENT_REACH = 14;
const WHEEL_REST_MS = 150;
const SERIES_COLOURS = 6;
const EXTENSIONS = { html: "html", perf: "perf.data", pprof: "pb.gz", folded: "folded" };

class Explorer extends Page {
  /** @param {View} view @param {Source} source */
  constructor(view, source) {
    super(view, Explorer.blank(source.all, "perfctl serve"));
    this.source = source;
    /** While a drag or the wheel goes on, nothing is asked. */
    this.isMoving = false;
    this.wheelTimer = 0;
    this.picksBase = false;
    this.problem = "Reading…";
    /** The names that have a colour in the chart, by colour. @type {string[]} */
    this.series = [];
    /** @type {SourceLine[] | string} */
    this.lines = "";
    this.table.linesOf = (_, name) =>
      typeof this.lines === "string"
        ? this.lines
        : this.lines.filter((line) => line.function === name);
    const showFindings = this.showFindings.bind(this);
    this.questions = {
      chart: new Question("chart", "time", this.showChart.bind(this), this.showNoChart.bind(this)),
      profile: new Question("profile", "content", this.showProfile.bind(this), (problem) =>
        this.showProfile(Explorer.blank(this.selection(), this.profile.data.title), problem),
      ),
      findings: new Question("findings", "findings", showFindings, showFindings),
      choices: new Question("choices", "filters", this.showChoices.bind(this), () => {}),
      lines: new Question(
        "lines",
        "function",
        this.showLines.bind(this),
        this.showLines.bind(this),
      ),
    };
  }

  /** @param {View} view */
  static async open(view) {
    document.body.classList.add("served");
    // The facts grow and shrink with the selection, which must not move the timeline.
    byId("time", HTMLElement).after(byId("about", HTMLElement));
    try {
      const source = await (await Question.fetch("source", {})).json();
      new Explorer(view, source).start();
    } catch (error) {
      byId("content", HTMLElement).replaceChildren(
        textElement("p", Question.sentence(error), "failure"),
      );
    }
  }

  /** @param {TimeRange} range @param {string} title @returns {PageData} */
  static blank({ start, end }, title) {
    const time = { start, end, origin: start, step: end - start || 1, zone: "UTC", offset: 0 };
    return {
      ...{ title, facts: [], warnings: [], unit: "cores", timed: true, weightUnit: 1 },
      ...{ binaries: [], names: [], frameBinaries: [], kinds: [], stacks: [], cells: [] },
      time: { ...time, recorded: [0], recordedInAll: 0, gaps: [] },
    };
  }

  start() {
    const { view, source } = this;
    // Written into the URL, so that a link means the same when more has been recorded.
    if (!view.range("time")) {
      const { start, end } = source.all;
      const isShort = end - start <= 3 * FIRST_SELECTION_MS;
      const time = source.first ?? { start: isShort ? start : end - FIRST_SELECTION_MS, end };
      const visible = source.first ? this.around(time) : null;
      const measure = source.measure === "cpu" ? "" : source.measure;
      const defaults = Object.entries({ measure, wait: source.wait, frames: source.frames });
      view.begin({
        time,
        visible,
        ...Object.fromEntries(defaults.filter(([key]) => !view.get(key))),
      });
    }
    for (const [name, title] of Object.entries(FILTERS)) {
      const select = document.createElement("select");
      Object.assign(select, { id: `filter-${name}`, ariaLabel: title, hidden: true });
      select.addEventListener("change", () => view.change({ ...NO_ZOOM, [name]: select.value }));
      byId("filters", HTMLElement).append(select);
    }
    super.start();
  }

  bounds() {
    return this.source.all;
  }

  selection() {
    return this.view.range("time") ?? this.source.all;
  }

  visible() {
    const wanted = this.view.range("visible") ?? this.source.all;
    if (!this.view.get("heat") || wanted.end - wanted.start <= LONGEST_HEAT_MAP_MS) return wanted;
    const { start, end } = this.selection();
    return this.fit((start + end) / 2, 0.5, Math.min(3 * (end - start), LONGEST_HEAT_MAP_MS / 2));
  }

  /** A stretch of the source, with `ms` at this share of its length if there is room. */
  fit(/** @type {number} */ ms, /** @type {number} */ share, /** @type {number} */ wanted) {
    const { all } = this.source;
    const least = this.view.get("heat") ? 5000 : SHORTEST_VISIBLE_MS;
    const length = Math.ceil(Math.min(Math.max(wanted, least), all.end - all.start));
    const start = Math.floor(Math.max(all.start, Math.min(ms - share * length, all.end - length)));
    return { start, end: start + length };
  }

  /** @param {TimeRange} range */
  around({ start, end }, factor = 3) {
    return this.fit((start + end) / 2, 0.5, factor * (end - start));
  }

  /** @param {string} name of a filter */
  isFixed(name) {
    return ` ${this.source.fixedFilter}`.includes(` --${name} `);
  }

  /** What chooses samples, as parameters. @param {TimeRange} range @returns {Record<string, string>} */
  choice(range) {
    const keys = [...Object.keys(FILTERS), "measure", "wait"].filter((key) => this.view.get(key));
    const values = Object.fromEntries(keys.map((key) => [key, this.view.get(key)]));
    return { ...values, time: `${range.start}_${range.end}` };
  }

  askServer() {
    const { view, questions } = this;
    const choice = this.choice(this.selection());
    const frames = view.get("frames");
    questions.chart.ask({ ...this.choice(this.visible()), heat: view.get("heat") });
    questions.profile.ask({ ...choice, frames, base: view.get("base") });
    // These wait for the graph, which they would slow down.
    const isReady = questions.profile.waiter.ariaBusy !== "true";
    if (isReady) questions.choices.ask(choice);
    else questions.choices.drop();
    if (questions.lines.asked !== JSON.stringify(choice)) this.lines = "Reading…";
    if (isReady && view.get("tab") === "functions") questions.lines.ask(choice);
    else questions.lines.drop();
    const { measure: _measure, wait: _wait, ...plain } = choice;
    if (view.get("tab") === "findings")
      questions.findings.ask({ ...plain, base: view.get("base") });
    else questions.findings.drop();
  }

  update() {
    if (!this.isMoving) this.askServer();
    super.update();
  }

  /** The profile is that of the selected time. */
  updateTime() {
    const { view, timeline, profile } = this;
    const { start, end } = this.selection();
    const base = view.range("base");
    Object.assign(timeline, { visible: this.visible(), selection: { start, end }, base });
    timeline.incidents = this.source.incidents;
    const isCurrent = !this.isMoving && this.questions.profile.waiter.ariaBusy !== "true";
    const time = { ...timeline.time, ...this.source.all, step: 1000 };
    byId("range", HTMLElement).textContent = [
      Format.stretch(time, start, end),
      ...(isCurrent && !this.problem
        ? [...Explorer.gapsIn(profile), ...Panels.totals(profile)]
        : []),
    ].join(" · ");
  }

  /** A gap can be too short to see in the timeline. @param {Profile} profile */
  static gapsIn({ data }) {
    return data.time.gaps.length > 0 ? [Format.counted(data.time.gaps.length, "gap")] : [];
  }

  updateControls() {
    const { view } = this;
    super.updateControls();
    if (this.problem) byId("empty", HTMLElement).textContent = this.problem;
    for (const measure of ["cpu", "waits", "wall"]) {
      const isChosen = (view.get("measure") || "cpu") === measure;
      byId(`measure-${measure}`, HTMLElement).ariaPressed = String(isChosen);
    }
    this.searchBox.hidden = byId("matched", HTMLElement).hidden = view.get("tab") === "findings";
    const wait = byId("wait", HTMLSelectElement);
    Explorer.choose(wait, view.get("wait"));
    wait.hidden = !view.get("measure");
    const frames = byId("frames", HTMLSelectElement);
    frames.hidden = !this.profile.data.kinds.some((kind) => kind in LANGUAGES);
    Explorer.choose(frames, view.get("frames"));
    for (const name of Object.keys(FILTERS)) {
      Explorer.choose(byId(`filter-${name}`, HTMLSelectElement), view.get(name));
    }
    const isComparing = this.picksBase || view.get("base") !== "";
    byId("compare", HTMLElement).ariaPressed = String(isComparing);
    byId("heat", HTMLElement).ariaPressed = String(view.get("heat") !== "");
    byId("download-perf", HTMLElement).hidden = !this.source.isStore || view.get("measure") !== "";
    byId("time", HTMLElement).classList.toggle("tall", view.get("heat") !== "");
    const { start, end } = this.visible();
    const isSlow = this.questions.chart.waiter.ariaBusy === "true" && end - start > SLOW_CHART_MS;
    const hint = isSlow ? "Reading; zoom in for a quicker chart" : "Drag to select, scroll to zoom";
    byId("time-hint", HTMLElement).textContent = this.picksBase
      ? "Now drag over the time to compare with"
      : hint;
    byId("time-hint", HTMLElement).classList.toggle("urgent", this.picksBase);
  }

  /** @param {HTMLSelectElement} select @param {string} value */
  static choose(select, value) {
    if (value && ![...select.options].some((option) => option.value === value)) {
      if (select.length === 0) select.add(new Option(`${select.ariaLabel}: all`, ""));
      select.add(new Option(value, value));
    }
    select.value = value;
    select.classList.toggle("set", value !== "");
    if (value) select.hidden = false;
  }

  /** @param {PageData} data */
  showProfile(data, problem = "") {
    this.problem = problem;
    this.load(data);
  }

  /** @param {Chart & {estimated: boolean}} chart */
  showChart(chart) {
    const names = chart.layers.map(({ name }) => name).filter(Boolean);
    // A name keeps its colour for as long as it stays in the chart.
    const series = Array.from({ length: SERIES_COLOURS }, (_, i) =>
      names.includes(this.series[i]) ? this.series[i] : "",
    );
    for (const name of names) if (!series.includes(name)) series[series.indexOf("")] = name;
    this.series = series;
    for (const layer of chart.layers) {
      const rest = names.length > 0 ? "thread" : "user";
      layer.colour = layer.name ? `series-${series.indexOf(layer.name)}` : rest;
      layer.name ||= "others";
      if (this.view.get("measure") && layer.name === "cpu") layer.name = "waiting for a CPU";
    }
    const shown = chart.layers.filter(({ rates }) => rates.some((rate) => rate > 0));
    const legend = names.length > 0 ? shown.map(({ colour, name }) => [colour, name]) : [];
    if (this.view.get("heat")) legend.push(["warm", "some"], ["hot", "the most"]);
    if (chart.estimated) legend.push(["user", "all processes, from the index"]);
    Panels.showSwatches("series", legend);
    const { canvas, matched } = this.timeline;
    this.timeline = new (this.view.get("heat") ? HeatMap : Timeline)(canvas, chart);
    this.timeline.matched = matched;
    this.update();
  }

  /** @param {string} problem */
  showNoChart(problem) {
    const { time, unit } = Explorer.blank(this.visible(), "");
    const { zone, offset } = this.timeline.time;
    this.showChart({ time: { ...time, zone, offset }, unit, layers: [], estimated: false });
    byId("series", HTMLElement).append(textElement("li", problem));
  }

  /** @param {Record<string, Choice[]>} choices */
  showChoices(choices) {
    for (const [name, title] of Object.entries(FILTERS)) {
      const select = byId(`filter-${name}`, HTMLSelectElement);
      const list = choices[name] ?? [];
      // Under its own filter a list has one entry, so the earlier list is of more use.
      if (!this.view.get(name) || select.length <= 2) {
        select.replaceChildren(
          new Option(`${title}: all`, ""),
          ...list.map(({ value, label, rate }) => {
            const option = new Option(
              `${Format.shorten(label, 60)} · ${Format.number(rate)}`,
              value,
            );
            option.dataset.name = Format.shorten(label, 60);
            return option;
          }),
        );
      }
      // Its figures are of an earlier selection.
      if (this.view.get(name)) {
        for (const option of select.options) option.text = option.dataset.name ?? option.text;
      }
      select.hidden = list.length < (name === "host" ? 2 : 1) || this.isFixed(name);
      Explorer.choose(select, this.view.get(name));
    }
  }

  /** @param {SourceLine[] | string} lines */
  showLines(lines) {
    this.lines = lines;
    this.update();
  }

  /** @param {Why | string} why */
  showFindings(why) {
    Findings.show(why, (finding) => {
      /** @param {Period} period */
      const rangeOf = ({ start_us, end_us }) => ({ start: start_us / 1000, end: end_us / 1000 });
      const [time, base] = [rangeOf(finding), rangeOf(finding.base_window)];
      const both = { start: Math.min(time.start, base.start), end: Math.max(time.end, base.end) };
      this.view.change({
        ...{ ...NO_ZOOM, tab: "", invert: null, search: null, order: "growth" },
        ...{ time, base, visible: this.around(both, 1.25), function: finding.function },
        at: finding.function,
        ...{
          comm: this.isFixed("comm") ? null : finding.comm,
          measure: finding.wait && "waits",
          wait: null,
        },
      });
      this.focusContent();
    });
  }

  /** @param {TimeRange} time */
  goTo(time) {
    this.view.change({ time, visible: this.around(time) });
  }

  clearTime() {
    this.picksBase = false;
    this.view.change({ base: null });
  }

  /** @param {TimeRange} range @param {boolean} isFinal @param {boolean} withShift */
  onDrag(range, isFinal, withShift) {
    const changes = { [withShift || this.picksBase ? "base" : "time"]: range };
    this.isMoving = !isFinal;
    this.picksBase &&= !isFinal;
    if (isFinal) this.view.change(changes);
    else this.view.preview(changes);
  }

  /** @param {number} ms @param {PointerEvent} event */
  onTimeClick(ms, event) {
    const { timeline } = this;
    const x = timeline.xOf(ms);
    const marks = event.offsetY < INCIDENT_REACH ? this.source.incidents : [];
    const incident = marks.find(
      ({ start, end }) => x > timeline.xOf(start) - 6 && x < timeline.xOf(end) + 6,
    );
    if (incident) this.goTo({ start: incident.start, end: incident.end });
    else this.onDrag(timeline.between(ms, ms), true, false);
  }

  /** @param {WheelEvent} event */
  onWheel(event) {
    const { start, end } = this.visible();
    const { left, width } = this.timeline.canvas.getBoundingClientRect();
    const share = (event.clientX - left) / width;
    const pixels = event.deltaMode ? 30 : 1;
    const most = this.view.get("heat") ? LONGEST_HEAT_MAP_MS : Infinity;
    const length = Math.min((end - start) * Math.exp((event.deltaY * pixels) / 250), most);
    const ms = start + (share + (event.deltaX * pixels) / width) * (end - start);
    event.preventDefault();
    Tooltip.hide();
    this.isMoving = true;
    this.view.preview({ visible: this.fit(ms, share, length) });
    clearTimeout(this.wheelTimer);
    this.wheelTimer = setTimeout(() => {
      this.isMoving = false;
      this.view.change({}, "wheel");
    }, WHEEL_REST_MS);
  }

  zoomToSelection() {
    const { start, end } = this.selection();
    const base = this.view.range("base") ?? { start, end };
    const both = { start: Math.min(start, base.start), end: Math.max(end, base.end) };
    this.view.change({ visible: this.around(both, 1.25) });
  }

  widen() {
    const visible = this.around(this.visible(), 4);
    const fits = visible.end - visible.start <= LONGEST_HEAT_MAP_MS;
    this.view.change(fits ? { visible } : { visible, heat: null });
  }

  /** Also finds what has been recorded since the page was opened. */
  async showAll() {
    try {
      this.source = await (await Question.fetch("source", {})).json();
      this.view.change({ visible: null, heat: null });
    } catch (error) {
      this.say(Question.sentence(error));
    }
  }

  compare() {
    if (this.picksBase || this.view.get("base")) return this.clearTime();
    this.picksBase = true;
    return this.update();
  }

  compareWithBefore() {
    const { start, end } = this.selection();
    this.view.change({
      base: this.view.get("base") ? null : { start: 2 * start - end, end: start },
    });
  }

  toggleHeatMap() {
    this.view.change({ heat: this.view.get("heat") ? "" : "1" });
  }

  /** @param {keyof EXTENSIONS} format */
  async download(format) {
    const range = this.selection();
    const [base, frames] = [this.view.get("base"), this.view.get("frames")];
    const values = { ...this.choice(range), base, frames, format };
    const stamp = new Date(range.start).toISOString().replace(/[-:]|\.\d+/g, "");
    this.say("Preparing the file…");
    try {
      const href = URL.createObjectURL(await (await Question.fetch("download", values)).blob());
      const download = `perfcomp-${stamp}.${EXTENSIONS[format]}`;
      Object.assign(document.createElement("a"), { href, download }).click();
      URL.revokeObjectURL(href);
    } catch (error) {
      this.say(Question.sentence(error));
    }
  }

  listenToControls() {
    const { view } = this;
    super.listenToControls();
    this.onClicks({
      "measure-cpu": () => view.change({ measure: null, wait: null }),
      "measure-waits": () => view.change({ measure: "waits" }),
      "measure-wall": () => view.change({ measure: "wall" }),
      "tab-findings": () => this.showTab("findings"),
      "zoom-in": () => this.zoomToSelection(),
      "zoom-out": () => this.widen(),
      "zoom-all": () => this.showAll(),
      compare: () => this.compare(),
      heat: () => this.toggleHeatMap(),
    });
    const wait = byId("wait", HTMLSelectElement);
    wait.addEventListener("change", () => view.change({ wait: wait.value }));
    const frames = byId("frames", HTMLSelectElement);
    frames.addEventListener("change", () => view.change({ ...NO_ZOOM, frames: frames.value }));
    const download = byId("download", HTMLSelectElement);
    download.addEventListener("change", () => {
      this.download(/** @type {keyof EXTENSIONS} */ (download.value));
      download.value = "";
    });
    this.timeline.canvas.addEventListener("wheel", (event) => this.onWheel(event));
  }

  timelineKeys() {
    return { ...super.timelineKeys(), Enter: () => this.zoomToSelection() };
  }

  pageKeys() {
    return {
      ...super.pageKeys(),
      "+": () => this.zoomToSelection(),
      "-": () => this.widen(),
      0: () => this.showAll(),
      b: () => this.compareWithBefore(),
      w: () => this.showTab(this.view.get("tab") === "findings" ? "" : "findings"),
      h: () => this.toggleHeatMap(),
    };
  }
}
