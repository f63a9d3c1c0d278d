// Keeps a page current by fetching it again and changing only what differs,
// so that focus, scroll, selected text, typed text and open sections stay as they are.

const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const TIMEOUT_MS = 30_000;

const isKept = (node) => node.nodeType === Node.ELEMENT_NODE && node.hasAttribute("data-keep");

function updateAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

// Pairs elements by id, and those without one by their order among their kind. Text is paired by the
// element that follows it, so that nothing which stays has to move: that would cost it its focus.
function kindOf(node) {
  if (node.nodeType === Node.ELEMENT_NODE) return `${node.nodeName}#${node.getAttribute("id") ?? ""}`;
  return `before ${node.nextElementSibling ? kindOf(node.nextElementSibling) : "the end"}`;
}

function updateChildren(shown, fresh) {
  const unpaired = new Map();
  for (const node of shown.childNodes) {
    if (isKept(node)) continue;
    const kind = kindOf(node);
    if (!unpaired.has(kind)) unpaired.set(kind, []);
    unpaired.get(kind).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unpaired.get(kindOf(node))?.shift(), node]);
  for (const node of [...unpaired.values()].flat()) node.remove();

  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    while (next && isKept(next)) next = next.nextSibling;
    if (old && old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? node, next);
    if (old) update(old, node);
  }
}

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
  } else if (!shown.matches("input:not([type=hidden]), select, textarea")) {
    updateAttributes(shown, fresh);
    updateChildren(shown, fresh);
  }
}

// Returns how many more seconds to wait before the next look.
async function refresh() {
  const reply = await fetch(main.dataset.live, {
    headers: { "X-Shown": main.dataset.shown ?? "" },
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (reply.type === "opaqueredirect") {
    connection.textContent = "Your session has ended. Reload the page to sign in.";
    return 10;
  }
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) {
    const reason = page.querySelector("#refusal")?.textContent ?? `The server answered ${reply.status}.`;
    connection.textContent = `Not up to date. ${reason}`;
    return Number(reply.headers.get("Retry-After")) || 3;
  }
  connection.textContent = "";
  if (reply.status === 200) {
    document.title = page.title;
    update(main, page.querySelector("main"));
  }
  return 0;
}

async function follow() {
  let delay = 0;
  while (main.dataset.live) {
    await new Promise((wake) => setTimeout(wake, 1000 * (delay + Number(main.dataset.every))));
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
  if (target instanceof HTMLDetailsElement) target.open = true;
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
follow();
