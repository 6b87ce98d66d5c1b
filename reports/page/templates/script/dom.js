// Creates elements. A string always becomes a text node, so nothing in the results can become markup.

const isAbsent = (value) => value === null || value === undefined || value === false;

/** Returns `element` with the class names, then an optional object of attributes, then the children in `content`. */
function configureElement(element, classNames, content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classNames.length) element.classList.add(...classNames);
  return appendChildren(element, content);
}

/** Returns `element` after appending the nested array `children`, without its absent entries. */
function appendChildren(element, children) {
  for (const child of [children].flat(Infinity)) if (!isAbsent(child)) element.append(child);
  return element;
}

function replaceChildren(element, children) {
  element.replaceChildren();
  return appendChildren(element, children);
}

/** Returns an HTML element for a `selector` such as "td.numeric". */
function createElement(selector, ...content) {
  const [tagName, ...classNames] = selector.split(".");
  return configureElement(document.createElement(tagName), classNames, content);
}

function createSvg(selector, ...content) {
  const [tagName, ...classNames] = selector.split(".");
  return configureElement(document.createElementNS("http://www.w3.org/2000/svg", tagName), classNames, content);
}

/** Returns `name` as code that may wrap after a dot or an underscore. */
const renderCode = (name) => createElement("code", name.split(/(?<=\.)(?=\D)|(?<=\w{3}_)(?=[a-z]{3})/).map((part) => [part, createElement("wbr")]));

const renderLink = (href, ...content) => createElement("a", { href }, content);

/** Returns the truthy `items` with `separator` between them. */
const joinItems = (items, separator = " · ") =>
  items.filter(Boolean).flatMap((item, index) => (index ? [separator, item] : [item]));

const renderDefinition = (term, ...description) => createElement("div", createElement("dt", term), createElement("dd", description));

const renderSection = (id, title, ...body) => createElement("section", { id }, createElement("h2", title), body);

/** Returns a scrollable table. Each of `headers` is a `th` element or its content. */
function renderTable(headers, rows, className = "") {
  const cells = headers.map((header) => (header.tagName === "TH" ? header : createElement("th", { scope: "col" }, header)));
  const table = createElement("table", { class: className }, createElement("thead", createElement("tr", cells)), createElement("tbody", rows));
  return createElement("div.scroll-container", enableArrowKeys(table));
}

/** Returns a `details` element that calls `renderBody` when it is first open. */
function renderDisclosure(summary, renderBody, isOpen = false) {
  const element = createElement("details", { open: isOpen }, createElement("summary", summary));
  const appendBody = () => appendChildren(element, renderBody());
  if (isOpen) appendBody();
  else element.addEventListener("toggle", appendBody, { once: true });
  return element;
}

/** Returns `list` with the first `initialCount` of `items`, and a button that appends more. */
function renderPagedList(list, items, renderItem, initialCount) {
  const button = createElement("button.show-more", { type: "button", onclick: () => appendItems(50)?.querySelector("a, summary")?.focus() });
  function appendItems(count) {
    const added = items.slice(list.children.length, list.children.length + count).map(renderItem);
    const remainingCount = items.length - appendChildren(list, added).children.length;
    button.hidden = remainingCount === 0;
    button.textContent = `Show more (${formatInteger(remainingCount)} left)`;
    return added[0];
  }
  appendItems(initialCount);
  return [list, button];
}

/** Returns `text` with a button that copies it. `noun` completes the button's label. */
function renderCopyBlock(noun, text) {
  const block = createElement("pre", text);
  const button = createElement("button.copy", { type: "button", "aria-live": "polite" }, `Copy ${noun}`);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(block);
      button.textContent = "Selected: now copy it";
    }
  });
  return createElement("div.copy-block", button, block);
}
