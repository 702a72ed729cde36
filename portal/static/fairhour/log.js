// Follows the log of each <pre data-log="URL">, asking only for the bytes that it lacks.
const MOST_CHARACTERS = 400_000;
const followed = new WeakSet();

function readable(text) {
  const plain = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replaceAll("\r\n", "\n");
  // A progress bar rewrites its line: keep only its last state.
  return plain.split("\n").map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1)).join("\n");
}

async function follow(box) {
  const decoder = new TextDecoder();
  let offset = 0;
  let ended = false;
  while (box.isConnected && !ended) {
    const response = await fetch(`${box.dataset.log}?offset=${offset}`).catch(() => null);
    if (response?.headers.has("X-Log-Offset")) {
      const text = decoder.decode(await response.arrayBuffer(), { stream: true });
      offset = Number(response.headers.get("X-Log-Offset"));
      ended = response.headers.get("X-Log-Ended") === "1";
      const atBottom = box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
      if (text) box.textContent = readable(box.textContent + text).slice(-MOST_CHARACTERS);
      if (atBottom) box.scrollTop = box.scrollHeight;
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

function followAll() {
  for (const box of document.querySelectorAll("[data-log]")) {
    if (!followed.has(box)) {
      followed.add(box);
      follow(box);
    }
  }
}

followAll();
document.addEventListener("htmx:afterSettle", followAll);
