// What the site adds to JupyterLite: saving that never stalls, and a link back to the book.
//
// All tabs of a browser share one copy of each file. Two that had it open would overwrite each
// other, so a document is open in one tab at a time: the one that holds the lock with its path.

const SAVE_EVERY = 1000; // milliseconds

const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
const element = (name, properties) => Object.assign(document.createElement(name), properties);

while (!window.jupyterapp) await pause(100);
const { shell, started } = window.jupyterapp;
await started;

// A document's context is shared by all its views in this tab.
const seen = new WeakSet();
function adoptNewDocuments() {
  for (const { context } of shell.widgets("main")) {
    if (context && !seen.has(context)) {
      seen.add(context);
      saveInTurn(context);
      adopt(context);
    }
  }
}

/** Make each save wait for the one before, which it would take for a change by someone else. */
function saveInTurn(context) {
  const saveNow = context.save.bind(context);
  let last = Promise.resolve();
  context.save = () => {
    last = last.then(saveNow, saveNow);
    return last;
  };
}

/** Keep a document saved for as long as it is open, or close it if another tab has it. */
async function adopt(context) {
  while (!context.isDisposed) {
    const { path } = context; // which changes if the file is renamed
    const work = (lock) => (lock ? keepSaved(context, path) : refuse(context));
    // There are no locks over plain HTTP. Jupyter then asks which version to keep.
    const name = new URL(path, location.href).href; // one host may have several sites
    await (navigator.locks?.request(name, { ifAvailable: true }, work) ?? work(true));
  }
}

// JupyterLab's own autosave is off: it stops for good once its "File Changed" dialog is dismissed.
async function keepSaved(context, path) {
  const closed = closing(context);
  while (!context.isDisposed && context.path === path) {
    if (context.isReady && context.model.dirty) await save(context);
    await Promise.race([pause(SAVE_EVERY), closed]);
  }
}

/** Save a document. Jupyter would count what is typed meanwhile as saved too. */
async function save(context) {
  let hasChanged = false;
  const note = () => (hasChanged = true);
  context.model.contentChanged.connect(note);
  await context.save().catch(console.warn);
  context.model.contentChanged.disconnect(note);
  if (hasChanged && !context.isDisposed) context.model.dirty = true;
}

function closing(context) {
  return new Promise((done) => context.disposed.connect(done));
}

async function refuse(context) {
  const closed = closing(context);
  const notice = element("dialog", { className: "jp-ThemedContainer" });
  const text = `${context.path} is open in another tab. Go on working there, or close that tab and
    open the file again from the list. Two tabs would overwrite each other's work.`;
  notice.style.cssText = `max-width: 30em; margin: auto; padding: 1.5em;
    color: var(--jp-ui-font-color1); background: var(--jp-layout-color1)`;
  notice.append(
    element("p", { textContent: text, style: "margin-bottom: 1em" }),
    element("button", { textContent: "OK", onclick: () => notice.remove() }),
  );
  document.body.append(notice);
  notice.showModal();
  await context.ready.catch(console.warn);
  context.model.dirty = false;
  for (const view of [...shell.widgets("main")]) if (view.context === context) view.close();
  await closed;
}

const link = element("a", { textContent: "Back to the book", target: "_blank" });
link.style.cssText = `position: fixed; top: 6px; right: 12px; z-index: 100;
  font: var(--jp-ui-font-size1) var(--jp-ui-font-family); color: var(--jp-content-link-color)`;
document.body.append(link);

const pages = JSON.parse(document.getElementById("book-pages").textContent);

/** Point the link at the document in front, and the address too, so that a reload reopens it. */
function followFrontDocument() {
  const views = [shell.currentWidget, ...shell.widgets("main")]; // none is current until it has focus
  const path = views.find((view) => view?.isVisible)?.context?.path;
  link.href = `../../${pages[path] ?? "index.html"}`;
  const query = path && `?path=${encodeURIComponent(path)}`;
  if (query && query !== location.search) history.replaceState(null, "", query);
}

for (const update of [adoptNewDocuments, followFrontDocument]) {
  shell.currentChanged.connect(update);
  setInterval(update, SAVE_EVERY); // a document may open behind another, or be renamed
  update();
}
