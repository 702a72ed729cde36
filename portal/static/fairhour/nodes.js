// Ticks each countdown between the page's refreshes.
function spell(seconds) {
  const parts = [[Math.floor(seconds / 86400), "d"], [Math.floor(seconds / 3600) % 24, "h"], [Math.floor(seconds / 60) % 60, "m"], [seconds % 60, "s"]];
  return parts.filter(([count]) => count).map((part) => part.join("")).join(" ");
}

setInterval(() => {
  for (const clock of document.querySelectorAll("[data-seconds-left]")) {
    clock.zero ??= performance.now() + clock.dataset.secondsLeft * 1000;
    const left = Math.round((clock.zero - performance.now()) / 1000);
    clock.textContent = left > 0 ? `in ${spell(left)}` : "any moment now";
  }
}, 250);
