// Builds the page's elements. Text is only ever set as text, so no name in a map can become markup.

export const byId = (id) => document.getElementById(id);

/** Writes a number with so many decimals, and never as "-0". */
export const fixed = (value, digits) => (Number(value.toFixed(digits)) + 0).toFixed(digits);

/** Makes an HTML element. Its children may be elements or strings. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS(byId("marks").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) {
    made.setAttribute(name, value);
  }
  made.textContent = text;
  return made;
}

/** Returns the children of a <dl> for pairs of a name and a value. */
export function listRows(rows) {
  return rows.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
}

/** Splits a line of pixels that has nulls for gaps into its unbroken runs. */
export function runsOf(pixels) {
  const runs = [[]];
  for (const pixel of pixels) {
    if (pixel) {
      runs.at(-1).push(pixel);
    } else {
      runs.push([]);
    }
  }
  return runs.filter((run) => run.length);
}

export const svgPath = (runs) => runs.map((run) => `M${run.join("L")}`).join("");

/** Marks the one button of a group whose data attribute has this value as pressed. */
export function showPressed(attribute, value) {
  for (const button of document.querySelectorAll(`button[data-${attribute}]`)) {
    button.setAttribute("aria-pressed", button.dataset[attribute] === value);
  }
}
