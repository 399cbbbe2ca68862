// Adds to optuna-dashboard's page: the answer above a study's charts, a link to the report, and what is read-only.
// Users' text only ever goes in through textContent.
const readOnly = "readOnly" in document.currentScript.dataset;
const POLL_MS = 10000;
const POLL_BEHIND_MS = 1500;
const HEAD_START_MS = 1000;
const identities = new Map();
let shownStudy = null;
let timer = null;
let answered = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const panel = element("section", { id: "answer" });
const reportLink = element("a", { target: "_blank", textContent: "Full report" });
const tools = element("div", { id: "our-tools" }, reportLink);
const listNote = element("p", {
  id: "list-note",
  textContent: "The reruns of compare and retrain are not listed. The full report opens with their verdict.",
});
if (readOnly) {
  document.documentElement.classList.add("read-only");
  tools.prepend(element("span", { textContent: "Read-only: start with --writable to edit" }));
}

function draw({ title, sentences, table }) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, { textContent: cell })));
  return [
    element("h2", { textContent: title }),
    ...sentences.map((sentence) => element("p", { textContent: sentence })),
    element("table", {}, ...table.map((cells, index) => row(index ? "td" : "th", cells))),
  ];
}

async function refresh(study) {
  let pause = POLL_MS;
  const reply = await fetch(`/api/studies/${study}/answer`).catch(() => null);
  const answer = reply?.ok && (await reply.json());
  if (study !== shownStudy) return;
  if (answer) {
    // The page keeps trials by the study's id, which a new study may have inherited.
    if ((identities.get(study) ?? answer.identity) !== answer.identity) location.reload();
    identities.set(study, answer.identity);
    panel.replaceChildren(...answer.sections.flatMap(draw));
    if (answer.behind) {
      panel.append(element("p", { textContent: "Analysing the latest trials…" }));
      pause = POLL_BEHIND_MS;
    }
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, pause, study);
}

const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const painted = () => new Promise(requestAnimationFrame).then(() => after(0));

// Drawing the charts holds the page for seconds, so their data waits for the answer.
const stockFetch = window.fetch;
window.fetch = async (...request) => {
  const reply = await stockFetch(...request);
  if (/\/api\/studies\/\d+\?/.test(reply.url)) await answered;
  return reply;
};

function place() {
  const [, study, subpage] = location.pathname.match(/studies\/(\d+)(\/.+)?/) ?? [];
  reportLink.href = study ? `/report#study-${study}` : "/report";
  const bar = document.querySelector("header .MuiToolbar-root");
  if (bar && bar.lastChild !== tools) bar.append(tools);
  const wanted = study && !subpage ? study : null;
  if (wanted !== shownStudy) {
    shownStudy = wanted;
    clearTimeout(timer);
    panel.replaceChildren(element("p", { textContent: "Reading the study…" }));
    answered = wanted && Promise.race([refresh(wanted).then(painted), after(HEAD_START_MS)]);
  }
  const belowTheBar = document.querySelector("main > :first-child");
  if (!wanted) panel.remove();
  else if (belowTheBar && !panel.isConnected) belowTheBar.after(panel);
  const list = document.querySelector("main > .MuiContainer-root");
  if (study) listNote.remove();
  else if (list && !listNote.isConnected) list.firstChild?.after(listNote);
}

new MutationObserver(place).observe(document.body, { childList: true, subtree: true });
place();
