// Elements and figures. Text reaches the page only through `append`, so it is never read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const number = (value) => value.toLocaleString("en");
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

/** In its two largest units: "2h 5m". */
export function span(seconds) {
  const left = Math.max(0, Math.round(seconds));
  const parts = [[left / 86400, "d"], [(left / 3600) % 24, "h"], [(left / 60) % 60, "m"], [left % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  if (first < 0) return "0s";
  const shown = parts.slice(first, first + 2).filter(([count]) => count >= 1);
  return shown.map(([count, unit]) => Math.floor(count) + unit).join(" ");
}

export function memory(mebibytes) {
  if (mebibytes >= 1 << 20) return `${+(mebibytes / (1 << 20)).toFixed(1)} TiB`;
  return `${+(mebibytes / 1024).toFixed(mebibytes < 10240 ? 1 : 0)} GiB`;
}
