// The front end of `cm.browse`. It sends what the user does, and shows the HTML that comes back.

/**
 * @typedef {{id: string, action: string, value: string}} Request
 *
 * @typedef {object} Reply
 * @property {string} [id] that of the request
 * @property {Record<string, string>} [panes] the HTML of each
 * @property {Record<string, string>} [inputs] the text of each
 * @property {boolean} [searching] a search goes on, and waits to be told to take its next step
 * @property {boolean} [stale] this is no reply: a cell has changed the file
 *
 * @typedef {object} Model
 * @property {boolean} comm_live
 * @property {{kernel?: object | null}} widget_manager
 * @property {(request: Request) => void} send
 * @property {(name: "layout") => Model} get the model that gets the replies: widget.py says why
 * @property {(event: string, listener: (reply: Reply) => void) => void} on
 * @property {(event: string, listener: (reply: Reply) => void) => void} off
 */

const LAYOUT = `
  <div data-pane="head"></div>
  <div class="controls guide">
    <span data-pane="search"></span><span data-pane="message" role="status"></span>
    <span class="hint">Click a value, a byte, the picture or the strip. Then move with the arrow keys and Page Down.</span>
  </div>
  <div data-pane="dump" class="controls"></div>
  <div data-pane="code"></div>
  <section>
    <div data-pane="tree"></div>
    <div class="main">
      <div data-pane="index" class="controls"></div>
      <div data-pane="values" tabindex="0" aria-label="Values"></div>
    </div>
  </section>
  <div data-pane="status" aria-live="polite"></div>
  <section>
    <div data-pane="fields"></div>
    <div class="main">
      <div data-pane="offset" class="controls"></div>
      <div data-pane="bytes" tabindex="0" aria-label="Bytes"></div>
    </div>
  </section>
  <div data-pane="lanes"></div>
  <div data-pane="strip"></div>`;

/** What a key does in each pane: an action and its value. @type {Record<string, Record<string, string>>} */
const KEYS = {
  values: {
    ArrowLeft: "move:right -1",
    ArrowRight: "move:right 1",
    ArrowUp: "move:down -1",
    ArrowDown: "move:down 1",
    PageUp: "move:down -1 page",
    PageDown: "move:down 1 page",
    "Shift+PageUp": "move:right -1 page",
    "Shift+PageDown": "move:right 1 page",
    Home: "move:right -1 all",
    End: "move:right 1 all",
    "Shift+Home": "move:down -1 all",
    "Shift+End": "move:down 1 all",
    ",": "move:plane -1",
    ".": "move:plane 1",
  },
  bytes: {
    ArrowLeft: "move-byte:-1",
    ArrowRight: "move-byte:1",
    ArrowUp: "move-byte:-16",
    ArrowDown: "move-byte:16",
    PageUp: "scroll:-1",
    PageDown: "scroll:1",
    Home: "byte:0",
    End: "byte:-1",
  },
};
const MAX_WAITING = 4; // so that a key which is held down does not run on after its release

/**
 * A list keeps its place, unless another of its items has become the chosen one and is out of sight.
 * @param {HTMLElement} pane
 * @param {string} html
 */
function replace(pane, html) {
  const top = pane.querySelector(".list")?.scrollTop ?? 0;
  const before = pane.querySelector(".list .on")?.outerHTML;
  pane.innerHTML = html;
  pane.querySelector(".list")?.scrollTo(0, top);
  if (pane.querySelector(".list .on")?.outerHTML !== before) revealChoice(pane);
}

/** Whether a key is the notebook's, as Ctrl+S and Shift+Enter are. @param {KeyboardEvent} event */
function isCommand(event) {
  return event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
}

/** @param {Element} pane */
function revealChoice(pane) {
  const list = pane.querySelector(".list");
  const item = pane.querySelector(".list .on");
  if (!list || !item) return;
  const below = item.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (below < 0 || below > list.clientHeight - 16) list.scrollBy(0, below - list.clientHeight / 2);
}

/** @param {{model: Model, el: HTMLElement}} context */
function render({ model, el }) {
  el.classList.add("cm-browse", "mathjax_ignore", "tex2jax_ignore");
  el.innerHTML = LAYOUT;
  /** @type {Record<string, string>} */
  const shown = {};
  /** Requests go one at a time. The first is the one that is under way. @type {Request[]} */
  const queue = [];
  let timer = 0;

  /** @param {string} selector @returns {HTMLElement[]} */
  const all = (selector) =>
    [...el.querySelectorAll(selector)].filter((x) => x instanceof HTMLElement);
  /** @param {Event} event @param {string} selector @returns {HTMLElement | null} */
  const around = (event, selector) =>
    event.target instanceof Element ? event.target.closest(selector) : null;

  /** @param {string} action @param {string} value */
  function ask(action, value = "") {
    const isSetting = ["resize", "width", "channels", "offset"].includes(action);
    if (queue.length > 1 && isSetting && queue.at(-1)?.action === action) queue.pop();
    if (queue.length >= MAX_WAITING && queue.at(-1)?.action === action) return;
    if (queue.push({ id: String(Math.random()), action, value }) === 1) sendNext();
  }

  /** A kernel can miss a message, so it is sent again, less and less often, until it is answered. */
  function sendNext(patience = 2000) {
    clearTimeout(timer);
    el.ariaBusy = String(queue.length > 0);
    if (!queue[0]) return;
    model.send(queue[0]);
    if (patience < 600_000) timer = setTimeout(() => sendNext(2 * patience), patience);
  }

  /** Give the keys back to the notebook, whose cell takes the focus. */
  function leave() {
    const cell = el.closest(".jp-Cell");
    if (cell instanceof HTMLElement) cell.focus({ preventScroll: true });
    else if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  }

  /** @param {Reply} reply */
  function receive(reply) {
    if (reply.stale) return ask("show");
    if (reply.id !== queue[0]?.id) return;
    const done = queue.shift();
    for (const pane of all("[data-pane]")) {
      const name = pane.dataset.pane ?? "";
      const html = reply.panes?.[name];
      if (html !== undefined && html !== shown[name]) replace(pane, html);
      shown[name] = html ?? shown[name] ?? "";
    }
    for (const input of all("[name]")) {
      const name = input.getAttribute("name") ?? "";
      const isInUse =
        input === document.activeElement && (queue.length > 0 || done?.action !== name);
      if (!isInUse && reply.inputs?.[name] !== undefined)
        Object.assign(input, { value: reply.inputs[name] });
    }
    checkKernel();
    sendNext();
    if (reply.searching && !queue.length) ask("step");
  }

  el.addEventListener("click", (event) => {
    const target = around(event, "[data-do]");
    const action = target?.dataset.do;
    if (!target || !action) return;
    const box = target.getBoundingClientRect();
    const place = `${(event.clientX - box.left) / box.width} ${(event.clientY - box.top) / box.height}`;
    ask(action, ["pixel", "strip"].includes(action) ? place : target.dataset.value);
    // What was clicked is about to be replaced, so the keys go to the pane that it bears on.
    if (around(event, ".controls") && !around(event, ".tabs")) return;
    const pane = ["byte", "strip", "field", "space"].includes(action) ? "bytes" : "values";
    all(`[data-pane=${pane}]`)[0]?.focus({ preventScroll: true });
  });

  el.addEventListener("input", ({ target }) => {
    const isLive =
      target instanceof HTMLInputElement && target.type !== "text" && target.value !== "";
    if (isLive || target instanceof HTMLSelectElement) ask(target.name, target.value);
  });

  /**
   * Keep all keys but its commands from JupyterLab, where "d d" would delete the cell. It heeds the
   * mark only on the focused element itself, and it listens on the document, just after the window.
   * @param {KeyboardEvent} event
   */
  function claimKey(event) {
    if (event.target instanceof Element && el.contains(event.target))
      event.target.toggleAttribute("data-lm-suppress-shortcuts", !isCommand(event));
  }
  window.addEventListener("keydown", claimKey, true);

  el.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (isCommand(event)) return;
    const pane = target instanceof HTMLElement ? (target.dataset.pane ?? "") : "";
    const binding = KEYS[pane]?.[event.shiftKey ? `Shift+${key}` : key] ?? KEYS[pane]?.[key];
    const [action, value] = binding?.split(":") ?? [];
    if (key === "Enter" && target instanceof HTMLInputElement) ask(target.name, target.value);
    else if (key === "Escape" && shown.search) ask("stop");
    else if (key === "Escape") leave();
    else if (action) ask(action, value);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });

  el.addEventListener("pointerover", (event) => {
    const link = around(event, "[data-link]")?.dataset.link;
    for (const other of all("[data-link]"))
      other.classList.toggle("near", other.dataset.link === link);
  });

  let lastWidth = 0;
  const observer = new ResizeObserver(([entry]) => {
    const width = Math.floor(entry?.contentRect.width ?? 0);
    if (width && Math.abs(width - lastWidth) > 20) {
      lastWidth = width;
      ask("resize", String(width));
      all("[data-pane]").forEach(revealChoice); // nothing can scroll while the still picture shows
    }
  });
  for (const pane of all("[data-pane=values]")) observer.observe(pane);
  const channel = model.get("layout");
  /** Once the kernel is gone, the still picture takes over. */
  function checkKernel() {
    const hasKernel = channel.comm_live && model.widget_manager.kernel !== null;
    el.classList.toggle("cm-live", hasKernel && Boolean(shown.head));
  }
  channel.on("msg:custom", receive);
  const watch = setInterval(checkKernel, 500); // no event tells of a shutdown
  ask("show");
  return () => {
    clearTimeout(timer);
    observer.disconnect();
    window.removeEventListener("keydown", claimKey, true);
    channel.off("msg:custom", receive);
    clearInterval(watch);
  };
}

export default { render };
