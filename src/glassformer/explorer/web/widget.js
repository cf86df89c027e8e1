// An anywidget module. It shows the page in a frame, and passes its requests to the notebook's kernel.

/** @param {{model: any, el: HTMLElement}} widget */
function render({ model, el }) {
  const frame = document.createElement("iframe");
  Object.assign(frame, { title: "Glassformer", allow: "clipboard-write" });
  frame.style.cssText = "width: 100%; height: 720px; border: 0";
  el.append(frame);
  const own = `${Math.random()} `; // every view of a widget hears every answer

  /** @param {MessageEvent} event */
  function request({ source, data }) {
    if (source === frame.contentWindow) model.send({ ...data, id: own + data.id });
  }
  /** @param {{id: string, status: number, text: string}} reply */
  function answer({ id, status, text }) {
    if (!id.startsWith(own)) return;
    if (id === `${own}page`) frame.srcdoc = text;
    else frame.contentWindow?.postMessage({ id: Number(id.slice(own.length)), status, text }, "*");
  }
  addEventListener("message", request);
  model.on("msg:custom", answer);
  model.send({ id: `${own}page`, route: "page" });
  return () => {
    removeEventListener("message", request);
    model.off("msg:custom", answer);
  };
}

export default { render };
