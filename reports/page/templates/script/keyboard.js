// Keyboard navigation: a table or an option group is one tab stop, with arrow keys inside it.

const ARROW_OFFSETS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

/** Returns `container`, in which only one link is a tab stop and the arrow keys reach the others. */
function enableArrowKeys(container) {
  const links = [...container.querySelectorAll("a")];
  const setTabStop = (target) => links.forEach((link) => (link.tabIndex = link === target ? 0 : -1));
  setTabStop(links.find((link) => link.ariaCurrent) ?? links[0]);
  container.addEventListener("focusin", ({ target }) => links.includes(target) && setTabStop(target));
  container.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !links.includes(event.target)) return;
    const next = findAdjacentLink(links, event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  return container;
}

/** Returns the one of `links` to which `key` moves from `current`. Up and down keep a table's column. */
function findAdjacentLink(links, current, key) {
  if (key === "Home" || key === "End") return links.at(key === "Home" ? 0 : -1);
  const getColumn = (link) => link.closest("th, td")?.cellIndex;
  const isVertical = key === "ArrowUp" || key === "ArrowDown";
  const candidates = isVertical ? links.filter((link) => getColumn(link) === getColumn(current)) : links;
  return candidates[candidates.indexOf(current) + ARROW_OFFSETS[key]];
}

/** Focuses the visible search field when "/" is pressed outside a form control. */
function handleSearchShortcut(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  [...document.querySelectorAll("input[type=search]")].at(-1).focus();
}
