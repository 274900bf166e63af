// What `why` says of the selected time. Each finding leads to the comparison that shows it.
/* exported Findings */
"use strict";

const Findings = {
  /** @param {Why | string} why or what to say in its place @param {(finding: Finding) => void} open */
  show(why, open) {
    const panel = byId("findings", HTMLElement);
    if (typeof why === "string") {
      panel.replaceChildren(textElement("p", why, "note"));
      return;
    }
    const none =
      "Nothing differs beyond noise. If the trouble lasted longer, use Compare to choose a good time as the base.";
    const lesser = `${Format.counted(why.left_out, "lesser change")} left out. A filter narrows the search.`;
    panel.replaceChildren(
      textElement("p", `Against ${why.base}`, "note"),
      ...why.findings.map((finding, at) => Findings.card(finding, at, open)),
      ...(why.findings.length === 0 ? [textElement("p", none)] : []),
      ...(why.left_out > 0 ? [textElement("p", lesser, "note")] : []),
      ...why.warnings.map((text) => textElement("p", text, "warning")),
    );
  },

  /** @param {Finding} finding @param {number} at @param {(finding: Finding) => void} open */
  card(finding, at, open) {
    const card = document.createElement("article");
    const rise = Format.rate(finding.current - finding.base, finding.wait ? "threads" : "cores");
    const heading = textElement("h2", `${at + 1}. ${finding.comm}`);
    const kind = textElement("span", `+${rise} · ${finding.wait ? `${finding.wait} wait` : "CPU"}`);
    const cause = finding.cause === null ? "" : `Probably because of ${finding.cause + 1}: `;
    heading.append(kind);
    card.className = finding.kind;
    card.append(
      heading,
      button("Show", () => open(finding)),
      textElement("p", cause + finding.text),
      textElement("code", finding.command),
    );
    return card;
  },
};
