// Paths to an event's members, as `fields` and `filters` take them.

/** @param {string} name */
export const backticked = (name) => `\`${name.replaceAll("`", "``")}\``;

/**
 * The path to a field of the summaries, which join its names by dots as they are.
 * @param {{path: string}} field
 */
export function pathOf({ path }) {
  // The tags move an `event` that is no object there.
  if (path === "event") return "event.value";
  const names = path.split(".");
  // weir trims a path. Needless backticks would hide a name that has a dot.
  return names
    .map((name, at) => {
      const isTrimmed =
        (at === 0 && /^\s/.test(name)) || (at === names.length - 1 && /\s$/.test(name));
      return isTrimmed || name === "*" || name.startsWith("`") ? backticked(name) : name;
    })
    .join(".");
}

/**
 * A path that can stand in a list with commas.
 * @param {string} path
 */
export function listable(path) {
  return path.replace(/(?:`[^`]*`)+|[^.]+/g, (name) =>
    name.includes(",") && !name.startsWith("`") ? backticked(name) : name,
  );
}

/**
 * Splits a list at the commas that are outside backticks.
 * @param {string} list
 */
export function pathsIn(list) {
  const paths = list.match(/(?:`[^`]*`|[^,])+/g) ?? [];
  return paths.map((path) => path.trim()).filter(Boolean);
}
