(() => {
  "use strict";
  const find = (selector) => document.querySelector(selector);

  // An image may be dropped or pasted anywhere. A browser would otherwise leave the page to show it.
  function attach(event, files) {
    const input = find("#box input[type=file]");
    if (!input || !files?.length || event.target.closest?.("#box textarea")) return;
    event.preventDefault();
    event.stopPropagation();
    input.files = files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => event.target.closest("#box") || attach(event, event.dataTransfer.files), true);
  addEventListener("paste", (event) => attach(event, event.clipboardData.files), true);

  addEventListener("click", ({ target }) => {
    target.closest("dialog.zoom")?.remove();
    if (!target.matches("#trace img")) return;
    const dialog = Object.assign(document.createElement("dialog"), { className: "zoom" });
    dialog.addEventListener("close", () => dialog.remove());
    dialog.append(target.cloneNode());
    document.body.append(dialog);
    dialog.showModal();
  });

  // Keep the newest step in sight, until the reader scrolls back or opens something.
  let following = false;
  let wasWorking = false;
  const letGo = () => (following = false);
  addEventListener("wheel", (event) => (event.deltaY < 0 || !wasWorking) && letGo(), { passive: true });
  addEventListener("touchmove", letGo, { passive: true });
  addEventListener("pointerdown", letGo);
  addEventListener("click", ({ target }) => {
    if (target.closest(".card, #actions button")) following = true;
    if (target.closest("#new")) scrollTo(0, 0);
  });
  addEventListener("keydown", (event) => /^(Page|Arrow|Home|End)/.test(event.key) && letGo());

  function follow() {
    const working = Boolean(find(".mm-live, .comparison .mm-waiting"));
    following ||= working && !wasWorking;
    wasWorking = working;
    if (!following || !find(".mm-trajectory")) return;
    const end = (find("#actions") ?? find("#trace")).getBoundingClientRect().bottom;
    scrollBy({ top: end + find("#dock").offsetHeight + 64 - innerHeight });
  }
  new ResizeObserver(follow).observe(document.body);
  new MutationObserver(follow).observe(document.body, { childList: true, subtree: true });
})();
