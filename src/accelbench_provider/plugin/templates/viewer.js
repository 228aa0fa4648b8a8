const frame = document.querySelector("iframe");

document.getElementById("run").addEventListener("change", ({ target }) => {
  location.href = target.value;
});

// The sandboxed report has no session, so it asks here for its data files, and gets nothing else.
addEventListener("message", async ({ source, data: path, ports: [port] }) => {
  if (source !== frame.contentWindow || !port) return;
  try {
    if (typeof path !== "string" || !/^data\/[0-9a-f]+\.js$/.test(path)) {
      throw new Error("that is not one of this report's data files");
    }
    const reply = await fetch(frame.dataset.files + path, { redirect: "manual" });
    if (!reply.ok) throw new Error(`${path} could not be fetched. Reload the page.`);
    port.postMessage(new Blob([await reply.arrayBuffer()], { type: "text/javascript" }));
  } catch (error) {
    port.postMessage(error.message);
  }
});
