// The server shows times in the reader's zone, and learns it from this cookie.
const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `zone=${zone}; path=/; max-age=31536000; samesite=lax`;

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A live page holds still while it is hidden, or while its reader is selecting text.
document.addEventListener("htmx:beforeRequest", (event) => {
  const polling = event.target.getAttribute("hx-trigger")?.startsWith("every");
  if (polling && (document.hidden || !getSelection().isCollapsed)) event.preventDefault();
});

// A refresh keeps each table scrolled to where it was.
const scrollers = () => [...document.querySelectorAll(".scroll, .log")];
let scrolled = [];
document.addEventListener("htmx:beforeSwap", () => {
  scrolled = scrollers().map((box) => [box.scrollLeft, box.scrollTop]);
});
document.addEventListener("htmx:afterSwap", () => {
  scrollers().forEach((box, index) => scrolled[index] && box.scrollTo(...scrolled[index]));
});
