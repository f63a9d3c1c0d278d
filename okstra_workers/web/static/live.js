// Keeps a page current by fetching it again and changing only what differs,
// so that focus, scroll, selected text, typed text and open sections stay as they are.

const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const TIMEOUT_MS = 30_000;
const FORMS = "form[method=post]";
const TEXT_FIELDS = `${FORMS} :is(textarea, input:not([type]))`;

const isKept = (node) => node.nodeType === Node.ELEMENT_NODE && node.hasAttribute("data-keep");
const typedIn = (node) => [...(node.querySelectorAll?.(TEXT_FIELDS) ?? [])].find((field) => field.value.trim());

function updateAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

// Pairs elements by id, name or action, and those without by their order among their kind. Text is paired
// by the element that follows it, so that nothing which stays has to move: that would cost it its focus.
function kindOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    return `before ${node.nextElementSibling ? kindOf(node.nextElementSibling) : "the end"}`;
  }
  const names = node.nodeName === "OPTION" ? ["value"] : ["id", "name", "action"];
  return `${node.nodeName}#${names.map((name) => node.getAttribute(name)).find(Boolean) ?? ""}`;
}

// What must stay of a node that the page no longer has: a form in which there is typed text.
function rescue(node) {
  const field = typedIn(node);
  if (!field) return null;
  const holder = field.form.parentElement.matches("details") ? field.form.parentElement : field.form;
  const rescued = node.contains(holder) ? holder : node;
  if (!field.form.querySelector("[data-outdated]")) {
    const note = Object.assign(document.createElement("p"), { className: "callout waiting", role: "status" });
    note.textContent = "The run has moved on since you began this. Your text is still here.";
    note.dataset.outdated = "";
    field.form.prepend(note);
  }
  if (rescued !== node) {
    const focused = document.activeElement;
    node.replaceWith(rescued);
    focused.focus({ preventScroll: true });
  }
  return rescued;
}

function updateChildren(shown, fresh) {
  const unpaired = new Map();
  const staying = new Set([...shown.childNodes].filter(isKept));
  for (const node of shown.childNodes) {
    if (staying.has(node)) continue;
    const kind = kindOf(node);
    if (!unpaired.has(kind)) unpaired.set(kind, []);
    unpaired.get(kind).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unpaired.get(kindOf(node))?.shift(), node]);
  for (const node of [...unpaired.values()].flat()) {
    const rescued = rescue(node);
    if (rescued) staying.add(rescued);
    else node.remove();
  }

  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    while (staying.has(next)) next = next.nextSibling;
    if (old && old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? node, next);
    if (old) update(old, node);
  }
}

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
  } else if (shown.matches("select")) {
    const chosen = shown.selectedOptions[0];
    updateChildren(shown, fresh);
    if (chosen?.isConnected) chosen.selected = true;
  } else if (!shown.matches("input:not([type=hidden]), textarea")) {
    updateAttributes(shown, fresh);
    updateChildren(shown, fresh);
  }
}

// A refusal is about what could be done then. Once the page offers other actions, it no longer holds.
const actionsIn = (root) => [...root.querySelectorAll(FORMS)].map((form) => form.getAttribute("action")).join();
const dropRefusal = () => main.querySelector("#refusal[data-keep]")?.remove();
const firstActions = actionsIn(main);

function askToSignIn() {
  if (connection.querySelector("a")) return;
  const href = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
  const link = Object.assign(document.createElement("a"), { href, textContent: "Sign in again" });
  connection.replaceChildren("Your session has ended. ", link, ", or send your form, which keeps its text.");
}

// Grows when a token's pages together refresh too often, so that they come to share its allowance.
let slowness = 1;

// Returns how many more seconds to wait before the next look.
async function refresh() {
  const reply = await fetch(main.dataset.live, {
    // The header also tells the server that no person asked.
    headers: { "X-Shown": main.dataset.shown || "nothing" },
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (reply.type === "opaqueredirect") {
    askToSignIn();
    return 3;
  }
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) {
    const reason = page.querySelector("#refusal")?.textContent ?? `The server answered ${reply.status}.`;
    connection.textContent = `Not up to date. ${reason}`;
    if (reply.status === 429) slowness = Math.min(2 * slowness, 8);
    return Number(reply.headers.get("Retry-After")) || 3;
  }
  connection.textContent = "";
  if (reply.status === 200) {
    const fresh = page.querySelector("main");
    if (actionsIn(fresh) !== firstActions) dropRefusal();
    document.title = page.title;
    update(main, fresh);
  }
  return 0;
}

async function follow() {
  let delay = 0;
  while (main.dataset.live) {
    await new Promise((wake) => setTimeout(wake, 1000 * (delay + slowness * Number(main.dataset.every))));
    if (document.hidden) {
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    }
    delay = await refresh().catch(() => {
      connection.textContent = "Not up to date. The server does not answer; trying again.";
      return 3;
    });
  }
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!(target instanceof HTMLDetailsElement)) return;
  target.open = true;
  // Later, since following the link moves the focus too.
  setTimeout(() => target.querySelector(TEXT_FIELDS)?.focus());
}

document.addEventListener("click", (event) => {
  reveal(event.target.closest("a[href^='#']")?.getAttribute("href") ?? "");
});
document.addEventListener("keydown", (event) => {
  const question = event.key === "Escape" && document.querySelector(".confirm[open]");
  if (!question) return;
  question.open = false;
  question.querySelector("summary").focus();
});
reveal(location.hash);

// For a page that came back from a form.
function takeUpForm(address) {
  // With the page's own address, a reload sends nothing.
  if (address !== location.pathname) history.replaceState(null, "", address);
  // The form may be far down. Go on from there, with the reason in sight.
  const field = typedIn(main);
  if (field?.getBoundingClientRect().bottom > innerHeight && field.form.offsetHeight < innerHeight) {
    field.form.prepend(...main.querySelectorAll("#notice, #refusal"));
    field.form.scrollIntoView({ block: "center" });
    field.focus({ preventScroll: true });
  }
}

// A form that one comes back to is a new one, and starts a run of its own.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const once of document.getElementsByName("once")) once.value += "+";
});

const address = main.querySelector("[data-address]")?.dataset.address;
if (address) takeUpForm(address);
const seconds = main.querySelector("[data-seconds]")?.dataset.seconds;
if (seconds) setTimeout(dropRefusal, 1000 * seconds);
follow();
