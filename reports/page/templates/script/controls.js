// The controls that filter one view. Each only changes the URL.

const renderFilterBar = (...controls) => controls.some(Boolean) && createElement("div.filters", controls);

/** Returns links that set the URL parameter `key` to each of `options`, as [value, text]; nothing if there is one option. */
function renderOptionGroup(label, key, options, current) {
  if (options.length < 2) return null;
  const renderOption = ([value, text]) =>
    createElement("a", { href: updateUrl({ [key]: value }), "aria-current": `${value}` === `${current ?? ""}` && "true", "data-control": `${key} ${value}` }, text);
  return createElement("div.option-group", { role: "group", "aria-label": label },
    createElement("span", label), enableArrowKeys(createElement("div", options.map(renderOption))));
}

const createOptions = (values) => values.map((value) => [value, value]);

/** Returns the one of `values` that `requested` names, or else the first. So a filter never has a value that its control lacks. */
const selectValue = (values, requested) => values.find((value) => `${value}` === requested) ?? values[0];

/** Returns an optional filter on `values`: its `control`, its `value` ("" for all) and a predicate for it. */
function createFilter(label, key, values, parameters) {
  const value = values.length > 1 ? selectValue(["", ...values], parameters[key]) : "";
  const control = values.length > 1 && renderOptionGroup(label, key, [["", "all"], ...createOptions(values)], value);
  return { value, control, acceptsValue: (other) => !value || other === value };
}

const createLibraryFilter = (rows, parameters) => createFilter("Library", "library", getLibraries(rows), parameters);

const renderKindFilter = (kinds, current) => renderOptionGroup("Functions", "kind", kinds.map((kind) => [kind, KIND_LABELS[kind]]), current);
