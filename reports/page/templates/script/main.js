// Shows the view that the URL names, and keeps the state of each history entry.

const MAX_CACHED_VIEWS = 20;
const narrowScreen = matchMedia("(max-width: 700px)");
const historyEntries = new Map();
let currentEntry = null;
let scopeChangeCount = 0;
let chosenScopeParameters = null;

/** Returns each view with its `render` function, the `scopeKeys` that it obeys, and its entry in the navigation. */
function getViews() {
  const propertyKeys = ["framework", "dtype", "mode", "version"];
  const hasDropIns = report.measurements.some((row) => row.kind === "stable");
  return [
    { view: "", label: "Overview", render: renderOverview, scopeKeys: report.measurements.length > 0 && SCOPE_KEYS },
    { view: "findings", label: report.measurements.length > 0 && "Findings", render: renderFindingsView, scopeKeys: SCOPE_KEYS },
    { view: "families", label: report.operations.some((operation) => operation.family) && "Families", render: renderFamiliesView, scopeKeys: SCOPE_KEYS },
    { view: "properties", label: report.propertyRows.length > 0 && "Properties", render: renderPropertiesView, scopeKeys: propertyKeys },
    { view: "drop-ins", label: (hasDropIns || report.findings.length > 0) && "Use instead", render: renderDropInsView, scopeKeys: SCOPE_KEYS },
    { view: "speed", label: report.benchmarkRuns.length > 0 && "Speed", render: renderSpeedView, scopeKeys: SCOPE_KEYS },
    { view: "releases", label: report.upgrades.length > 0 && "Releases", render: renderReleasesView },
    { view: "baseline", label: report.baseline && "Baseline", render: renderBaselineView },
    { view: "about", label: "What was run", render: renderAboutView },
    { view: "operation", parent: "", render: renderOperationView, scopeKeys: SCOPE_KEYS },
    { view: "finding", parent: "findings", render: renderFindingView },
    { view: "check", parent: "", render: renderCheckView },
    { view: "family", parent: "families", render: renderFamilyView, scopeKeys: SCOPE_KEYS },
    { view: "property", parent: "properties", render: renderPropertyView, scopeKeys: propertyKeys },
  ];
}

const renderMissingView = () => [
  createElement("h1", "This report has no such page"),
  createElement("p.summary", "The link may be from a report of other results. ", renderLink(createUrl(""), "Go to the overview.")),
];

/** Changes the URL of the current history entry to `url`, without showing it again. */
function replaceUrl(url) {
  history.replaceState(history.state, "", url);
  currentEntry.hash = document.querySelector("main").dataset.shown = location.hash;
}

/** Applies the URL parameters in `changes` to the scope. The change also applies to earlier history entries. */
function changeScope(changes) {
  chosenScopeParameters = { ...scope.parameters, ...changes };
  scopeChangeCount++;
  history.replaceState(history.state, "", updateUrl(changes));
  showRoute();
}

/** Saves the state of the history entry that is shown, and returns that of the one that the browser is at. */
function switchHistoryEntry() {
  if (currentEntry) Object.assign(currentEntry, { scrollY, focused: document.activeElement, scopeChangeCount });
  if (!historyEntries.has(history.state)) {
    history.replaceState(Math.random(), "");
    historyEntries.set(history.state, { scopeChangeCount });
    for (const old of [...historyEntries.values()].slice(0, -MAX_CACHED_VIEWS)) old.content = old.focused = null;
  }
  const entry = historyEntries.get(history.state);
  if (entry.scopeChangeCount < scopeChangeCount) history.replaceState(history.state, "", updateUrl(chosenScopeParameters));
  return entry;
}

async function showRoute() {
  const main = document.querySelector("main");
  const [previous, entry] = [currentEntry, switchHistoryEntry()];
  const [hash, { view, name, parameters }] = [location.hash, parseRoute()];
  const definition = getViews().find((definition) => definition.view === view);
  scope = parseScope(parameters);
  main.ariaBusy = true;
  // A view that the reader returns to is reused, with its expanded lists.
  if (!entry.content || entry.hash !== hash) {
    const body = await definition?.render(name, parameters);
    if (hash !== location.hash) return; // another navigation started while the data was unpacked
    entry.content = body ? [definition.scopeKeys && renderScopeBar(definition.scopeKeys), body] : renderMissingView();
  }
  replaceChildren(main, entry.content);
  hideTooltip();
  renderNavigation(definition?.parent ?? definition?.view);
  document.title = `${main.querySelector("h1").textContent} · Cumulant`;

  // A filter keeps the scroll position and the focus. Another view starts at its top.
  const path = [view, name, parameters.function, parameters.regime, parameters.case].join("/");
  const isNew = entry.scrollY === undefined;
  const origin = isNew ? previous?.path === path && previous : entry;
  const controlName = origin?.focused?.dataset?.control;
  const focusTarget = main.contains(origin?.focused ?? null) ? origin.focused : [...main.querySelectorAll("[data-control]")].find((control) => control.dataset.control === controlName);
  if (previous) (focusTarget ?? main).focus({ preventScroll: true });
  scrollTo(0, origin?.scrollY ?? 0);
  if (isNew && parameters.section) document.getElementById(parameters.section)?.scrollIntoView();
  currentEntry = Object.assign(entry, { path, hash });
  main.ariaBusy = false;
  main.dataset.shown = hash;
}

/** Updates the header's links to the current scope, and marks that of `currentView`. */
function renderNavigation(currentView) {
  const links = getViews().filter(({ label }) => label).map(({ view, label }) =>
    createElement("a", { href: createUrl(view), "aria-current": view === currentView && "page" }, label));
  replaceChildren(document.querySelector("header nav"), links);
  document.querySelector(".brand").href = createUrl("");
  document.querySelector("header form").hidden = !report.measurements.length || parseRoute().view === "findings";
}

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

function submitSearch(event) {
  event.preventDefault();
  location.hash = createUrl("findings", "", { search: event.target.elements.query.value });
  event.target.reset();
}

async function startReport() {
  await loadIndex();
  prepareScope();
  history.scrollRestoration = "manual";
  document.getElementById("theme").addEventListener("click", toggleTheme);
  document.getElementById("skip").addEventListener("click", () => document.querySelector("main").focus());
  document.querySelector("header form").addEventListener("submit", submitSearch);
  addEventListener("keydown", handleSearchShortcut);
  addEventListener("popstate", showRoute);
  narrowScreen.addEventListener("change", () => {
    for (const entry of historyEntries.values()) entry.content = null;
    showRoute();
  });
  await showRoute();
}
