// Examples, files that are opened or dropped, and saving.
import { $, ask, el, options, say, stored } from "./tools.js";

async function digest(text) {
  const bytes = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));
  return btoa(String.fromCharCode(...bytes.slice(0, 12)));
}

// The edits to a file are kept until the file itself changes.
export async function openData(app, name, data) {
  const found = await ask("opened", { data, name, arch: $("target").value });
  if (found.error) return say(found.error.message, "error");
  app.open({ key: `file/${name}/${await digest(found.text)}`, name: name + found.suffix, text: found.text });
  if (found.note) say(found.note, "warning");
}

export async function openExample(app, name) {
  const found = await ask("example", { name });
  if (found.error) return say(found.error.message, "error");
  app.open({ key: `example/${name}`, ...found });
}

export function save(app) {
  const link = el("a", { download: app.document.name, href: URL.createObjectURL(new Blob([app.editor.text])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function setUpFiles(app, { examples, mostBytes }) {
  const read = file => {
    if (!file) return;
    if (file.size > mostBytes / 2) return say(`The page takes files of up to ${mostBytes >> 21} MiB; take a part out with lanestep dis.`, "error");
    const reader = new FileReader();
    reader.onload = () => openData(app, file.name, reader.result.split(",")[1] ?? "");
    reader.readAsDataURL(file);
  };
  $("example").append(el("option", { value: "scratch" }, "An empty file"), ...options(examples));
  $("example").onchange = ({ target }) => {
    if (target.value === "scratch") app.open({ key: "scratch", name: "kernel.sass", text: "" });
    else if (target.value) openExample(app, target.value);
  };
  $("open").onclick = () => $("file").click();
  $("file").onchange = ({ target }) => (read(target.files[0]), (target.value = ""));
  $("save").onclick = () => save(app);
  $("revert").onclick = () => app.editor.replace(app.document.text);
  addEventListener("dragover", event => event.preventDefault());
  addEventListener("drop", event => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    event.stopPropagation(); // or the editor would paste its bytes
    read(event.dataTransfer.files[0]);
  }, true);
}

// A file that is served opens once. After that, a reload comes back to whatever was open.
export function openFirst(app, { file }) {
  const last = stored.get("open"), isNew = file && sessionStorage.getItem("served") !== file.data.slice(-2000) + file.data.length;
  if (isNew) sessionStorage.setItem("served", file.data.slice(-2000) + file.data.length);
  if (last) app.open(last);
  return isNew ? openData(app, file.name, file.data) : last ? null : openExample(app, "vector_add");
}
