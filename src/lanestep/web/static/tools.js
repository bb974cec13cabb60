// What all parts share. Text from files reaches the page as text nodes, and never as markup.

export const $ = id => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) node.setAttribute(key, value);
    else node[key] = value;
  }
  node.append(...children.flat().filter(it => it || it === 0));
  return node;
}

export const options = (names, chosen) => names.map(name => el("option", { value: name, selected: name === chosen }, name));
export const hex = (number, digits = 4) => number.toString(16).padStart(digits, "0");
export const hue = line => 80 + ((line * 67) % 300); // not the yellow of the present line
export const range = count => Array.from({ length: count }, (_, at) => at);

// An answer with `error` tells what went wrong, whatever it was.
export async function ask(action, body = {}) {
  try {
    const response = await fetch(`/api/${action}`, { method: "POST", body: JSON.stringify(body) });
    return response.status === 403 ? { error: { message: await response.text() } } : await response.json();
  } catch {
    return { error: { message: "The server does not answer. Your text is still here, and can be saved." } };
  }
}

export function say(text, kind = "") {
  $("status").textContent = text;
  $("status").className = kind;
}

// Runs `work` again when it is done if it was called meanwhile, so that requests never pile up.
export function latest(work) {
  let isBusy = false, isWanted = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isBusy = false;
    }
  };
}

// Each value has its own key, so that two tabs with different files do not overwrite each other.
export const stored = {
  get(key, otherwise) {
    try {
      return JSON.parse(localStorage.getItem(`lanestep/1/${key}`)) ?? otherwise;
    } catch {
      return otherwise;
    }
  },
  set(key, value) {
    try {
      localStorage.setItem(`lanestep/1/${key}`, JSON.stringify(value));
    } catch {
      say("The browser has no room for this text, so it will not survive a reload. Save it as a file.", "warning");
    }
  },
};
