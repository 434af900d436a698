// The panel that tells a client about the site and how far the map can be trusted.

import { byId, element, listRows } from "./dom.js";

const VERDICT_WORDS = { good: "Good quality", fair: "Fair quality", poor: "Poor quality", unknown: "Quality unknown" };

/** `show` is given the points of a doubtful stretch that the user wants to see. */
export function describeSite(site, show) {
  const { verdict, meaning, warnings } = site.quality;
  document.body.dataset.verdict = verdict;
  for (const badge of document.querySelectorAll(".verdict")) {
    badge.textContent = VERDICT_WORDS[verdict];
  }
  byId("meaning").textContent = meaning;
  byId("warnings").replaceChildren(...warnings.map((warning) => warningItem(site, warning, show)));
  byId("figures").replaceChildren(
    ...site.figures.flatMap(({ heading, rows, note }) => [
      element("h2", {}, heading),
      element("dl", {}, ...listRows(rows)),
      element("p", { className: "faint" }, note),
    ]),
  );
  byId("thinning").textContent = site.thinning;
  byId("needle").querySelector("text").textContent = site.degrees ? "N" : "y";
  byId("north").title = site.degrees ? "Turn north up" : "Turn the y axis up. North is not known";
  byId("north").setAttribute("aria-label", byId("north").title);
}

/** Each press of a warning's button goes to the next of its places. */
function warningItem(site, { text, parts }, show) {
  let presses = 0;
  const onclick = () => show(site.path.part(parts[presses++ % parts.length]));
  return element("li", {}, element("span", {}, text), parts.length ? element("button", { onclick }, "Show") : "");
}
