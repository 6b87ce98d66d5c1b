// Every view has a URL: #/view/name?parameter=value. The scope's parameters are in all of them.

function parseRoute() {
  const [path, query] = location.hash.slice(2).split(/\?(.*)/s);
  const [view, name = ""] = path.split("/");
  return { view, name: new URLSearchParams(`name=${name}`).get("name"), parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Returns the URL of `view` and `name` in the current scope, with `parameters` added. */
function createUrl(view, name = "", parameters = {}) {
  const entries = Object.entries({ ...scope.parameters, ...parameters }).filter(([, value]) => !isAbsent(value) && value !== "");
  const query = new URLSearchParams(entries).toString();
  return `#/${view}${name && `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

/** Returns the current URL with the parameters in `changes` replaced. */
function updateUrl(changes) {
  const { view, name, parameters } = parseRoute();
  return createUrl(view, name, { ...parameters, section: null, ...changes });
}

const renderOperationLink = (name, parameters) => renderLink(createUrl("operation", name, parameters), renderCode(name));

/** Returns the URL of the finding of `operation` and `cause` with this subject, order, dtype, mode and release. */
const createFindingUrl = ({ operation, cause, subject, order, dtype, mode, release }) =>
  createUrl("finding", operation.name, { function: subject, regime: cause.regime, case: `${order} ${dtype} ${mode}`, release: release.name });
