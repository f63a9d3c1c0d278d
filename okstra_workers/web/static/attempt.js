// A reader at the end of a running call's transcript stays at its end. For one who has scrolled up,
// the page keeps asking for the same window, so that nothing moves.

const main = document.querySelector("main");
const box = document.querySelector("#entries");
const NEAR_PIXELS = 8;

const hasLater = () => document.querySelector("#later") !== null;
let follows = "fromEnd" in box.dataset && !hasLater();
let start = box.dataset.start;

function aim() {
  if (!main.dataset.live) return;
  const address = location.pathname + (follows ? "" : `?after=${start}`);
  if (main.dataset.live !== address) main.dataset.live = address;
  // So that a reload keeps the window too, and a link to another is never the page's own address.
  if (location.pathname + location.search !== address) history.replaceState(null, "", address);
}

function notePlace() {
  follows = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_PIXELS && !hasLater();
  start = box.dataset.start;
  aim();
}

function keepPlace() {
  if (follows) box.scrollTop = box.scrollHeight;
  aim();
}

document.body.classList.toggle("was-live", "live" in main.dataset);
if ("fromEnd" in box.dataset) box.scrollTop = box.scrollHeight;
box.addEventListener("scroll", notePlace);
box.addEventListener("toggle", notePlace, { capture: true });
new MutationObserver(keepPlace).observe(main, {
  subtree: true,
  childList: true,
  characterData: true,
  attributeFilter: ["data-live"],
});
